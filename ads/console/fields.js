// Define the kinds of field that a form can have. Besides its `label` and `Control`, a field may have:
//
//   hint        A line under the control.
//   isRequired  It may not be empty.
//   parse       Turns what was typed into what is sent, or throws a Mistake.
//   blame       Matches the service's errors that are about this field, written as "Code: message".
//   show        Shows a value in a conflict.
//   merge       Takes the former, the user's and the stored value, and gives what to save after a conflict.
//   withhold    Takes that and all former and stored values, and takes out what would undo the other's change.

import { splitService } from "./catalog.js";
import { Mistake, VERBS } from "./errors.js";
import { html, useId, useLayoutEffect, useRef } from "./view.js";
import { Alert, Button, faint, text } from "./widgets.js";

const NOT_XML = /[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]|\p{Surrogate}/u;
const COMPARED_CHARACTERS = 20_000;

export function checkText(typed) {
  const code = NOT_XML.exec(typed)?.[0].charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  if (code) throw new Mistake(`This holds the control character U+${code}, which text in ADS cannot.`);
  return typed;
}

export function readField(field, typed) {
  const value = typeof typed === "string" && !field.isExact ? typed.trim() : typed;
  if (field.isRequired && (!value || value.length === 0)) throw new Mistake(field.missing ?? "Fill this in.");
  if (typeof value === "string" && !field.isFact) checkText(value);
  return field.parse ? field.parse(value) : value;
}

export const shownText = (value) => (value ? text(value, COMPARED_CHARACTERS) : faint("empty"));
export const shownValue = (field, value) => (field.show ?? shownText)(value);

export function Field({ field, value, set, error }) {
  const id = useId();
  const aria = { id, "aria-invalid": Boolean(error), "aria-describedby": `${id}-hint ${id}-error` };
  const control = html`<${field.Control} ...${{ field, value, set, aria }} />`;
  const notes = [
    field.hint && html`<small id="${id}-hint">${field.hint}</small>`,
    html`<${Alert} id="${id}-error" error=${error} />`,
  ];
  if (field.isGroup) return html`<fieldset class="field"><legend>${field.label}</legend>${control}${notes}</fieldset>`;
  return html`<div class="field">${!field.labelsItself && html`<label for=${id}>${field.label}</label>`}${control}${notes}</div>`;
}

const kind = (Control, defaults) => (label, options) => ({ label, Control, ...defaults, ...options });

export const Input = ({ field = {}, value, set, aria }) => [
  html`<input ...${aria} value=${value} onInput=${(event) => set(event.target.value)} autocomplete="off" spellcheck=${false}
    placeholder=${field.placeholder} list=${field.suggestions && `${aria.id}-list`} />`,
  field.suggestions &&
    html`<datalist id="${aria.id}-list">${field.suggestions.map((each) => html`<option value=${each} />`)}</datalist>`,
];

export const line = kind(Input);

export function checkName(typed) {
  if (/^[\p{L}\p{M}\p{Nd}_.-]{1,128}$/u.test(typed)) return typed;
  throw new Mistake(`A name is 1 to 128 letters, digits, _, - and dots, which "${typed.slice(0, 130)}" is not.`);
}

export const name = kind(Input, { isRequired: true, parse: checkName });

export const service = kind(Input, {
  placeholder: "Category.Name",
  parse: (typed) => (typed && splitService(typed), typed),
});

export const whole = kind(Input, {
  parse(typed) {
    const digits = /^\d{1,3}([,\s_]\d{3})+$/.test(typed) ? typed.replace(/\D/g, "") : typed;
    if (!/^\d{0,18}$/.test(digits)) throw new Mistake("Write a whole number of up to 18 digits, with no unit.");
    return digits;
  },
});

export const seconds = kind(Input, {
  parse(typed) {
    if (!/^(\d+\.?\d*|\.\d+)?$/.test(typed)) throw new Mistake("Write seconds as 90 or 0.5, with no comma or unit.");
    return typed;
  },
});

// `options` is a list of values, or a map from each value to its label.
export function Select({ field, value, set, aria }) {
  const options = Array.isArray(field.options) ? field.options.map((each) => [each, each]) : [...field.options];
  return html`<select ...${aria} value=${value} onChange=${(event) => set(event.target.value)}>
    ${options.map(([each, label]) => html`<option value=${each}>${label}</option>`)}
  </select>`;
}

export const choice = kind(Select, { isExact: true });

export const Box = ({ label, value, set, aria }) =>
  html`<label class="box"><input type="checkbox" ...${aria} checked=${value} onChange=${(event) => set(event.target.checked)} />${label}</label>`;

export const check = kind(({ field, ...rest }) => html`<${Box} label=${field.label} ...${rest} />`, {
  labelsItself: true,
  show: (value) => (value ? "yes" : "no"),
});

// The value is a list of the ticked `options`. Each box merges by itself, so one that the user left alone stays as stored.
export function ticks(label, options, rest = {}) {
  const merge = (before, mine, theirs) =>
    options.filter((each) => (before.includes(each) === mine.includes(each) ? theirs : mine).includes(each));
  const show = (value) => value.map((each) => rest.nameOf?.(each) ?? each).join(", ") || faint("none");
  return { label, options, Control: Ticks, isGroup: true, merge, show, ...rest };
}

function Ticks({ field, value, set }) {
  const box = (option) => {
    const [label, isOn] = [field.nameOf?.(option) ?? option, value.includes(option)];
    const toggle = (on) => set(field.options.filter((each) => (each === option ? on : value.includes(each))));
    const aria = {
      "aria-label": field.prefix && `${field.prefix} ${label}`,
      disabled: !isOn && field.mayTick?.(option) === false,
    };
    return html`<${Box} label=${label} value=${isOn} set=${toggle} aria=${aria} />`;
  };
  return html`<div class="ticks">${field.options.map(box)}</div>`;
}

export const rights = (label, level, rest) =>
  ticks(label, [..."CRUD"], { prefix: level, nameOf: (letter) => VERBS[letter], ...rest });

export const file = kind(
  ({ field, set, aria }) =>
    html`<input type="file" ...${aria} accept=${field.accept} onChange=${(event) => set(event.target.files[0])} />`,
);

// A fact is shown but not edited. As a field, it takes part in a conflict.
export const fact = kind(({ field, value }) => shownValue(field, value), { isFact: true, isGroup: true });

export const typedName = (expected) =>
  line("Type its name to confirm", {
    isRequired: true,
    parse(typed) {
      if (typed !== expected) throw new Mistake("That is not its name.");
      return typed;
    },
  });

const withLineFeeds = (value) => value.replace(/\r\n?/g, "\n");

// A text area turns every line break into LF. So apply each edit to the exact text, and leave the rest of it alone.
export function spliced(exact, edited, caret) {
  const shown = withLineFeeds(exact);
  let [start, kept] = [0, 0];
  const mostKept = Math.min(shown.length, edited.length - caret);
  while (kept < mostKept && shown.at(-1 - kept) === edited.at(-1 - kept)) kept++;
  while (start < Math.min(shown.length, edited.length) - kept && shown[start] === edited[start]) start++;
  const exactIndex = (count, index = 0) => {
    while (count--) index += exact.startsWith("\r\n", index) ? 2 : 1;
    return index;
  };
  const lineBreak = exact.includes("\r\n") && !/(?<!\r)\n/.test(exact) ? "\r\n" : "\n";
  const inserted = edited.slice(start, edited.length - kept).replaceAll("\n", lineBreak);
  const [head, tail] = [exact.slice(0, exactIndex(start)), inserted + exact.slice(exactIndex(shown.length - kept))];
  // A lone CR that comes to stand before an LF would join it, and two line breaks would become one.
  return head + (head.endsWith("\r") && tail.startsWith("\n") ? "\n" : "") + tail;
}

// With `isOneLine`, Enter sends the form as it does in an input, and Shift+Enter adds a line.
export function Area({ value, set, aria, rows, isOneLine, placeholder }) {
  const latest = useRef();
  useLayoutEffect(() => void (latest.current = value));
  const onInput = ({ target }) =>
    set(
      (latest.current = latest.current.includes("\r")
        ? spliced(latest.current, target.value, target.selectionEnd)
        : target.value),
    );
  function onKeyDown(event) {
    if (
      event.key !== "Enter" ||
      event.isComposing ||
      !(event.ctrlKey || event.metaKey || (isOneLine && !event.shiftKey))
    )
      return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  const shown = withLineFeeds(value);
  const height = Math.max(rows, shown.split("\n", 16).length, Math.min(8, Math.ceil(shown.length / 70)));
  return html`<textarea ...${{ ...aria, onInput, onKeyDown, placeholder }} value=${shown} rows=${height} spellcheck=${false} />`;
}

export const lines = kind(
  ({ field, ...rest }) => html`<${Area} ...${rest} rows=${3} placeholder=${field.placeholder} />`,
);

// This works on the text, because parsing it would round long numbers.
export function indented(json) {
  let depth = 0;
  const newLine = (by) => `\n${"  ".repeat((depth = Math.max(0, depth + by)))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|\s+|[{}[\],:]/g, (token) => {
    if (token.length > 1 || !token.trim()) return token.trim();
    if (token === ":") return ": ";
    return "}]".includes(token) ? newLine(-1) + token : token + newLine(token === "," ? 0 : 1);
  });
}

function isJson(typed) {
  try {
    return JSON.parse(typed) !== undefined;
  } catch {
    return false;
  }
}

const Json = ({ field, value, set, aria }) => [
  html`<${Area} ...${{ value, set, aria }} rows=${field.rows} placeholder=${field.placeholder} />`,
  html`<${Button} class="small" isOff=${!isJson(value)} onClick=${() => set(indented(value))}>Indent<//>`,
];

export const json = kind(Json, { rows: 6 });

const selectAll = (event) => event.target.select();

// Give a form's result for secrets that ADS shows only once. `secrets` is a list of labels and values.
export function copyNow(secrets, ...notes) {
  const boxes = secrets.map(
    ([label, value]) =>
      value && html`<label>${label}<input class="text" readonly value=${value} onFocus=${selectAll} /></label>`,
  );
  return { title: "Copy now", content: [...notes, html`<p>ADS does not show this again.</p>`, boxes] };
}
