// Show a dataspace's changes as they happen.

import { AdsError, naming, parse, watch } from "./api.js";
import { shown } from "./items.js";
import { bar, button, h, number, pause, table, text } from "./ui.js";

const KEPT = 100;

// Only the newest events are parsed, so a flood of writes costs little.
function newest(events) {
  const rows = [];
  for (const event of events.toReversed()) {
    for (const operation of [...parse(event).children].reverse()) {
      for (const item of [...operation.children].slice(-KEPT).reverse()) {
        const [time, service, name] = ["time", "service", "table"].map((each) => operation.getAttribute(each));
        rows.push([
          time.slice(11),
          service,
          operation.tagName,
          [name && h("small", {}, `${name} `), text(item.getAttribute("key"))],
          item.getAttribute("version"),
          shown(item),
        ]);
      }
    }
    if (rows.length >= KEPT) break;
  }
  return rows;
}

export async function liveTab({ place, signal }, space) {
  const [list, status] = [h("div"), h("span", { className: "faint", role: "status" }, "Connecting…")];
  let [rows, unseen, cursor, isPaused] = [[], [], null, false];
  const toggle = button("Pause", () => (toggle.textContent = (isPaused = !isPaused) ? "Resume" : "Pause"));
  const draw = () =>
    list.replaceChildren(
      table(["Time", "Service", "Operation", "Key", "Version", "Value"], rows, "Nothing has changed yet."),
    );
  place.append(bar(toggle, status), list);
  draw();
  const timer = setInterval(() => {
    if (isPaused || !unseen.length) return;
    [rows, unseen] = [[...newest(unseen), ...rows].slice(0, KEPT), []];
    draw();
  }, 200);
  signal.onabort = () => clearInterval(timer);

  while (!signal.aborted) {
    try {
      for await (const events of watch({ dataspace: space.name, ...naming(space), after: cursor }, signal)) {
        cursor = events.at(-1).match(/ cursor="([^"]+)"/)[1];
        unseen = [...unseen, ...events.filter((event) => event.includes(" time="))].slice(-KEPT);
        status.textContent = `Watching. The newest ${number(KEPT)} changes are kept.`;
      }
    } catch (error) {
      if (error.name === "CursorExpired") cursor = null;
      else if (error instanceof AdsError && error.name !== "Unavailable") throw (status.remove(), error);
    }
    status.textContent = "Reconnecting…";
    await pause(1);
  }
}
