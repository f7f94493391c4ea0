// Show who holds which rights, by dataspace or by service, and change them.

import {
  alphabetical,
  byName,
  changeDataspace,
  fullName,
  LEVELS,
  mask,
  NO_RIGHTS,
  readDataspace,
  readDataspaces,
  readServices,
  splitService,
} from "../catalog.js";
import { Mistake, VERBS } from "../errors.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { Choose, Filter, matches, PagedTable } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { dataAnywhere, placeInWords, scopeInWords } from "../scopes.js";
import { html } from "../view.js";
import { action, capitalised, name, primary, serviceLink, spaceLink, Unreadable } from "../widgets.js";
import { xml } from "../xml.js";
import { scopesField } from "./narrow.js";

const HINTS = {
  data: "To put an item takes create and update. Listening takes read.",
  schema: "Its tables, columns, indexes and JSON Schema.",
  dataspace: "Its rights, listeners and quotas. Delete removes the dataspace.",
};
const TESTS = {
  "": ["anything", () => true],
  read: ["read data", (rights) => dataAnywhere(rights).includes("R")],
  write: ["write data", (rights) => /[CUD]/.test(dataAnywhere(rights))],
  schema: ["change the schema", (rights) => /[CUD]/.test(rights.schema)],
  manage: ["change or remove the dataspace", (rights) => /[UD]/.test(rights.dataspace)],
};
const MAY = new Map(Object.entries(TESTS).map(([name, [label]]) => [name, label]));
const ORDERS = new Map(Object.entries({ "": "dataspace", service: "service" }));

const byLevel = (valueOf) => Object.fromEntries(LEVELS.map((level) => [level, valueOf(level)]));
export const brief = (rights) =>
  LEVELS.flatMap((level) =>
    [rights[level], ...(level === "data" ? rights.scopes.map(scopeInWords) : [])]
      .filter(Boolean)
      .map((held) => `${level} ${held}`),
  ).join(", ");

export function shownRights(letters) {
  if (letters === undefined) return "?";
  const label = [...letters].map((letter) => VERBS[letter]).join(", ") || "none";
  const marks = [..."CRUD"].map((letter) => (letters.includes(letter) ? html`<b>${letter}</b>` : "·"));
  return html`<span class="crud" role="img" aria-label=${label} title=${label}>${marks}</span>`;
}

function shownLevel(rights, level) {
  if (level !== "data" || !rights.scopes.length) return shownRights(rights[level]);
  const line = (letters, where) => html`<span class="line held">${shownRights(letters)} <small>${where}</small></span>`;
  const narrow = rights.scopes.map((scope) => line(scope.data, placeInWords(scope)));
  return name([rights.data && line(rights.data, "on all data"), narrow], Infinity);
}

// A service can grant only what it holds itself.
function rightsFields(caller, space) {
  const { data, ...others } = byLevel((level) =>
    field.rights(capitalised(level), level, {
      hint: HINTS[level],
      mayTick: (letter) => !space || caller.may(space, level, letter),
    }),
  );
  return { data, scopes: scopesField(caller, space), ...others };
}

const valuesOf = (rights = NO_RIGHTS) => ({ ...byLevel((level) => [...rights[level]]), scopes: rights.scopes });

// This replaces all of the service's authorizations, so the narrow ones are sent even if they did not change.
function authorize(space, service, values) {
  const { category, name } = splitService(service);
  const masks = Object.fromEntries(LEVELS.map((level) => [`${level}-crud`, mask(values[level].join(""))]));
  const narrow = values.scopes.map((it) => ({ table: it.table || null, key: it.prefix || null, "data-crud": it.data }));
  const grants = [...narrow, masks].map((it) =>
    xml("authorization", { "service-category": category, "service-name": name, ...it }),
  );
  return changeDataspace(space, "authorize", {}, xml("authorizations", {}, grants));
}

const editRights = (caller, space, service) =>
  openForm({
    title: `Rights of ${service} on ${space.name}`,
    action: "Save",
    subject: space,
    reread: readDataspace,
    onlyEdits: true,
    values: ({ grants }) => valuesOf(grants.get(service)),
    fields: () => rightsFields(caller, space),
    save: ({ subject, values }) => authorize(subject, service, values),
    done: () => `The rights of ${service} were saved.`,
  });

// The form asks for the dataspace or the service unless it is given. `spaces` and `services` are suggested.
export const grantRights = (caller, { space, service, spaces = [], services = [] }) =>
  openForm({
    title: `Grant rights${space ? ` on ${space.name}` : service ? ` to ${service}` : ""}`,
    action: "Grant",
    values: () => ({ name: space?.name ?? "", service: service ?? "", ...valuesOf() }),
    fields: () => ({
      name:
        !space &&
        field.name("Public dataspace", {
          suggestions: spaces.filter((it) => !it.owner).map(fullName),
          blame: /^NoSuchDataspace/,
        }),
      service:
        !service && field.service("Service", { isRequired: true, suggestions: services.map((each) => each.name) }),
      ...rightsFields(caller, space),
    }),
    async save({ values }) {
      if ([...LEVELS, "scopes"].every((each) => !values[each].length))
        throw new Mistake("Tick at least one right.", "data");
      const current = await readDataspace({ name: values.name });
      if (!current.grants.has(values.service)) return authorize(current, values.service, values);
      const message = `${values.service} already holds rights on ${values.name}: ${brief(current.grants.get(values.service))}.`;
      throw Object.assign(new Mistake(message), { current, service: values.service });
    },
    instead: ({ current, service }) =>
      current && { label: "Edit those", onClick: () => editRights(caller, current, service) },
    done: (_, values) => `${values.service} was granted rights on ${values.name}.`,
  });

// An owner's rights come from its registration, which only the admin and the owner itself can read.
export function grantsOn(caller, space, services) {
  if (!space.owner) return [...space.grants].map(([service, rights]) => ({ space, service, rights }));
  const registered = services && (services.find((each) => each.name === space.owner)?.rights ?? NO_RIGHTS);
  return [
    { space, service: space.owner, rights: caller.isAdmin ? (registered ?? { data: "CRUD", scopes: [] }) : caller.own },
  ];
}

export function RightsTable({ caller, grants, services, without, empty }) {
  const registered = services && new Set(services.map((each) => each.name));
  const note = ({ space, service }) => (registered?.has(service) === false ? "not registered" : space.owner && "owner");
  const mayEdit = (space) => !space.owner && space.revision && caller.may(space, "dataspace", "U");
  const columns = Object.entries({
    Dataspace: ({ space }) => spaceLink(space, "Rights"),
    Service: (it) => [serviceLink(it.service, caller), note(it) && html`<small class="line">${note(it)}</small>`],
    ...Object.fromEntries(LEVELS.map((level) => [`On the ${level}`, ({ rights }) => shownLevel(rights, level)])),
    "": ({ space, service }) =>
      mayEdit(space) && action("Edit", `${service} on ${space.name}`, () => editRights(caller, space, service)),
  }).filter(([heading]) => heading !== without);
  return html`<${PagedTable}
    what="grants"
    columns=${columns.map(([heading]) => heading)}
    items=${grants}
    keyOf=${(it) => `${fullName(it.space)} ${it.service}`}
    cells=${(grant) => columns.map(([, cell]) => cell(grant))}
    empty=${empty}
  />`;
}

export const useServices = (caller) =>
  useLoad(caller.isAdmin ? "services" : null, (signal) => readServices(null, signal), { every: 5 });

export function RightsTab({ caller, space }) {
  const services = useServices(caller).data;
  const mayGrant = !space.owner && caller.may(space, "dataspace", "U");
  return html`${mayGrant && html`<div class="bar">${primary("Grant rights", () => grantRights(caller, { space, services }))}</div>`}
    <${RightsTable} ...${{ caller, services }} grants=${grantsOn(caller, space, services)} without="Dataspace" empty="Only the admin may use it." />`;
}

export function RightsPage({ caller, parameters }) {
  const [loaded, services] = [useLoad("dataspaces", readDataspaces, { every: 5 }), useServices(caller).data];
  const test = TESTS[MAY.has(parameters.may) ? parameters.may : ""][1];
  function table(spaces) {
    const listed = new Set(spaces.map(fullName));
    const own = [...caller.spaces.values()].filter((space) => !listed.has(fullName(space)));
    const grants = [
      ...spaces.filter((space) => space.isUp).flatMap((space) => grantsOn(caller, space, services)),
      ...own.map((space) => ({ space, service: caller.name, rights: space.rights })),
    ]
      .filter(
        (it) =>
          matches(fullName(it.space), parameters.dataspace) &&
          matches(it.service, parameters.service) &&
          test(it.rights),
      )
      .sort((a, b) => (parameters.by === "service" && alphabetical(a.service, b.service)) || byName(a.space, b.space));
    return html`<${Unreadable} spaces=${spaces} what="rights" />
      <${RightsTable} ...${{ caller, grants, services }} empty="No service holds such a right." />`;
  }
  const spaces = (loaded.data ?? []).filter((space) => !space.owner && caller.may(space, "dataspace", "U"));
  return html`<div class="bar">
      <${Filter} label="Filter dataspaces" name="dataspace" />
      <${Filter} label="Filter services" name="service" />
      <${Choose} label="Who may" name="may" options=${MAY} />
      <${Choose} label="Order by" name="by" options=${ORDERS} />
      ${(caller.isAdmin || spaces.length > 0) && primary("Grant rights", () => grantRights(caller, { spaces, services }))}
    </div>
    <${Part} of=${loaded}>${table}<//>
    <p class="faint">C is create, R read, U update and D delete. The admin holds every right.</p>`;
}
