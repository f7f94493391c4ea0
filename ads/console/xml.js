// Write and read XML.

const policy = globalThis.trustedTypes?.createPolicy("xml", { createHTML: (text) => text });
const ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;" };

export const escape = (text) => String(text).replace(/[&<>"\t\n\r]/g, (each) => ESCAPES[each]);
export const attributes = (element) => Object.fromEntries([...element.attributes].map((it) => [it.name, it.value]));
export const all = (element, tag) => [...element.getElementsByTagName(tag)];

// The result is only ever read, and never becomes part of the page.
export const parse = (text) =>
  new DOMParser().parseFromString(policy?.createHTML(text) ?? text, "application/xml").documentElement;

function startOf(tag, values) {
  const given = Object.entries(values).filter(([, value]) => value != null);
  return `<${tag}${given.map(([name, value]) => ` ${name}="${escape(value)}"`).join("")}`;
}

export const xml = (tag, values = {}, ...content) => `${startOf(tag, values)}>${content.flat().join("")}</${tag}>`;

export function pretty(element, indent = "") {
  const start = indent + startOf(element.tagName, attributes(element));
  const children = [...element.children].map((child) => pretty(child, `${indent}  `));
  if (children.length) return `${start}>\n${children.join("\n")}\n${indent}</${element.tagName}>`;
  return element.textContent
    ? `${start}>${escape(element.textContent).replaceAll("&quot;", '"')}</${element.tagName}>`
    : `${start}/>`;
}
