// List the services, and show one with its tokens, rights and listeners.

import { admin } from "../api.js";
import {
  changeService,
  create,
  fullName,
  mask,
  readDataspaces,
  readInstances,
  readService,
  serviceTag,
} from "../catalog.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { Filter, matches, PagedTable } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { go } from "../route.js";
import { html } from "../view.js";
import {
  action,
  Button,
  counted,
  Facts,
  faint,
  name,
  number,
  primary,
  serviceLink,
  text,
  Unreadable,
  when,
} from "../widgets.js";
import { all, attributes } from "../xml.js";
import { ListenerTable, subscriptionsOf } from "./listeners.js";
import { brief, grantRights, grantsOn, RightsTable, shownRights, useServices } from "./rights.js";

const NEW_SERVICE = { facts: { priority: "0" }, rights: { schema: "R", dataspace: "R" } };
const FIELDS = {
  endpoint: field.line("Endpoint", {
    placeholder: "https://",
    hint: "Its listeners' events are posted here.",
    blame: /endpoint/,
  }),
  "schema-crud": field.rights("On the schemas of its private dataspaces", "schema"),
  "dataspace-crud": field.rights("On its private dataspaces", "dataspace", {
    hint: "With create, it can make them itself.",
  }),
  priority: field.choice("Priority", { options: [..."0123456789"], hint: "Under overload, higher ones go first." }),
};

const valuesOf = ({ facts, rights }) => ({
  endpoint: facts.endpoint ?? "",
  "schema-crud": [...rights.schema],
  "dataspace-crud": [...rights.dataspace],
  priority: facts.priority,
});
const spelt = (values) =>
  Object.fromEntries(
    Object.entries(values).map(([name, value]) => [name, Array.isArray(value) ? mask(value.join("")) : value]),
  );

function reveal(reply) {
  const issued = attributes(reply.firstElementChild);
  return field.copyNow(Object.entries({ Token: issued.token, "Signing secret": issued["signing-secret"] }));
}

const onService = (service, form) => openForm({ subject: service, reread: readService, ...form });

const register = (name = "") =>
  openForm({
    title: "New service",
    action: "Save",
    values: () => ({ name, ...valuesOf(NEW_SERVICE) }),
    fields: () => ({ name: field.service("Name", { isRequired: true, blame: /^AlreadyExists/ }), ...FIELDS }),
    save: ({ values: { name, ...rest } }) => create("register-service", serviceTag(name, spelt(rest))),
    done: reveal,
  });

const edit = (service) =>
  onService(service, {
    title: `Edit ${service.name}`,
    action: "Save",
    onlyEdits: true,
    values: valuesOf,
    fields: () => FIELDS,
    save: ({ subject, changes }) => changeService(subject, "register-service", spelt(changes)),
    done: () => `${service.name} was saved.`,
  });

const issueToken = (service) =>
  onService(service, {
    title: `New token for ${service.name}`,
    action: "Issue",
    values: () => ({ label: "" }),
    fields: () => ({
      label: field.line("Label", { hint: "Say where it is used, to know which one to revoke.", blame: /label/ }),
    }),
    save: ({ subject, values }) => changeService(subject, "issue-token", { label: values.label || null }),
    done: reveal,
  });

const revokeToken = (service, { "token-id": id, label }) =>
  onService(service, {
    title: `Revoke token ${id}${label ? `, ${label}` : ""}?`,
    action: "Revoke",
    intro: () => html`<p>Whoever uses it is shut out at once.</p>`,
    save: ({ subject }) => changeService(subject, "revoke-token", { "token-id": id }),
    done: () => `Token ${id} was revoked.`,
  });

const rotateSecret = (service) =>
  onService(service, {
    title: `Replace the signing secret of ${service.name}?`,
    action: "Replace",
    values: ({ facts }) => ({ ends: facts["overlap-ends"] ?? "", overlap: "86400" }),
    fields: ({ values }) => ({
      ends:
        values.ends && field.fact("A former secret still signs until", { show: (time) => when(time) || faint("none") }),
      overlap: field.seconds("Seconds for which the old one signs too", {
        isRequired: true,
        hint: "86400 is a day. Give 0 if it has leaked.",
        blame: /overlap/,
      }),
    }),
    save: ({ subject, values }) => changeService(subject, "rotate-secret", { overlap: values.overlap }),
    done: reveal,
  });

async function readRemoval(service, signal) {
  const [spaces, instances, deployments] = await Promise.all([
    readDataspaces(signal),
    readInstances(signal),
    admin("get-deployments", "", { signal }),
  ]);
  const deployment = all(deployments, "deployment")
    .map(attributes)
    .find((each) => each.service === service);
  return {
    blockers: [
      ...spaces
        .filter((space) => space.owner === service)
        .map((space) => `It owns ${space.name}. Remove that dataspace first.`),
      ...instances
        .filter((each) => each.available)
        .map((each) => `Instance ${each.id} is down, and may hold its rights.`),
    ],
    losses: [
      ...spaces
        .filter((space) => space.grants.has(service))
        .map((space) => `Its rights on ${space.name}: ${brief(space.grants.get(service))}`),
      ...spaces
        .flatMap(subscriptionsOf)
        .filter((it) => it.service === service)
        .map((it) => `Its backlog in listener ${it.listener.id} of ${fullName(it.space)}`),
      ...(deployment ? [`The record of its deployment${deployment.package ? ` from ${deployment.package}` : ""}`] : []),
    ],
  };
}

const bullets = (lines) => html`<ul>${lines.map((line) => html`<li>${line}</li>`)}</ul>`;

const remove = (service, then) =>
  onService(service, {
    title: `Remove ${service.name}?`,
    action: "Remove",
    destroys: true,
    load: (signal) => readRemoval(service.name, signal),
    isBlocked: ({ blockers }) => blockers.length > 0,
    intro: ({ subject, loaded: { blockers, losses } }) => [
      blockers.length > 0 && html`<div role="alert">It cannot be removed yet.${bullets(blockers)}</div>`,
      html`<p>These go with it:</p>`,
      bullets([`Its signing secret and ${counted(subject.tokens.length, "token")}`, ...losses]),
    ],
    save: ({ subject }) => changeService(subject, "remove-service"),
    done: () => (then?.(), `${service.name} was removed.`),
  });

function Tokens({ service, heading }) {
  const cells = (token) => [
    text(token["token-id"]),
    name(token.label),
    when(token.issued),
    action("Revoke", token["token-id"], () => revokeToken(service, token)),
  ];
  return html`<div class="bar heading"><h2>${heading}</h2>${action("New token", `for ${service.name}`, () => issueToken(service))}</div>
    <${PagedTable} what="tokens" name="tokens" columns=${["Id", "Label", "Issued", ""]} items=${service.tokens} keyOf=${(it) => it["token-id"]} cells=${cells} />`;
}

const useService = (name) => useLoad(name, (signal) => readService({ name }, signal), { every: 5 });

export function ServicesPage({ caller, parameters: { filter } }) {
  const [loaded, metrics] = [useServices(caller), useService("metrics")];
  const cells = (service) => [
    serviceLink(service.name, caller),
    service.facts.endpoint && text(service.facts.endpoint),
    shownRights(service.rights.schema),
    shownRights(service.rights.dataspace),
    number(service.tokens.length),
    [action("Edit", service.name, () => edit(service)), action("Remove", service.name, () => remove(service))],
  ];
  const table = (services) =>
    html`<${PagedTable}
      what="services"
      columns=${["Service", "Endpoint", "Own schemas", "Own dataspaces", "Tokens", ""]}
      items=${services.filter((service) => matches(service.name, filter))}
      keyOf=${(service) => service.name}
      cells=${cells}
      empty=${filter ? "No service has that in its name." : "There is no service yet."}
    />`;
  return html`<div class="bar"><${Filter} label="Filter services" />${primary("New service", () => register())}</div>
    <${Part} of=${loaded}>${table}<//>
    <${Part} of=${metrics}>${(service) => html`<${Tokens} service=${service} heading="Tokens that read the metrics, and nothing else" />`}<//>`;
}

function Registration({ service }) {
  const facts = {
    Endpoint: service.facts.endpoint ? text(service.facts.endpoint, Infinity) : "none",
    "On its own schemas": shownRights(service.rights.schema),
    "On its own dataspaces": shownRights(service.rights.dataspace),
    Priority: service.facts.priority,
    "A former secret signs until": when(service.facts["overlap-ends"]),
  };
  return html`<div class="bar">
      <${Button} onClick=${() => edit(service)}>Edit<//>
      <${Button} onClick=${() => rotateSecret(service)}>New secret<//>
      <${Button} onClick=${() => remove(service, () => go("services"))}>Remove service<//>
    </div>
    <${Facts} of=${facts} />
    <${Tokens} service=${service} heading="Tokens" />`;
}

export function ServicePage({ caller, parameters: { name: service = "?" } }) {
  const [registration, loaded] = [useService(service), useLoad("dataspaces", readDataspaces, { every: 5 })];
  // Rights may be given before a service registers, so an unknown name still has a page.
  const isUnknown = registration.error?.code === "DoesNotExist";
  const isOwn = (each) => each.service === service;
  function holdings(spaces) {
    const services = isUnknown ? [] : registration.data && [registration.data];
    const grants = spaces.flatMap((space) => grantsOn(caller, space, services)).filter(isOwn);
    return html`<div class="bar heading"><h2>Rights</h2><${Button} onClick=${() => grantRights(caller, { service, spaces })}>Grant rights<//></div>
      <${Unreadable} spaces=${spaces} what="rights and listeners" />
      <${RightsTable} caller=${caller} grants=${grants} without="Service" />
      <h2>Listeners</h2>
      <${ListenerTable} caller=${caller} subscriptions=${spaces.flatMap(subscriptionsOf).filter(isOwn)} without="Service" empty="None." />`;
  }
  const unknown = html`<div class="bar"><span>This service is not registered.</span>${primary("Register", () => register(service))}</div>`;
  return html`<h1>${service}</h1>
    ${isUnknown ? unknown : html`<${Part} of=${registration}>${(it) => html`<${Registration} service=${it} />`}<//>`}
    <${Part} of=${loaded}>${holdings}<//>`;
}
