// Show this node's traffic and errors, and the backends' health.

import { admin, metrics } from "../api.js";
import { readDataspaces, readInstances } from "../catalog.js";
import { openForm } from "../forms.js";
import { PagedTable } from "../lists.js";
import { Part, useLoad } from "../loading.js";
import { html } from "../view.js";
import { action, Alert, faint, name, number, serviceLink, spaceLink, state, Table, when } from "../widgets.js";
import { xml } from "../xml.js";
import { Plot, rounded } from "./plot.js";
import { figuresOf, ROUTINE, sampleTraffic } from "./traffic.js";

const HEADLINE_SECONDS = 10;
const recently = ({ steps, time }) => figuresOf(steps.filter((step) => step.time > time - HEADLINE_SECONDS));

function Plots({ traffic }) {
  const [now, points] = [recently(traffic), traffic.steps.map((step) => [step.time, figuresOf([step])])];
  const line = (pick) => points.map(([time, figures]) => [time, pick(figures)]);
  const rate = (key) => line((it) => it.rate(key));
  const p99 = now.p99 === Infinity ? "p99 is off the scale" : `99% within ${rounded(now.p99)}`;
  return html`<div class="cards">
      <${Plot} caption="Requests a second" headline=${rounded(now.rate("count"))} lines=${[rate("count")]} />
      <${Plot} caption="Mean latency in ms" headline=${rounded(now.mean)} aside=${now.p99 && `${p99} (dotted)`} lines=${[line((it) => it.mean), line((it) => it.p99)]} />
      <${Plot} caption="Errors a second" headline=${rounded(now.rate("errors"))} aside=${now.rate("routine") > 0 && `and ${rounded(now.rate("routine"))} routine (dotted)`} lines=${[rate("errors"), rate("routine")]} />
    </div>
    <p class="faint">
      ${`The figures are of this node's last ${HEADLINE_SECONDS} s. Latency leaves out the time that a take or query waits for a match. `}
      A routine error says that an item is absent, exists or has changed.
    </p>`;
}

function Errors({ caller, errors }) {
  const isRoutine = (it) => Number(ROUTINE.includes(it.error));
  const newestFirst = (a, b) =>
    isRoutine(a) - isRoutine(b) || (b.seen ?? "").localeCompare(a.seen ?? "") || b.value - a.value;
  function cells({ error, service, dataspace, operation, value, seen }) {
    const [space, owner] = dataspace.split("/").reverse();
    return [
      html`<span class=${ROUTINE.includes(error) ? null : "bad"}>${error}</span>`,
      service.includes(".") ? serviceLink(service, caller) : service || faint("unknown"),
      space ? spaceLink({ name: space, owner }) : faint("none"),
      operation,
      number(value),
      when(seen) ?? faint("earlier"),
    ];
  }
  const columns = ["Error", "Service", "Dataspace", "Operation", "Requests", "Last seen"];
  return html`<${PagedTable} what="errors" items=${[...errors.values()].sort(newestFirst)} keyOf=${(it) => it.key} ...${{ columns, cells }} />`;
}

const moveSystem = (id) =>
  openForm({
    title: `Move the services, tokens and packages to ${id}?`,
    action: "Move",
    intro: () =>
      html`<p>ADS goes on serving. Before a node next starts, its config file must name ${id} as its system-instance.</p>`,
    save: () => admin("move-system", xml("database-instance", { id })),
    done: () => `${id} is now the system instance.`,
  });

// Health comes from the metrics, because they answer even while the system instance is down.
function Backends({ traffic }) {
  const health = useLoad("health", (signal) => metrics(["ads_backend_up"], { signal }), { every: 2 });
  const instances = useLoad("instances", readInstances, { every: 5 });
  const spaces = useLoad(health.last ? "dataspaces" : null, readDataspaces, { every: 10 }).data;
  const now = traffic && recently(traffic);
  function cells({ backend: id, value }) {
    const facts = instances.last?.find((each) => each.id === id);
    return [
      name([id, facts && facts.name !== id && html`<small class="line">${facts.name}</small>`], id.length),
      facts?.plugin,
      state(health.data && value === 1),
      spaces ? number(spaces.filter((space) => space.facts["instance-id"] === id).length) : "–",
      rounded(now?.rate(`backend ${id}`)),
      facts?.system
        ? faint("system instance")
        : instances.data && value === 1 && action("Make system instance", id, () => moveSystem(id)),
    ];
  }
  if (!health.last) return html`<${Part} of=${health} />`;
  const columns = ["Instance", "Plugin", "State", "Dataspaces", "Requests a second", ""];
  return html`<${Alert} error=${health.error} note="Trying again…" />
    <${Table} columns=${columns} items=${health.last} keyOf=${(it) => it.backend} cells=${cells} />`;
}

export function OverviewPage({ caller }) {
  const loaded = useLoad("traffic", sampleTraffic, { every: 1 });
  return html`<${Part} of=${loaded}>${(traffic) => html`<${Plots} traffic=${traffic} />`}<//>
    <h2>Backends</h2>
    <${Backends} traffic=${loaded.data} />
    ${loaded.data && html`<h2>Errors since this node started</h2><${Errors} caller=${caller} errors=${loaded.data.errors} />`}`;
}
