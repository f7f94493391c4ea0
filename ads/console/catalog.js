// Read the caller's rights, dataspaces and services into plain values, and change them under their revisions.

import { admin, metrics, naming } from "./api.js";
import { Mistake } from "./errors.js";
import { addedUp, dataOn } from "./scopes.js";
import { all, attributes, xml } from "./xml.js";

export const LEVELS = ["data", "schema", "dataspace"];
export const NO_RIGHTS = { data: "", schema: "", dataspace: "", scopes: [] };
const ALL_RIGHTS = { data: "CRUD", schema: "CRUD", dataspace: "CRUD", scopes: [] };

export const alphabetical = new Intl.Collator(undefined, { numeric: true }).compare;
export const fullName = (space) => (space.owner ? `${space.owner}/${space.name}` : space.name);
export const serviceName = (facts) => `${facts.category}.${facts.name}`;
export const mask = (letters) => letters || "0000";
const letters = (digits) => [..."CRUD"].filter((_, n) => digits?.[n] === "1").join("");
const scopeIn = (facts) => ({ table: facts.table ?? "", prefix: facts.key ?? "", data: letters(facts["data-crud"]) });
const rightsIn = (facts, narrow = []) => ({
  ...Object.fromEntries(LEVELS.map((level) => [level, letters(facts[`${level}-crud`])])),
  scopes: addedUp(narrow.map(scopeIn)),
});

export function splitService(service) {
  const [, category, name] = /^([\w-]{1,64})\.([\w-]{1,64})$/.exec(service) ?? [];
  if (name) return { category, name };
  throw new Mistake("Write a service as Category.Name. Each part is 1 to 64 ASCII letters, digits, _ and -.");
}

export const serviceTag = (service, values) =>
  service === "metrics" ? xml("metrics", values) : xml("service", { ...splitService(service), ...values });
export const dataspaceTag = (space, values, ...content) =>
  xml("dataspace", { name: space.name, ...naming(space), ...values }, ...content);

// Every change of something that exists names the revision that the user saw.
export const change = (subject, name, content) => admin(name, content, { "if-revision": subject.revision });
export const changeDataspace = (space, name, ...rest) => change(space, name, dataspaceTag(space, ...rest));
export const changeService = (service, name, values) => change(service, name, serviceTag(service.name, values));
export const create = (name, content) => admin(name, content, { "only-new": true });

// A holder is the admin or a service. `spaces` are the dataspaces on which a service holds any right.
function holder(name, own, held) {
  const [isAdmin, spaces] = [name === "admin", new Map(held.map((space) => [fullName(space), space]))];
  const rightsOn = (space) => (isAdmin ? ALL_RIGHTS : (spaces.get(fullName(space))?.rights ?? NO_RIGHTS));
  const may = (space, level, letter) => rightsOn(space)[level].includes(letter);
  const mayAt = (space, place, letter) => dataOn(rightsOn(space), place).includes(letter);
  return { name, isAdmin, own, spaces, rightsOn, may, mayAt };
}

export async function readHolder(service, options) {
  const element = (await admin("get-rights", service ? serviceTag(service) : "", options)).firstElementChild;
  const held = all(element, "held")
    .map((each) => [attributes(each), all(each, "scope").map(attributes)])
    .map(([facts, narrow]) => ({ ...summary(facts), name: facts.dataspace, rights: rightsIn(facts, narrow) }));
  return holder(element.getAttribute("holder"), rightsIn(attributes(element)), held);
}

export async function readCaller(options) {
  try {
    return await readHolder(null, options);
  } catch (error) {
    if (error.code !== "Unavailable") throw error;
    // While the system instance is down, only the admin's token is known, and only to the metrics.
    await metrics(["ads_deliveries_total"], options);
    return holder("admin", ALL_RIGHTS, []);
  }
}

const summary = (facts) => ({ owner: facts.owner, type: facts["data-type"], isUp: facts.available !== "false" });

export function listenerIn(element) {
  const { "listener-id": id, key: prefix = "", table = "" } = attributes(element);
  const operations = all(element, "opType").map((each) => each.textContent);
  const services = new Map(
    all(element, "service")
      .map(attributes)
      .map((facts) => [serviceName(facts), facts]),
  );
  return { id, prefix, table, operations, services };
}

function schemaIn(element) {
  const facts = attributes(element);
  const columnsOf = (table) => all(table, "column").map(attributes);
  return {
    id: facts["schema-id"],
    major: BigInt(facts["version-major"]),
    minor: BigInt(facts["version-minor"]),
    tables: new Map(all(element, "table").map((table) => [table.getAttribute("name"), columnsOf(table)])),
    indexes: all(element, "index").map(attributes),
    jsonSchema: all(element, "json-schema")[0]?.textContent ?? "",
  };
}

// A service has an authorization for each of its narrow rights, beside the one for the whole dataspace.
function grantsIn(element) {
  const isNarrow = (facts) => facts.table || facts.key;
  const byService = Map.groupBy(
    all(element, "authorization").map(attributes),
    (it) => `${it["service-category"]}.${it["service-name"]}`,
  );
  return new Map(
    [...byService].map(([service, own]) => [
      service,
      rightsIn(own.find((it) => !isNarrow(it)) ?? {}, own.filter(isNarrow)),
    ]),
  );
}

function dataspaceIn(element) {
  const facts = attributes(element);
  return {
    ...summary(facts),
    name: facts.name,
    revision: facts.revision,
    facts,
    element,
    grants: grantsIn(element),
    listeners: all(element, "ADS-listen").map(listenerIn),
    schema: all(element, "schema").map(schemaIn)[0],
  };
}

export const readDataspace = async (space, signal) =>
  dataspaceIn((await admin("get-dataspace-schema", dataspaceTag(space), { signal })).firstElementChild);

export const byName = (a, b) => alphabetical(a.name, b.name) || alphabetical(a.owner ?? "", b.owner ?? "");

// An instance that hangs holds the list up for two seconds, and its dataspaces then count as down.
export const readDataspaces = async (signal) =>
  all(await admin("get-dataspaces", "", { wait: 2, signal }), "dataspace")
    .map(dataspaceIn)
    .sort(byName);

export async function readServices(name, signal) {
  const reply = await admin("get-services", name ? serviceTag(name) : "", { signal });
  return [...reply.children].map((element) => {
    const facts = attributes(element);
    return {
      name: element.tagName === "metrics" ? "metrics" : serviceName(facts),
      revision: facts.revision,
      facts,
      rights: { ...rightsIn(facts), data: "CRUD" },
      tokens: all(element, "token").map(attributes),
    };
  });
}

export const readService = async ({ name }, signal) => (await readServices(name, signal))[0];

export async function readInstances(signal) {
  const types = await admin("get-dataspace-types", "", { signal });
  return all(types.firstElementChild, "database-instance").map((element) => {
    const plugin = attributes(element.parentNode);
    return { ...attributes(element), plugin: `${plugin.name} ${plugin.version}` };
  });
}
