// Show and edit the rights as a matrix of services against dataspaces.

import {
  admin,
  all,
  attributes,
  dataspaces,
  dataspaceTag,
  fullName,
  letters,
  serviceName,
  splitService,
  xml,
} from "./api.js";
import { ask, bar, button, h, pager, redraw, spaceLink, table } from "./ui.js";

const LEVELS = ["data", "schema", "dataspace"];
const MEANINGS = { C: "create", R: "read", U: "update", D: "delete" };

function grantsOf(element) {
  const found = all(element, "authorization").map(attributes);
  return new Map(
    found.map((each) => [
      `${each["service-category"]}.${each["service-name"]}`,
      LEVELS.map((level) => letters(each[`${level}-crud`])),
    ]),
  );
}

function change(space, service) {
  const held = space.grants.get(service) ?? ["", "", ""];
  const box = (level, letter, n) =>
    h("input", {
      type: "checkbox",
      name: level + letter,
      checked: held[n].includes(letter),
      ariaLabel: `${level} ${MEANINGS[letter]}`,
    });
  const boxes = table(
    ["", ...Object.values(MEANINGS)],
    LEVELS.map((level, n) => [level, ...Object.keys(MEANINGS).map((letter) => box(level, letter, n))]),
  );
  return ask(`Rights of ${service} on ${space.name}`, boxes, "Save", async (form) => {
    const masks = LEVELS.map((level) => [
      `${level}-crud`,
      Object.keys(MEANINGS)
        .map((letter) => Number(form[level + letter].checked))
        .join(""),
    ]);
    const { category, name } = splitService(service);
    const grant = xml("authorization", {
      "service-category": category,
      "service-name": name,
      ...Object.fromEntries(masks),
    });
    space.grants = grantsOf(await admin("authorize", dataspaceTag(space, {}, xml("authorizations", {}, grant))));
  });
}

export async function rightsPage({ place }) {
  const spaces = (await dataspaces()).map((space) => ({ ...space, grants: grantsOf(space.element) }));
  const registered = await admin("get-services").then(
    (reply) => all(reply, "service").map(serviceName),
    () => [],
  );
  const services = [
    ...new Set([...registered, ...spaces.flatMap((space) => space.owner ?? [...space.grants.keys()])]),
  ].sort();
  const matrix = h("div", { className: "matrix" });
  const [rows, columns] = [pager("dataspaces", fullName, draw, 25), pager("services", String, draw, 8)];

  function cell(space, service) {
    if (space.owner) return space.owner === service ? h("span", { className: "good" }, "owner") : "";
    if (space.available === "false") return "?";
    const held = space.grants.get(service);
    const label =
      held
        ?.map((each) => each || "–")
        .join(" ")
        .replace(/( –)+$/, "") ?? "–";
    return button(label, async () => (await change(space, service)) && draw(), {
      className: held ? "good" : "faint",
      ariaLabel: `${service} on ${space.name}`,
      ariaDescription: held ? label : "no rights",
    });
  }

  function draw() {
    const shown = columns.page(services);
    redraw(
      matrix,
      table(
        ["Dataspace", ...shown],
        rows.page(spaces).map((space) => [spaceLink(space), ...shown.map((service) => cell(space, service))]),
      ),
    );
  }

  const legend = h(
    "p",
    { className: "faint" },
    "A cell holds the rights on the data, the schema and the dataspace, in that order. Choose one to change it.",
  );
  place.append(bar(rows.controls, columns.controls), matrix, legend);
  draw();
}
