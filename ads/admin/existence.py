"""The steps by which a dataspace comes to exist and ceases to. A crash may fall between any two.

    create: guard, pending definition, claim on the name, *active* definition
    remove: *removed* definition, claim released, guard deleted, data dropped, definition deleted

The marked step is the one that counts. Whoever finds a sequence half done can finish it.
"""

import logging
from contextlib import suppress

from msgspec.structs import replace

from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Mirror
from ads.catalog.records import Claim
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.storage import layout
from plugdb import Commit, Conflict, Record

log = logging.getLogger(__name__)

RESERVED = "reserved"
"""In place of an id, in a claim that a rollout has made for a dataspace to come."""


async def claimed(catalog: Catalog, claim: Claim | None) -> Dataspace | None:
    """What stands behind a claim right now. If nothing does, the name is free."""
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
    """The claim and what stands behind it, even while that moves. The system instance is read last."""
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
    await home.instance.commit(definition.id, Commit({}, {layout.GUARD: Record(definition.generation)}))
    return await home.definitions.replace(definition.id, None, definition)


async def bring_about(catalog: Catalog, home: Mirror, definition: Definition, stale: Claim | None) -> Definition:
    """Raises Conflict if another dataspace took the name first."""
    pending = await lay_down(home, definition)
    try:
        await claim_name(catalog, home, pending, stale)
    except Conflict:
        await remove(catalog, home, pending)
        raise
    try:
        return await activate(home, pending)
    except Refusal as refusal:
        raise Refusal(Error.OutcomeUnknown, "the dataspace is half made; repeat the call to finish it") from refusal


async def activate(home: Mirror, pending: Definition) -> Definition:
    try:
        return await home.definitions.replace(pending.id, pending, replace(pending, state="active", staging=None))
    except Conflict:
        await home.refresh()
        if (current := home.definitions.get(pending.id)) and current.state == "active":
            return current
        raise


async def remove(catalog: Catalog, home: Mirror, definition: Definition) -> None:
    await finish_removal(catalog, home, await mark_removed(home, definition))


async def mark_removed(home: Mirror, definition: Definition) -> Definition:
    return await home.definitions.replace(definition.id, definition, replace(definition, state="removed"))


async def finish_removal(catalog: Catalog, home: Mirror, removed: Definition) -> None:
    try:
        await catalog.system.refresh()
        if catalog.is_claimed(home, removed):
            with suppress(Conflict):
                await catalog.system.claims.delete(removed.full_name, catalog.system.claims[removed.full_name])
        await home.instance.commit(removed.id, Commit({}, {layout.GUARD: None}))
        await home.instance.drop(removed.id)
        with suppress(Conflict):
            await home.definitions.delete(removed.id, removed)
    except Refusal:
        log.warning(
            "dataspace %s is removed; its data will be cleared away once the instance answers", removed.full_name
        )
