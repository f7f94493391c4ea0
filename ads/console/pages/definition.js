// Show a dataspace's settings, and the actions that apply to the whole dataspace.

import { changeDataspace, fullName, readDataspace, readInstances } from "../catalog.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { go } from "../route.js";
import { html } from "../view.js";
import { Button, Facts, number } from "../widgets.js";
import { pretty } from "../xml.js";

export const usage = ({ facts }) =>
  facts["max-bytes"] && `${number(facts["used-bytes"] ?? "?")} of ${number(facts["max-bytes"])} bytes`;
export const whereabouts = ({ facts }) =>
  facts["instance-id"] + (facts["moving-to"] ? ` → ${facts["moving-to"]}, ${number(facts.progress)} items copied` : "");

export const settingFields = {
  "default-ttl": field.seconds("Default time to live, in seconds", { placeholder: "none", blame: /default-ttl/ }),
  "max-bytes": field.whole("Bytes of keys and values", { placeholder: "no limit" }),
  "max-requests-per-second": field.whole("Requests a second", { placeholder: "no limit" }),
};

const previousValues = field.check("Keep previous values", {
  hint: "Each event then also tells the value that it replaced or removed.",
});

const editSettings = (space) =>
  openForm({
    title: `Settings of ${fullName(space)}`,
    action: "Save",
    subject: space,
    reread: readDataspace,
    onlyEdits: true,
    values: ({ facts }) => ({
      ...Object.fromEntries(Object.keys(settingFields).map((name) => [name, facts[name] ?? ""])),
      "previous-values": facts["previous-values"] === "true",
    }),
    fields: () => ({ ...settingFields, "previous-values": previousValues }),
    save({ subject, changes }) {
      const given = Object.entries(changes).map(([name, value]) => [name, value || 0]);
      return changeDataspace(subject, "create", Object.fromEntries(given));
    },
    done: () => "The settings were saved.",
  });

const move = (space) =>
  openForm({
    title: `Move ${fullName(space)}`,
    action: "Move",
    subject: space,
    reread: readDataspace,
    onlyEdits: true,
    load: readInstances,
    values: ({ facts }) => ({ instance: facts["moving-to"] ?? facts["instance-id"] }),
    fields: ({ values, loaded: instances }) => ({
      instance: field.choice("To instance", {
        options: instances?.map((each) => each.id) ?? [values.instance],
        hint: "It stays in use meanwhile. Choosing the one that it is on calls a move off.",
      }),
    }),
    save: ({ subject, values }) => changeDataspace(subject, "move", { "instance-id": values.instance }),
    done: (reply) =>
      reply.firstElementChild.hasAttribute("moving-to") ? "The move has begun." : "The move was called off.",
  });

const remove = (space) =>
  openForm({
    title: `Remove ${fullName(space)}?`,
    action: "Remove",
    destroys: true,
    subject: space,
    reread: readDataspace,
    intro: () => html`<p>All its data goes with it, for good.</p>`,
    values: (it) => ({
      kind: `${it.type}, on ${it.facts["instance-id"]}`,
      services: it.owner ?? [...it.grants.keys()].join(", "),
      listeners: it.listeners.map((each) => each.id).join(", "),
      typed: "",
    }),
    fields: () => ({
      kind: field.fact("Type"),
      services: field.fact("Services with rights", { show: (names) => names || "none" }),
      listeners: field.fact("Listeners", { show: (ids) => ids || "none" }),
      typed: field.typedName(space.name),
    }),
    save: ({ subject }) => changeDataspace(subject, "remove"),
    done() {
      go("dataspaces");
      return `${fullName(space)} was removed.`;
    },
  });

export function DefinitionTab({ caller, space }) {
  const { facts } = space;
  const shown = {
    Instance: whereabouts(space),
    "The move will start over": facts["move-error"] && html`<span class="bad">${facts["move-error"]}</span>`,
    Encrypted: facts.encrypted ? "yes" : "no",
    "Default time to live": facts["default-ttl"] ? `${number(facts["default-ttl"])} s` : "none",
    "Keys and values": usage(space) ?? "no limit",
    "Requests a second": facts["max-requests-per-second"]
      ? `at most ${number(facts["max-requests-per-second"])}`
      : "no limit",
    "Previous values in events": facts["previous-values"] === "true" ? "yes" : "no",
    "When its owner is undeployed": facts["delete-on-undeployment"] && "it may be deleted",
    Revision: facts.revision,
  };
  const button = (isAllowed, label, open) => isAllowed && html`<${Button} onClick=${() => open(space)}>${label}<//>`;
  return html`<div class="bar">
      ${button(caller.may(space, "dataspace", "U"), "Settings", editSettings)}
      ${button(caller.isAdmin, "Move to", move)}
      ${button(caller.may(space, "dataspace", "D"), "Remove dataspace", remove)}
    </div>
    <${Facts} of=${shown} />
    <details><summary>As XML</summary><pre>${pretty(space.element)}</pre></details>`;
}
