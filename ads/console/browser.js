// Page through a dataspace by key, so that its size does not matter.

import { attributes, request, xml } from "./api.js";
import { cellOf, edit, itemTag, remove, shown } from "./items.js";
import { bar, button, guarded, h, input, redraw, select, table, text, when } from "./ui.js";

const PAGE_ITEMS = 50;
const SHOWN_COLUMNS = 30;

export async function browserTab({ place }, space) {
  if (space.type === "column" && !space.tables.size)
    return place.append(h("p", { className: "faint" }, "It has no table that you may see."));
  const list = h("div");
  let [starts, lastKey, chosen] = [[null], null, {}];
  const previous = button("Previous", () => load(starts.slice(0, -1)));
  const next = button("Next", () => load([...starts, lastKey]));
  const add = button("New item", async () => (await edit(space, chosen.table)) && load(starts), {
    className: "primary",
  });
  const tables = space.type === "column" && select("Table", "table", [...space.tables.keys()]);
  const form = h(
    "form",
    {},
    bar(
      tables,
      input("Keys that begin with", "prefix", { type: "search" }),
      h("button", {}, "Show"),
      previous,
      next,
      add,
    ),
  );

  async function load(wanted) {
    const range = xml(`${itemTag(space)}-range`, { key: chosen.prefix, after: wanted.at(-1), limit: PAGE_ITEMS });
    const page = (await request(space, xml("get", { table: chosen.table }, range))).firstElementChild.firstElementChild;
    [starts, lastKey] = [wanted, page.lastElementChild?.getAttribute("key")];
    [previous.ariaDisabled, next.ariaDisabled] = [starts.length === 1, !page.hasAttribute("more")];
    const columns = space.tables
      .get(chosen.table)
      ?.slice(0, SHOWN_COLUMNS)
      .map((column) => column.name);
    const rows = [...page.children].map((item) => {
      const { key, version, expires } = attributes(item);
      const act = (label, action) =>
        button(label, async () => (await action(space, chosen.table, item), load(starts)), {
          ariaLabel: `${label} ${key}`,
        });
      const values = columns?.map((name) => shown(cellOf(item, name))) ?? [shown(item)];
      return [text(key), ...values, version, when(expires), [act("Edit", edit), act("Delete", remove)]];
    });
    redraw(list, table(["Key", ...(columns ?? ["Value"]), "Version", "Expires", ""], rows, "No items."));
  }

  function choose() {
    chosen = { table: form.elements.table?.value, prefix: form.elements.prefix.value };
    return load([null]);
  }

  form.onsubmit = guarded(choose);
  if (tables) tables.onchange = guarded(choose);
  place.append(form, list);
  await choose();
}
