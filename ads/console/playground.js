// Send any XML, and show the reply.

import { parse, pretty, send } from "./api.js";
import { area, bar, guarded, h, number, select, submit } from "./ui.js";

const SHOWN_CHARACTERS = 200_000;
const EXAMPLES = {
  "Create a dataspace":
    '<ADS-admin function="create">\n  <dataspace name="Prefs" data-type="key-value"/>\n</ADS-admin>',
  "Put and get":
    '<ADS-request dataspace="Prefs">\n  <put><entry key="theme" value="dark"/></put>\n  <get><entry key="theme"/></get>\n</ADS-request>',
  "Read a range": '<ADS-request dataspace="Prefs">\n  <get><entry-range key="" limit="10"/></get>\n</ADS-request>',
  "Two counters, atomically":
    '<ADS-request dataspace="Prefs" atomic="true">\n  <put><entry key="in" by="1"/><entry key="out" by="-1"/></put>\n</ADS-request>',
};
let draft = Object.values(EXAMPLES)[0];

export async function playgroundPage({ place }) {
  const [status, reply] = [h("span", { role: "status" }), h("pre", { hidden: true, tabIndex: 0, ariaLabel: "Reply" })];
  const examples = select("Example", "example", Object.keys(EXAMPLES));
  const form = h(
    "form",
    {},
    bar(examples),
    area("ADS-request or ADS-admin. It runs for real; Ctrl+Enter sends it.", "body", draft, 12),
    bar(submit("Send"), status),
  );
  examples.onchange = (event) => (draft = form.elements.body.value = EXAMPLES[event.target.value]);
  form.oninput = () => (draft = form.elements.body.value);
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = guarded(async () => {
    // Pasted text is sent as UTF-8, whatever encoding it once declared.
    const [body, started] = [form.elements.body.value.replace(/^\s*<\?xml[^>]*>/, ""), performance.now()];
    const response = await send(
      /<ADS-admin[\s/>]/.test(body) && parse(body).tagName !== "ADS-request" ? "v1/admin" : "v1/request",
      { method: "POST", body },
    );
    const [answer, failures] = [await response.text(), Number(response.headers.get("ADS-Failures"))];
    status.className = failures || !response.ok ? "bad" : "good";
    status.textContent = `${response.status}, ${number(failures)} failed, ${Math.round(performance.now() - started)} ms`;
    reply.textContent =
      answer.length > SHOWN_CHARACTERS
        ? `${answer.slice(0, SHOWN_CHARACTERS)}\n… ${number(answer.length)} characters`
        : pretty(parse(answer));
    reply.hidden = false;
  });
  place.append(form, reply);
}
