// Show and change tables, columns, indexes and the JSON Schema.
//
// The service takes a schema whole. So each form makes one small edit to the schema as it is stored, and gives it the
// next version: a minor one if the edit only adds, and else a major one.

import { changeDataspace, readDataspace } from "../catalog.js";
import { Mistake } from "../errors.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { pageOf } from "../lists.js";
import { html } from "../view.js";
import { action, Button, name, primary, Table, text } from "../widgets.js";
import { escape, xml } from "../xml.js";

const TYPES = ["string", "integer", "decimal", "boolean", "datetime"];
const BLANK_COLUMN = { name: "", type: TYPES[0], indexed: false };
export const NEW_COLUMNS = [BLANK_COLUMN];
export const BLANK_SCHEMA = { major: 1n, minor: 0n, tables: new Map(), indexes: [], jsonSchema: "" };

export function schemaTag({ id, major, minor, tables, indexes, jsonSchema }) {
  const column = ({ name, type, indexed }) => xml("column", { name, type, indexed: indexed || null });
  return xml(
    "schema",
    { "schema-id": id, "version-major": major, "version-minor": minor },
    [...tables].map(([name, columns]) => xml("table", { name }, columns.map(column))),
    jsonSchema && xml("json-schema", {}, escape(jsonSchema)),
    indexes.map(({ field }) => xml("index", { field })),
  );
}

function Columns({ value: columns, set, aria }) {
  function row(column, n) {
    const setter = (name) => (value) => set(columns.with(n, { ...column, [name]: value }));
    const labelled = (what) => ({ "aria-label": `${what} of column ${n + 1}` });
    return html`<div class="column">
      <${field.Input} value=${column.name} set=${setter("name")} field=${{ placeholder: "name" }} aria=${{ ...(!n && aria), ...labelled("Name") }} />
      <${field.Select} value=${column.type} set=${setter("type")} field=${{ options: TYPES }} aria=${labelled("Type")} />
      <${field.Box} label="indexed" value=${column.indexed} set=${setter("indexed")} aria=${labelled("Index")} />
    </div>`;
  }
  return [
    columns.map(row),
    html`<${Button} class="small" onClick=${() => set([...columns, BLANK_COLUMN])}>Another column<//>`,
  ];
}

export const columnsField = {
  label: "Columns",
  hint: "Every row also has a key. A column with no name is left out.",
  Control: Columns,
  isGroup: true,
  blame: /column \S+ is defined twice|indexes|columns/,
  parse: (columns) =>
    columns.filter((each) => each.name.trim()).map((each) => ({ ...each, name: field.checkName(each.name.trim()) })),
};
export const tableField = field.name("Name");
export const indexesField = field.line("Indexed fields", {
  placeholder: "kind, owner.id",
  blame: /'index'|indexes/,
  parse: (typed) =>
    [...new Set(typed.split(",").map((each) => each.trim()))].filter(Boolean).map((field) => ({ field })),
});
export const jsonSchemaField = field.json("JSON Schema", {
  placeholder: '{"required": ["kind"]}',
  hint: "Every document that is written from now on must satisfy it.",
  blame: /json-schema|JSON Schema/,
});

function nextVersion(schema, isMajor) {
  if (!schema) return BLANK_SCHEMA;
  return isMajor ? { major: schema.major + 1n, minor: 0n } : { major: schema.major, minor: schema.minor + 1n };
}

const versionOf = ({ major, minor }) => `${major}.${minor}`;

// `edit` changes a copy of the schema in place. `weigh` tells from the values whether it `removes` or `losesData`.
function openSchemaForm(space, { edit, weigh = () => ({}), warning, ...form }) {
  const versionAfter = ({ subject, values }) => nextVersion(subject.schema, weigh(values, subject.schema).removes);
  function intro(given) {
    const [version, former] = [versionAfter(given), given.subject.schema];
    const major =
      former && version.major > former.major && ` Services that declare version ${former.major} will be refused.`;
    return [
      warning && html`<p>${warning}</p>`,
      html`<p class="faint">This makes schema version ${versionOf(version)}.${major}</p>`,
    ];
  }
  function save(given) {
    const { subject, values } = given;
    const schema = { ...structuredClone(subject.schema ?? BLANK_SCHEMA), ...(subject.schema && versionAfter(given)) };
    edit(schema, values);
    return changeDataspace(
      subject,
      "create",
      { "drop-data": weigh(values, subject.schema).losesData },
      schemaTag(schema),
    );
  }
  const done = () => "The schema was changed.";
  openForm({ action: "Save", subject: space, reread: readDataspace, intro, save, done, ...form });
}

function columnsOf(schema, table) {
  if (!schema?.tables.has(table)) throw new Mistake(`Someone else has dropped table ${table}.`);
  return schema.tables.get(table);
}

function columnOf(schema, table, name) {
  const found = columnsOf(schema, table).find((each) => each.name === name);
  if (!found) throw new Mistake(`Someone else has dropped column ${name}.`);
  return found;
}

const newTable = (space) =>
  openSchemaForm(space, {
    title: "New table",
    values: () => ({ table: "", columns: NEW_COLUMNS }),
    fields: () => ({ table: tableField, columns: { ...columnsField, isRequired: true } }),
    edit({ tables }, { table, columns }) {
      if (tables.has(table)) throw new Mistake("A table of this name exists.", "table");
      tables.set(table, columns);
    },
  });

const addColumns = (space, table) =>
  openSchemaForm(space, {
    title: `Add columns to ${table}`,
    values: () => ({ columns: NEW_COLUMNS }),
    fields: () => ({ columns: { ...columnsField, isRequired: true } }),
    edit(schema, { columns }) {
      const taken = columns.find((column) => columnsOf(schema, table).some((each) => each.name === column.name));
      if (taken || !columns.length)
        throw new Mistake(taken ? `Column ${taken.name} exists.` : "Name a column.", "columns");
      columnsOf(schema, table).push(...columns);
    },
  });

function editColumn(space, table, name) {
  function weigh(values, schema) {
    const { type, indexed } = columnOf(schema, table, name);
    return { removes: values.type !== type || (indexed && !values.indexed), losesData: values.type !== type };
  }
  const agreement = { isRequired: true, missing: "A column with a new type starts empty. Tick this to agree." };
  openSchemaForm(space, {
    title: `Column ${name} of ${table}`,
    onlyEdits: true,
    weigh,
    values({ schema }) {
      const { type, indexed } = columnOf(schema, table, name);
      return { type, indexed: Boolean(indexed), agrees: false };
    },
    fields: ({ subject, values }) => ({
      type: field.choice("Type", { options: TYPES }),
      indexed: field.check("Indexed", { blame: /index/ }),
      agrees: weigh(values, subject.schema).losesData && field.check("Delete its values in every row", agreement),
    }),
    edit: (schema, { type, indexed }) => Object.assign(columnOf(schema, table, name), { type, indexed }),
  });
}

const DROPPING = { action: "Drop", destroys: true, weigh: () => ({ removes: true, losesData: true }) };

const dropColumn = (space, table, name) =>
  openSchemaForm(space, {
    ...DROPPING,
    title: `Drop column ${name} of ${table}?`,
    warning: "Its values go from every row, for good.",
    values: ({ schema }) => ({ type: columnOf(schema, table, name).type }),
    fields: () => ({ type: field.fact("Type") }),
    edit: (schema) =>
      schema.tables.set(
        table,
        columnsOf(schema, table).filter((each) => each.name !== name),
      ),
  });

const dropTable = (space, table) =>
  openSchemaForm(space, {
    ...DROPPING,
    title: `Drop table ${table}?`,
    warning: "All its rows go with it, for good.",
    values: ({ schema }) => ({
      columns: columnsOf(schema, table)
        .map((each) => each.name)
        .join(", "),
      typed: "",
    }),
    fields: () => ({ columns: field.fact("Columns"), typed: field.typedName(table) }),
    edit: (schema) => schema.tables.delete(table),
  });

const addIndexes = (space) =>
  openSchemaForm(space, {
    title: "New index",
    values: () => ({ indexes: "" }),
    fields: () => ({ indexes: { ...indexesField, isRequired: true } }),
    edit(schema, { indexes }) {
      const taken = indexes.find((index) => schema.indexes.some((each) => each.field === index.field));
      if (taken) throw new Mistake(`Field ${taken.field} has an index.`, "indexes");
      schema.indexes.push(...indexes);
    },
  });

const removeIndex = (space, path) =>
  openSchemaForm(space, {
    title: `Remove the index on ${path}?`,
    action: "Remove",
    warning: "No document changes, but queries on this field will read them all.",
    weigh: () => ({ removes: true }),
    edit: (schema) => (schema.indexes = schema.indexes.filter((each) => each.field !== path)),
  });

const editJsonSchema = (space) =>
  openSchemaForm(space, {
    title: "JSON Schema",
    onlyEdits: true,
    weigh: () => ({ removes: true }),
    values: ({ schema }) => ({ jsonSchema: schema?.jsonSchema ?? "" }),
    fields: () => ({ jsonSchema: jsonSchemaField }),
    edit: (schema, { jsonSchema }) => (schema.jsonSchema = jsonSchema),
  });

const indexState = (it) => (it.building ? html`<span class="caution">being built</span>` : "ready");

function Tables({ space, schema, may }) {
  const [tables, pager] = pageOf([...schema.tables], "tables", { size: 10 });
  function section([table, columns]) {
    const cells = (column) => [
      name(column.name),
      column.type,
      column.indexed && indexState(column),
      [
        may("U") && action("Edit", `column ${column.name} of ${table}`, () => editColumn(space, table, column.name)),
        may("D") && action("Drop", `column ${column.name} of ${table}`, () => dropColumn(space, table, column.name)),
      ],
    ];
    return html`<section key=${table}>
      <div class="bar heading">
        <h2>${table}</h2>
        ${may("C") && action("Add columns", `to ${table}`, () => addColumns(space, table))}
        ${may("D") && action("Drop table", table, () => dropTable(space, table))}
      </div>
      <${Table} columns=${["Column", "Type", "Index", ""]} items=${columns} keyOf=${(it) => it.name} cells=${cells} empty="Its rows have only keys." />
    </section>`;
  }
  return [pager, tables.length ? tables.map(section) : html`<p class="empty">There is no table yet.</p>`];
}

function Documents({ space, schema, may }) {
  const cells = (index) => [
    text(index.field),
    indexState(index),
    may("U") && action("Remove", `the index on ${index.field}`, () => removeIndex(space, index.field)),
  ];
  return html`<div class="bar heading"><h2>Indexes</h2>${may("U") && html`<${Button} onClick=${() => addIndexes(space)}>New index<//>`}</div>
    <${Table} columns=${["Field", "State", ""]} items=${schema.indexes} keyOf=${(it) => it.field} cells=${cells} />
    <div class="bar heading"><h2>JSON Schema</h2>${may("U") && action("Edit", "the JSON Schema", () => editJsonSchema(space))}</div>
    ${schema.jsonSchema ? html`<pre>${field.indented(schema.jsonSchema)}</pre>` : html`<p class="empty">None: any JSON object may be stored.</p>`}`;
}

export function SchemaTab({ caller, space }) {
  const [may, isTabular] = [(letter) => caller.may(space, "schema", letter), space.type === "column"];
  return html`<div class="bar">
      ${space.schema && html`<span class="faint">Version ${versionOf(space.schema)}</span>`}
      ${isTabular && may("C") && primary("New table", () => newTable(space))}
    </div>
    <${isTabular ? Tables : Documents} space=${space} schema=${space.schema ?? BLANK_SCHEMA} may=${may} />`;
}
