// This is the one way to load what a view shows.
//
// An answer belongs to the key that it was asked under, and is never shown under another. A view builds its buttons
// from that answer, so what is on screen is also what they act on.

import { Failure } from "./errors.js";
import { html, store, useLayoutEffect, useReducer, useState } from "./view.js";
import { Alert } from "./widgets.js";

const LATE_SECONDS = 5;
const GIVE_UP_SECONDS = 30;
const LONGEST_RETRY_SECONDS = 3;
const REFUSED_RETRY_SECONDS = 10;
const LATE = new Failure("NoAnswer", `ADS has not answered for ${LATE_SECONDS} seconds`);

const writes = store(0);
export const reloadAll = () => writes.set(writes.get() + 1);

// A tab that nobody looks at asks nothing.
export async function pause(seconds) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  if (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

export const retrySeconds = (error, failures) =>
  error.isPassing ? Math.min(failures / 2, LONGEST_RETRY_SECONDS) : REFUSED_RETRY_SECONDS;

async function follow(load, { every, mayTakeLong }, signal, show) {
  for (let failures = 0; !signal.aborted;) {
    const late = mayTakeLong ? 0 : setTimeout(show, LATE_SECONDS * 1000, { data: undefined, error: LATE });
    let seconds = every;
    try {
      const limit = mayTakeLong ? [] : [AbortSignal.timeout(GIVE_UP_SECONDS * 1000)];
      const data = await load(AbortSignal.any([signal, ...limit]));
      show({ data, last: data, error: null, isBusy: false });
      failures = 0;
    } catch (error) {
      show({ data: undefined, error, isBusy: false });
      seconds = (every || error.isPassing) && retrySeconds(error, ++failures);
    }
    clearTimeout(late);
    if (!seconds) return;
    await pause(seconds);
  }
}

// Load under `key`, which must hold all that `load` depends on; a null key loads nothing. The load is repeated after a
// failure that may pass, after any form's call, and `every` so many seconds.
//
// `data` is the answer, and is undefined while the part is failing. `last` is the newest answer even then.
export function useLoad(key, load, options = {}) {
  const [id, [state, setState]] = [JSON.stringify(key), useState({})];
  const [round, reload] = useReducer((count) => count + 1, 0);
  useLayoutEffect(() => {
    if (key === null) return setState({});
    const stop = new AbortController();
    const show = (news) => stop.signal.aborted || setState((old) => ({ ...(old.id === id && old), ...news, id }));
    show({ isBusy: true });
    follow(load, options, stop.signal, show);
    return () => stop.abort();
  }, [id, round, writes.use()]);
  return { ...(state.id === id ? state : { isBusy: key !== null }), reload };
}

// Show a load's progress or failure, or else call the child with its answer.
export function Part({ of: { data, error, isBusy }, children: draw }) {
  const failure = html`<${Alert} error=${error} note=${error?.isPassing && "Trying again…"} />`;
  const content = error ? failure : data !== undefined ? draw(data) : isBusy && html`<p class="loading">Loading…</p>`;
  return html`<div class="part" aria-busy=${isBusy}>${content}</div>`;
}
