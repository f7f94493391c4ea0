// Sign the user in, and choose which page to show.

import { admin, token } from "./api.js";
import { dataspacePage } from "./dataspace.js";
import { dataspacesPage } from "./dataspaces.js";
import { listenersPage } from "./listeners.js";
import { overviewPage } from "./overview.js";
import { packagesPage } from "./packages.js";
import { playgroundPage } from "./playground.js";
import { rightsPage } from "./rights.js";
import { servicesPage } from "./services.js";
import { button, guarded, h, input, link, report, submit } from "./ui.js";

const PAGES = {
  overview: overviewPage,
  dataspaces: dataspacesPage,
  rights: rightsPage,
  services: servicesPage,
  listeners: listenersPage,
  packages: packagesPage,
  playground: playgroundPage,
};
const [nav, main] = [document.querySelector("nav"), document.querySelector("main")];
const capitalised = (name) => name[0].toUpperCase() + name.slice(1);
let leaving = new AbortController();

function signIn() {
  const form = h(
    "form",
    { className: "sign-in" },
    h("h1", {}, "Sign in"),
    input("Token", "token", { type: "password", required: true }),
    h("small", {}, "The admin's is in admin.token, in the data directory. This tab alone keeps it."),
    h("p", { role: "alert" }),
    submit("Sign in"),
  );
  form.onsubmit = guarded(async () => {
    const typed = form.elements.token.value.trim();
    if (!/^[!-~]+$/.test(typed)) throw new Error("A token is printable ASCII, with no spaces.");
    token.set(typed);
    await admin("get-dataspaces").catch((error) => (token.forget(), Promise.reject(error)));
    show();
  });
  nav.replaceChildren();
  main.replaceChildren(form);
  form.elements.token.focus();
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!token.get()) return signIn();
  const [asked, query] = location.hash.slice(1).split("?");
  const name = asked === "dataspace" ? "dataspaces" : Object.hasOwn(PAGES, asked) ? asked : "overview";
  const links = Object.keys(PAGES).map((each) =>
    Object.assign(link(capitalised(each), each), { ariaCurrent: each === name ? "page" : null }),
  );
  nav.replaceChildren(...links, button("Sign out", signOut));
  const [title, alert, place] = [h("h1", {}, capitalised(name)), h("p", { role: "alert" }), h("div")];
  main.replaceChildren(title, alert, place);
  main.focus();
  document.title = `${capitalised(name)} · ADS`;
  const parameters = Object.fromEntries(new URLSearchParams(query));
  await (asked === "dataspace" ? dataspacePage : PAGES[name])({
    place,
    title,
    alert,
    signal,
    parameters,
    reload: show,
  }).catch((error) => report(error, alert));
}

function signOut() {
  token.forget();
  show();
}

addEventListener("hashchange", show);
addEventListener("signed-out", () => nav.firstChild && signOut());
show();
