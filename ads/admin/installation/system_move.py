"""Moves the system tables to another instance while ADS serves. A crash may fall between any two steps.

    target emptied and noted as arriving, tables and packages copied, *source hands over*,
    target promoted, source emptied

The marked step decides, and it commits only if no system table has changed since it was copied. After it,
whoever finds the source promotes the target. An instance's leader clears away what a crash leaves on either.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from ads.admin.procedures import Procedure
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import DEFINITIONS, FENCE_KEY, PREFIX, Edit, Mirror, in_commits
from ads.catalog.records import CUSTODY_KEY, Custody
from ads.catalog.system import CHANGED_KEY
from ads.model.deployments import Package
from ads.model.errors import Error, Refusal
from ads.model.views import InstanceView
from ads.runtime.tasks import best_effort
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.writer import fresh_stamp, until_committed
from plugdb import Commit, Conflict, Record, pack

T = TypeVar("T")

PACKAGES, PRESENCES, LOOSE = (PREFIX + name + b"/" for name in (b"packages", b"presences", b"loose"))
BEAT_SECONDS = 3
UPLOAD_POLL_SECONDS = 0.2

Rows = dict[bytes, Record]


async def move_system(catalog: Catalog, instance_id: str) -> InstanceView:
    system, target = catalog.system, catalog.home_named(instance_id)
    if (source := system.home) is not target:
        try:
            async with SystemMove(catalog, target).running("", "move"):
                await _Move(catalog, source, target).run()
        except Refusal:
            if system.home is not target:  # Otherwise rolling back has shown that the handover did land.
                raise
        async with best_effort(SystemMove.roll_back_seconds):
            await clear_leftovers(catalog, source)
            for home in catalog.mirrors.values():
                await until_committed(partial(_point_to, home, target))
    return InstanceView(instance_id, target.instance.name, True, True, "unchanged" if source is target else "updated")


class SystemMove(Procedure):
    """The leader deletes the system tables that an abandoned move has left on its source or on its target."""

    stalled_seconds = 30
    roll_back_seconds = 10

    def under_way(self) -> Mapping[str, int]:
        custody = self.home.custody
        return {"": custody.stamp} if custody.arriving or custody.handed_over else {}

    def is_decided(self, key: str) -> bool:
        return False

    async def roll_back(self, key: str) -> None:
        await clear_leftovers(self.catalog, self.home)

    async def roll_forward(self, key: str) -> None:
        await self.system.refresh()  # Whoever finds that the source has handed over promotes the target.


class _Move:
    def __init__(self, catalog: Catalog, source: Mirror, target: Mirror) -> None:
        self._catalog, self._source, self._target = catalog, source, target
        self._id = secrets.token_hex(8)
        self._was_overtaken = False
        self._copied_packages: dict[int, Record] = {}
        """This maps the stamp of a package's record in the source to its record in the target."""

    async def run(self) -> None:
        emptied = await clear_leftovers(self._catalog, self._target)
        if self._catalog.system.home is not self._source:
            raise Conflict
        self._custody = await self._target.store_custody(replace(emptied, arriving=self._id))
        self._beat_at = time.monotonic() + BEAT_SECONDS
        await until_committed(self._attempt)

    async def _attempt(self) -> None:
        source = self._source
        await source.refresh()
        if not (custody := source.custody).is_system:
            raise Refusal(Error.Unavailable, f"the system instance was moved to {custody.system_id} meanwhile")
        if self._was_overtaken and not custody.is_leaving:
            custody = await source.store_custody(replace(custody, is_leaving=True))
        changed = (await source.instance.stamps(layout.CATALOG, CHANGED_KEY))[CHANGED_KEY]
        rows = {key: row for key, row in (await _system_rows(source.instance)).items() if not key.startswith(PRESENCES)}
        if any(key.startswith(LOOSE) for key in rows):  # An upload stays on the instance where it began.
            self._was_overtaken = False
            await self._beat()
            await asyncio.sleep(UPLOAD_POLL_SECONDS)
            raise Conflict
        for key in [key for key in rows if key.startswith(PACKAGES)]:
            rows[key] = self._copied_packages.get(rows[key].stamp) or await self._copy_package(key, rows[key])
        await self._still_mine(_make_equal(self._target, self._custody, rows))
        await self._beat(now=True)
        handed_over = replace(custody, system_id=self._target.instance.id, handed_over=self._id, is_leaving=False)
        self._was_overtaken = True
        await source.store_custody(handed_over, Edit(CHANGED_KEY, changed, []))

    async def _copy_package(self, key: bytes, record: Record) -> Record:
        """Copies into a space with a new name, because the target may once have dropped a space of the old name."""
        old = msgspec.msgpack.decode(record.value, type=Package)
        new = replace(old, space=layout.new_space(encrypted=False), stamp=fresh_stamp())
        copy = Record(new.stamp, 0, pack(new))
        # The record goes first, so that whoever empties the target finds the space.
        await self._still_mine(_make_equal(self._target, self._custody, {key: copy}, only=key))
        async for chunks in self._source.instance.pages(old.space, b"", values=True):
            for chunk_key, chunk in chunks:
                await self._beat()
                await self._target.instance.commit(new.space, Commit({}, {chunk_key: chunk}))
        self._copied_packages[record.stamp] = copy
        return copy

    async def _beat(self, *, now: bool = False) -> None:
        if now or time.monotonic() > self._beat_at:
            self._custody = await self._still_mine(self._target.store_custody(self._custody))
            self._beat_at = time.monotonic() + BEAT_SECONDS

    @staticmethod
    async def _still_mine(write: Awaitable[T]) -> T:
        try:
            return await write
        except Conflict:
            raise Refusal(Error.Unavailable, "another node called the move off; it is safe to retry") from None


async def _system_rows(instance: Instance, prefix: bytes = PREFIX) -> Rows:
    pages, own = instance.pages(layout.CATALOG, prefix, values=True), PREFIX + DEFINITIONS.encode() + b"/"
    return {key: record async for page in pages for key, record in page if not key.startswith((own, FENCE_KEY))}


async def _make_equal(home: Mirror, custody: Custody, wanted: Rows, only: bytes | None = None) -> None:
    """Raises Conflict unless the custody stands, so it never changes an instance that has been promoted."""
    held = await _system_rows(home.instance, only or PREFIX)
    keys = [key for key in ([only] if only else held | wanted) if held.get(key) != wanted.get(key)]
    unchanged = Edit(CUSTODY_KEY, custody.stamp, [])
    for key in keys:
        if key.startswith(PACKAGES) and key in held:
            await home.commit(unchanged)
            await home.instance.drop(msgspec.msgpack.decode(held[key].value, type=Package).space)
    edits = ([Edit(key, held[key].stamp if key in held else 0, [(key, wanted.get(key))])] for key in keys)
    for some in in_commits(edits):
        await home.commit(unchanged, *some)


async def clear_leftovers(catalog: Catalog, home: Mirror) -> Custody:
    """Calls off any move to the instance, and empties its system tables unless it is the system instance."""

    async def attempt() -> Custody:
        await home.refresh()
        if home.custody.is_system:
            return home.custody
        # A move checks the target's custody and then hands over. These two commits get in the way of either step.
        custody = await home.store_custody(home.custody)
        await catalog.system.commit()
        await home.refresh()
        if home.custody != custody:
            raise Conflict
        await _make_equal(home, custody, {})
        return await home.store_custody(replace(custody, arriving="", handed_over=""))

    return await until_committed(attempt)


async def _point_to(home: Mirror, system: Mirror) -> None:
    await home.refresh()
    if not home.custody.is_system and not home.custody.handed_over and home.custody.system_id != system.instance.id:
        await home.store_custody(replace(home.custody, system_id=system.instance.id))
