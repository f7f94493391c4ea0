// Reckon with narrow rights as the service does.
//
// A scope is { table, prefix, data }: the letters of a data-crud that hold on the keys with the prefix. Its table is ""
// if it holds in every table. A holder's `rights.scopes` add to `rights.data`, which holds on the whole dataspace.

export const lettersWhere = (test) => [..."CRUD"].filter(test).join("");
const heldIn = (scopes, whole = "") =>
  lettersWhere((letter) => whole.includes(letter) || scopes.some((it) => it.data.includes(letter)));

export const fitsTable = (scope, table) => !scope.table || scope.table === table;
export const covers = (scope, { table, prefix }) => fitsTable(scope, table) && prefix.startsWith(scope.prefix);
export const isAt = (scope, { table, prefix }) => scope.table === table && scope.prefix === prefix;

// Give the letters that hold on every key of a place, which is a prefix in one table or, without a table, in all.
export const dataOn = ({ data, scopes }, place) =>
  heldIn(
    scopes.filter((it) => covers(it, place)),
    data,
  );

export const dataAnywhere = ({ data, scopes }) => heldIn(scopes, data);

// Give one scope for each place that has any right, in a fixed order, so that equal rights compare equal.
export function addedUp(scopes) {
  const places = new Map(scopes.map((it) => [`${it.table}\0${it.prefix}`, it]));
  return [...places.keys()]
    .sort()
    .map((id) => places.get(id))
    .map((place) => ({
      table: place.table,
      prefix: place.prefix,
      data: heldIn(scopes.filter((it) => isAt(it, place))),
    }))
    .filter((scope) => scope.data);
}

export const placeInWords = ({ table, prefix }) =>
  [table && `in table ${table}`, prefix && `on keys that begin "${prefix}"`].filter(Boolean).join(" ");

export const scopeInWords = (scope) => `${scope.data} ${placeInWords(scope)}`;
