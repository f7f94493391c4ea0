// Browse a dataspace's items in the order of their keys.

import { request } from "../api.js";
import { Search } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { dataAnywhere } from "../scopes.js";
import { html } from "../view.js";
import { primary } from "../widgets.js";
import { xml } from "../xml.js";
import { itemActions, newItem, prefixesToAddUnder } from "./editor.js";
import { boundsOf, ItemTable, itemTag, pageIn, TurnKeys } from "./items.js";
import { OUTSIDE, placeInTable, PrefixTerm, ScopeChooser, TableChooser } from "./places.js";

export const noTable = (caller, space) =>
  html`<p class="empty">${caller.may(space, "schema", "R") ? "There is no table yet. Add one under Schema." : "You may not read the schema, so type a table's name."}</p>`;

export function DataTab({ caller, space, parameters }) {
  const place = placeInTable(caller, space, parameters);
  const [{ table, prefix }, { after, before }] = [place, parameters];
  const [mayRead, lacksTable] = [caller.mayAt(space, place, "R"), space.type === "column" && !table];
  const readsSome = dataAnywhere(caller.rightsOn(space)).includes("R");
  // A new key starts with the prefix that is on screen, if that is one of the choices.
  const addable = prefixesToAddUnder(caller, space, table).sort((a, b) => prefix.startsWith(b) - prefix.startsWith(a));
  const onlyAdds = !readsSome || caller.mayAt(space, place, "C");
  const unreadable = onlyAdds ? html`<p class="empty">You may add items, but not read them.</p>` : OUTSIDE;
  async function load(signal) {
    const range = xml(`${itemTag(space)}-range`, { key: prefix, ...boundsOf(parameters) });
    return pageIn((await request(space, xml("get", { table }, range), signal)).firstElementChild, table, parameters);
  }
  const loaded = useLoad(
    mayRead && !lacksTable ? [space.type, space.revision, table, prefix, after, before] : null,
    load,
  );
  const page = loaded.data;
  const empty = prefix || after || before ? "No items here." : "No items yet.";
  return html`<${Search} loaded=${loaded}>
      <div class="bar">
        <${ScopeChooser} ...${{ caller, space, place, table }} needs=${/[CR]/} />
        <${TableChooser} ...${{ caller, space, place }} resets=${[]} />
        ${readsSome && html`<${PrefixTerm} place=${place} />`}
        ${(readsSome || space.type === "column") && html`<button>Show</button>`}
        ${mayRead && html`<${TurnKeys} page=${page} />`}
        ${addable.length > 0 && primary("New item", () => newItem(space, page ?? { table, items: [] }, addable), lacksTable)}
      </div>
    <//>
    ${lacksTable ? noTable(caller, space) : !mayRead && unreadable}
    <${Part} of=${loaded}>${() => html`<${ItemTable} ...${{ space, page, empty }} actions=${itemActions(caller, space, page)} />`}<//>`;
}
