// The pages share these pieces of display.

import { fullName } from "./catalog.js";
import { href } from "./route.js";
import { html } from "./view.js";

const SHOWN_CHARACTERS = 200;
const WRAPPED_CHARACTERS = 18;

export const number = (value) => (/^\d+$/.test(value) ? BigInt(value) : value).toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const utc = (time) => time.replace("T", " ").replace(/(\.\d+)?Z/, " UTC");
export const when = (time) => time && html`<time datetime=${time}>${utc(time)}</time>`;
export const faint = (content) => html`<span class="faint">${content}</span>`;

// A name wraps anywhere, but a table may not squeeze it below its own length or WRAPPED_CHARACTERS.
export function name(content, length = content?.length) {
  const style = { "--least": `${Math.min(length + 1, WRAPPED_CHARACTERS)}ch` };
  return length > 0 && html`<span class="name" style=${style}>${content}</span>`;
}

export function text(value, most = SHOWN_CHARACTERS) {
  const rest = value.length > most && html`<small>… ${number(value.length)} characters</small>`;
  return name([html`<span class="text">${value.slice(0, most)}</span>`, rest], value.length);
}

export function state(isUp) {
  if (isUp === undefined) return html`<span class="state faint">? unknown</span>`;
  return isUp ? html`<span class="state good">● up</span>` : html`<span class="state bad">✕ down</span>`;
}

export function spaceLink(space, tab) {
  const link = html`<a href=${href("dataspace", { name: space.name, owner: space.owner, tab })}>${space.name}</a>`;
  return name(
    [link, space.owner && html`<small class="line">private to ${space.owner}</small>`],
    fullName(space).length,
  );
}

export const serviceLink = (service, caller) =>
  name(caller.isAdmin ? html`<a href=${href("service", { name: service })}>${service}</a>` : service, service.length);

export const Alert = ({ error, note, id }) =>
  error &&
  html`<p role="alert" id=${id}>
    ${error.message}${note && ` ${note}`}${error.code && error.code !== "NoAnswer" && html`<small> (${error.code})</small>`}
  </p>`;

// Name the dataspaces that a list leaves out, because what it shows of them is on an instance that is down.
export function Unreadable({ spaces, what }) {
  const down = spaces.filter((space) => !space.isUp).map(fullName);
  const names = down.slice(0, 3).join(", ") + (down.length > 3 ? ` and ${number(down.length - 3)} more` : "");
  return down.length > 0 && html`<p role="alert">An instance is down, so the ${what} of ${names} are not shown.</p>`;
}

// A button that is off stays focusable, so that the keyboard does not lose its place.
export const Button = ({ onClick, isOff = false, children, ...rest }) =>
  html`<button type="button" aria-disabled=${isOff} onClick=${isOff ? undefined : onClick} ...${rest}>${children}</button>`;

export const primary = (label, onClick, isOff) =>
  html`<${Button} class="primary" ...${{ onClick, isOff }}>${label}<//>`;

// Make a row's button. `about` names the row for those who hear the button without seeing it.
export const action = (label, about, onClick) =>
  html`<${Button} key=${label} aria-label=${`${label} ${about}`} onClick=${onClick}>${label}<//>`;

export const Sheet = ({ columns, children }) =>
  html`<div class="sheet">
    <table>
      <thead><tr>${columns.map((each) => (each ? html`<th scope="col">${each}</th>` : html`<td class="actions" />`))}</tr></thead>
      <tbody>${children}</tbody>
    </table>
  </div>`;

// A column with an empty heading holds the row's buttons.
export const Row = ({ columns, cells }) =>
  html`<tr>${cells.map((cell, n) => html`<td data-label=${columns[n]} class=${columns[n] ? null : "actions"}>${cell}</td>`)}</tr>`;

export function Table({ columns, items, keyOf = (_, n) => n, cells, empty = "None." }) {
  if (!items.length) return html`<p class="empty">${empty}</p>`;
  const rows = items.map(
    (item, n) => html`<${Row} key=${keyOf(item, n)} columns=${columns} cells=${cells(item, n)} />`,
  );
  return html`<${Sheet} columns=${columns}>${rows}<//>`;
}

export const Facts = ({ of }) =>
  html`<dl class="facts">${Object.entries(of).map(([term, value]) => value && html`<dt>${term}</dt><dd>${value}</dd>`)}</dl>`;

// `links` maps each label to its URL.
export const Links = ({ label, links, current }) =>
  html`<nav aria-label=${label}>
    ${Object.entries(links).map(([each, url]) => html`<a href=${url} aria-current=${each === current ? "page" : null}>${each}</a>`)}
  </nav>`;
