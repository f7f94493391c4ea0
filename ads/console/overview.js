// Show an overview of traffic and backends.

import { admin, all, attributes, dataspaces, get, xml } from "./api.js";
import { plot, rounded } from "./plot.js";
import { button, confirm, h, number, redraw, repeat, state, table } from "./ui.js";

const BUCKET = /^ads_request_duration_seconds_bucket\{(.*)\} (\S+)$/gm;
const NOT_DATA = ["admin", "metrics", "watch"];
let [history, last] = [[], null];

async function sample(signal) {
  const page = await (await get("metrics?name[]=ads_request_duration_seconds", signal)).text();
  const found = { time: performance.now() / 1000, buckets: new Map(), backends: new Map(), errors: 0 };
  const add = (map, key, count) => map.set(key, (map.get(key) ?? 0) + count);
  for (const [, labelText, count] of page.matchAll(BUCKET)) {
    const labels = Object.fromEntries([...labelText.matchAll(/(\w+)="([^"]*)"/g)].map((match) => match.slice(1)));
    if (NOT_DATA.includes(labels.operation)) continue;
    add(found.buckets, labels.le === "+Inf" ? Infinity : Number(labels.le), Number(count));
    if (labels.le !== "+Inf") continue;
    add(found.backends, labels.backend, Number(count));
    if (!["ok", "partial"].includes(labels.result)) found.errors += Number(count);
  }
  return found;
}

// Estimate a quantile in milliseconds from a cumulative histogram.
function quantile(share, buckets) {
  const rank = share * buckets.at(-1)[1];
  const n = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [buckets[n - 1] ?? [0, 0], buckets[n]];
  return 1000 * (high === Infinity ? low : low + ((high - low) * (rank - below)) / (upTo - below));
}

function between(before, after) {
  const growth = (name) => [...after[name]].map(([key, count]) => [key, count - (before[name].get(key) ?? 0)]);
  const [buckets, seconds] = [growth("buckets"), after.time - before.time];
  const count = buckets.at(-1)?.[1] ?? 0;
  return {
    time: after.time,
    rate: Math.max(0, count) / seconds, // A restart sets the counts back.
    errors: Math.max(0, after.errors - before.errors) / seconds,
    median: count > 0 ? quantile(0.5, buckets) : null,
    p99: count > 0 ? quantile(0.99, buckets) : null,
    backends: new Map(growth("backends").map(([key, each]) => [key, Math.max(0, each) / seconds])),
  };
}

const moveSystem = (id) =>
  confirm(
    `Move the services, tokens and packages to ${id}?`,
    `ADS goes on serving. Before a node next starts, its config file must say system-instance="${id}".`,
    "Move",
    () => admin("move-system", xml("database-instance", { id })),
  );

export async function overviewPage({ place, alert, signal }) {
  const [plots, backends] = [h("div", { className: "cards" }), h("div")];
  const spaces = await dataspaces();
  place.append(plots, h("h2", {}, "Backends"), backends);

  async function drawBackends() {
    const rows = all(await admin("get-dataspace-types"), "space-type:first-child database-instance").map((element) => {
      const [instance, plugin] = [attributes(element), attributes(element.parentNode)];
      const held = spaces.filter((space) => space["instance-id"] === instance.id).length;
      const rate = rounded(history.at(-1)?.backends.get(instance.id) ?? 0);
      return [
        instance.id,
        instance.name,
        `${plugin.name} ${plugin.version}`,
        state(instance.available !== "false"),
        number(held),
        rate,
        instance.system ? "system instance" : button("Make system instance", () => moveSystem(instance.id)),
      ];
    });
    const header = ["Instance", "Name", "Plugin", "State", "Dataspaces", "Requests a second", "Role"];
    redraw(backends, table(header, rows));
  }

  async function drawPlots() {
    const current = await sample(signal);
    if (last) history = [...history.slice(-120), between(last, current)];
    last = current;
    const [now, line] = [history.at(-1) ?? {}, (name) => history.map((point) => [point.time, point[name]])];
    plots.replaceChildren(
      plot("Requests a second", rounded(now.rate), [line("rate")]),
      plot("Latency in ms: median, and p99 (dotted)", `${rounded(now.median)} / ${rounded(now.p99)}`, [
        line("median"),
        line("p99"),
      ]),
      plot("Refused or failed, a second", rounded(now.errors), [line("errors")]),
    );
  }

  repeat(signal, 1, () => Promise.all([drawPlots(), drawBackends()]), alert);
}
