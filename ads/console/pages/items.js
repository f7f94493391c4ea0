// Read items from a reply, and show a page of them. A page is found by its keys, so the dataspace's size does not matter.

import { pageOf, Turn } from "../lists.js";
import { html } from "../view.js";
import { action, faint, Table, text, when } from "../widgets.js";
import { attributes } from "../xml.js";

const PAGE_ITEMS = 50;
const PAGE_COLUMNS = 30;

export const itemTag = (space) => ({ "key-value": "entry", column: "row", document: "document" })[space.type];

// In an event, an item may also hold a `previous` element, whose text and columns are not the item's.
const childrenOf = (element, tag) => [...element.children].filter((child) => child.tagName === tag);
const ownText = (element) => [...element.childNodes].map((node) => node.nodeValue ?? "").join("");

export const contentOf = (element) => ({
  text: element.getAttribute("value") ?? ownText(element),
  isBytes: element.hasAttribute("encoding"),
});

// An item carries its table, so that whatever acts on it cannot reach another.
export function itemIn(element, table, tag = element.tagName) {
  const [previous] = childrenOf(element, "previous");
  const cells = new Map(childrenOf(element, "col").map((cell) => [cell.getAttribute("cn"), contentOf(cell)]));
  return {
    ...attributes(element),
    table,
    previous: previous && itemIn(previous, table, tag),
    ...(tag === "row" ? { cells } : { content: contentOf(element) }),
  };
}

export function shownContent(content, most) {
  if (!content) return null;
  return [content.isBytes && html`<small>base64 </small>`, content.text ? text(content.text, most) : faint("empty")];
}

export const shownItem = ({ cells, content }) =>
  cells ? text([...cells].map(([name, cell]) => `${name}=${cell.text}`).join(" ")) : shownContent(content);

export const boundsOf = ({ after, before }) => ({ after, before, reverse: before ? true : null, limit: PAGE_ITEMS });

export function pageIn(element, table, { after, before }) {
  const items = [...element.children].map((each) => itemIn(each, table));
  const hasMore = element.hasAttribute("more");
  if (before) items.reverse();
  return {
    table,
    items,
    previous: Boolean(before ? hasMore || !items.length : after) && { after: null, before: items[0]?.key },
    next: items.length > 0 && Boolean(before || hasMore) && { after: items.at(-1).key, before: null },
  };
}

export const TurnKeys = ({ page }) => html`<${Turn} previous=${page?.previous} next=${page?.next} />`;

// Without the schema, the columns are those that the rows on this page have.
export const columnsFor = (space, table, items) =>
  space.schema?.tables.get(table) ??
  [...new Set(items.flatMap((item) => [...item.cells.keys()]))].map((name) => ({ name }));

// `actions` takes an item, and maps each button's label to a function of the item, or to false.
export function ItemTable({ space, page: { table, items }, actions, empty }) {
  const [columns, pager] = table
    ? pageOf(columnsFor(space, table, items), "columns", { name: "columns", size: PAGE_COLUMNS })
    : [];
  const facts = [
    ["Version", "version", String],
    ["Expires", "expires", when],
    ["Attempts", "attempts", String],
    ["Leased until", "leased-until", when],
  ].filter(([, name]) => items.some((item) => item[name]));
  const headings = [
    "Key",
    ...(columns?.map((each) => each.name) ?? ["Value"]),
    ...facts.map(([heading]) => heading),
    "",
  ];
  const cells = (item) => [
    text(item.key),
    ...(columns?.map((each) => shownContent(item.cells.get(each.name))) ?? [shownContent(item.content)]),
    ...facts.map(([, name, show]) => item[name] && show(item[name])),
    Object.entries(actions(item)).map(([label, open]) => open && action(label, item.key, () => open(item))),
  ];
  return [
    pager,
    html`<${Table} columns=${headings} items=${items} keyOf=${(item) => item.key} cells=${cells} empty=${empty} />`,
  ];
}
