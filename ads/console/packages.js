// Manage packages and the services that are deployed.

import { admin, all, attributes, post, serviceName, serviceTag, xml } from "./api.js";
import { ask, bar, button, confirm, h, input, number, pager, redraw, rowActions, secret, table, text, when } from "./ui.js";

const labelOf = (element) => `${element.getAttribute("name")}@${element.getAttribute("number")}`;
const tagOf = (element) =>
  xml("package", { name: element.getAttribute("name"), number: element.getAttribute("number") });
const values = (element, selector, name) => all(element, selector).map((each) => each.getAttribute(name));
const roll = (name, content, options) => post("v1/admin", xml("ADS-admin", { function: name, ...options }, content));

function planOf(reply) {
  const blockers = all(reply, "blocker").map((each) => {
    const { subject, reason } = attributes(each);
    return [subject, h("span", { className: "bad" }, `${reason}: ${each.textContent}`)];
  });
  const effects = all(reply, "effect").map((each, n, list) => {
    const { subject, caution } = attributes(each);
    const isRepeat = list[n - 1]?.getAttribute("subject") === subject;
    return [
      isRepeat ? "" : subject,
      caution ? h("strong", { className: "caution" }, "⚠ ", each.textContent) : each.textContent,
    ];
  });
  return [blockers.length && table(["Blocked by", ""], blockers), table(["Plan", ""], effects)].filter(Boolean);
}

// Apply exactly the plan on the screen, by sending the digest and the options that it was made with.
async function review(name, label, about, content) {
  const place = h("div", { className: "plan" });
  let shown;
  async function plan(options) {
    const reply = await roll(name, content, { ...options, "dry-run": true });
    shown = { ...options, digest: reply.getAttribute("digest") };
    place.replaceChildren(...planOf(reply));
    return reply;
  }
  const first = await plan({});
  if (first.hasAttribute("blocked")) return ask(`${about} is blocked`, place);
  const offered = values(first, "effect[kind=offer]", "subject");
  const offer =
    name === "undeploy" &&
    offered.length > 0 &&
    input(`Also delete ${offered.join(", ")}, with all data`, "erase", { type: "checkbox" });
  let planning = Promise.resolve();
  const planAgain = () =>
    (planning = planning
      .then(() => plan(offer?.lastChild?.checked ? { "delete-data": true } : {}))
      .catch(() => (shown.digest = "")));
  if (offer) offer.onchange = planAgain;
  const done = await ask(`${label} ${about}?`, [place, offer], label, async () => {
    const seen = shown;
    await planning;
    if (seen !== shown) throw new Error("The plan has changed; look at it again.");
    return roll(name, content, seen).catch(async (error) => (await planAgain(), Promise.reject(error)));
  });
  if (done) await reveal(done);
}

function reveal(reply) {
  const secrets = all(reply, ":scope > service[token]").flatMap((service) =>
    Object.entries({ Token: "token", "Signing secret": "signing-secret" }).map(([label, name]) =>
      secret(`${label} of ${serviceName(service)}`, service.getAttribute(name)),
    ),
  );
  const delays = all(reply, "effect[kind=archive][caution]").map((each) =>
    h("p", { className: "bad" }, `${each.getAttribute("subject")} ${each.textContent}`),
  );
  const note = secrets.length > 0 && h("p", {}, "ADS does not show this again.");
  return (note || delays.length) && ask(note ? "Copy now" : "Done", [...delays, note, ...secrets]);
}

function upload() {
  const name = input("Name", "label", { required: true });
  const suggest = ({ target }) => {
    name.lastChild.value = (target.files[0]?.name ?? "")
      .replace(/\.zip$/i, "")
      .replace(/[^\p{L}\p{M}\p{Nd}_.-]+/gu, "-")
      .replace(/^-+|-+$/g, "");
  };
  const content = [
    input("Zip file", "zip", { type: "file", accept: ".zip", required: true, onchange: suggest }),
    name,
    h("small", {}, "Under a name that is in use, it becomes that package's next upload. Nothing is deployed yet."),
  ];
  return ask("Upload a package", content, "Upload", (form) =>
    post(`v1/package?${new URLSearchParams({ name: form.label.value.trim() })}`, form.zip.files[0]),
  );
}

async function inspect(element) {
  const tools = all(await admin("get-packages", tagOf(element)), "tool").flatMap((tool) => {
    const archives = all(tool, "archive")
      .map(attributes)
      .map((each) => [each.name, number(each.bytes), text(each.sha256)]);
    return [
      h("h3", {}, tool.getAttribute("service")),
      archives.length > 0 && table(["Archive", "Bytes", "SHA-256"], archives),
      h("pre", {}, tool.querySelector("manifest").textContent),
    ];
  });
  await ask(labelOf(element), h("div", { className: "plan" }, tools));
}

export async function packagesPage({ place }) {
  const [packageList, deploymentList] = [h("div"), h("div")];
  const packagePages = pager("packages", labelOf, draw);
  const deploymentPages = pager("deployments", (each) => each.getAttribute("service"), draw);
  let [packages, deployments] = [[], []];
  const act = rowActions(load);

  function packageRow(element) {
    const [label, about, tag] = [labelOf(element), attributes(element), tagOf(element)];
    const [services, deployed] = ["tool", "tool[deployed=true]"].map((each) => values(element, each, "service"));
    const remove = () =>
      confirm(`Delete ${label}?`, "Its manifests and archives go; no dataspace does.", "Delete", () =>
        admin("remove-package", tag),
      );
    const standing = deployed.length === services.length ? "yes" : deployed.join(", ");
    return [
      label,
      services.join(", "),
      when(about.uploaded),
      number(about.bytes),
      standing ? h("span", { className: "good" }, standing) : "no",
      [
        act("Inspect", label, () => inspect(element)),
        act("Deploy", label, () => review("deploy", "Deploy", label, tag)),
        standing
          ? act("Undeploy", label, () => review("undeploy", "Undeploy", label, tag))
          : act("Delete", label, remove),
      ],
    ];
  }

  function deploymentRow(element) {
    const { service, package: label, since } = attributes(element);
    const undeploy = act("Undeploy", service, () => review("undeploy", "Undeploy", service, serviceTag(service)));
    return [service, label ?? "none", when(since), values(element, "uses", "dataspace").join(", "), undeploy];
  }

  function draw() {
    redraw(
      packageList,
      table(["Package", "Services", "Uploaded", "Bytes", "Deployed", ""], packagePages.page(packages).map(packageRow)),
    );
    redraw(
      deploymentList,
      table(["Service", "Package", "Since", "Dataspaces", ""], deploymentPages.page(deployments).map(deploymentRow)),
    );
  }

  async function load() {
    [packages, deployments] = [
      all(await admin("get-packages"), "package"),
      all(await admin("get-deployments"), "deployment"),
    ];
    draw();
  }

  await load();
  place.append(
    bar(
      packagePages.controls,
      button("Upload a package", async () => (await upload(), load()), { className: "primary" }),
    ),
    packageList,
    h("h2", {}, "Deployed services"),
    bar(deploymentPages.controls),
    deploymentList,
  );
}
