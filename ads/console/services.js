// Manage services and their tokens.

import { admin, all, attributes, letters, serviceName, serviceTag } from "./api.js";
import { ask, bar, button, confirm, h, input, pager, redraw, rowActions, secret, table, text } from "./ui.js";

function reveal(reply) {
  const issued = attributes(reply.firstElementChild);
  const secrets = Object.entries({ Token: issued.token, "Signing secret": issued["signing-secret"] }).filter(
    ([, value]) => value,
  );
  const fields = secrets.map(([label, value]) => secret(label, value));
  return secrets.length && ask("Copy now", [h("p", {}, "ADS does not show this again."), ...fields]);
}

async function register(service) {
  const old = service ? attributes(service) : { "schema-crud": "0100", "dataspace-crud": "0100", priority: 0 };
  const rights = (level) =>
    input(`Its ${level} rights on its private dataspaces, of CRUD`, level, { value: letters(old[`${level}-crud`]) });
  const content = [
    !service && input("Name, as Category.Name", "service", { required: true }),
    input("Endpoint for its listeners", "endpoint", { value: old.endpoint ?? "" }),
    rights("schema"),
    rights("dataspace"),
    input("Priority", "priority", { type: "number", min: 0, max: 9, value: old.priority }),
  ];
  const reply = await ask(service ? serviceName(service) : "New service", content, "Save", async (form) => {
    const name = service ? serviceName(service) : form.service.value;
    if (!service && (await admin("get-services", serviceTag(name)).catch(() => null)))
      throw new Error("This service is registered already.");
    const masks = {
      "schema-crud": form.schema.value.trim() || "0000",
      "dataspace-crud": form.dataspace.value.trim() || "0000",
    };
    return admin(
      "register-service",
      serviceTag(name, { endpoint: form.endpoint.value, priority: form.priority.value || null, ...masks }),
    );
  });
  if (reply) await reveal(reply);
}

export async function servicesPage({ place }) {
  const [list, forMetrics] = [h("div"), h("div")];
  const pages = pager("services", serviceName, draw);
  let [services, metrics] = [[], null];
  const act = rowActions(load);

  function tokens(holder, name) {
    const each = all(holder, "token").map((token) => {
      const id = token.getAttribute("token-id");
      const revoke = () =>
        confirm(`Revoke token ${id}?`, "Whoever uses it is shut out at once.", "Revoke", () =>
          admin("revoke-token", serviceTag(name, { "token-id": id })),
        );
      return h("div", {}, text(id), " ", act("Revoke", id, revoke));
    });
    return [
      ...each,
      h(
        "div",
        {},
        act("New token", name, async () => reveal(await admin("issue-token", serviceTag(name)))),
      ),
    ];
  }

  function row(service) {
    const [name, about] = [serviceName(service), attributes(service)];
    const rotate = async () => {
      const reply = await confirm(
        `Replace the signing secret of ${name}?`,
        "Its events are signed with the old one too for a day.",
        "Replace",
        () => admin("rotate-secret", serviceTag(name)),
      );
      if (reply) await reveal(reply);
    };
    const remove = () =>
      confirm(`Remove ${name}?`, "Its tokens, rights and listeners go with it.", "Remove", () =>
        admin("remove-service", serviceTag(name)),
      );
    const actions = [
      act("Edit", name, () => register(service)),
      act("New secret", name, rotate),
      act("Remove", name, remove),
    ];
    return [
      name,
      text(about.endpoint),
      letters(about["schema-crud"]),
      letters(about["dataspace-crud"]),
      tokens(service, name),
      actions,
    ];
  }

  function draw() {
    redraw(list, table(["Service", "Endpoint", "Schema", "Dataspace", "Tokens", ""], pages.page(services).map(row)));
    redraw(forMetrics, table(["Tokens that read /metrics, and nothing else"], [[tokens(metrics, "metrics")]]));
  }

  async function load() {
    [services, metrics] = [
      all(await admin("get-services"), "service"),
      await admin("get-services", serviceTag("metrics")),
    ];
    draw();
  }

  await load();
  place.append(
    bar(
      pages.controls,
      button("New service", async () => (await register(), load()), { className: "primary" }),
    ),
    list,
    h("h2", {}, "Metrics"),
    forMetrics,
  );
}
