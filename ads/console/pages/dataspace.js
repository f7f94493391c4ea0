// Show one dataspace, with a tab for each of the views that the caller's rights allow.

import { fullName, readDataspace } from "../catalog.js";
import { Failure } from "../errors.js";
import { Part, useLoad } from "../loading.js";
import { href } from "../route.js";
import { dataAnywhere } from "../scopes.js";
import { html } from "../view.js";
import { Alert, Links } from "../widgets.js";
import { DataTab } from "./data.js";
import { DefinitionTab } from "./definition.js";
import { ListenersTab } from "./listeners.js";
import { LiveTab } from "./live.js";
import { QueryTab } from "./query.js";
import { RightsTab } from "./rights.js";
import { SchemaTab } from "./schema.js";

const DOWN = new Failure("Unavailable", "this dataspace's instance does not answer");
const reads = (level) => (rights) => rights[level].includes("R");
const readsData = (rights) => dataAnywhere(rights).includes("R");

// A tab that `showsDefinition` has nothing true to show while the definition cannot be read.
const TABS = {
  Data: { View: DataTab, isFor: (rights) => /[CR]/.test(dataAnywhere(rights)) },
  Query: { View: QueryTab, isFor: readsData, needsFields: true },
  "Live changes": { View: LiveTab, isFor: readsData },
  Schema: { View: SchemaTab, isFor: reads("schema"), needsFields: true, showsDefinition: true },
  Rights: { View: RightsTab, isFor: reads("dataspace"), showsDefinition: true },
  Listeners: { View: ListenersTab, isFor: reads("dataspace"), showsDefinition: true },
  Definition: { View: DefinitionTab, isFor: reads("dataspace"), showsDefinition: true },
};

function Tabs({ caller, parameters, space, outage }) {
  const offered = Object.keys(TABS).filter(
    (tab) => TABS[tab].isFor(caller.rightsOn(space)) && !(TABS[tab].needsFields && space.type === "key-value"),
  );
  if (!offered.length) return html`<p class="empty">Your rights on this dataspace include none to read it.</p>`;
  const current = offered.includes(parameters.tab) ? parameters.tab : offered[0];
  const { View, showsDefinition } = TABS[current];
  const links = Object.fromEntries(
    offered.map((tab) => [tab, href("dataspace", { name: space.name, owner: space.owner, tab })]),
  );
  return html`<${Links} label="Views of the dataspace" links=${links} current=${current} />
    <${Alert} error=${outage} note="Trying again…" />
    ${!(outage && showsDefinition) && html`<${View} ...${{ caller, parameters, space, outage }} />`}`;
}

export function DataspacePage({ caller, parameters }) {
  const named = { name: parameters.name ?? "", owner: parameters.owner };
  // All that a service without the right to the definition knows of a dataspace comes with its own rights.
  const mayAsk = caller.may(named, "schema", "R") || caller.may(named, "dataspace", "R");
  const held = mayAsk ? undefined : caller.spaces.get(fullName(named));
  const loaded = useLoad(held ? null : named, (signal) => readDataspace(named, signal), { every: 2 });
  const space = held ?? (loaded.error?.isPassing ? loaded.last : loaded.data);
  const outage = held ? (caller.error ?? (!held.isUp && DOWN)) : loaded.error;
  const about = space && `${space.type}, ${space.owner ? `private to ${space.owner}` : "public"}`;
  return html`<h1>${named.name}<small>${about}</small></h1>
    ${space ? html`<${Tabs} ...${{ caller, parameters, space, outage }} />` : html`<${Part} of=${loaded} />`}`;
}
