// Find rows or documents by their fields, or aggregate them.

import { request } from "../api.js";
import { PagedTable, Search, Term } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { html } from "../view.js";
import { faint, number } from "../widgets.js";
import { xml } from "../xml.js";
import { summaryTags, whereTag } from "./conditions.js";
import { noTable } from "./data.js";
import { itemActions } from "./editor.js";
import { boundsOf, contentOf, ItemTable, pageIn, shownContent, TableChooser, tableOf, TurnKeys } from "./items.js";

const MOST_GROUPS = 1000;
const CONDITIONS = "Conditions, one to a line, with = != < <= > >= or ^= (begins with); note? asks that a field exist";

function Groups({ element }) {
  const groups = [...element.children];
  const heading = (figure, field = figure.getAttribute("field")) =>
    figure.tagName === "by" ? field : field ? `${figure.tagName}(${field})` : figure.tagName;
  const cell = (figure) => (figure.hasAttribute("missing") ? faint("no value") : shownContent(contentOf(figure)));
  return html`<${PagedTable}
    what="groups"
    columns=${[...(groups[0]?.children ?? [])].map((figure) => heading(figure))}
    items=${groups}
    cells=${(group) => [...group.children].map(cell)}
    empty="Nothing matches."
  />`;
}

export function QueryTab({ caller, space, parameters }) {
  const [table, { where, by, figures, after, before, run }] = [tableOf(space, parameters), parameters];
  const lacksTable = space.type === "column" && !table;
  async function load(signal) {
    const summary = summaryTags(by, figures);
    const bounds = summary.length ? { limit: MOST_GROUPS } : boundsOf(parameters);
    const element = await request(
      space,
      xml("query", { table, ...bounds }, whereTag(where, space.type === "document"), summary),
      signal,
    );
    return { element, page: summary.length ? null : pageIn(element, table, parameters) };
  }
  const key = run && !lacksTable ? [space.type, space.revision, table, where, by, figures, after, before] : null;
  const loaded = useLoad(key, load, { mayTakeLong: true });
  function results({ element, page }) {
    const cut = !page && element.hasAttribute("more") && ` These are the first ${number(MOST_GROUPS)} groups.`;
    return html`<p class="faint" role="status">Examined ${number(element.getAttribute("examined"))}.${cut}</p>
      ${page ? html`<${ItemTable} ...${{ space, page }} actions=${itemActions(caller, space, page)} empty="Nothing matches." />` : html`<${Groups} element=${element} />`}`;
  }
  return html`<${Search} loaded=${loaded} also=${{ run: "yes", page: null }}>
      <${Term} label=${CONDITIONS} name="where" tag="textarea" rows="3" />
      <div class="bar">
        <${TableChooser} caller=${caller} space=${space} resets=${["run", "page"]} />
        <${Term} label="Group by" name="by" placeholder="level" />
        <${Term} label="Aggregates" name="figures" placeholder="count, avg(ms)" />
        <button class="primary">Run</button>
        <${TurnKeys} page=${loaded.data?.page} />
      </div>
    <//>
    ${lacksTable && noTable(caller, space)}
    <${Part} of=${loaded}>${results}<//>`;
}
