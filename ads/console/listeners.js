// Manage listeners, and show the status of their deliveries.

import {
  admin,
  all,
  attributes,
  dataspaces,
  dataspaceTag,
  fullName,
  naming,
  serviceName,
  serviceTag,
  xml,
} from "./api.js";
import {
  ask,
  bar,
  button,
  confirm,
  h,
  input,
  number,
  pager,
  redraw,
  repeat,
  spaceLink,
  table,
  text,
  when,
} from "./ui.js";

const OPERATIONS = ["add", "put", "set", "delete", "expire", "get"];
const HEADER = ["Dataspace", "Listener", "Service", "Hears", "Backlog", "Last success", "Last error", ""];
const listenTag = (space, values, ...content) =>
  xml("ADS-listen", { dataspace: space.name, ...naming(space), ...values }, ...content);

async function rowsOf(space, onChange) {
  return all(await admin("get-listeners", dataspaceTag(space)), "service").map((service) => {
    const [listener, standing] = [service.closest("ADS-listen"), attributes(service)];
    const { "listener-id": id, key, table: tableName } = attributes(listener);
    const hears = [
      all(listener, "opType")
        .map((each) => each.textContent)
        .join(", "),
      tableName && ` in ${tableName}`,
      ...(key ? [" under ", text(key)] : []),
    ];
    const isFailing = standing["last-error-time"] > (standing["last-success"] ?? "");
    const error =
      standing["last-error"] &&
      h(
        "span",
        { className: isFailing ? "bad" : "faint" },
        `${standing["last-error"]} (${when(standing["last-error-time"])})`,
      );
    const remove = () => admin("remove-listener", listenTag(space, { "listener-id": id }));
    const removal = async () =>
      (await confirm(`Remove listener ${id}?`, "Its backlog is lost, for each of its services.", "Remove", remove)) &&
      onChange();
    const resume = () => admin("resume", dataspaceTag(space));
    const resumption = async () =>
      (await confirm(
        `Resume the listeners of ${fullName(space)}?`,
        "They came from another installation's backup, and will post to their services' real endpoints.",
        "Resume",
        resume,
      )) && onChange();
    const backlog =
      number(standing.backlog) + (standing["backlog-exact"] ? "+" : "") + (standing.paused ? ", paused" : "");
    return [
      spaceLink(space),
      id,
      serviceName(service),
      hears,
      backlog,
      when(standing["last-success"]),
      error,
      bar(
        standing.paused && button("Resume", resumption, { ariaLabel: `Resume ${id} of ${fullName(space)}` }),
        button("Remove", removal, { ariaLabel: `Remove ${id} of ${fullName(space)}` }),
      ),
    ];
  });
}

function add(space) {
  const content = [
    input("Id", "listener", { required: true }),
    input("Services, as Category.Name", "services", { required: true }),
    input("Only keys that begin with", "prefix"),
    space.type === "column" && input("Only this table", "table"),
    bar(OPERATIONS.map((name) => input(name, `on-${name}`, { type: "checkbox", checked: name !== "get" }))),
  ];
  return ask("New listener", content, "Add", (form) => {
    const chosen = OPERATIONS.filter((name) => form[`on-${name}`].checked);
    if (!chosen.length) throw new Error("Choose an operation.");
    const services = form.services.value
      .split(/[\s,]+/)
      .filter(Boolean)
      .map((service) => serviceTag(service));
    const values = {
      "listener-id": form.listener.value.trim(),
      key: form.prefix.value,
      table: form.table?.value.trim() || null,
    };
    return admin(
      "add-listener",
      listenTag(
        space,
        values,
        xml(
          "operationTypes",
          {},
          chosen.map((name) => xml("opType", {}, name)),
        ),
        xml("services-to-contact", {}, services),
      ),
    );
  });
}

function following({ alert, signal }, currentSpaces, empty) {
  const list = h("div");
  let turns = 0;
  async function draw() {
    const turn = ++turns;
    const rows = await Promise.all(currentSpaces().map((space) => rowsOf(space, draw)));
    if (turn === turns && !document.querySelector("dialog")) redraw(list, table(HEADER, rows.flat(), empty));
  }
  queueMicrotask(() => repeat(signal, 3, draw, alert));
  return [list, draw];
}

export async function listenersTab(page, space) {
  const [list, draw] = following(page, () => [space]);
  page.place.append(
    bar(button("New listener", async () => (await add(space)) && draw(), { className: "primary" })),
    list,
  );
}

export async function listenersPage(page) {
  const spaces = (await dataspaces()).filter((space) => space.element.querySelector("ADS-listen"));
  const [list, draw] = following(page, () => pages.page(spaces), "None. Add one on a dataspace's page.");
  const pages = pager("dataspaces", fullName, draw, 20);
  page.place.append(bar(pages.controls), list);
}
