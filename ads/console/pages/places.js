// Choose the table and the key prefix that a tab looks at. A service with narrow rights starts inside one of them.

import { Select } from "../fields.js";
import { Choose, Term } from "../lists.js";
import { setParameters } from "../route.js";
import { covers, dataOn, fitsTable, scopeInWords } from "../scopes.js";
import { html } from "../view.js";

const POSITION = ["after", "before", "columns"];

// What the URL leaves open comes from the first narrow right that fits the rest. The table may stay undefined.
export function placeOf(caller, space, { table, prefix }) {
  const asked = { table: space.type === "column" ? table : undefined, prefix: prefix ?? "" };
  if (caller.mayAt(space, asked, "R")) return asked;
  const fitting = caller
    .rightsOn(space)
    .scopes.filter((it) => (!table || fitsTable(it, table)) && (prefix ?? it.prefix).startsWith(it.prefix));
  const scope = fitting.find((it) => it.data.includes("R")) ?? fitting.find((it) => it.data.includes("C"));
  return { table: asked.table ?? (scope?.table || undefined), prefix: prefix ?? scope?.prefix ?? "" };
}

// Unlike a watch, a range or a query needs one table.
export function placeInTable(caller, space, parameters) {
  const place = placeOf(caller, space, parameters);
  return space.type === "column" ? { ...place, table: place.table ?? space.schema?.tables.keys().next().value } : place;
}

// A service that may not read the schema has to know a table's name.
export function TableChooser({ caller, space, place, resets }) {
  if (space.type !== "column") return null;
  if (!caller.may(space, "schema", "R"))
    return html`<${Term} label="Table" name="table" usual=${place.table} required />`;
  const options = new Map([...(space.schema?.tables.keys() ?? [])].map((each) => [each, each]));
  const all = [...POSITION, ...resets, ...(caller.may(space, "data", "R") ? [] : ["prefix"])];
  return (
    options.size > 0 &&
    html`<${Choose} label="Table" name="table" usual=${place.table} options=${options} resets=${all} />`
  );
}

export const PrefixTerm = ({ place }) =>
  html`<${Term} label="Keys that begin with" name="prefix" type="search" usual=${place.prefix} />`;

// Offer the narrow rights under which the tab is of use. A right on every table keeps `table` as it is given.
export function ScopeChooser({ caller, space, place, table, needs = /R/, resets = [] }) {
  const rights = caller.rightsOn(space);
  const scopes = rights.scopes.filter((it) => needs.test(dataOn(rights, it)));
  if (!scopes.length) return null;
  const [current] = scopes.filter((it) => covers(it, place)).sort((a, b) => b.prefix.length - a.prefix.length);
  const options = new Map(scopes.map((it, n) => [String(n), scopeInWords(it)]));
  const mayReadAll = rights.data.includes("R");
  if (mayReadAll || !current) options.set("", mayReadAll ? `${rights.data} on all data` : "choose one");
  const cleared = Object.fromEntries([...POSITION, ...resets].map((name) => [name, null]));
  const set = (n) => setParameters({ ...cleared, table: scopes[n]?.table || table, prefix: scopes[n]?.prefix });
  const value = current ? String(scopes.indexOf(current)) : "";
  return html`<label class="within">Within your right<${Select} field=${{ options }} ...${{ value, set }} aria=${{ "aria-label": "Within your right" }} /></label>`;
}

export const OUTSIDE = html`<p class="empty">You may not read all of these keys. Choose one of your rights above.</p>`;
