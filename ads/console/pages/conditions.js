// Turn typed conditions, groups and aggregates into the content of a query.

import { Mistake } from "../errors.js";
import { checkText } from "../fields.js";
import { escape, xml } from "../xml.js";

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
const LOOSE_NUMBER = /^(?:\+|(-))?(?=\.?\d)(0|[1-9]\d*)?(?:(\.\d+)|\.)?(e[+-]?\d+)?$/i;
// With a leading zero, a comma or grouped digits, a value may be meant as a number or as text.
const AMBIGUOUS_NUMBER = /^[+-]?(0\d+\.?\d*|\d*,\d+|\d{1,3}([ ,._'\xa0]\d{3})+([.,]\d+)?)$/;

const parts = (typed = "", separator) =>
  checkText(typed)
    .split(separator)
    .map((each) => each.trim())
    .filter(Boolean);

function checkClear(typed) {
  if (!UNCLEAR.test(typed)) return;
  throw new Mistake(
    `Give each condition its own line, and put a value with = < or > in double quotes: ${typed.trim()}`,
  );
}

// JSON spells a number in one way only, so .5 and +5 would otherwise be taken as text, and match nothing.
function asNumber(typed) {
  const [isNumber, sign = "", units = "0", fraction = "", exponent = ""] = LOOSE_NUMBER.exec(typed) ?? [];
  if (isNumber) return sign + units + fraction + exponent;
  if (AMBIGUOUS_NUMBER.test(typed))
    throw new Mistake(`Write ${typed} as a plain number, or as "${typed}" if it is text.`);
}

function operand(typed, isDocument, operator) {
  let value;
  try {
    value = JSON.parse(typed);
  } catch {
    checkClear(typed);
    value = typed.replace(/^['‘“](.*)['’”]$/, "$1");
    return isDocument ? (operator !== "^=" && asNumber(typed)) || JSON.stringify(value) : value;
  }
  if (typeof value === "string") return isDocument ? typed : value;
  return isDocument && operator === "^=" ? JSON.stringify(typed) : typed;
}

function condition(line, isDocument) {
  const [, field, operator, typed] = /^(.+?)\s*([=!<>^]=|<>|[=<>])\s*(.*)$/.exec(line) ?? [];
  checkClear(field ? `${field} ` : line);
  if (field) return xml(OPERATORS[operator], { field }, escape(operand(typed, isDocument, operator)));
  if (line.endsWith("?")) return xml("exists", { field: line.slice(0, -1) });
  throw new Mistake(`Write a condition as ms > 20 or note?, not: ${line}`);
}

function aggregate(typed) {
  const [, name, field] = /^(count|sum|min|max|avg)(?:\(\s*(.*?)\s*\))?$/i.exec(typed) ?? [];
  if (!name) throw new Mistake(`Write an aggregate as count or avg(ms), not: ${typed}`);
  return xml(name.toLowerCase(), { field: field && field !== "*" ? field : null });
}

export const whereTag = (typed, isDocument) =>
  xml(
    "where",
    {},
    parts(typed, "\n").map((line) => condition(line, isDocument)),
  );

export const summaryTags = (by, figures) => [
  ...parts(by, ",").map((field) => xml("group-by", { field })),
  ...parts(figures, ",").map(aggregate),
];
