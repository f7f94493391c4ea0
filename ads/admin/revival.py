"""Brings back the dataspaces that an instance holds, and finishes what a crash interrupted."""

import logging
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from ads.admin import existence
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Mirror
from ads.catalog.records import Claim
from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.storage.writer import until_committed

log = logging.getLogger(__name__)

NAMES_LOGGED = 10


async def revive(catalog: Catalog, home: Mirror) -> None:
    await catalog.system.refresh()
    await home.refresh()
    for definition in list(home.definitions.values()):
        if definition.state == "pending" or not catalog.is_claimed(home, definition):
            await until_committed(partial(_put_right, catalog, home, definition.id))
        if definition.wrapped_key:
            await until_committed(partial(_rewrap, catalog, home, definition.id))


async def warn_of_missing(catalog: Catalog) -> None:
    """Warns of claims without a dataspace, since a wrong path or config file would otherwise look like lost data."""
    missing = defaultdict(list)
    for name, claim in list(catalog.system.claims.items()):
        home = catalog.mirrors.get(claim.instance_id)
        if claim.dataspace_id == existence.RESERVED or (home and home.definitions.get(claim.dataspace_id)):
            continue
        if not home or await existence.look_up(catalog, name) == (claim, None):
            missing[claim.instance_id].append(name)
    for instance_id, names in missing.items():
        cause = "no longer holds them; check its settings" if instance_id in catalog.mirrors else "is not in the config"
        listed = ", ".join(sorted(names)[:NAMES_LOGGED]) + ", …" * (len(names) > NAMES_LOGGED)
        log.warning("the dataspaces %s were on instance %s, which %s", listed, instance_id, cause)


async def _rewrap(catalog: Catalog, home: Mirror, dataspace_id: str) -> None:
    await home.refresh(home.polled_at)  # This polls only after a commit, and not once for each dataspace.
    if not (old := home.definitions.get(dataspace_id)):
        return
    try:
        wrapped = catalog.keyring.wrap(catalog.keyring.unwrap(old.wrapped_key, old.full_name))
    except Refusal as refusal:
        log.error("%s", refusal.message)
        return
    if wrapped != old.wrapped_key:
        await home.definitions.replace(old.id, old, replace(old, wrapped_key=wrapped))
        log.info("dataspace %s is now under the newest master key", old.full_name)


async def _put_right(catalog: Catalog, home: Mirror, dataspace_id: str) -> None:
    await home.refresh()
    await catalog.system.refresh()
    definition = home.definitions.get(dataspace_id)
    if not definition or definition.state in ("staged", "removed") or definition.id in catalog.system.retired:
        return  # The instance's leader settles these.
    claim = catalog.system.claims.get(definition.full_name)
    if definition.state == "pending":
        await existence.Creation(catalog, home).settle(definition.id)
    elif catalog.is_claimed(home, definition):
        return
    elif claim and await _stands(catalog, claim, definition):
        log.warning(
            "dataspace %s on instance %s stays inactive: one on instance %s has that name",
            definition.full_name,
            home.instance.id,
            claim.instance_id,
        )
    elif definition.is_cutting_over and await _may_have_moved(catalog, definition):
        log.warning("dataspace %s on instance %s stays inactive: it was moved", definition.full_name, home.instance.id)
    else:
        await existence.claim_name(catalog, home, definition, claim)
        log.info("revived dataspace %s from instance %s", definition.full_name, home.instance.id)


async def _may_have_moved(catalog: Catalog, definition: Definition) -> bool:
    """Asks the move's target, because the system instance that recorded the outcome is gone."""
    if not definition.move or not (target := catalog.mirrors.get(definition.move.instance_id)):
        return True
    await target.refresh()
    return any(each.moved_from == definition.origin and each.state == "active" for each in target.definitions.values())


async def _stands(catalog: Catalog, claim: Claim, contender: Definition) -> bool:
    if claim.instance_id not in catalog.mirrors:
        # If the claim names this same dataspace under an unknown instance id, the instance was renamed.
        return claim.dataspace_id != contender.id
    try:
        return await existence.claimed(catalog, claim) is not None
    except Refusal:
        return True
