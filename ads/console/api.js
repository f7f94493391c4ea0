// Call the public HTTP API. URLs are relative, so the console also works under a proxy's path.

import { Failure } from "./errors.js";
import { signOut, token } from "./session.js";
import { parse, xml } from "./xml.js";

export const query = (parameters) => new URLSearchParams(Object.entries(parameters).filter(([, it]) => it != null));
export const naming = (space) => ({ owner: space.owner, private: Boolean(space.owner) });
const noAnswer = () => Promise.reject(new Failure("NoAnswer", "ADS does not answer"));

async function open(path, { bearer = token.get(), ...options }) {
  const headers = { Authorization: `Bearer ${bearer}` };
  const response = await fetch(`../${path}`, { ...options, headers }).catch(noAnswer);
  if (response.status === 401 && bearer === token.get()) signOut();
  return response;
}

// Resolve to the response and its text, whatever errors it holds.
export async function exchange(path, options) {
  const response = await open(path, options);
  return [response, await response.text().catch(noAnswer)];
}

export function rootOf(response, text) {
  if (response.headers.has("ADS-Failures")) return parse(text);
  throw new Failure("NoAnswer", `something in front of ADS answered with status ${response.status}`);
}

function checked(response, text) {
  const root = rootOf(response, text);
  const failed = root.hasAttribute("error") ? root : root.querySelector("[error]:not([error=NotExecuted])");
  if (failed) throw new Failure(failed.getAttribute("error"), failed.textContent);
  return root;
}

export const post = async (path, body, options) =>
  checked(...(await exchange(path, { method: "POST", body, ...options })));

export const admin = (name, content = "", { signal, bearer, ...values } = {}) =>
  post("v1/admin", xml("ADS-admin", { function: name, ...values }, content), { signal, bearer });

// Run one operation, and resolve to its element in the reply.
export async function request(space, operation, signal) {
  const root = { dataspace: space.name, ...naming(space), "data-type": space.type };
  return (await post("v1/request", xml("ADS-request", root, operation), { signal })).firstElementChild;
}

// Resolve to the samples of the named metrics. Each has its labels, its `name` and its `value`.
export async function metrics(names, options) {
  const [response, text] = await exchange(`metrics?${names.map((name) => `name[]=${name}`).join("&")}`, options);
  if (!response.ok) checked(response, text);
  return [...text.matchAll(/^(\w+)\{(.*)\} (\S+)$/gm)].map(([, name, labels, value]) => ({
    ...Object.fromEntries([...labels.matchAll(/(\w+)="([^"]*)"/g)].map((match) => match.slice(1))),
    name,
    value: Number(value),
  }));
}

// Read the event stream with fetch, because EventSource cannot send a token.
export async function* watch(parameters, signal) {
  const response = await open(`v1/watch?${query(parameters)}`, { signal });
  if (!response.ok) checked(response, await response.text().catch(noAnswer));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partial = "", chunk; !(chunk = await reader.read().catch(noAnswer)).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice(6));
  }
}
