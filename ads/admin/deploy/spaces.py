"""Manages the space that holds a package's chunks in the system instance. A crash may fall between any two steps.

    upload: space noted as loose, chunks written, *note swapped for the package*
    delete: *package swapped for a note*, space dropped, note deleted

The marked step decides. A space is loose while no package owns it. The leader drops one whose note stays unchanged.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from ads.admin.deploy.contents import CHUNKS, TOOLS_KEY, Chunk
from ads.admin.procedures import Procedure
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Edit
from ads.catalog.system import System
from ads.model.deployments import Loose, Package, Tool
from ads.model.errors import Error, Refusal
from ads.runtime.tasks import best_effort
from ads.storage import layout
from ads.storage.writer import until_committed
from plugdb import Commit, Record

ABANDONED = Loose(is_abandoned=True)


class Filling:
    def __init__(self, system: System) -> None:
        self._system = system
        self.space = layout.new_space(encrypted=False)
        self.chunks = 0

    async def put(self, chunk: Chunk) -> None:
        key, content = chunk
        try:
            await self._system.instance.commit(self.space, Commit({}, {key: Record(1, 0, content)}))
        except Refusal as refusal:
            raise self._system.instance.unavailable() from refusal  # The chunk is dropped even if it was stored.
        self.chunks += 1

    def becoming(self, package: Package) -> list[Edit]:
        system = self._system
        return [system.loose.edit(self.space, self._note(), None), system.packages.edit(package.label, None, package)]

    def _note(self) -> Loose:
        if (note := self._system.loose.get(self.space)) and not note.is_abandoned:
            return note
        raise Refusal(Error.Unavailable, "storing the package stalled, and another node called it off")

    async def heartbeat(self) -> None:
        await self._system.refresh()
        await self._system.loose.replace(self.space, self._note(), Loose())


@asynccontextmanager
async def filling(catalog: Catalog) -> AsyncIterator[Filling]:
    """Yields a new space, which is dropped unless it has become a package by the end of the block."""
    new = Filling(catalog.system)
    await until_committed(partial(catalog.system.loose.replace, new.space, None, Loose()))
    async with Upload(catalog).running(new.space, "upload", new.heartbeat):
        yield new


class Upload(Procedure):
    """The decision deletes the note, so a run that has one is never decided."""

    roll_back_seconds = 10

    def under_way(self) -> Mapping[str, int]:
        return self.system.loose.stamps() if self.home is self.system.home else {}

    def is_decided(self, key: str) -> bool:
        return False

    async def roll_back(self, key: str) -> None:
        await drop_if_loose(self.system, key)

    async def roll_forward(self, key: str) -> None:
        async with best_effort(self.roll_back_seconds):  # The space is still loose if the upload was a duplicate.
            await drop_if_loose(self.system, key)


async def drop_if_loose(system: System, space: str) -> None:
    async def attempt() -> None:
        await system.refresh()
        note = system.loose.get(space)
        if note and not note.is_abandoned:
            note = await system.loose.replace(space, note, ABANDONED)
        # Even without a note, a stalled owner may have written to the space after it was dropped.
        if all(package.space != space for package in system.packages.values()):
            await system.instance.drop(space)
        if note:
            await system.loose.delete(space, note)

    await until_committed(attempt)


async def read(system: System, package: Package, key: bytes) -> bytes:
    (record,) = await system.instance.read(package.space, [key], values=True)
    if not record:
        raise _deleted(package)
    return bytes(record.value)


async def tools_of(system: System, package: Package) -> list[Tool]:
    return msgspec.msgpack.decode(await read(system, package, TOOLS_KEY), type=list[Tool])


async def chunks_of(system: System, package: Package) -> AsyncIterator[Chunk]:
    count = 0
    async for rows in system.instance.pages(package.space, CHUNKS, values=True):
        count += len(rows)
        for key, record in rows:
            yield key, record.value
    if count != package.chunks:
        raise _deleted(package)


def _deleted(package: Package) -> Refusal:
    return Refusal(Error.Unavailable, f"package {package.label} was deleted meanwhile; try again")
