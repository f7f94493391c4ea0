// Show one dataspace, with a tab for each of its views.

import { admin, all, attributes, dataspaceTag, request } from "./api.js";
import { browserTab } from "./browser.js";
import { definitionTab } from "./definition.js";
import { listenersTab } from "./listeners.js";
import { liveTab } from "./live.js";
import { queryTab } from "./query.js";
import { h, link } from "./ui.js";

const TABS = {
  Data: browserTab,
  Query: queryTab,
  "Live changes": liveTab,
  Listeners: listenersTab,
  Definition: definitionTab,
};

export async function dataspacePage(page) {
  const { name, owner, tab: asked } = page.parameters;
  const space = { name, owner, tables: new Map() };
  space.type = (await request(space)).getAttribute("data-type");
  if (space.type === "column") {
    for (const table of all(await admin("get-dataspace-schema", dataspaceTag(space)), "table")) {
      space.tables.set(table.getAttribute("name"), all(table, "column").map(attributes));
    }
  }
  const offered = Object.keys(TABS).filter((each) => each !== "Query" || space.type !== "key-value");
  const tab = offered.includes(asked) ? asked : "Data";
  page.title.replaceChildren(name, h("small", {}, `${space.type}, ${owner ? `private to ${owner}` : "public"}`));
  const tabs = offered.map((each) =>
    Object.assign(link(each, "dataspace", { name, owner, tab: each }), { ariaCurrent: each === tab ? "page" : null }),
  );
  page.place.append(h("nav", { ariaLabel: "Sides of the dataspace" }, tabs));
  await TABS[tab](page, space);
}
