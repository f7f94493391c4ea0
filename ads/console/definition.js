// Show a dataspace's definition, and the actions that apply to the whole dataspace.

import { admin, all, attributes, dataspaceTag, pretty } from "./api.js";
import { ask, bar, button, h, input, number, repeat, select } from "./ui.js";

export const usage = (facts) =>
  facts["max-bytes"] ? `${number(facts["used-bytes"] ?? 0)} of ${number(facts["max-bytes"])} bytes` : "";
export const whereabouts = (facts) =>
  facts["instance-id"] + (facts["moving-to"] ? ` → ${facts["moving-to"]}, ${number(facts.progress)} items copied` : "");

function quotas(space, facts) {
  const limit = (label, name) =>
    input(`${label}; empty for no limit`, name, { type: "number", min: 0, value: facts[name] ?? "" });
  const names = ["max-bytes", "max-requests-per-second"];
  const content = [limit("Bytes of keys and values", names[0]), limit("Requests a second", names[1])];
  return ask(`Quotas of ${space.name}`, content, "Save", (form) =>
    admin(
      "create",
      dataspaceTag(space, Object.fromEntries(names.map((name) => [name, BigInt(form[name].valueAsNumber || 0)]))),
    ),
  );
}

async function move(space, facts) {
  const instances = all(await admin("get-dataspace-types"), "space-type:first-child database-instance");
  const content = [
    select(
      "To instance",
      "instance",
      instances.map((each) => each.getAttribute("id")),
      facts["moving-to"] ?? facts["instance-id"],
    ),
    h("small", {}, "It stays in use meanwhile. Choosing the one that it is on calls a move off."),
  ];
  return ask(`Move ${space.name}`, content, "Move", (form) =>
    admin("move", dataspaceTag(space, { "instance-id": form.instance.value })),
  );
}

async function remove(space) {
  const content = [h("p", {}, "All its data goes with it, for good."), input("Type its name to confirm", "typed")];
  const isGone = await ask(`Remove ${space.name}?`, content, "Remove", (form) => {
    if (form.typed.value.trim() !== space.name) throw new Error("That is not its name.");
    return admin("remove", dataspaceTag(space));
  });
  if (isGone) location.hash = "dataspaces";
}

export async function definitionTab({ place, signal }, space) {
  const [status, source, trouble] = [h("span", { role: "status" }), h("pre"), h("p", { className: "bad" })];
  let facts;

  async function load() {
    const definition = (await admin("get-dataspace-schema", dataspaceTag(space))).firstElementChild;
    facts = attributes(definition);
    const notes = [`On ${whereabouts(facts)}`, facts["move-error"], facts.encrypted && "encrypted", usage(facts)];
    status.textContent = notes.filter(Boolean).join(" · ");
    // Replace the text only if it differs, so that a selection survives.
    if (source.textContent !== pretty(definition)) source.textContent = pretty(definition);
  }

  await load();
  const act = (label, action) => button(label, async () => (await action(space, facts)) && load());
  place.append(
    bar(
      act("Quotas", quotas),
      act("Move to", move),
      button("Remove dataspace", () => remove(space)),
      status,
    ),
    trouble,
    source,
  );
  repeat(signal, 1, load, trouble);
}
