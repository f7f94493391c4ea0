// Find rows or documents by their fields, or aggregate them.

import { attributes, escape, request, xml } from "./api.js";
import { shown } from "./items.js";
import { area, bar, button, guarded, h, input, number, redraw, select, submit, table, text, when } from "./ui.js";

const PAGE_ITEMS = 50;
const OPERATORS = {
  "=": "eq",
  "==": "eq",
  "!=": "ne",
  "<>": "ne",
  "<": "lt",
  "<=": "le",
  ">": "gt",
  ">=": "ge",
  "^=": "prefix",
};
// Outside double quotes, this is more likely a mistyped operator or a second condition than text.
const UNCLEAR = /[=<>]|\?\s+(and|or|&&)\s|\s(and|or|&&)\s+\S+\?$/i;
const parts = (typed, separator) =>
  typed
    .split(separator)
    .map((each) => each.trim())
    .filter(Boolean);

function checkClear(typed) {
  if (!UNCLEAR.test(typed)) return;
  throw new Error(`Give each condition its own line, and put a value with = < or > in double quotes: ${typed.trim()}`);
}

function operand(typed, isDocument, operator) {
  let value;
  try {
    value = JSON.parse(typed);
  } catch {
    checkClear(typed);
    value = typed.replace(/^['‘“](.*)['’”]$/, "$1");
    return isDocument ? JSON.stringify(value) : value;
  }
  if (typeof value === "string") return isDocument ? typed : value;
  return isDocument && operator === "^=" ? JSON.stringify(typed) : typed;
}

function condition(line, isDocument) {
  const [, field, operator, typed] = /^(.+?)\s*([=!<>^]=|<>|[=<>])\s*(.*)$/.exec(line) ?? [];
  checkClear(field ? `${field} ` : line);
  if (field) return xml(OPERATORS[operator], { field }, escape(operand(typed, isDocument, operator)));
  if (line.endsWith("?")) return xml("exists", { field: line.slice(0, -1) });
  throw new Error(`Write a condition as ms > 20 or note?, not: ${line}`);
}

function aggregate(typed) {
  const [, name, field] = /^(count|sum|min|max|avg)(?:\(\s*(.*?)\s*\))?$/i.exec(typed) ?? [];
  if (!name) throw new Error(`Write an aggregate as count or avg(ms), not: ${typed}`);
  return xml(name.toLowerCase(), { field: field && field !== "*" ? field : null });
}

function results(found) {
  const items = [...found.children];
  if (items[0]?.tagName !== "group") {
    const rows = items.map((item) => {
      const { key, version, attempts, "leased-until": leaseEnd } = attributes(item);
      return [text(key), shown(item), version, attempts ?? "", when(leaseEnd)];
    });
    const width = items[0]?.tagName === "document" ? 5 : 3;
    const header = ["Key", "Value", "Version", "Attempts", "Leased until"].slice(0, width);
    return table(
      header,
      rows.map((cells) => cells.slice(0, width)),
      "Nothing matches.",
    );
  }
  const label = (figure, field = figure.getAttribute("field")) =>
    figure.tagName === "by" ? field : field ? `${figure.tagName}(${field})` : figure.tagName;
  return table(
    [...items[0].children].map((figure) => label(figure)),
    items.map((group) => [...group.children].map(shown)),
  );
}

export async function queryTab({ place, signal }, space) {
  const [list, status] = [h("div"), h("span", { className: "faint", role: "status" })];
  let [asked, lastKey] = [null, null];
  const next = button("Next", () => load(lastKey), { ariaDisabled: true });
  const form = h(
    "form",
    {},
    area(
      "Conditions, one to a line, with = != < <= > >= or ^= (begins with); note? asks that a field exist",
      "where",
      "",
      3,
    ),
    bar(
      space.type === "column" && select("Table", "table", [...space.tables.keys()]),
      input("Group by", "by", { placeholder: "level" }),
      input("Aggregates", "figures", { placeholder: "count, avg(ms)" }),
      submit("Run"),
      next,
      status,
    ),
  );

  async function load(after) {
    const query = xml("query", { table: asked.table, after, limit: asked.limit }, asked.content);
    const found = (await request(space, query, signal)).firstElementChild;
    lastKey = found.lastElementChild?.getAttribute("key");
    next.ariaDisabled = !(lastKey && found.hasAttribute("more"));
    const cut = !lastKey && found.hasAttribute("more") ? ` These are the first ${number(asked.limit)} groups.` : "";
    status.textContent = `Examined ${number(found.getAttribute("examined"))}.${cut}`;
    redraw(list, results(found));
  }

  form.onsubmit = guarded(() => {
    const { where, by, figures, table } = form.elements;
    const conditions = parts(where.value, "\n").map((line) => condition(line, space.type === "document"));
    const summary = [
      ...parts(by.value, ",").map((field) => xml("group-by", { field })),
      ...parts(figures.value, ",").map(aggregate),
    ];
    asked = {
      table: table?.value,
      limit: summary.length ? 1000 : PAGE_ITEMS,
      content: [xml("where", {}, conditions), ...summary],
    };
    return load(null);
  });
  place.append(form, list);
}
