// List the dataspaces, and create one.

import { admin, all, dataspaces, fullName, xml } from "./api.js";
import { usage, whereabouts } from "./definition.js";
import { area, ask, bar, button, h, input, pager, select, spaceLink, state, table } from "./ui.js";

function schemaFrom(typed, fields) {
  const tables = typed
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [name, columns = "", extra] = line.split("=");
      if (extra !== undefined) throw new Error("Write one table to a line.");
      const written = columns
        .split(",")
        .filter((column) => column.trim())
        .map((column) => {
          const [columnName, ...words] = column.split(":").map((word) => word.trim());
          return xml("column", {
            name: columnName,
            type: words.find((word) => word !== "indexed"),
            indexed: words.includes("indexed") || null,
          });
        });
      return xml("table", { name: name.trim() }, written);
    });
  const indexes = fields
    .split(",")
    .filter((field) => field.trim())
    .map((field) => xml("index", { field: field.trim() }));
  return tables.length || indexes.length ? xml("schema", {}, tables, indexes) : "";
}

async function create(known) {
  const types = await admin("get-dataspace-types").catch(() => null); // Only the admin may ask.
  const named = (selector, attribute) => all(types, selector).map((element) => element.getAttribute(attribute));
  const content = [
    input("Name", "space", { required: true }),
    select("Type", "type", types ? named("space-type", "name") : ["key-value", "column", "document"]),
    types && select("Instance", "instance", named("space-type:first-child database-instance", "id")),
    types && input("Owner, as Category.Name, to make it private", "owner"),
    input("Default time to live, in seconds", "ttl", { type: "number", min: 0, step: "any" }),
    area("Tables of a column dataspace, one to a line: lines = level:indexed, ms:integer, note", "tables", "", 3),
    input("Indexed fields of a document dataspace: kind, owner.id", "fields"),
    input("Encrypted", "encrypted", { type: "checkbox" }),
  ];
  return ask("New dataspace", content, "Create", async (form) => {
    const space = { name: form.space.value.trim(), owner: form.owner?.value.trim() || null };
    if (known.some((each) => fullName(each) === fullName(space))) throw new Error("A dataspace of this name exists.");
    const values = {
      ...space,
      private: !types || null,
      "data-type": form.type.value,
      "instance-id": form.instance?.value,
      "default-ttl": form.ttl.value || null,
      encrypted: form.encrypted.checked || null,
    };
    await admin("create", xml("dataspace", values, schemaFrom(form.tables.value, form.fields.value)));
    return space;
  });
}

export async function dataspacesPage({ place }) {
  const [spaces, list] = [await dataspaces(), h("div")];
  const pages = pager("dataspaces", fullName, draw);

  function draw() {
    const rows = pages
      .page(spaces)
      .map((space) => [
        spaceLink(space),
        space["data-type"],
        space.owner ?? h("span", { className: "faint" }, "public"),
        whereabouts(space),
        state(space.available !== "false"),
        all(space.element, "authorization").length,
        all(space.element, "ADS-listen").length,
        usage(space),
      ]);
    list.replaceChildren(table(["Name", "Type", "Owner", "Instance", "State", "Services", "Listeners", "Usage"], rows));
  }

  const add = async () => {
    const made = await create(spaces);
    if (made) location.hash = spaceLink(made).hash;
  };
  place.append(bar(...pages.controls, button("New dataspace", add, { className: "primary" })), list);
  draw();
}
