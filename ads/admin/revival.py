"""Brings back the dataspaces that an instance holds, and finishes what a crash interrupted."""

import logging
from functools import partial

from ads.admin import existence
from ads.admin.tidy import Tidying
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Claim, Mirror
from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.storage.writer import until_committed

log = logging.getLogger(__name__)


async def revive(catalog: Catalog, home: Mirror) -> None:
    await catalog.system.refresh()
    await home.refresh()
    for definition in list(home.definitions.values()):
        if definition.state != "active" or definition.untidy_tables or not catalog.is_claimed(home, definition):
            await until_committed(partial(_put_right, catalog, home, definition.id))


async def _put_right(catalog: Catalog, home: Mirror, dataspace_id: str) -> None:
    await home.refresh()
    await catalog.system.refresh()
    if not (definition := home.definitions.get(dataspace_id)):
        return
    claim = catalog.system.claims.get(definition.full_name)
    if definition.state == "removed":
        await existence.finish_removal(catalog, home, definition)
    elif catalog.is_claimed(home, definition):
        await existence.claimed(catalog, claim)
    elif definition.state == "pending":
        await existence.remove(catalog, home, definition)
    elif claim and await _stands(catalog, claim, definition):
        log.warning(
            "dataspace %s on instance %s stays inactive: one on instance %s has that name",
            definition.full_name,
            home.instance.id,
            claim.instance_id,
        )
    else:
        await existence.claim_name(catalog, home, definition, claim)
        log.info("revived dataspace %s from instance %s", definition.full_name, home.instance.id)
    if definition.state == "active" and definition.untidy_tables:
        await Tidying(home, definition).run()


async def _stands(catalog: Catalog, claim: Claim, contender: Definition) -> bool:
    if claim.instance_id not in catalog.mirrors:
        # The same dataspace under an instance id that is gone: the instance was renamed.
        return claim.dataspace_id != contender.id
    try:
        return await existence.claimed(catalog, claim) is not None
    except Refusal:
        return True
