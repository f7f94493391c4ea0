// Sample the metrics, and work out rates and latencies from how they grow.

import { metrics } from "../api.js";
import { sessionStore } from "../session.js";

export const KEPT_SECONDS = 120;
const DURATION = "ads_request_duration_seconds";
const NOT_DATA = ["admin", "metrics", "watch", "backup", "restore", "package"];
// These errors answer a caller's question, such as whether a key is free, and are no sign of trouble.
export const ROUTINE = ["DoesNotExist", "AlreadyExists", "NewerVersion"];

const history = sessionStore({ steps: [], errors: new Map() });
const add = (map, key, count) => map.set(key, (map.get(key) ?? 0) + count);

// The totals are keyed by "count", "seconds", "errors", "routine", "backend ID", and each bucket's bound in seconds.
function totalsOf(samples) {
  const totals = new Map();
  for (const { name, value, le, backend, error } of samples) {
    if (error) add(totals, ROUTINE.includes(error) ? "routine" : "errors", value);
    else if (le) add(totals, le === "+Inf" ? Infinity : Number(le), value);
    else if (name === `${DURATION}_sum`) add(totals, "seconds", value);
    else for (const key of ["count", `backend ${backend}`]) add(totals, key, value);
  }
  return totals;
}

// Note when each kind of error was last seen to grow.
function errorsOf(samples, known, isFirst) {
  const keyed = samples
    .filter((it) => it.error)
    .map((it) => [[it.service, it.dataspace, it.backend, it.operation, it.error].join(), it]);
  // A removed dataspace's or service's counts move to a series with no name, which is no new error.
  const isQuiet = isFirst || keyed.filter(([key]) => known.has(key)).length < known.size;
  const seen = (old, now) => (!isQuiet && now.value > (old?.value ?? 0) ? new Date().toISOString() : old?.seen);
  return new Map(keyed.map(([key, it]) => [key, { ...it, key, seen: seen(known.get(key), it) }]));
}

// Resolve to the steps of the last minutes, each with the `growth` of the totals in its `seconds`, and to the errors.
export async function sampleTraffic(signal) {
  const samples = (await metrics([DURATION, "ads_errors_total"], { signal })).filter(
    (it) => !NOT_DATA.includes(it.operation),
  );
  signal.throwIfAborted();
  const [last, totals, time] = [history.get(), totalsOf(samples), performance.now() / 1000];
  const growth = new Map([...totals].map(([key, total]) => [key, total - (last.totals?.get(key) ?? 0)]));
  // A restart sets the counts back, and a long pause would flatten whatever happened in it.
  const follows = time - last.time < 10 && (totals.get("count") ?? 0) >= (last.totals.get("count") ?? 0);
  const steps = [
    ...last.steps.filter((step) => step.time > time - KEPT_SECONDS),
    { time, ...(follows && { growth, seconds: time - last.time }) },
  ];
  history.set({ steps, totals, time, errors: errorsOf(samples, last.errors, !last.totals) });
  return history.get();
}

// The mean is exact. A histogram cannot give an exact p99, so `p99` is the bound of the bucket that holds it.
export function figuresOf(steps) {
  const [growth, measured] = [new Map(), steps.filter((step) => step.growth)];
  for (const step of measured) for (const [key, count] of step.growth) add(growth, key, count);
  const [seconds, count] = [measured.reduce((sum, step) => sum + step.seconds, 0), growth.get("count")];
  const bounds = [...growth.keys()].filter((key) => typeof key === "number" && growth.get(key) >= 0.99 * count);
  return {
    rate: (key) => (seconds ? Math.max(0, growth.get(key) ?? 0) / seconds : null),
    mean: count > 0 ? (1000 * growth.get("seconds")) / count : null,
    p99: count > 0 ? 1000 * Math.min(...bounds) : null,
  };
}
