"""The steps by which a dataspace comes to exist and ceases to. A crash may fall between any two.

    create: guard, pending definition, claim on the name, *active* definition
    remove: *removed* definition, claim released, guard deleted, data dropped, definition deleted

The marked step is the one that counts. Whoever finds a sequence half done can finish it.
"""

import logging
import secrets
from contextlib import suppress

from msgspec.structs import replace

from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Claim, Mirror
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.storage import layout
from plugdb import Commit, Conflict, Record

log = logging.getLogger(__name__)


def new_id() -> str:
    return secrets.token_hex(8)


async def claimed(catalog: Catalog, claim: Claim | None) -> Dataspace | None:
    """What stands behind a claim right now. If nothing does, the name is free."""
    if not claim:
        return None
    home = catalog.home_of(claim)
    await home.refresh()
    definition = home.definitions.get(claim.dataspace_id)
    if not definition or definition.state == "removed":
        return None
    if definition.state == "pending":
        definition = await _activate(home, definition)
    return Dataspace(definition, home)


async def claim_name(catalog: Catalog, home: Mirror, definition: Definition, stale: Claim | None) -> None:
    claim = Claim(
        dataspace_id=definition.id,
        instance_id=home.instance.id,
        name=definition.name,
        owner=definition.owner,
        data_type=definition.data_type,
    )
    await catalog.system.claims.replace(definition.full_name, stale, claim)


async def bring_about(catalog: Catalog, home: Mirror, definition: Definition, stale: Claim | None) -> Definition:
    """Raises Conflict if another dataspace took the name first."""
    await home.instance.commit(definition.id, Commit({}, {layout.GUARD: Record(definition.generation)}))
    pending = await home.definitions.replace(definition.id, None, definition)
    try:
        await claim_name(catalog, home, pending, stale)
    except Conflict:
        await remove(catalog, home, pending)
        raise
    try:
        return await _activate(home, pending)
    except Refusal as refusal:
        raise Refusal(Error.OutcomeUnknown, "the dataspace is half made; repeat the call to finish it") from refusal


async def _activate(home: Mirror, pending: Definition) -> Definition:
    try:
        return await home.definitions.replace(pending.id, pending, replace(pending, state="active"))
    except Conflict:
        await home.refresh()
        if (current := home.definitions.get(pending.id)) and current.state == "active":
            return current
        raise


async def remove(catalog: Catalog, home: Mirror, definition: Definition) -> None:
    removed = await home.definitions.replace(definition.id, definition, replace(definition, state="removed"))
    await finish_removal(catalog, home, removed)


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
        log.warning("dataspace %s is removed; the next start will clear away its data", removed.full_name)
