// Manage packages and the services that are deployed.

import { admin, post, query } from "../api.js";
import { serviceName, serviceTag } from "../catalog.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { Filter, matches, PagedTable } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { html } from "../view.js";
import { action, capitalised, name, number, primary, serviceLink, Table, text, when } from "../widgets.js";
import { all, attributes, xml } from "../xml.js";

const labelOf = (element) => `${element.getAttribute("name")}@${element.getAttribute("number")}`;
const tagOf = (element) =>
  xml("package", { name: element.getAttribute("name"), number: element.getAttribute("number") });
const linesIn = (reply, tag) => all(reply, tag).map((each) => ({ ...attributes(each), text: each.textContent }));

function Plan({ reply }) {
  const [blockers, effects] = [linesIn(reply, "blocker"), linesIn(reply, "effect")];
  const blocker = (it) => [name(it.subject), html`<span class="bad">${it.text}<small> (${it.reason})</small></span>`];
  const effect = (it, n) => [
    effects[n - 1]?.subject !== it.subject && name(it.subject),
    it.caution ? html`<strong class="caution">⚠ ${it.text}</strong>` : it.text,
  ];
  return html`<div class="plan">
    ${blockers.length > 0 && html`<${Table} columns=${["Blocked by", "Why"]} items=${blockers} cells=${blocker} />`}
    <${Table} columns=${["Subject", "Plan"]} items=${effects} cells=${effect} empty="Nothing would change." />
  </div>`;
}

function outcome(reply, notice) {
  const services = [...reply.children].filter((each) => each.hasAttribute("token")).map(attributes);
  const secrets = services.flatMap((it) => [
    [`Token of ${serviceName(it)}`, it.token],
    [`Signing secret of ${serviceName(it)}`, it["signing-secret"]],
  ]);
  const delays = linesIn(reply, "effect")
    .filter((it) => it.kind === "archive" && it.caution)
    .map((it) => html`<p class="bad">${it.subject} ${it.text}</p>`);
  if (secrets.length) return field.copyNow(secrets, ...delays);
  return delays.length ? { title: notice, content: delays } : notice;
}

// Apply exactly the plan on the screen, by sending the digest and the options that it was made with.
function review(call, about, content) {
  const options = (values) => ({ "delete-data": values.erases || null });
  let offered = [];
  async function load(signal, values) {
    const reply = await admin(call, content, { ...options(values), "dry-run": true, signal });
    if (!values.erases) offered = linesIn(reply, "effect").filter((it) => it.kind === "offer" && call === "undeploy");
    return reply;
  }
  openForm({
    title: `${capitalised(call)} ${about}?`,
    action: capitalised(call),
    isWide: true,
    load,
    loadKey: (values) => values.erases,
    isBlocked: (plan) => plan.hasAttribute("blocked"),
    intro: ({ loaded }) => html`<${Plan} reply=${loaded} />`,
    values: () => ({ erases: false }),
    fields: () => ({
      erases:
        offered.length > 0 && field.check(`Also delete ${offered.map((it) => it.subject).join(", ")}, with all data`),
    }),
    save: ({ values, loaded }) => admin(call, content, { ...options(values), digest: loaded.getAttribute("digest") }),
    done: (reply) => outcome(reply, `${about} was ${call}ed.`),
  });
}

const nameFor = (zip) =>
  (zip?.name ?? "")
    .replace(/\.zip$/i, "")
    .replace(/[^\p{L}\p{M}\p{Nd}_.-]+/gu, "-")
    .replace(/^-+|-+$/g, "");

const upload = () =>
  openForm({
    title: "Upload a package",
    action: "Upload",
    values: () => ({ zip: null, name: "" }),
    fields: ({ values }) => ({
      zip: field.file("Zip file", { accept: ".zip", isRequired: true, missing: "Choose a file." }),
      name: field.line("Name", {
        placeholder: nameFor(values.zip),
        hint: "Under a name that is in use, it becomes that package's next upload. Nothing is deployed yet.",
      }),
    }),
    save: ({ values }) => post(`v1/package?${query({ name: values.name || nameFor(values.zip) })}`, values.zip),
    done: (reply) => `${labelOf(reply.firstElementChild)} was uploaded.`,
  });

function toolOf(tool) {
  const archives = linesIn(tool, "archive");
  const cells = (each) => [name(each.name), number(each.bytes), text(each.sha256)];
  return html`<h3>${tool.getAttribute("service")}</h3>
    ${archives.length > 0 && html`<${Table} columns=${["Archive", "Bytes", "SHA-256"]} items=${archives} cells=${cells} />`}
    <pre>${all(tool, "manifest")[0].textContent}</pre>`;
}

const inspect = (element) =>
  openForm({
    title: labelOf(element),
    isWide: true,
    load: (signal) => admin("get-packages", tagOf(element), { signal }),
    isBlocked: () => true,
    intro: ({ loaded }) => html`<div class="plan">${all(loaded, "tool").map(toolOf)}</div>`,
  });

const remove = (element) =>
  openForm({
    title: `Delete ${labelOf(element)}?`,
    action: "Delete",
    destroys: true,
    intro: () => html`<p>Its manifests and archives go; no dataspace does.</p>`,
    save: () => admin("remove-package", tagOf(element)),
    done: () => `${labelOf(element)} was deleted.`,
  });

function packageCells(element) {
  const [label, facts, tools] = [labelOf(element), attributes(element), linesIn(element, "tool")];
  const names = (some) => some.map((tool) => tool.service).join(", ");
  const deployed = tools.filter((tool) => tool.deployed === "true");
  return [
    name(label),
    name(names(tools)),
    when(facts.uploaded),
    number(facts.bytes),
    deployed.length
      ? html`<span class="good name">${deployed.length === tools.length ? "yes" : names(deployed)}</span>`
      : "no",
    [
      action("Inspect", label, () => inspect(element)),
      action("Deploy", label, () => review("deploy", label, tagOf(element))),
      deployed.length
        ? action("Undeploy", label, () => review("undeploy", label, tagOf(element)))
        : action("Delete", label, () => remove(element)),
    ],
  ];
}

const useListing = (call, tag) =>
  useLoad(call, async (signal) => all(await admin(call, "", { signal }), tag), { every: 5 });

export function PackagesPage({ caller, parameters: { filter } }) {
  const [packages, deployments] = [useListing("get-packages", "package"), useListing("get-deployments", "deployment")];
  function deploymentCells(element) {
    const { service, package: label, since } = attributes(element);
    const uses = linesIn(element, "uses").map((each) => each.dataspace);
    const undeploy = action("Undeploy", service, () => review("undeploy", service, serviceTag(service)));
    return [serviceLink(service, caller), name(label ?? "none"), when(since), name(uses.join(", ")), undeploy];
  }
  const table = (what, columns, keyOf, cells) => (items) =>
    html`<${PagedTable} name=${what} items=${items.filter((each) => matches(keyOf(each), filter))} ...${{ what, columns, keyOf, cells }} />`;
  return html`<div class="bar">
      <${Filter} label="Filter packages and services" resets=${["packages", "deployments"]} />
      ${primary("Upload a package", upload)}
    </div>
    <${Part} of=${packages}>${table("packages", ["Package", "Services", "Uploaded", "Bytes", "Deployed", ""], labelOf, packageCells)}<//>
    <h2>Deployed services</h2>
    <${Part} of=${deployments}>
      ${table("deployments", ["Service", "Package", "Since", "Dataspaces", ""], (each) => each.getAttribute("service"), deploymentCells)}
    <//>`;
}
