"""The steps by which a dataspace comes to exist and ceases to. A crash may fall between any two.

    create: epoch record, pending definition, *claim on the name*, active definition
    remove: *removed definition*, claim released, epoch record deleted, decisions carried out,
            data dropped, definition deleted

The marked step decides. Whoever finds a sequence half done can finish it.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from ads.admin.procedures import Procedure
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Mirror
from ads.catalog.records import Claim
from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.storage import layout
from plugdb import Commit, Conflict, Record

log = logging.getLogger(__name__)

RESERVED = "reserved"
"""A claim has this as its dataspace id while a rollout reserves the name for a new dataspace."""


async def claimed(catalog: Catalog, claim: Claim | None) -> Dataspace | None:
    """Returns the dataspace that a claim refers to right now, or None if the name is free."""
    if not claim:
        return None
    home = catalog.home_of(claim)
    await home.refresh()
    definition = home.definitions.get(claim.dataspace_id)
    if not definition or definition.state == "removed":
        return None
    if definition.state != "active":
        definition = await activate(home, definition)
    return Dataspace(definition, home)


async def look_up(catalog: Catalog, full_name: str) -> tuple[Claim | None, Dataspace | None]:
    """Returns a name's claim and dataspace, which agree even during a move. The system instance is read last."""
    while True:
        claim = catalog.system.claims.get(full_name)
        found = await claimed(catalog, claim)
        await catalog.system.refresh()
        if catalog.system.claims.get(full_name) == claim:
            return claim, found


def claim_for(home: Mirror, definition: Definition) -> Claim:
    return Claim(
        dataspace_id=definition.id,
        instance_id=home.instance.id,
        name=definition.name,
        owner=definition.owner,
        data_type=definition.data_type,
    )


async def claim_name(catalog: Catalog, home: Mirror, definition: Definition, stale: Claim | None) -> None:
    await catalog.system.claims.replace(definition.full_name, stale, claim_for(home, definition))


async def lay_down(home: Mirror, definition: Definition) -> Definition:
    await home.instance.commit(definition.id, Commit({}, {layout.EPOCH: Record(definition.epoch)}))
    return await home.definitions.replace(definition.id, None, replace(definition, store_format=layout.FORMAT))


async def bring_about(catalog: Catalog, home: Mirror, definition: Definition, stale: Claim | None) -> Definition:
    """Raises Conflict if another dataspace took the name first."""
    pending = await lay_down(home, definition)
    async with Creation(catalog, home).running(pending.id, "creation"):
        await claim_name(catalog, home, pending, stale)
    return replace(pending, state="active")


class Creation(Procedure):
    decided_seconds = 1

    def under_way(self) -> Mapping[str, int]:
        return self.definitions(lambda each: each.state == "pending")

    def is_decided(self, key: str) -> bool:
        definition = self.home.definitions.get(key)
        return definition is not None and self.catalog.is_claimed(self.home, definition)

    async def roll_back(self, key: str) -> None:
        await self.home.refresh()
        await self.system.refresh()
        if (pending := self.home.definitions.get(key)) and pending.state == "pending" and not self.is_decided(key):
            await remove(self.catalog, self.home, pending)

    async def roll_forward(self, key: str) -> None:
        await self.home.refresh()
        if not (definition := self.home.definitions.get(key)) or definition.state == "removed":
            raise Conflict  # The owner stalled, and the creation was rolled back before it had the claim.
        if definition.state == "pending":
            await activate(self.home, definition)


class Removal(Procedure):
    decided_seconds = layout.KEPT_SECONDS

    def under_way(self) -> Mapping[str, int]:
        return self.definitions(lambda each: each.state == "removed")

    async def roll_forward(self, key: str) -> None:
        await self.home.refresh()
        if removed := self.home.definitions.get(key):
            await _finish_removal(self.catalog, self.home, removed)


async def activate(home: Mirror, pending: Definition) -> Definition:
    try:
        return await home.definitions.replace(pending.id, pending, replace(pending, state="active", staging=None))
    except Conflict:
        await home.refresh()
        if (current := home.definitions.get(pending.id)) and current.state == "active":
            return current
        raise


async def remove(catalog: Catalog, home: Mirror, definition: Definition) -> None:
    await _finish_removal(catalog, home, await mark_removed(home, definition))


async def mark_removed(home: Mirror, definition: Definition) -> Definition:
    return await home.definitions.replace(definition.id, definition, replace(definition, state="removed"))


async def _finish_removal(catalog: Catalog, home: Mirror, removed: Definition) -> None:
    try:
        await catalog.system.refresh()
        if catalog.is_claimed(home, removed):
            with suppress(Conflict):
                await catalog.system.claims.delete(removed.full_name, catalog.system.claims[removed.full_name])
        await home.instance.commit(removed.id, Commit({}, {layout.EPOCH: None}))
        await catalog.participants.of(home.instance, removed.id).finish_decisions()
        await home.instance.drop(removed.id)
        with suppress(Conflict):
            await home.definitions.delete(removed.id, removed)
    except Refusal:
        log.warning(
            "dataspace %s is removed; its data will be cleared away once the instance answers", removed.full_name
        )
