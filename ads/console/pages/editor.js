// Add, edit and delete one item. A change names the version that was shown, and leaves alone all that was not edited.

import { request } from "../api.js";
import { Mistake } from "../errors.js";
import * as field from "../fields.js";
import { openDialog, closeDialog, Dialog } from "../dialog.js";
import { openForm } from "../forms.js";
import { fitsTable } from "../scopes.js";
import { html } from "../view.js";
import { Button, Facts, faint, utc } from "../widgets.js";
import { escape, xml } from "../xml.js";
import { columnsFor, itemIn, itemTag, shownContent, shownItem } from "./items.js";

const [NEVER, LATER, USUAL] = ["none", "later", "usual"];
const SHOWN_CHARACTERS = 100_000;
const cellName = (column) => `column ${column}`;
const shownWhole = (content) => shownContent(content, SHOWN_CHARACTERS) ?? faint("no value");
const titleOf = (item) =>
  `${item.key.slice(0, 80)}${item.key.length > 80 ? "…" : ""}${item.table ? ` in ${item.table}` : ""}`;

const readItem = (space) => async (item) => {
  const found = await request(space, xml("get", { table: item.table }, xml(itemTag(space), { key: item.key })));
  return itemIn(found.firstElementChild, item.table);
};

const content = {
  show: shownWhole,
  parse: (value) => (value && field.checkText(value.text), value),
};

const EntryValue = ({ value, set, aria }) => [
  html`<${field.Area} value=${value.text} set=${(text) => set({ ...value, text })} aria=${aria} rows=${6} />`,
  html`<${field.Box} label="These are bytes, in base64" value=${value.isBytes} set=${(isBytes) => set({ ...value, isBytes })} />`,
];

// A cell's value is null if the row lacks the column. Only a string that was stored becomes empty text when emptied.
function Cell({ field: { name, keepsEmpty }, value, set, aria }) {
  const type = (text) => set(text || keepsEmpty ? { text, isBytes: value?.isBytes ?? false } : null);
  return html`<div class="column">
    <${field.Area} value=${value?.text ?? ""} set=${type} aria=${aria} rows=${1} isOneLine placeholder=${value ? "empty text" : "no value"} />
    <${Button} class="small" aria-label=${`Clear ${name}`} tabindex="-1" isOff=${!value} onClick=${() => set(null)}>Clear<//>
  </div>`;
}

function cellField({ name, type }, stored, value) {
  const label = `${name}${value?.isBytes ? " (base64)" : type ? ` (${type})` : ""}`;
  const blame = {
    test: (message) => message.includes(`column ${name} `) || (value?.isBytes && message.includes("base64")),
  };
  const keepsEmpty = Boolean(stored) && (type ?? "string") === "string";
  return { ...content, label, name, Control: Cell, keepsEmpty, blame };
}

const otherColumns = field.lines("Other columns", {
  placeholder: "name=value",
  hint: "One to a line. You may not read the schema, so only the columns of the rows on this page are offered above.",
  blame: /has no column/,
  parse(typed) {
    if (!typed.split(/\r?\n/).every((line) => !line.trim() || line.includes("=")))
      throw new Mistake("Write each as name=value.");
    return typed;
  },
});

function valuesOf(space, item, columns) {
  if (space.type === "document") return { json: item?.content.text ?? "{}" };
  if (space.type !== "column") return { entry: item?.content ?? { text: "", isBytes: false } };
  return {
    ...Object.fromEntries(columns.map(({ name }) => [cellName(name), item?.cells.get(name) ?? null])),
    others: "",
  };
}

function fieldsOf(space, item, columns, values) {
  if (space.type === "document") return { json: field.json("JSON", { isRequired: true, blame: /document|JSON/ }) };
  if (space.type !== "column")
    return { entry: { ...content, label: "Value", Control: EntryValue, blame: /base64|4 MiB/ } };
  const cells = columns.map((it) => [
    cellName(it.name),
    cellField(it, item?.cells.get(it.name), values[cellName(it.name)]),
  ]);
  return { ...Object.fromEntries(cells), others: !space.schema && otherColumns };
}

const written = ({ text, isBytes }) => ({ value: text, encoding: isBytes ? "base64" : null });

function itemXml(space, named, columns, { subject, values, changes }) {
  if (space.type === "key-value") return xml("entry", { ...named, ...written(values.entry) });
  if (space.type === "document") {
    // Unlike a put, a set keeps the expiry and a worker's lease.
    const isKept = subject && !("json" in changes);
    return xml(
      "document",
      { ...named, replace: subject && !isKept ? true : null },
      isKept ? "{}" : escape(values.json),
    );
  }
  const changed = columns
    .filter(({ name }) => cellName(name) in changes)
    .map(({ name }) => [name, changes[cellName(name)]]);
  const others = [...values.others.matchAll(/^(.*?)=(.*)$/gm)].map(([, name, text]) => [
    name.trim(),
    { text: text.trim() },
  ]);
  return xml(
    "row",
    named,
    [...changed, ...others].map(([cn, cell]) => xml("col", { cn, ...(cell ? written(cell) : { remove: true }) })),
  );
}

function expiryFields(space, item, values) {
  const usual = space.facts
    ? space.facts["default-ttl"]
      ? `after the usual ${space.facts["default-ttl"]} s`
      : null
    : "as the dataspace says";
  const kept = item ? item.expires && [item.expires, `at ${utc(item.expires)}`] : usual && [USUAL, usual];
  const options = new Map([kept, [NEVER, "never"], [LATER, "after a time"]].filter(Boolean));
  return {
    expiry: field.choice("Expires", { options, show: (value) => options.get(value) ?? `at ${utc(value)}` }),
    ttl: values.expiry === LATER && field.seconds("Seconds from now", { isRequired: true, blame: /'ttl'/ }),
  };
}

const keyField = (prefixes) =>
  field.line("Key", {
    isRequired: true,
    isExact: true,
    hint: prefixes[0] && `It has to begin with ${prefixes.map((each) => `"${each}"`).join(" or ")}.`,
    blame: /^AlreadyExists|a key holds|this key needs/,
  });

// `item` is undefined for a new one, whose fields `draft` may fill. Its key starts as the first of `page.prefixes`.
function openEditor(space, page, item, draft) {
  const { table, prefixes = [""] } = page;
  const columns = table ? columnsFor(space, table, page.items) : [];
  const unset = space.facts && !space.facts["default-ttl"] ? NEVER : USUAL;
  openForm({
    title: item ? `Edit ${titleOf(item)}` : `New item${table ? ` in ${table}` : ""}`,
    action: "Save",
    subject: item,
    reread: readItem(space),
    onlyEdits: Boolean(item),
    draft,
    values: (it) => ({
      key: it?.key ?? prefixes[0],
      ...valuesOf(space, it, columns),
      expiry: it ? (it.expires ?? NEVER) : unset,
      ttl: "",
    }),
    fields: ({ subject, values }) => ({
      key: !item && keyField(prefixes),
      ...fieldsOf(space, subject, columns, values),
      ...expiryFields(space, subject, values),
    }),
    save(given) {
      const { subject, values, changes } = given;
      const ttl = values.expiry === LATER ? values.ttl : changes.expiry === NEVER ? NEVER : null;
      const named = { key: values.key, version: subject?.version, ttl };
      return request(space, xml(item ? "set" : "add", { table }, itemXml(space, named, columns, given)));
    },
    instead: (error, { values }) =>
      error.code === "DoesNotExist" && {
        label: "Add it again",
        onClick: () => openEditor(space, page, undefined, { ...values, expiry: unset }),
      },
    done: (_, { key }) => `${titleOf({ key, table })} was saved.`,
  });
}

function view(item) {
  const values = item.cells
    ? [...item.cells].map(([name, cell]) => [name, shownWhole(cell)])
    : [["Value", shownWhole(item.content)]];
  openDialog(html`<${Dialog} title=${titleOf(item)}>
    <div class="fields"><${Facts} of=${Object.fromEntries(values)} /></div>
    <div class="bar"><${Button} onClick=${closeDialog}>Close<//></div>
  <//>`);
}

const remove = (space, item) =>
  openForm({
    title: `Delete ${titleOf(item)}?`,
    action: "Delete",
    destroys: true,
    subject: item,
    reread: readItem(space),
    values: (it) => ({ item: { content: it.content, cells: it.cells && [...it.cells] } }),
    fields: () => ({ item: field.fact("Value", { show: shownItem }) }),
    save: ({ subject: { table, key, version } }) =>
      request(space, xml("delete", { table }, xml(itemTag(space), { key, version }))),
    done: () => `${titleOf(item)} was deleted.`,
  });

// Give the prefixes under which the caller may add items to a table. An empty one allows every key.
export function prefixesToAddUnder(caller, space, table) {
  if (caller.mayAt(space, { table, prefix: "" }, "C")) return [""];
  const { scopes } = caller.rightsOn(space);
  return scopes.filter((it) => fitsTable(it, table) && it.data.includes("C")).map((it) => it.prefix);
}

export const newItem = (space, page, prefixes) => openEditor(space, { ...page, prefixes });

export const itemActions = (caller, space, page) => (item) => {
  const may = (letter) => caller.mayAt(space, { table: item.table, prefix: item.key }, letter);
  return {
    View: !may("U") && view,
    Edit: may("U") && (() => openEditor(space, page, item)),
    Delete: may("D") && (() => remove(space, item)),
  };
};
