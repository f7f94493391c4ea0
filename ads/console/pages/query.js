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
import { boundsOf, contentOf, ItemTable, pageIn, shownContent, TurnKeys } from "./items.js";
import { OUTSIDE, placeInTable, PrefixTerm, ScopeChooser, TableChooser } from "./places.js";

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
  const place = placeInTable(caller, space, parameters);
  const [{ table, prefix }, { where, by, figures, after, before, run }] = [place, parameters];
  const [mayRead, lacksTable] = [caller.mayAt(space, place, "R"), space.type === "column" && !table];
  async function load(signal) {
    const summary = summaryTags(by, figures);
    const bounds = summary.length ? { limit: MOST_GROUPS } : boundsOf(parameters);
    const element = await request(
      space,
      xml("query", { table, key: prefix || null, ...bounds }, whereTag(where, space.type === "document"), summary),
      signal,
    );
    return { element, page: summary.length ? null : pageIn(element, table, parameters) };
  }
  const key =
    run && mayRead && !lacksTable
      ? [space.type, space.revision, table, prefix, where, by, figures, after, before]
      : null;
  const loaded = useLoad(key, load, { mayTakeLong: true });
  function results({ element, page }) {
    const cut = !page && element.hasAttribute("more") && ` These are the first ${number(MOST_GROUPS)} groups.`;
    return html`<p class="faint" role="status">Examined ${number(element.getAttribute("examined"))}.${cut}</p>
      ${page ? html`<${ItemTable} ...${{ space, page }} actions=${itemActions(caller, space, page)} empty="Nothing matches." />` : html`<${Groups} element=${element} />`}`;
  }
  return html`<${Search} loaded=${loaded} also=${{ run: "yes", page: null }}>
      <${Term} label=${CONDITIONS} name="where" tag="textarea" rows="3" />
      <div class="bar">
        <${ScopeChooser} ...${{ caller, space, place, table }} resets=${["run", "page"]} />
        <${TableChooser} ...${{ caller, space, place }} resets=${["run", "page"]} />
        <${PrefixTerm} place=${place} />
        <${Term} label="Group by" name="by" placeholder="level" />
        <${Term} label="Aggregates" name="figures" placeholder="count, avg(ms)" />
        <button class="primary">Run</button>
        <${TurnKeys} page=${loaded.data?.page} />
      </div>
    <//>
    ${lacksTable ? noTable(caller, space) : !mayRead && OUTSIDE}
    <${Part} of=${loaded}>${results}<//>`;
}
