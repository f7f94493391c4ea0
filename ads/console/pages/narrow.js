// Define the form field for a service's narrow rights. Its value is a list of scopes; see scopes.js.

import { Mistake } from "../errors.js";
import * as field from "../fields.js";
import { addedUp, dataOn, isAt, lettersWhere, scopeInWords } from "../scopes.js";
import { html } from "../view.js";
import { Button, faint } from "../widgets.js";

function Scopes({ field: { hasTables, tables, mayGrant }, value, set, aria }) {
  function row(scope, n) {
    const which = `narrow right ${n + 1}`;
    const setter = (name) => (typed) => set(value.with(n, { ...scope, [name]: typed }));
    const input = (name, label, options) =>
      html`<label>${label}<${field.Input} field=${options} value=${scope[name]} set=${setter(name)}
        aria=${{ ...aria, id: `${aria.id}-${name}-${n}`, "aria-label": `${label}, ${which}` }} /></label>`;
    const letters = field.rights("", which, { mayTick: (letter) => mayGrant(letter, scope) });
    return html`<div class="scope">
      ${hasTables && input("table", "Table", { placeholder: "every table", suggestions: tables })}
      ${input("prefix", "Keys that begin with", { placeholder: "every key" })}
      <div class="column">
        <${letters.Control} field=${letters} value=${[...scope.data]} set=${(ticked) => setter("data")(ticked.join(""))} />
        <${Button} class="small" aria-label=${`Remove ${which}`} onClick=${() => set(value.toSpliced(n, 1))}>Remove<//>
      </div>
    </div>`;
  }
  const add = () => set([...value, { table: "", prefix: "", data: "" }]);
  return [value.map(row), html`<${Button} class="small" onClick=${add}>Add a narrow right<//>`];
}

function parse(rows) {
  const scopes = rows.map((row) => ({ ...row, table: row.table.trim(), prefix: field.checkText(row.prefix) }));
  scopes.forEach(({ table, prefix, data }, n) => {
    if (table) field.checkName(table);
    if (data && !table && !prefix)
      throw new Mistake(`Narrow right ${n + 1} would hold on all data. Say where it holds, or use the boxes above.`);
    if (!data && (table || prefix)) throw new Mistake(`Tick what narrow right ${n + 1} allows, or remove it.`);
  });
  return addedUp(scopes);
}

const hasAt = (scopes, place, letter) => scopes.some((it) => isAt(it, place) && it.data.includes(letter));
const filtered = (places, keeps) =>
  addedUp(places.map((place) => ({ ...place, data: lettersWhere((letter) => keeps(place, letter)) })));

// Each box of each place merges by itself, so one that the user left alone stays as stored.
const merge = (before, mine, theirs) =>
  filtered([...mine, ...theirs], (...box) =>
    hasAt(hasAt(before, ...box) === hasAt(mine, ...box) ? theirs : mine, ...box),
  );

// To the merge, a right that the user narrowed looks new. It must not outlive the wider one that was withdrawn.
const withhold = (merged, before, theirs) =>
  filtered(merged, (place, letter) => {
    const [wasHeld, isHeld] = [before, theirs].map((rights) => dataOn(rights, place).includes(letter));
    return place.data.includes(letter) && (isHeld || !wasHeld);
  });

// `space` is undefined while the form still asks for it.
export const scopesField = (caller, space) => ({
  label: "Narrow rights on the data",
  hint: "Each adds to the rights on all data, and holds only in its table or on its keys.",
  Control: Scopes,
  isGroup: true,
  hasTables: !space || space.type === "column",
  tables: space?.schema && [...space.schema.tables.keys()],
  mayGrant: (letter, place) => !space || caller.mayAt(space, place, letter),
  blame: /has no table|narrow|a key holds|granting this to \S+ (in table|on keys)/,
  show: (scopes) =>
    scopes.length ? scopes.map((it) => html`<span class="line">${scopeInWords(it)}</span>`) : faint("none"),
  parse,
  merge,
  withhold,
});
