// Filter and page a list. Each control reads and sets a parameter of the URL.

import { route, setParameters } from "./route.js";
import { html, useDraft } from "./view.js";
import { Button, number, Table } from "./widgets.js";

const PAGE_ROWS = 50;

export const matches = (text, typed = "") => text.toLowerCase().includes(typed.trim().toLowerCase());

// `resets` names the parameters that hold a position in the list, which a new filter makes meaningless.
const setter = (name, resets, options) => (value) =>
  setParameters({ ...Object.fromEntries(resets.map((each) => [each, null])), [name]: value }, options);

export function Filter({ label, name = "filter", resets = ["page"] }) {
  const [value, set] = [route.use().parameters[name] ?? "", setter(name, resets, { replace: true })];
  return html`<label>${label}<input type="search" value=${value} onInput=${(event) => set(event.target.value)} /></label>`;
}

// `options` maps each value to its label. The default is `usual`, or else the first.
export function Choose({ label, name, options, usual, resets = ["page"] }) {
  const [value, set] = [route.use().parameters[name] ?? usual ?? options.keys().next().value, setter(name, resets)];
  const all = options.has(value) ? options : new Map([...options, [value, value]]);
  return html`<label>
    ${label}
    <select aria-label=${label} value=${value} onChange=${(event) => set(event.target.value)}>
      ${[...all].map(([each, text]) => html`<option value=${each}>${text}</option>`)}
    </select>
  </label>`;
}

// This input takes effect with the `Search` around it, since each of its values costs a request.
export function Term({ label, name, tag = "input", usual = "", ...rest }) {
  const [value, set] = useDraft(route.use().parameters[name] ?? usual);
  const onInput = (event) => set(event.target.value);
  return html`<label>${label}<${tag} autocomplete="off" spellcheck=${false} ...${{ name, value, onInput, ...rest }} /></label>`;
}

// Put the terms into the URL. Asking for what is already shown loads it again.
export function Search({ loaded, also, children }) {
  function onSubmit(event) {
    event.preventDefault();
    setParameters({ ...Object.fromEntries(new FormData(event.target)), after: null, before: null, ...also });
    loaded?.reload();
  }
  const onKeyDown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.requestSubmit();
  return html`<form ...${{ onSubmit, onKeyDown }}>${children}</form>`;
}

// `previous` and `next` are the parameters that lead there, or false at an end.
export function Turn({ what, previous, next }) {
  const button = (label, target) =>
    html`<${Button} aria-label=${what && `${label} ${what}`} isOff=${!target} onClick=${() => setParameters(target)}>${label}<//>`;
  return html`<div class="turn">${button("Previous", previous)}${button("Next", next)}</div>`;
}

// Return the part of a list that the URL asks for, and the controls that lead to the other parts.
export function pageOf(items, what, { name = "page", size = PAGE_ROWS } = {}) {
  const pages = Math.ceil(items.length / size);
  const page = Math.max(1, Math.min(pages, parseInt(route.get().parameters[name]) || 1));
  const [start, end] = [(page - 1) * size, Math.min(page * size, items.length)];
  const controls = html`<div class="bar pager">
    <${Turn} what=${what} previous=${page > 1 && { [name]: page - 1 }} next=${page < pages && { [name]: page + 1 }} />
    <span class="faint" role="status">${number(start + 1)}–${number(end)} of ${number(items.length)} ${what}</span>
  </div>`;
  return [items.slice(start, end), pages > 1 && controls];
}

export function PagedTable({ items, what, name, ...rest }) {
  route.use();
  const [shown, controls] = pageOf(items, what, { name });
  return [controls, html`<${Table} items=${shown} ...${rest} />`];
}
