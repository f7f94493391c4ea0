// One dataspace, with a tab for each side of it.

import { admin, all, attributes, dataspaceTag, request } from "./api.js";
import { browserTab } from "./browser.js";
import { listenersTab } from "./listeners.js";
import { liveTab } from "./live.js";
import { pretty } from "./playground.js";
import { ask, bar, button, h, input, link } from "./ui.js";

async function definitionTab({ place }, space) {
  const definition = (await admin("get-dataspace-schema", dataspaceTag(space))).firstElementChild;
  const remove = async () => {
    const content = [h("p", {}, "All its data goes with it, for good."), input("Type its name to confirm", "typed")];
    const isGone = await ask(`Remove ${space.name}?`, content, "Remove", (form) => {
      if (form.typed.value.trim() !== space.name) throw new Error("That is not its name.");
      return admin("remove", dataspaceTag(space));
    });
    if (isGone) location.hash = "dataspaces";
  };
  place.append(bar(button("Remove dataspace", remove)), h("pre", {}, pretty(definition)));
}

const TABS = { Data: browserTab, "Live changes": liveTab, Listeners: listenersTab, Definition: definitionTab };

export async function dataspacePage(page) {
  const { name, owner, tab: asked } = page.parameters;
  const tab = Object.hasOwn(TABS, asked) ? asked : "Data";
  const space = { name, owner, tables: new Map() };
  space.type = (await request(space)).getAttribute("data-type");
  if (space.type === "column") {
    for (const table of all(await admin("get-dataspace-schema", dataspaceTag(space)), "table")) {
      space.tables.set(table.getAttribute("name"), all(table, "column").map(attributes));
    }
  }
  page.title.replaceChildren(name, h("small", {}, `${space.type}, ${owner ? `private to ${owner}` : "public"}`));
  const tabs = Object.keys(TABS).map((each) =>
    Object.assign(link(each, "dataspace", { name, owner, tab: each }), { ariaCurrent: each === tab ? "page" : null }),
  );
  page.place.append(h("nav", { ariaLabel: "Sides of the dataspace" }, tabs));
  await TABS[tab](page, space);
}
