// Sign the user in, and choose which page to show.

import { readCaller } from "./catalog.js";
import { Overlays } from "./dialog.js";
import { Mistake } from "./errors.js";
import { Part, useLoad } from "./loading.js";
import { DataspacePage } from "./pages/dataspace.js";
import { DataspacesPage } from "./pages/dataspaces.js";
import { ListenersPage } from "./pages/listeners.js";
import { OverviewPage } from "./pages/overview.js";
import { PackagesPage } from "./pages/packages.js";
import { PlaygroundPage, useHeldPlayground } from "./pages/playground.js";
import { RightsPage } from "./pages/rights.js";
import { ServicePage, ServicesPage } from "./pages/services.js";
import { go, href, route } from "./route.js";
import { signIn, signOut, token } from "./session.js";
import { html, render, useErrorBoundary, useLayoutEffect, useRef, useState } from "./view.js";
import { Alert, Button, capitalised, Links } from "./widgets.js";

const isAdmin = (caller) => caller.isAdmin;
const seesListeners = (caller) =>
  caller.isAdmin || [...caller.spaces.values()].some((it) => caller.may(it, "dataspace", "R"));

// A page that is `under` another shows one of that page's rows, and draws its own heading.
const PAGES = {
  overview: { View: OverviewPage, isFor: isAdmin },
  dataspaces: { View: DataspacesPage },
  dataspace: { View: DataspacePage, under: "dataspaces" },
  rights: { View: RightsPage },
  services: { View: ServicesPage, isFor: isAdmin },
  service: { View: ServicePage, isFor: isAdmin, under: "services" },
  listeners: { View: ListenersPage, isFor: seesListeners },
  packages: { View: PackagesPage, isFor: isAdmin },
  playground: { View: PlaygroundPage },
};

const Frame = ({ menu, children }) => [
  html`<header><span class="brand"><img src="icon.svg" alt="" width="24" height="24" />ADS</span>${menu}</header>`,
  html`<main tabindex="-1">${children}</main>`,
];

function SignIn() {
  const [{ error, isBusy }, setState] = useState({});
  const input = useRef();
  useLayoutEffect(() => {
    input.current.focus();
    document.title = "Sign in · ADS";
  }, []);

  async function submit(event) {
    event.preventDefault();
    const bearer = input.current.value.trim().replace(/^Bearer\s+/i, "");
    setState({ isBusy: true });
    try {
      if (!/^[!-~]+$/.test(bearer)) throw new Mistake("A token is printable ASCII, with no spaces.");
      await readCaller({ bearer });
      signIn(bearer);
    } catch (error) {
      setState({ error });
    }
  }

  return html`<${Frame}>
    <form class="sign-in fields" onSubmit=${submit} aria-busy=${Boolean(isBusy)}>
      <h1>Sign in</h1>
      <label>Token<input ref=${input} type="password" required autocomplete="off" /></label>
      <small>The admin's is in admin.token, in the data directory. This tab alone keeps it.</small>
      <${Alert} error=${error} />
      <button class="primary">${isBusy ? "Signing in…" : "Sign in"}</button>
    </form>
  <//>`;
}

function Page({ name, caller, parameters }) {
  const { View, under } = PAGES[name];
  const [fault] = useErrorBoundary(reportError);
  useLayoutEffect(() => {
    document.title = `${under ? parameters.name : capitalised(name)} · ADS`;
    document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }, []);
  if (fault) return html`<p role="alert">The console could not draw this page: ${fault.message}</p>`;
  return [!under && html`<h1>${capitalised(name)}</h1>`, html`<${View} ...${{ caller, parameters }} />`];
}

function Console() {
  const { page, parameters } = route.use();
  const loaded = useLoad("caller", (signal) => readCaller({ signal }), { every: 3 });
  const caller = loaded.last;
  const leave = () => (signOut(), go("", {}, { replace: true }));
  const account = html`<span class="account"><small>${caller?.name}</small><${Button} onClick=${leave}>Sign out<//></span>`;
  useHeldPlayground();
  if (!caller) return html`<${Frame} menu=${[null, account]}><${Part} of=${loaded} /><//>`;

  const offered = Object.keys(PAGES).filter((each) => PAGES[each].isFor?.(caller) ?? true);
  const name = offered.includes(page) ? page : offered[0];
  const links = Object.fromEntries(
    offered.filter((each) => !PAGES[each].under).map((each) => [capitalised(each), href(each)]),
  );
  const menu = html`<${Links} label="Pages" links=${links} current=${capitalised(PAGES[name].under ?? name)} />`;
  const key = JSON.stringify([name, parameters.name, parameters.owner]);
  return html`<${Frame} menu=${[menu, account]}>
    <${Page} key=${key} name=${name} caller=${{ ...caller, error: loaded.error }} parameters=${parameters} />
  <//>`;
}

const App = () => [token.use() ? html`<${Console} />` : html`<${SignIn} />`, html`<${Overlays} />`];

render(html`<${App} />`, document.getElementById("console"));
