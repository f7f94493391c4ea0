// The pages share these building blocks. Strings only ever become text nodes or property values, never markup.

const PAGE_ROWS = 50;
const SHOWN_CHARACTERS = 200;

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const link = (label, page, parameters = {}) =>
  h(
    "a",
    { href: `#${page}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null))}` },
    label,
  );
export const spaceLink = (space) => link(space.name, "dataspace", { name: space.name, owner: space.owner });
export const bar = (...children) => h("div", { className: "bar" }, ...children);
export const number = (value) => Number(value).toLocaleString("en");
export const when = (time) => time?.replace("T", " ").replace(/\.\d+Z/, "Z") ?? "";
export const state = (isUp) => h("span", { className: isUp ? "good" : "bad" }, isUp ? "● up" : "✕ down");
export const field = (label, control) => h("label", {}, label, control);
export const input = (label, name, properties = {}) =>
  field(label, h("input", { name, autocomplete: "off", spellcheck: false, ...properties }));
export const secret = (label, value) =>
  input(label, "secret", { value, readOnly: true, className: "text", onfocus: (event) => event.target.select() });
export const area = (label, name, value, rows = 6) =>
  field(label, h("textarea", { name, value, rows, spellcheck: false }));
export const select = (label, name, options, chosen) =>
  field(
    label,
    h(
      "select",
      { name, ariaLabel: label },
      options.map((value) => h("option", { value, selected: value === chosen }, value)),
    ),
  );

export function text(value) {
  const isLong = value?.length > SHOWN_CHARACTERS;
  const shown = h("span", { className: "text" }, isLong ? value.slice(0, SHOWN_CHARACTERS) : value);
  return isLong ? h("span", {}, shown, h("small", {}, `… ${number(value.length)} characters`)) : shown;
}

export function report(
  error,
  place = document.querySelector("dialog[open] [role=alert]") ?? document.querySelector("main [role=alert]"),
) {
  if (error.name === "AbortError" || !place) return;
  place.textContent = error.message;
  place.scrollIntoView({ block: "nearest" });
}

// Wrap an action so that it ignores events while it runs, and shows its errors.
export function guarded(action) {
  let isBusy = false;
  return async (event) => {
    event?.preventDefault();
    if (isBusy || event?.currentTarget.ariaDisabled === "true") return;
    isBusy = true;
    for (const alert of document.querySelectorAll("[role=alert]")) alert.textContent = "";
    try {
      await action();
    } catch (error) {
      report(error);
    } finally {
      isBusy = false;
    }
  };
}

export const button = (label, action, properties) =>
  h("button", { type: "button", onclick: guarded(action), ...properties }, label);
// Make buttons for a list's rows that reload the list after their action.
export const rowActions = (load) => (label, about, action) =>
  button(label, async () => (await action(), load()), { ariaLabel: `${label}: ${about}` });
export const submit = (label) => h("button", { className: "primary" }, label);

export function table(header, rows, empty = "None.") {
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  const head = h(
    "tr",
    {},
    header.map((name) => (name ? h("th", { scope: "col" }, name) : h("td"))),
  );
  const nothing = h("tr", {}, h("td", { colSpan: header.length, className: "faint" }, empty));
  return h(
    "div",
    { className: "sheet" },
    h("table", {}, h("thead", {}, head), h("tbody", {}, body.length ? body : nothing)),
  );
}

// Redraw, and keep the keyboard focus on the control that had it.
export function redraw(place, ...children) {
  const focused = place.contains(document.activeElement) && document.activeElement;
  place.replaceChildren(...children.flat());
  if (focused) {
    const name = (control) => control.ariaLabel ?? control.textContent;
    const again = [...place.querySelectorAll("button, a")].find((control) => name(control) === name(focused));
    (again ?? document.querySelector("main")).focus({ preventScroll: true });
  }
}

// Add a filter and page buttons to a list that is held in memory.
export function pager(what, nameOf, onChange, size = PAGE_ROWS) {
  let start = 0;
  const turn = (by) => () => ((start += by), onChange());
  const filter = input(`Filter ${what}`, "filter", {
    type: "search",
    oninput: guarded(() => void ((start = 0), Promise.resolve(onChange()).catch(report))),
  });
  const [previous, next] = [
    button("Previous", turn(-size), { ariaLabel: `Previous ${what}` }),
    button("Next", turn(size), { ariaLabel: `Next ${what}` }),
  ];
  const count = h("span", { className: "faint", role: "status" });
  return {
    controls: [filter, previous, next, count],
    page(items) {
      const wanted = filter.lastChild.value.trim().toLowerCase();
      const found = items.filter((item) => nameOf(item).toLowerCase().includes(wanted));
      start = Math.max(0, Math.min(start, Math.floor((found.length - 1) / size) * size));
      [previous.ariaDisabled, next.ariaDisabled] = [start === 0, start + size >= found.length];
      previous.hidden = next.hidden = found.length <= size;
      count.textContent =
        found.length > size
          ? `${start + 1}–${Math.min(start + size, found.length)} of ${number(found.length)}`
          : `${found.length} in all`;
      return found.slice(start, start + size);
    },
  };
}

// Keep a dialog and its input open until `action` succeeds. Resolve to its result, or to nothing if cancelled.
export function ask(title, content, label, action) {
  return new Promise((resolve) => {
    let result;
    const leave = h("button", { type: "button", onclick: () => dialog.close() }, action ? "Cancel" : "Close");
    const form = h(
      "form",
      {},
      h("h2", {}, title),
      content,
      h("p", { role: "alert" }),
      bar(action && submit(label), leave),
    );
    const dialog = h("dialog", { ariaLabel: title, onclose: () => (dialog.remove(), resolve(result)) }, form);
    form.onsubmit = guarded(async () => {
      result = (await action(form.elements)) ?? true;
      dialog.close();
    });
    leave.autofocus = !form.querySelector("input, textarea, select");
    document.body.append(dialog);
    dialog.showModal();
  });
}

export const confirm = (question, consequence, label, action) => ask(question, h("p", {}, consequence), label, action);

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// Repeat an action until the page is left. A failure is shown, and the next run tries again.
export async function repeat(signal, seconds, action, place) {
  while (!signal.aborted) {
    try {
      if (!document.hidden) await action();
      place.textContent = "";
    } catch (error) {
      if (!signal.aborted) place.textContent = error.message;
      if (error.name === "AccessDenied") return;
    }
    await pause(seconds);
  }
}
