// Keep the page, and its filters and position, in the URL, so that Back, Reload and a copied link all keep them.

import { store } from "./view.js";

function read() {
  const [, page, query] = /^#?([^?]*)\??(.*)$/.exec(location.hash);
  return { page, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = store(read());
addEventListener("hashchange", () => route.set(read()));

export function href(page, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query ? `#${page}?${query}` : `#${page}`;
}

export function go(page, parameters, { replace = false } = {}) {
  const target = href(page, parameters);
  history[replace || target === location.hash ? "replaceState" : "pushState"](null, "", target);
  route.set(read());
}

export function setParameters(changes, options) {
  const { page, parameters } = route.get();
  go(page, { ...parameters, ...changes }, options);
}
