// Call the public HTTP API. URLs are relative, so the console also works under a proxy's path.

const policy = globalThis.trustedTypes?.createPolicy("xml", { createHTML: (text) => text });
const ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;" };

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

export class AdsError extends Error {
  constructor(element) {
    super(`${element.getAttribute("error")}: ${element.textContent}`);
    this.name = element.getAttribute("error");
  }
}

export const escape = (text) => String(text).replace(/[&<>"\t\n\r]/g, (each) => ESCAPES[each]);
export const attributes = (element) => Object.fromEntries([...element.attributes].map((it) => [it.name, it.value]));
export const all = (element, selector) => [...element.querySelectorAll(selector)];

// The result is only ever read, and never becomes part of the page.
export const parse = (text) =>
  new DOMParser().parseFromString(policy?.createHTML(text) ?? text, "application/xml").documentElement;

export function xml(tag, values = {}, ...content) {
  const given = Object.entries(values).filter(([, value]) => value != null);
  return `<${tag}${given.map(([name, value]) => ` ${name}="${escape(value)}"`).join("")}>${content.flat().join("")}</${tag}>`;
}

export function pretty(element, indent = "") {
  const start = `${indent}<${element.tagName}${[...element.attributes].map((it) => ` ${it.name}="${escape(it.value)}"`).join("")}`;
  const children = [...element.children].map((child) => pretty(child, `${indent}  `));
  if (children.length) return `${start}>\n${children.join("\n")}\n${indent}</${element.tagName}>`;
  return element.textContent
    ? `${start}>${escape(element.textContent).replaceAll("&quot;", '"')}</${element.tagName}>`
    : `${start}/>`;
}

export async function send(path, options = {}) {
  let response;
  try {
    response = await fetch(`../${path}`, { ...options, headers: { Authorization: `Bearer ${token.get()}` } });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("ADS does not answer.");
  }
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  return response;
}

async function checked(response) {
  const root = parse(await response.text());
  const failed = root.hasAttribute("error") ? root : root.querySelector("[error]");
  if (failed) throw new AdsError(failed);
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  return root;
}

export const post = async (path, body, signal) => checked(await send(path, { method: "POST", body, signal }));
export const admin = (name, ...content) => post("v1/admin", xml("ADS-admin", { function: name }, ...content));

export const naming = (space) => ({ owner: space.owner, private: Boolean(space.owner) });
export const dataspaceTag = (space, values, ...content) =>
  xml("dataspace", { name: space.name, ...naming(space), ...values }, ...content);
export const request = (space, content = "", signal) =>
  post("v1/request", xml("ADS-request", { dataspace: space.name, ...naming(space) }, content), signal);
export const fullName = (space) => (space.owner ? `${space.owner}/${space.name}` : space.name);
export const serviceName = (element) => `${element.getAttribute("category")}.${element.getAttribute("name")}`;

export function splitService(service) {
  const [category, name, extra] = service.trim().split(".");
  if (!name || extra !== undefined) throw new Error("A service is written Category.Name.");
  return { category, name };
}

export const serviceTag = (service, values) =>
  service === "metrics" ? xml("metrics", values) : xml("service", { ...splitService(service), ...values });
export const letters = (digits) => [..."CRUD"].filter((_, n) => digits?.[n] === "1").join("");

export async function dataspaces() {
  const found = all(await admin("get-dataspaces"), "dataspace").map((element) => ({ ...attributes(element), element }));
  const order = new Intl.Collator(undefined, { numeric: true });
  return found.sort((a, b) => order.compare(a.name, b.name));
}

export async function get(path, signal) {
  const response = await send(path, { signal });
  return response.ok ? response : checked(response);
}

// Read the event stream with fetch, because EventSource cannot send a token.
export async function* watch(parameters, signal) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  const response = await get(`v1/watch?${new URLSearchParams(given)}`, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partial = "", chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    const events = lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice(6));
    if (events.length) yield events;
  }
}
