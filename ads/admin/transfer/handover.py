"""Replaces dataspaces with staged copies. A crash may fall between any two steps.

    record made, copies staged and filled, record *decided*,
    for each copy: its predecessor noted as retired, claim taken, copy activated, predecessor removed
    record deleted

The marked step decides. Before it, deleting the record calls everything off. After it, any process can finish.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from ads.admin import edits, existence
from ads.admin.procedures import Procedure
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Mirror
from ads.catalog.records import Configured, Handover, Retired
from ads.model.dataspaces import Definition, Staging
from ads.model.errors import Error, Refusal
from ads.runtime.tasks import best_effort
from ads.storage import layout
from ads.storage.writer import until_committed
from plugdb import Conflict

RETIRE_SECONDS = 1


class Staged:
    def __init__(self, catalog: Catalog, key: str, record: Handover) -> None:
        self._catalog = catalog
        self._record = record
        self._lock = asyncio.Lock()
        self.id = key
        self.items_copied = 0

    async def add(self, home: Mirror, original: Definition, replaces: str | None) -> Dataspace:
        if home.instance.id not in self._record.instance_ids:
            await self.rewrite(instance_ids=self._record.instance_ids | {home.instance.id})
        is_encrypted = bool(original.wrapped_key)
        blank = replace(
            original,
            id=layout.new_space(encrypted=is_encrypted, after=max(replaces or "", original.log_id)),
            wrapped_key=self._catalog.keyring.new_wrapped_key() if is_encrypted else b"",
            staging=Staging(self.id, replaces),
        )
        staged = await until_committed(partial(existence.lay_down, home, copy_of(original, blank)))
        await home.refresh()
        return Dataspace(staged, home)

    async def decide(self) -> None:
        await self.rewrite(is_decided=True)

    async def current_record(self) -> Handover:
        await self._catalog.system.refresh()
        if record := self._catalog.system.handovers.get(self.id):
            return record
        raise Refusal(Error.Unavailable, "the copying stalled, and another node called it off")

    async def rewrite(self, **changed: Any) -> None:
        system = self._catalog.system

        async def attempt() -> Handover:
            old = await self.current_record()
            return await system.handovers.replace(self.id, old, replace(old, items_copied=self.items_copied, **changed))

        async with self._lock:
            self._record = await until_committed(attempt)


def copy_of(original: Definition, staged: Definition) -> Definition:
    """Returns the original's settings under the copy's identity. Loading builds the indexes and counts the usage."""
    return replace(
        original if original.is_clearing else original.backfilled(),
        id=staged.id,
        wrapped_key=staged.wrapped_key,
        staging=staged.staging,
        state="staged",
        renewed_log_id=None,
        move=None,
        listeners=edits.from_the_start(original.listeners),
        set_by_admin=original.set_by_admin | {edits.INSTANCE_PART},
    )


@asynccontextmanager
async def staging(catalog: Catalog, moves: str | None = None) -> AsyncIterator[Staged]:
    """Starts a handover. The block must fill the copies and end with the decision."""
    key = secrets.token_hex(8)
    record = await until_committed(partial(catalog.system.handovers.replace, key, None, Handover(moves=moves)))
    staged = Staged(catalog, key, record)
    async with HandingOver(catalog).running(key, "move" if moves else "restore", staged.rewrite):
        yield staged


class HandingOver(Procedure):
    decided_seconds = 0.1
    roll_back_seconds = 1

    def under_way(self) -> Mapping[str, int]:
        return self.system.handovers.stamps() if self.home is self.system.home else {}

    def is_decided(self, key: str) -> bool:
        return key in self.system.handovers and self.system.handovers[key].is_decided

    async def roll_back(self, key: str) -> None:
        await call_off(self.catalog, key)

    async def roll_forward(self, key: str) -> None:
        await finish(self.catalog, key)


class OrphanedCopy(Procedure):
    def under_way(self) -> Mapping[str, int]:
        return self.definitions(lambda each: each.state == "staged")

    async def roll_forward(self, key: str) -> None:
        copy = self.home.definitions.get(key)
        await self.system.refresh()  # A record is made before its copies, so this refresh cannot miss it.
        if copy and copy.staging and copy.staging.handover not in self.system.handovers:
            is_claimed = self.catalog.is_claimed(self.home, copy)
            await (existence.activate if is_claimed else existence.mark_removed)(self.home, copy)


class Retirement(Procedure):
    def under_way(self) -> Mapping[str, int]:
        notes, home = self.system.retired.items(), self.home
        return {key: it.stamp for key, it in notes if it.instance_id == home.instance.id or key in home.definitions}

    async def roll_forward(self, key: str) -> None:
        await retire(self.catalog, self.home, key)


async def call_off(catalog: Catalog, key: str) -> bool:
    """Returns False if the handover is already decided. Either way, the system mirror is current afterwards."""

    async def attempt() -> bool:
        await catalog.system.refresh()
        if (record := catalog.system.handovers.get(key)) and not record.is_decided:
            await catalog.system.handovers.delete(key, record)
        return not (record and record.is_decided)

    return await until_committed(attempt)


async def finish(catalog: Catalog, key: str) -> None:
    await catalog.system.refresh()
    if not (record := catalog.system.handovers.get(key)) or not record.is_decided:
        return
    for home in map(catalog.home_named, record.instance_ids):
        await home.refresh()
        for definition in list(home.definitions.values()):
            if definition.state == "staged" and definition.staging and definition.staging.handover == key:
                await until_committed(partial(_take_over, catalog, home, definition.id))
    await catalog.system.refresh()
    if record := catalog.system.handovers.get(key):
        with suppress(Conflict):
            await catalog.system.handovers.delete(key, record)


async def _take_over(catalog: Catalog, home: Mirror, copy_id: str) -> None:
    system = catalog.system
    await system.refresh()
    await home.refresh()
    if not (copy := home.definitions.get(copy_id)) or not copy.staging or copy.state != "staged":
        return
    claim, name = system.claims.get(copy.full_name), copy.full_name
    if not catalog.is_claimed(home, copy):
        if claim and claim.dataspace_id == copy.staging.replaces:
            if claim.dataspace_id not in system.retired:
                await system.retired.replace(claim.dataspace_id, None, Retired(instance_id=claim.instance_id))
        elif await existence.claimed(catalog, claim):
            await existence.mark_removed(home, copy)  # Another dataspace took the name at the last moment.
            return
        if marker := system.configured.get(name):
            await system.configured.replace(name, marker, Configured(dataspace_id=copy.id))
        await existence.claim_name(catalog, home, copy, claim)
    await existence.activate(home, copy)
    if claim and (old_home := catalog.mirrors.get(claim.instance_id)) and claim.dataspace_id != copy.id:
        async with best_effort(RETIRE_SECONDS):
            await retire(catalog, old_home, claim.dataspace_id)


async def retire(catalog: Catalog, home: Mirror, dataspace_id: str) -> None:
    with suppress(Conflict):
        await catalog.system.refresh()
        await home.refresh()
        if (old := home.definitions.get(dataspace_id)) and old.state != "removed":
            if catalog.is_claimed(home, old):
                return
            await existence.mark_removed(home, old)
        if note := catalog.system.retired.get(dataspace_id):
            await catalog.system.retired.delete(dataspace_id, note)
