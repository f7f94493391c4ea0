"""Streams a backup of one dataspace or of the installation, as it was at one moment."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator

from ads.admin.deploy import rollouts
from ads.admin.transfer import packages
from ads.admin.transfer.cuts import missing_parts
from ads.admin.transfer.snapshot import Portion, Snapshot
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Mirror
from ads.model import backup_frames as frames
from ads.model.backup_frames import NUMBER_BYTES
from ads.model.dataspaces import Definition, Reference
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN
from ads.runtime.tasks import each_of
from ads.storage import layout
from ads.storage.keyring import Keyring
from ads.storage.log import Offset
from ads.storage.participants import Participant
from ads.storage.writer import CONTENTION_SECONDS, until_committed
from plugdb import Conflict, pack


class Section:
    def __init__(self, number: int, definition: Definition, keyring: Keyring) -> None:
        self._lead = number.to_bytes(NUMBER_BYTES)
        self._frames = 0
        self._cipher = None
        if definition.wrapped_key:
            from ads.storage.cipher import Cipher

            self._cipher = Cipher(keyring.unwrap(definition.wrapped_key, definition.name), f"backup/{definition.id}")

    def wrap(self, kind: bytes, content: bytes) -> bytes:
        return self._lead + (self._cipher.seal(self._next_frame(kind), content) if self._cipher else content)

    def unwrap(self, kind: bytes, payload: bytes) -> bytes:
        content = payload[NUMBER_BYTES:]
        return self._cipher.open(self._next_frame(kind), content) if self._cipher else content

    def _next_frame(self, kind: bytes) -> bytes:
        self._frames += 1
        return b"%s%d" % (kind, self._frames)


def number_in(payload: bytes) -> int:
    return int.from_bytes(payload[:NUMBER_BYTES])


FOLLOW_SECONDS = 0.5


class Backup:
    def __init__(self, catalog: Catalog, reference: Reference | None) -> None:
        self._catalog = catalog
        self._reference = reference
        self._file = frames.FrameWriter()
        self._scanned: dict[Mirror, dict[str, tuple[Snapshot, Section]]] = defaultdict(dict)

    async def stream(self) -> AsyncGenerator[bytes, None]:
        """Raises a Refusal only before the first frame. A later failure ends the file with a failure frame."""
        dataspaces = await until_committed(self._chosen)
        sections = [Section(n, each.definition, self._catalog.keyring) for n, each in enumerate(dataspaces)]
        system = self._catalog.system
        services, stored, deployments = (
            ([], [], [])
            if self._reference
            else (list(system.services.values()), list(system.packages.values()), list(system.deployments.values()))
        )
        yield self._file.frame(frames.HEADER, pack(frames.Header(layout.now_ms(), system.installation)))
        for service in services:
            yield self._file.frame(frames.SERVICE, pack(service))
        for dataspace in dataspaces:
            yield self._file.frame(frames.DEFINITION, pack((dataspace.home.instance.id, dataspace.definition)))
        try:
            async for kind, payload in packages.frames_of(system, stored, deployments):
                yield self._file.frame(kind, payload)
            async for piece in self._data(list(zip(dataspaces, sections, strict=True))):
                yield piece
        except Refusal as refusal:
            yield self._file.frame(frames.FAILURE, refusal.message.encode())
            raise
        yield self._file.end()

    async def _chosen(self) -> list[Dataspace]:
        await self._catalog.system.refresh()
        if self._reference:
            return [(await policy.resolve(self._catalog, ADMIN, self._reference))[0]]
        system, before = self._catalog.system, await rollouts.await_turn(self._catalog)
        names = sorted({*system.claims, *self._catalog.awaited})
        dataspaces = [found for name in names if (found := await self._catalog.find(name))]
        await system.refresh()
        if system.rollout.stamp != before.stamp:
            raise Conflict  # Otherwise the backup could hold half of a deployment.
        return dataspaces

    async def _data(self, parts: list[tuple[Dataspace, Section]]) -> AsyncIterator[bytes]:
        follow_at = 0.0
        for dataspace, section in parts:
            snapshot = Snapshot(dataspace)
            async for portion in snapshot.scan():
                yield self._frame(section, portion)
                if time.monotonic() > follow_at:
                    async for piece in self._follow():
                        yield piece
                    follow_at = time.monotonic() + FOLLOW_SECONDS
            self._scanned[dataspace.home][dataspace.definition.id] = snapshot, section
        async for piece in self._cut():
            yield piece
        for dataspace, section in parts:
            snapshot, _ = self._scanned[dataspace.home][dataspace.definition.id]
            await snapshot.check_epoch(dataspace.definition.epoch)
            yield self._file.frame(frames.WATERMARK, section.wrap(frames.WATERMARK, pack(snapshot.watermark)))

    async def _cut(self) -> AsyncIterator[bytes]:
        """Ends all logs at one moment, with every transaction whole or left out."""
        scanned = {
            self._catalog.participants.of(home.instance, space): each
            for home, spaces in self._scanned.items()
            for space, each in spaces.items()
        }
        snapshots, sections = {key: snapshot for key, (snapshot, _) in scanned.items()}, dict(scanned.values())
        # Whatever was acknowledged before the backup began belongs in it, even if it is not yet applied.
        await each_of(snapshots, Participant.drain)
        give_up, missing = time.monotonic() + CONTENTION_SECONDS, None
        while missing is None:
            if time.monotonic() > give_up:
                raise Refusal(Error.Unavailable, "transactions left no moment at which to end the backup; repeat it")
            applied = set[int]()
            for snapshot in sections:
                snapshot.applied = applied
            async for piece in self._follow():
                yield piece
            # An entry's time is taken before its commit. So if the backup keeps an entry older than this moment, it
            # also keeps every write that was acknowledged before that entry began, in whichever log.
            await asyncio.sleep(0.002)
            async for piece in self._follow(before_ms=layout.now_ms()):
                yield piece
            missing = await missing_parts(snapshots, applied)
        for snapshot, change_set in missing:
            async for portion in snapshot.replay([change_set]):
                yield self._frame(sections[snapshot], portion)

    async def _follow(self, before_ms: int | None = None) -> AsyncIterator[bytes]:
        """Yields the changes to the dataspaces that are already scanned, before their logs are trimmed."""
        for home, scanned in self._scanned.items():
            for space, head in (await home.instance.log_heads(list(scanned))).items():
                snapshot, section = scanned[space]
                if Offset(head) > snapshot.consumer.offset:
                    async for portion in snapshot.changes(before_ms):
                        yield self._frame(section, portion)

    def _frame(self, section: Section, portion: Portion) -> bytes:
        kind = frames.ITEMS if portion.is_new else frames.CHANGES
        return self._file.frame(kind, section.wrap(kind, pack(portion.rows)))
