// Show a dataspace's changes as they happen, and mark each place where some may be missing.

import { naming, watch } from "../api.js";
import { Search } from "../lists.js";
import { pause, retrySeconds } from "../loading.js";
import { html, useLayoutEffect, useState } from "../view.js";
import { Alert, Button, faint, name, number, Row, Sheet, text } from "../widgets.js";
import { attributes, parse } from "../xml.js";
import { itemIn, shownItem } from "./items.js";
import { OUTSIDE, placeOf, PrefixTerm, ScopeChooser } from "./places.js";

const KEPT = 100;
const DRAW_SECONDS = 0.2;
// The service sends a heartbeat after 15 s of quiet, so a longer silence means that the connection is dead.
const SILENT_SECONDS = 20;
const COLUMNS = ["Time, UTC", "Service", "Operation", "Key", "Version", "Value"];
const ORIGIN = { actor: "for", "conversation-id": "conversation", transaction: "transaction" };
const WITH_VALUES = ["add", "put", "set", "take"];
const GAP = Symbol();

// Only the newest events are parsed, so a flood of writes costs little.
function newest(events) {
  const rows = [];
  for (const event of events.toReversed()) {
    if (event === GAP) rows.push(GAP);
    for (const operation of event === GAP ? [] : [...parse(event).children].reverse()) {
      const facts = { ...attributes(operation), operation: operation.tagName };
      rows.push(
        ...[...operation.children]
          .slice(-KEPT)
          .reverse()
          .map((each) => ({ ...facts, item: itemIn(each) })),
      );
    }
    if (rows.length >= KEPT) break;
  }
  return rows;
}

async function follow(parameters, signal, hear, setStatus) {
  for (let after = null, failures = 0; !signal.aborted;) {
    const silence = new AbortController();
    let timer;
    const expectMore = () => (clearTimeout(timer), (timer = setTimeout(() => silence.abort(), SILENT_SECONDS * 1000)));
    try {
      expectMore();
      for await (const events of watch({ ...parameters, after }, AbortSignal.any([signal, silence.signal]))) {
        expectMore();
        [after, failures] = [events.at(-1)?.match(/ cursor="([^"]+)"/)[1] ?? after, 0];
        hear(events.filter((event) => event.includes(" time=")));
        setStatus("watching");
      }
      setStatus("connecting");
      await pause(0.05);
    } catch (error) {
      if (error.code === "CursorExpired") {
        after = null;
        hear([GAP]);
      } else if (!signal.aborted) {
        setStatus(error);
        await pause(retrySeconds(error, ++failures));
      }
    }
    clearTimeout(timer);
  }
}

function origin(change) {
  const notes = Object.entries(ORIGIN).filter(([fact]) => change[fact]);
  const lines = notes.map(([fact, label]) => html`<small class="line">${label} ${change[fact]}</small>`);
  return name([change.service, lines], notes.length ? Infinity : change.service?.length);
}

const shownPrevious = (previous) =>
  previous && [
    previous.omitted ? faint("not recorded") : shownItem(previous),
    html`<small class="line">version ${previous.version}</small>`,
  ];

function row(change, columns) {
  if (change === GAP) {
    const note = "Changes may be missing here: the dataspace was moved or restored, or its log no longer reaches back.";
    return html`<tr><td colspan=${columns.length} class="caution">${note}</td></tr>`;
  }
  const { time, operation, table, item } = change;
  const key = [table && html`<small class="line">${name(table)}</small>`, text(item.key)];
  const cells = [
    time.slice(11, -1),
    origin(change),
    operation,
    key,
    item.version,
    WITH_VALUES.includes(operation) && shownItem(item),
    shownPrevious(item.previous),
  ];
  return html`<${Row} columns=${columns} cells=${cells.slice(0, columns.length)} />`;
}

function Changes({ space, place, outage }) {
  const [[rows, setRows], [status, setStatus], [frozen, setFrozen]] = [
    useState([]),
    useState("connecting"),
    useState(null),
  ];
  useLayoutEffect(() => {
    const stop = new AbortController();
    let unseen = [];
    const hear = (events) => (unseen = [...unseen, ...events].slice(-KEPT));
    const timer = setInterval(() => {
      const news = newest(unseen.splice(0));
      if (news.length) setRows((old) => [...news, ...old].slice(0, KEPT));
    }, DRAW_SECONDS * 1000);
    follow(
      { dataspace: space.name, ...naming(space), table: place.table, key: place.prefix || null },
      stop.signal,
      hear,
      setStatus,
    );
    return () => (stop.abort(), clearInterval(timer));
  }, []);
  const [shown, error] = [frozen ?? rows, status instanceof Error && status];
  const columns = shown.some((change) => change.item?.previous) ? [...COLUMNS, "Previous value"] : COLUMNS;
  const words = {
    connecting: "Connecting…",
    watching: frozen ? "Paused." : `Watching. The newest ${number(KEPT)} changes are kept.`,
  };
  return html`<div class="bar">
      <${Button} onClick=${() => setFrozen(frozen ? null : rows)}>${frozen ? "Resume" : "Pause"}<//>
      <span class="faint" role="status">${outage || error ? "Interrupted. It will go on from where it stopped." : words[status]}</span>
    </div>
    <${Alert} error=${!outage && error} />
    ${shown.length ? html`<${Sheet} columns=${columns}>${shown.map((change) => row(change, columns))}<//>` : html`<p class="empty">No change has come yet.</p>`}`;
}

export function LiveTab({ caller, space, outage, parameters }) {
  const place = placeOf(caller, space, parameters);
  const changes = html`<${Changes} key=${JSON.stringify(place)} ...${{ space, place, outage }} />`;
  return html`<${Search}>
      <div class="bar"><${ScopeChooser} ...${{ caller, space, place }} /><${PrefixTerm} place=${place} /><button>Show</button></div>
    <//>
    ${caller.mayAt(space, place, "R") ? changes : OUTSIDE}`;
}
