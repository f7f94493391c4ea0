// Show and edit one item.

import { attributes, escape, request, xml } from "./api.js";
import { area, ask, confirm, h, input, text, when } from "./ui.js";

export const itemTag = (space) => ({ "key-value": "entry", column: "row", document: "document" })[space.type];
export const cellOf = (row, name) => [...row.children].find((column) => column.getAttribute("cn") === name);
const stored = (element) => element?.getAttribute("value") ?? element?.textContent ?? "";

export function shown(element) {
  if (element?.tagName === "row")
    return text([...element.children].map((column) => `${column.getAttribute("cn")}=${column.textContent}`).join(" "));
  return [element?.hasAttribute("encoding") && h("small", {}, "base64 "), text(stored(element))];
}

// A browser turns every line break in a text area into LF, which must not change a value by itself.
function edited(control, element) {
  const old = stored(element);
  if (control.value === old.replace(/\r\n?/g, "\n")) return old;
  return old.includes("\r\n") ? control.value.replaceAll("\n", "\r\n") : control.value;
}

function rowEditor(columns, row) {
  const controls = columns.map((column, n) => {
    const cell = row && cellOf(row, column.name);
    return area(`${column.name} (${cell?.getAttribute("encoding") ?? column.type})`, `column${n}`, stored(cell), 1);
  });
  const write = (form, values) => {
    const changed = columns.flatMap((column, n) => {
      const cell = row && cellOf(row, column.name);
      const value = edited(form[`column${n}`], cell);
      if (value === stored(cell)) return [];
      return xml("col", {
        cn: column.name,
        ...(value ? { value, encoding: cell?.getAttribute("encoding") } : { remove: true }),
      });
    });
    return xml("row", values, changed);
  };
  return [[...controls, h("small", {}, "Emptying a column removes it from the row.")], write];
}

function entryEditor(entry) {
  const controls = [
    area("Value", "text", stored(entry), 8),
    input("The value is bytes, in base64", "bytes", {
      type: "checkbox",
      checked: Boolean(entry?.hasAttribute("encoding")),
    }),
  ];
  return [
    controls,
    (form, values) =>
      xml("entry", { ...values, value: edited(form.text, entry), encoding: form.bytes.checked ? "base64" : null }),
  ];
}

function documentEditor(document) {
  return [
    [area("JSON", "text", stored(document) || "{}", 12)],
    (form, values) => xml("document", values, escape(form.text.value)),
  ];
}

// The write names the version that was shown, so it never overwrites a change that it has not seen.
export function edit(space, table, item) {
  const old = item ? attributes(item) : {};
  const isDocument = space.type === "document";
  const [controls, write] =
    space.type === "column"
      ? rowEditor(space.tables.get(table), item)
      : (isDocument ? documentEditor : entryEditor)(item);
  const key = item ? h("p", {}, text(old.key)) : input("Key", "key", { required: true });
  const ttl = input(
    `Seconds to live${old.expires ? `; it now expires at ${when(old.expires)}` : ", if it should expire"}`,
    "ttl",
    { type: "number", min: 0, step: "any" },
  );
  return ask(item ? `Edit version ${old.version}` : "New item", [key, ...controls, ttl], "Save", (form) => {
    const values = { key: old.key ?? form.key.value, version: old.version, ttl: form.ttl.value || null };
    // A document is put, since set merges and cannot remove a field. A put drops the expiry unless given a ttl.
    if (isDocument && old.expires) values.ttl ??= Math.max(0.001, (Date.parse(old.expires) - Date.now()) / 1000);
    return request(space, xml(!item ? "add" : isDocument ? "put" : "set", { table }, write(form, values)));
  });
}

export function remove(space, table, item) {
  const { key, version } = attributes(item);
  return confirm("Delete this item?", text(key), "Delete", () =>
    request(space, xml("delete", { table }, xml(itemTag(space), { key, version }))),
  );
}
