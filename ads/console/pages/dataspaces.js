// List the dataspaces, and create one.

import { byName, create, fullName, readDataspaces, readInstances } from "../catalog.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { Filter, matches, PagedTable } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { go } from "../route.js";
import { html } from "../view.js";
import { name, primary, spaceLink, state } from "../widgets.js";
import { xml } from "../xml.js";
import { settingFields, usage, whereabouts } from "./definition.js";
import { brief } from "./rights.js";
import {
  BLANK_SCHEMA,
  columnsField,
  indexesField,
  jsonSchemaField,
  NEW_COLUMNS,
  schemaTag,
  tableField,
} from "./schema.js";

const TYPES = ["key-value", "column", "document"];

function firstSchema({ type, table, columns, indexes, jsonSchema }) {
  if (type === "column") return schemaTag({ ...BLANK_SCHEMA, tables: new Map([[table, columns]]) });
  const isGiven = type === "document" && (indexes.length || jsonSchema);
  return isGiven ? schemaTag({ ...BLANK_SCHEMA, indexes, jsonSchema }) : "";
}

const newDataspace = (caller) =>
  openForm({
    title: "New dataspace",
    action: "Create",
    load: caller.isAdmin && readInstances,
    values: () => ({
      ...{ name: "", type: TYPES[0], table: "", columns: NEW_COLUMNS, indexes: "", jsonSchema: "", instance: "" },
      ...{ owner: caller.isAdmin ? "" : caller.name, "default-ttl": "", encrypted: false },
    }),
    fields: ({ values: { type }, loaded: instances }) => ({
      name: field.name("Name", { blame: /^AlreadyExists/ }),
      type: field.choice("Type", { options: TYPES }),
      table: type === "column" && { ...tableField, label: "First table" },
      columns: type === "column" && columnsField,
      indexes: type === "document" && indexesField,
      jsonSchema: type === "document" && { ...jsonSchemaField, rows: 2 },
      instance:
        instances?.length > 1 &&
        field.choice("Instance", { options: new Map(instances.map(({ id }, n) => [n ? id : "", id])) }),
      owner: caller.isAdmin && field.service("Owner", { hint: "With an owner it is private to that service." }),
      "default-ttl": settingFields["default-ttl"],
      encrypted: field.check("Encrypted", { blame: /encrypt|master key/i }),
    }),
    save({ values }) {
      const given = {
        name: values.name,
        owner: values.owner || null,
        "data-type": values.type,
        "instance-id": values.instance || null,
        "default-ttl": values["default-ttl"] || null,
        encrypted: values.encrypted || null,
      };
      return create("create", xml("dataspace", given, firstSchema(values)));
    },
    done(_, { name, owner }) {
      go("dataspace", { name, owner });
      return `${name} was created.`;
    },
  });

// A service also sees the dataspaces whose data it may use, though it may not see their definitions.
function visible(caller, listed) {
  const known = new Map([...caller.spaces, ...listed.map((space) => [fullName(space), space])]);
  return caller.isAdmin ? listed : [...known.values()].sort(byName);
}

export function DataspacesPage({ caller, parameters }) {
  const loaded = useLoad("dataspaces", readDataspaces, { every: 5 });
  const count = (space, list) => space.isUp && space.facts && (list.size ?? list.length);
  const columns = {
    Name: spaceLink,
    Type: (space) => html`<span class="state">${space.type}</span>`,
    Instance: (space) => space.facts && name(whereabouts(space)),
    State: (space) => state(space.isUp),
    ...(caller.isAdmin
      ? {
          Services: (space) => !space.owner && count(space, space.grants),
          Listeners: (space) => count(space, space.listeners),
        }
      : { "Your rights": (space) => name(brief(caller.rightsOn(space))) }),
    Usage: (space) => space.facts && usage(space),
  };
  const table = (listed) =>
    html`<${PagedTable}
      what="dataspaces"
      columns=${Object.keys(columns)}
      items=${visible(caller, listed).filter((space) => matches(fullName(space), parameters.filter))}
      keyOf=${fullName}
      cells=${(space) => Object.values(columns).map((cell) => cell(space))}
      empty=${parameters.filter ? "No dataspace has that in its name." : "There is no dataspace yet."}
    />`;
  return html`<div class="bar">
      <${Filter} label="Filter dataspaces" />
      ${caller.own.dataspace.includes("C") && primary("New dataspace", () => newDataspace(caller))}
    </div>
    <${Part} of=${loaded}>${table}<//>`;
}
