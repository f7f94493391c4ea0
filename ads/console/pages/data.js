// Browse a dataspace's items in the order of their keys.

import { request } from "../api.js";
import { Search, Term } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { html } from "../view.js";
import { primary } from "../widgets.js";
import { xml } from "../xml.js";
import { itemActions, newItem } from "./editor.js";
import { boundsOf, ItemTable, itemTag, pageIn, TableChooser, tableOf, TurnKeys } from "./items.js";

export const noTable = (caller, space) =>
  html`<p class="empty">${caller.may(space, "schema", "R") ? "There is no table yet. Add one under Schema." : "You may not read the schema, so type a table's name."}</p>`;

export function DataTab({ caller, space, parameters }) {
  const [table, { prefix = "", after, before }] = [tableOf(space, parameters), parameters];
  const [mayRead, lacksTable] = [caller.may(space, "data", "R"), space.type === "column" && !table];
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
        <${TableChooser} caller=${caller} space=${space} resets=${[]} />
        ${mayRead && html`<${Term} label="Keys that begin with" name="prefix" type="search" />`}
        ${(mayRead || space.type === "column") && html`<button>Show</button>`}
        ${mayRead && html`<${TurnKeys} page=${page} />`}
        ${caller.may(space, "data", "C") && primary("New item", () => newItem(space, page ?? { table, items: [] }), lacksTable)}
      </div>
    <//>
    ${lacksTable ? noTable(caller, space) : !mayRead && html`<p class="empty">You may add items, but not read them.</p>`}
    <${Part} of=${loaded}>${() => html`<${ItemTable} ...${{ space, page, empty }} actions=${itemActions(caller, space, page)} />`}<//>`;
}
