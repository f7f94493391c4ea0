// Manage listeners, and show how their deliveries stand.

import { admin, naming } from "../api.js";
import {
  change,
  create,
  dataspaceTag,
  fullName,
  listenerIn,
  readDataspace,
  readDataspaces,
  serviceTag,
  splitService,
} from "../catalog.js";
import { Mistake } from "../errors.js";
import * as field from "../fields.js";
import { openForm } from "../forms.js";
import { Filter, matches, pageOf } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { dataAnywhere } from "../scopes.js";
import { html } from "../view.js";
import {
  action,
  faint,
  name,
  number,
  primary,
  Row,
  serviceLink,
  Sheet,
  spaceLink,
  text,
  Unreadable,
  utc,
  when,
} from "../widgets.js";
import { all, xml } from "../xml.js";

const OPERATIONS = ["add", "put", "set", "delete", "take", "expire", "get"];
const CHANGES = OPERATIONS.slice(0, -1);
const namesIn = (typed) => [...new Set(typed.split(/[\s,;]+/).filter(Boolean))];

const listenTag = (space, id, values, ...content) =>
  xml("ADS-listen", { dataspace: space.name, ...naming(space), "listener-id": id, ...values }, ...content);

const wholeTag = (space, { id, prefix, table, operations, services }) =>
  listenTag(
    space,
    id,
    { key: prefix, table: table || null },
    xml(
      "operationTypes",
      {},
      operations.map((each) => xml("opType", {}, each)),
    ),
    xml(
      "services-to-contact",
      {},
      namesIn(services).map((each) => serviceTag(each)),
    ),
  );

function valuesOf(space, id) {
  const found = space.listeners.find((each) => each.id === id);
  if (!found) throw new Mistake(`Someone else has removed listener ${id}.`);
  const operations = OPERATIONS.filter((each) => found.operations.includes(each));
  return { ...found, operations, services: [...found.services.keys()].join(", ") };
}

function mergedNames(before, mine, theirs) {
  const [dropped, kept] = [namesIn(before).filter((each) => !namesIn(mine).includes(each)), namesIn(before)];
  const added = namesIn(mine).filter((each) => !kept.includes(each));
  return namesIn([...namesIn(theirs).filter((each) => !dropped.includes(each)), ...added].join()).join(", ");
}

function listenerFields(space) {
  const tables =
    space.schema && new Map([["", "every table"], ...[...space.schema.tables.keys()].map((each) => [each, each])]);
  return {
    services: field.line("Services", {
      isRequired: true,
      suggestions: space.owner
        ? [space.owner]
        : [...space.grants].filter(([, it]) => dataAnywhere(it).includes("R")).map(([name]) => name),
      hint: "As Category.Name, with commas. Each needs the right to read the data. One that is taken out loses its backlog.",
      blame: /a listener for/,
      merge: mergedNames,
      parse: (typed) => (namesIn(typed).forEach(splitService), namesIn(typed).join(", ")),
    }),
    prefix: field.line("Only keys that begin with", { isExact: true, blame: /a key holds/ }),
    table:
      space.type === "column" &&
      (tables ? field.choice : field.line)("Only this table", { options: tables, blame: /table/ }),
    operations: field.ticks("Operations", OPERATIONS, { isRequired: true, missing: "Tick at least one." }),
  };
}

const newListener = (space) =>
  openForm({
    title: `New listener on ${fullName(space)}`,
    action: "Add",
    values: () => ({ id: "", services: "", prefix: "", table: "", operations: CHANGES }),
    fields: () => ({
      id: field.name("Id", { blame: /^AlreadyExists/ }),
      ...listenerFields(space),
    }),
    save: ({ values }) => create("add-listener", wholeTag(space, values)),
    done: (_, { id }) => `Listener ${id} was added.`,
  });

const editListener = (space, id) =>
  openForm({
    title: `Listener ${id} on ${fullName(space)}`,
    action: "Save",
    subject: space,
    reread: readDataspace,
    onlyEdits: true,
    values: (it) => valuesOf(it, id),
    fields: ({ subject }) => listenerFields(subject),
    save: ({ subject, values }) => change(subject, "add-listener", wholeTag(subject, values)),
    done: () => `Listener ${id} was saved.`,
  });

const removeListener = (space, id) =>
  openForm({
    title: `Remove listener ${id} of ${fullName(space)}?`,
    action: "Remove",
    destroys: true,
    subject: space,
    reread: readDataspace,
    values: (it) => valuesOf(it, id),
    fields: () => ({ services: field.fact("These services lose their backlog") }),
    save: ({ subject }) => change(subject, "remove-listener", listenTag(subject, id)),
    done: () => `Listener ${id} was removed.`,
  });

const resume = (space) =>
  openForm({
    title: `Resume the listeners of ${fullName(space)}?`,
    action: "Resume",
    intro: () =>
      html`<p>They came from another installation's backup, and will post to their services' real endpoints.</p>`,
    save: () => admin("resume", dataspaceTag(space)),
    done: () => "The listeners were resumed.",
  });

// A browser opens only six connections to a host, so an instance that hangs must not get more than one of them.
const queues = new Map();

function readDeliveries(space, signal) {
  const instance = space.facts["instance-id"];
  const ask = () => admin("get-listeners", dataspaceTag(space), { signal });
  const reply = (queues.get(instance) ?? Promise.resolve()).then(ask, ask);
  queues.set(instance, reply);
  return reply.then(
    (root) =>
      new Map(
        all(root, "ADS-listen")
          .map(listenerIn)
          .map((each) => [each.id, each.services]),
      ),
  );
}

function stateOf(listed, delivery, error) {
  const [bad, good] = ["bad", "good"].map((tone) => (words) => html`<span class=${tone}>${words}</span>`);
  if (error) return bad(`? ${error.message}`);
  if (listed.denied) return bad("✕ Its events are dropped, because it lacks the right to read the data.");
  if (listed.paused) return html`<span class="caution">Paused since a restore.</span>`;
  if (!delivery) return faint("…");
  const { "last-error": cause, "last-error-time": failed, "last-success": succeeded = "" } = delivery;
  if (failed > succeeded) return [bad(`✕ Failing: ${cause}`), html`<small class="line">${utc(failed)}</small>`];
  const past = cause && html`<small class="line">Last error: ${cause}, ${utc(failed)}</small>`;
  return [succeeded ? good("● ok") : faint("Nothing was sent yet."), past];
}

function hears({ operations, table, prefix }) {
  const isUsual = operations.length === CHANGES.length && !operations.includes("get");
  return [
    isUsual ? "every change" : operations.join(", "),
    table && ` in ${table}`,
    prefix && [" under ", text(prefix, 40)],
  ];
}

// Each dataspace loads its own rows, so one that is down marks only those.
function Deliveries({ caller, space, subscriptions, columns }) {
  const loaded = useLoad(fullName(space), (signal) => readDeliveries(space, signal), { every: 3 });
  const mayEdit = caller.may(space, "dataspace", "U");
  return subscriptions.map(({ listener, service }) => {
    const [listed, about] = [listener.services.get(service), `${listener.id} of ${fullName(space)}`];
    const delivery = loaded.data?.get(listener.id)?.get(service);
    const cells = {
      Dataspace: spaceLink(space, "Listeners"),
      Listener: name([listener.id, html`<small class="line">${hears(listener)}</small>`], Infinity),
      Service: serviceLink(service, caller),
      Backlog: delivery && number(delivery.backlog) + (delivery["backlog-exact"] ? "+" : ""),
      State: name(stateOf(listed, delivery, loaded.error), Infinity),
      "Last success": when(delivery?.["last-success"]),
      "": [
        listed.paused && caller.isAdmin && action("Resume", about, () => resume(space)),
        mayEdit && action("Edit", about, () => editListener(space, listener.id)),
        mayEdit && action("Remove", about, () => removeListener(space, listener.id)),
      ],
    };
    return html`<${Row} key=${`${listener.id} ${service}`} columns=${columns} cells=${columns.map((each) => cells[each])} />`;
  });
}

export const subscriptionsOf = (space) =>
  space.listeners.flatMap((listener) => [...listener.services.keys()].map((service) => ({ space, listener, service })));

export function ListenerTable({ caller, subscriptions, without, empty }) {
  const [shown, pager] = pageOf(subscriptions, "listeners", { name: "listeners", size: 25 });
  if (!shown.length) return html`<p class="empty">${empty}</p>`;
  const columns = ["Dataspace", "Listener", "Service", "Backlog", "State", "Last success", ""].filter(
    (each) => each !== without,
  );
  const rows = [...Map.groupBy(shown, (each) => each.space)].map(
    ([space, own]) =>
      html`<${Deliveries} key=${fullName(space)} subscriptions=${own} ...${{ caller, space, columns }} />`,
  );
  return [pager, html`<${Sheet} columns=${columns}>${rows}<//>`];
}

export const ListenersTab = ({ caller, space }) => [
  caller.may(space, "dataspace", "U") &&
    html`<div class="bar">${primary("New listener", () => newListener(space))}</div>`,
  html`<${ListenerTable} caller=${caller} subscriptions=${subscriptionsOf(space)} without="Dataspace" empty="It has no listener." />`,
];

export function ListenersPage({ caller, parameters: { filter } }) {
  const loaded = useLoad("dataspaces", readDataspaces, { every: 5 });
  const isWanted = ({ space, listener, service }) => matches(`${fullName(space)} ${listener.id} ${service}`, filter);
  const empty = filter ? "No listener matches." : "None. Add one on a dataspace's page.";
  const table = (spaces) =>
    html`<${Unreadable} spaces=${spaces} what="listeners" />
      <${ListenerTable} caller=${caller} subscriptions=${spaces.flatMap(subscriptionsOf).filter(isWanted)} empty=${empty} />`;
  return html`<div class="bar"><${Filter} label="Filter by dataspace, id or service" resets=${["listeners"]} /></div>
    <${Part} of=${loaded}>${table}<//>`;
}
