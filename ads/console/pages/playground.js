// Send any XML, and show the reply. The draft and the reply outlive the page, so a call cannot end unseen.

import { exchange, rootOf } from "../api.js";
import { announce, useHeldTab } from "../dialog.js";
import { Area, Select } from "../fields.js";
import { route } from "../route.js";
import { sessionStore } from "../session.js";
import { html } from "../view.js";
import { Alert, number } from "../widgets.js";
import { pretty } from "../xml.js";

const SHOWN_CHARACTERS = 200_000;
const EXAMPLES = {
  "Create a dataspace":
    '<ADS-admin function="create">\n  <dataspace name="Prefs" data-type="key-value"/>\n</ADS-admin>',
  "Put and get":
    '<ADS-request dataspace="Prefs">\n  <put><entry key="theme" value="dark"/></put>\n  <get><entry key="theme"/></get>\n</ADS-request>',
  "Read a range": '<ADS-request dataspace="Prefs">\n  <get><entry-range key="" limit="10"/></get>\n</ADS-request>',
  "Two counters, atomically":
    '<ADS-request dataspace="Prefs" atomic="true">\n  <put><entry key="in" by="1"/><entry key="out" by="-1"/></put>\n</ADS-request>',
  "Create a second dataspace":
    '<ADS-admin function="create">\n  <dataspace name="History" data-type="document"/>\n</ADS-admin>',
  "A transaction across both": `<ADS-transaction actor="ada">
  <ADS-request dataspace="Prefs">
    <put><entry key="theme" value="light"/></put>
  </ADS-request>
  <ADS-request dataspace="History">
    <add><document key="theme/" auto-key="true">{"to": "light"}</document></add>
  </ADS-request>
</ADS-transaction>`,
  "Read your rights": '<ADS-admin function="get-rights"/>',
};

const [draft, call] = [sessionStore(null), sessionStore({})];

export const useHeldPlayground = () => useHeldTab(call.use().isUnderWay);

async function replyTo(typed) {
  // Pasted text is sent as UTF-8, whatever encoding it once declared.
  const [body, started] = [typed.replace(/^\s*<\?xml[^>]*>/, ""), performance.now()];
  const isAdminCall = /^\s*<ADS-admin[\s/>]/.test(body.replace(/<!--.*?-->/gs, ""));
  const [response, text] = await exchange(isAdminCall ? "v1/admin" : "v1/request", { method: "POST", body });
  const failures = Number(response.headers.get("ADS-Failures"));
  const cut =
    text.length > SHOWN_CHARACTERS && `${text.slice(0, SHOWN_CHARACTERS)}\n… ${number(text.length)} characters`;
  return {
    failures,
    status: `${response.status}, ${number(failures)} failed, ${number(Math.round(performance.now() - started))} ms`,
    reply: cut || pretty(rootOf(response, text)),
  };
}

async function send(sent) {
  const own = { sent, isUnderWay: true };
  call.set(own);
  const outcome = await replyTo(sent).catch((error) => ({ error }));
  if (call.get() !== own) return;
  call.set({ sent, ...outcome });
  if (route.get().page !== "playground") announce("The Playground's request has ended. Its page shows how.");
}

export function PlaygroundPage({ caller }) {
  const body = draft.use() ?? EXAMPLES[caller.isAdmin ? "Create a dataspace" : "Read your rights"];
  const { sent, isUnderWay = false, error, failures, status, reply } = call.use();
  const example = Object.keys(EXAMPLES).find((name) => EXAMPLES[name] === body) ?? "your own";
  const options = [...new Set([...Object.keys(EXAMPLES), example])];
  const onSubmit = (event) => (event.preventDefault(), isUnderWay || send(body));
  const isEarlier = sent !== undefined && sent !== body;
  return html`<form onSubmit=${onSubmit} aria-busy=${isUnderWay}>
      <div class="bar">
        <label>Example<${Select} field=${{ options }} value=${example} set=${(name) => draft.set(EXAMPLES[name])} aria=${{ "aria-label": "Example" }} /></label>
      </div>
      <label>ADS-request, ADS-transaction or ADS-admin. It runs for real; Ctrl+Enter sends it.<${Area} value=${body} set=${draft.set} rows=${12} /></label>
      <div class="bar">
        <button class="primary" aria-disabled=${isUnderWay}>Send</button>
        <span role="status" class=${isUnderWay ? "loading" : failures ? "bad" : "good"}>${isUnderWay ? "Waiting for the reply…" : status}</span>
        ${isEarlier && html`<span class="caution">That is for the text as it was when you sent it.</span>`}
      </div>
    </form>
    <${Alert} error=${error} note="The request may or may not have run." />
    ${reply && html`<pre tabindex="0" aria-label="Reply" class=${isEarlier ? "faint" : null}>${reply}</pre>`}`;
}
