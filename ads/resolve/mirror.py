"""An in-memory copy of one instance's catalogue, kept current by following its log."""

import asyncio
import time
from typing import Any

import msgspec

from ads.commit import layout
from ads.commit.instance import Instance
from ads.commit.keyring import Keyring
from ads.commit.writer import Writer
from ads.model.dataspaces import Definition
from ads.model.deployments import Deployment, Loose, Package, Rollout
from ads.model.services import Service
from ads.resolve.records import ROLLOUT_KEY, Claim, Configured, Handover, Presence, Retired
from ads.resolve.tables import PREFIX, Edit, StoredT, Table, Writes
from plugdb import pack

decode_writes = msgspec.msgpack.Decoder(Writes).decode


class Mirror:
    """Every instance has definitions, by id. The other tables are used in the system instance alone."""

    def __init__(self, instance: Instance, keyring: Keyring) -> None:
        self.instance = instance
        self._keyring = keyring
        instance.key_of = self._key_of
        self._tables: dict[str, Table[Any]] = {}
        self.definitions = self._table("definitions", Definition)
        self.claims = self._table("claims", Claim)
        self.configured = self._table("configured", Configured)
        self.handovers = self._table("handovers", Handover)
        self.retired = self._table("retired", Retired)
        self.services = self._table("services", Service)
        self.presences = self._table("presences", Presence)
        self.packages = self._table("packages", Package)
        self.loose = self._table("loose", Loose)
        self.deployments = self._table("deployments", Deployment)
        self.rollouts = self._table("rollouts", Rollout)

        self.polled_at = -1.0
        """All that was committed before this moment is here."""
        self._written_at = 0.0
        self._position: int | None = None
        self._poll: asyncio.Task[None] | None = None
        self._writer = Writer(instance, layout.CATALOG)

    def _table(self, name: str, kind: type[StoredT]) -> Table[StoredT]:
        table = self._tables[name] = Table(self.commit, name, kind)
        return table

    def _key_of(self, space: str) -> bytes:
        if not (definition := self.definitions.get(space)):
            raise self.instance.unavailable()
        return self._keyring.unwrap(definition.wrapped_key, definition.name)

    @property
    def rollout(self) -> Rollout:
        """Its record is never deleted, so its revision shows whether any rollout has come between."""
        return self.rollouts.get(ROLLOUT_KEY) or Rollout()

    async def commit(self, *edits: Edit) -> None:
        """All, or Conflict."""
        writes = [write for edit in edits for write in edit.writes]
        try:
            await self._writer.commit({edit.key: edit.revision for edit in edits}, dict(writes), pack(writes))
        finally:
            self._written_at = time.perf_counter()

    def is_current(self, since: float) -> bool:
        return self.polled_at >= since and self.polled_at >= self._written_at

    async def refresh(self, since: float | None = None) -> None:
        """Catch up with this process's own commits, and with all from before a moment (by default, now)."""
        since = max(time.perf_counter() if since is None else since, self._written_at)
        while self.polled_at < since:
            if not self._poll or self._poll.done():
                self._poll = asyncio.create_task(self._catch_up())
                self._poll.add_done_callback(lambda poll: poll.cancelled() or poll.exception())  # All may have left.
            await asyncio.shield(self._poll)

    async def _catch_up(self) -> None:
        started = time.perf_counter()
        while True:
            if self._position is None:
                await self._load()
                continue
            page = await self.instance.read_log(layout.CATALOG, self._position)
            if not page.trimmed <= self._position <= page.head:
                self._position = None
                continue
            for self._position, entry in page.entries:
                self._apply(decode_writes(entry))
            if self._position >= page.head:
                self.polled_at = started
                return

    async def _load(self) -> None:
        """A scan is no snapshot, so the log is replayed from where it stood before."""
        head = (await self.instance.read_log(layout.CATALOG, 0, limit=0)).head
        pages = self.instance.pages(layout.CATALOG, PREFIX, values=True)
        rows: Writes = [row async for page in pages for row in page]
        for table in self._tables.values():
            for key in list(table):
                table.apply(key, None)
        self._apply(rows)
        self._position = head

    def _apply(self, writes: Writes) -> None:
        for stored_key, record in writes:
            _, table, key = stored_key.decode().split("/", 2)
            self._tables[table].apply(key, record)
