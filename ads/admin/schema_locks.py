"""Keeps other admin calls off the dataspaces that a rollout has planned for.

A rollout names them in its journal, and then gives each definition or claim a new stamp. So a call that reads
one, then finds it free here, and then commits, either comes before the rollout or conflicts.
"""

import asyncio
import time

from ads.catalog.catalog import Catalog
from ads.model.errors import Error, Refusal
from plugdb import Conflict

PATIENCE_SECONDS = 5
POLL_SECONDS = 0.02


async def check_free(catalog: Catalog, full_name: str | None = None) -> None:
    """Checks one dataspace, or all if none is named. Raises Conflict after a wait, as the caller's reads are stale."""
    if not await _is_locked(catalog, full_name):
        return
    give_up = time.monotonic() + PATIENCE_SECONDS
    while await _is_locked(catalog, full_name):
        if time.monotonic() > give_up:
            services = ", ".join(catalog.system.rollout.services)
            raise Refusal(Error.Unavailable, f"the deployment of {services} is being changed; it is safe to retry")
        await asyncio.sleep(POLL_SECONDS)
    raise Conflict


async def _is_locked(catalog: Catalog, full_name: str | None) -> bool:
    await catalog.system.refresh()
    rollout = catalog.system.rollout
    return full_name in rollout.steps if full_name else bool(rollout.id)
