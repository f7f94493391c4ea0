// This is the one way to change anything. A page describes a form, and passes that to `openForm`:
//
//   title, action  The heading, and the label of the button that sends it.
//   subject        What is being changed, as it is on screen. A form that makes something new has none.
//   reread         Reads the subject again, after a conflict.
//   values         Gives each field's value from the subject.
//   draft          The values to begin with, if not those.
//   fields         Gives the fields by name; see fields.js. One that is false is left out.
//   intro          Gives what stands above the fields.
//   save           Makes the call, under the subject's revision or version. `changes` has only what the user changed.
//   done           Takes the reply, and gives a notice, or else a title and content that stay until they are closed.
//   onlyEdits      With no field changed, there is nothing to send.
//   destroys       The call loses data, so any change of the subject has to be looked at first.
//   load, loadKey  Load what the form shows besides. With `isBlocked`, it cannot be sent until that has come.
//   instead        Takes an error, and may give the label and action of another way on.
//
// `fields`, `intro`, `save` and `instead` are given the subject, the values and what was loaded.

import { announce, closeDialog, Dialog, openDialog } from "./dialog.js";
import { Mistake } from "./errors.js";
import { Field, readField, shownValue } from "./fields.js";
import { Part, reloadAll, useLoad } from "./loading.js";
import { html, useLayoutEffect, useRef, useState } from "./view.js";
import { Alert, Button, Table } from "./widgets.js";

const SILENT_RETRIES = 5;
const IN_DOUBT = ["NoAnswer", "OutcomeUnknown"];
const DOUBT = "The change may or may not have been made. Sending it again will undo nobody's work.";

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const differing = (a, b) => Object.keys({ ...a, ...b }).filter((name) => !same(a[name], b[name]));
const picked = (values, names) => Object.fromEntries(names.map((name) => [name, values[name]]));
const valuesOf = (form, subject) => form.values?.(subject) ?? {};

export const openForm = (form) => openDialog(html`<${Form} form=${form} />`);

// A value that the user left alone is not read, so that nothing about it can be refused or respelt.
function readAll(fields, typed, stored) {
  const [values, errors] = [{ ...typed }, []];
  for (const [name, field] of Object.entries(fields)) {
    try {
      if (!stored || field.isRequired || !same(typed[name], stored[name])) values[name] = readField(field, typed[name]);
    } catch (error) {
      errors.push(new Mistake(error.message, name));
    }
  }
  return [values, errors];
}

// Resolve to the reply, or to the subject as it now stands if someone else has changed what the form shows.
async function send(form, state) {
  const seen = valuesOf(form, state.subject);
  const changes = picked(state.values, differing(seen, state.values));
  for (let retries = 0, { subject } = state; ; retries++) {
    try {
      return { reply: await form.save({ ...state, subject, changes }) };
    } catch (error) {
      if (error.code !== "NewerVersion" || retries === SILENT_RETRIES) throw error;
      subject = await form.reread?.(subject);
      if (form.destroys || differing(seen, valuesOf(form, subject)).length) return { current: subject };
    }
  }
}

// Lay the user's changes over the values that are now stored.
function rebased(fields, before, mine, theirs) {
  const merge = (name) => fields[name]?.merge?.(before[name], mine[name], theirs[name]) ?? mine[name];
  return { ...theirs, ...Object.fromEntries(differing(before, mine).map((name) => [name, merge(name)])) };
}

const withheld = (fields, before, merged, theirs) =>
  Object.fromEntries(
    Object.entries(merged).map(([name, value]) => [name, fields[name]?.withhold?.(value, before, theirs) ?? value]),
  );

function Conflict({ fields, before, theirs, mine }) {
  const hasChanges = differing(theirs, mine).length > 0;
  const names = Object.keys(fields).filter(
    (name) => !same(before[name], theirs[name]) || !same(theirs[name], mine[name]),
  );
  const sides = { Before: before, "Stored now": theirs, ...(hasChanges && { "With yours": mine }) };
  const cells = (name) => [
    fields[name].label,
    ...Object.values(sides).map((side) => shownValue(fields[name], side[name])),
  ];
  return html`<div class="conflict">
    <p role="alert">Someone else has changed this since you saw it, so nothing was done.<small> (NewerVersion)</small></p>
    ${names.length > 0 && html`<${Table} columns=${["Field", ...Object.keys(sides)]} items=${names} cells=${cells} />`}
  </div>`;
}

function Progress() {
  const [seconds, setSeconds] = useState(0);
  useLayoutEffect(() => {
    const timer = setInterval(setSeconds, 1000, (count) => count + 1);
    return () => clearInterval(timer);
  }, []);
  return html`<span class="loading">Working…${seconds > 1 && ` ${seconds} s. This cannot be called off.`}</span>`;
}

function Result({ title, content }) {
  const close = html`<div class="bar"><${Button} onClick=${closeDialog}>Close<//></div>`;
  return html`<${Dialog} title=${title} isHeld><div class="fields">${content}</div>${close}<//>`;
}

function Form({ form }) {
  const [state, setState] = useState(() => ({
    subject: form.subject,
    values: form.draft ?? valuesOf(form, form.subject),
    errors: [],
  }));
  const { subject, values, errors, before, isSending } = state;
  const update = (news) => setState((old) => ({ ...old, ...news }));
  const extra = useLoad(form.load ? [form.loadKey?.(values)] : null, (signal) => form.load(signal, values), {
    mayTakeLong: true,
  });
  const given = { subject, values, loaded: extra.data };
  const fields = Object.fromEntries(Object.entries(form.fields?.(given) ?? {}).filter(([, field]) => field));
  const isBlocked = Boolean(form.isBlocked) && (extra.isBusy || !extra.data || form.isBlocked(extra.data));
  const [element, isUnderWay, stored] = [useRef(), useRef(false), valuesOf(form, subject)];

  function finish(outcome) {
    if (typeof outcome !== "string") return openDialog(html`<${Result} ...${outcome} />`);
    closeDialog();
    announce(outcome);
  }

  function showConflict(current, mine) {
    const theirs = valuesOf(form, current);
    const merged = rebased(fields, stored, mine, theirs);
    const isMoot = !form.destroys && differing(stored, mine).length && !differing(theirs, merged).length;
    if (isMoot) return finish("That is already what is stored.");
    update({ subject: current, values: withheld(fields, stored, merged, theirs), before: stored });
  }

  async function submit(event) {
    event.preventDefault();
    if (isUnderWay.current || isBlocked || !form.save) return;
    const [read, mistakes] = readAll(fields, values, subject && stored);
    if (mistakes.length) return update({ errors: mistakes });
    if (form.onlyEdits && !differing(stored, read).length) return finish("Nothing was changed.");
    isUnderWay.current = true;
    update({ errors: [], isSending: true });
    try {
      const { reply, current } = await send(form, { ...given, values: read });
      if (current) showConflict(current, read);
      else finish(form.done(reply, read));
    } catch (error) {
      error.field ??= Object.keys(fields).find((name) => fields[name].blame?.test(`${error.code}: ${error.original}`));
      update({ errors: [error] });
    }
    isUnderWay.current = false;
    update({ isSending: false });
    reloadAll();
  }

  useLayoutEffect(() => {
    const trouble = element.current.querySelector("[aria-invalid=true]");
    if (errors.length || before) (trouble ?? element.current.querySelector("[type=submit]"))?.focus();
    element.current.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
  }, [errors, before, isSending]);

  function field([name, each]) {
    const set = (value) => setState((old) => ({ ...old, values: { ...old.values, [name]: value } }));
    const error = errors.find((error) => error.field === name);
    return html`<${Field} key=${name} field=${each} value=${values[name]} set=${set} error=${error} />`;
  }

  const failure = errors.find((error) => !fields[error.field]);
  const instead = errors[0] && form.instead?.(errors[0], given);
  const hasOwn = before && !form.destroys && differing(stored, values).length > 0;
  const label = hasOwn ? "Save yours" : before ? `${form.action} anyway` : form.action;
  const isBare = !Object.values(fields).some((each) => !each.isFact);
  return html`<${Dialog} title=${form.title} isHeld=${isSending} isWide=${form.isWide || before}>
    <form ref=${element} onSubmit=${submit} aria-busy=${Boolean(isSending)} novalidate>
      <div class="fields" inert=${Boolean(isSending)}>
        ${before && html`<${Conflict} fields=${fields} before=${before} theirs=${stored} mine=${form.destroys ? stored : values} />`}
        ${form.isBlocked ? html`<${Part} of=${extra}>${() => form.intro(given)}<//>` : form.intro?.(given)}
        ${Object.entries(fields).map(field)}
        ${!form.isBlocked && html`<${Alert} error=${extra.error} />`}
      </div>
      <${Alert} error=${failure} note=${IN_DOUBT.includes(failure?.code) && DOUBT} />
      <div class="bar">
        ${form.save && html`<button type="submit" class=${form.destroys ? "danger" : "primary"} aria-disabled=${isSending || isBlocked}>${label}</button>`}
        ${hasOwn && html`<${Button} isOff=${isSending} onClick=${() => update({ values: stored, before: null })}>Keep what is stored<//>`}
        ${instead && html`<${Button} onClick=${instead.onClick}>${instead.label}<//>`}
        <${Button} key="leave" isOff=${isSending} onClick=${closeDialog} autofocus=${isBare}>${form.save ? "Cancel" : "Close"}<//>
        ${isSending && html`<${Progress} />`}
      </div>
    </form>
  <//>`;
}
