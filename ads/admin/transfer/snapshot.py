"""Reads a dataspace that is in use: a scan, with the log replayed behind it.

Applied in order, the portions give the dataspace exactly as it was at the last log entry read.
"""

import asyncio
from collections.abc import AsyncIterator

from msgspec import Struct

from ads.catalog.catalog import Dataspace
from ads.model.dataspaces import Definition
from ads.model.errors import Damaged, Error, Refusal
from ads.model.requests import size_of
from ads.operations.job import Job
from ads.operations.lane import BATCH_KEYS, Lane
from ads.operations.ledger import Ledger
from ads.operations.overlay import Overlay
from ads.storage import layout
from ads.storage.layout import REPLY, decode_entry
from plugdb import Record, pack

PAGE_ROWS = 2048
COPIED = (layout.ENTRIES, layout.REPLIES, layout.ROWS)
"""In the order of their keys. All else is worked out afresh from these."""

Rows = list[tuple[bytes, Record | None]]


class Portion(Struct):
    rows: Rows

    is_new: bool
    """Its keys are in order, and beyond all that came before."""


class Snapshot:
    def __init__(self, dataspace: Dataspace) -> None:
        self._instance, self._definition = dataspace.home.instance, dataspace.definition
        self._space = dataspace.definition.id
        self._scanned_to = b""
        self.position = 0
        self.floor = 0
        """At least the last version of every item that is gone."""

    async def scan(self) -> AsyncIterator[Portion]:
        self.position = (await self._instance.log_heads([self._space]))[self._space]
        for prefix in COPIED:
            self._scanned_to, stop = prefix, layout.successor(prefix)
            while self._scanned_to < stop:
                page = await self._instance.scan(
                    self._space, self._scanned_to, stop, reverse=False, limit=PAGE_ROWS, values=True
                )
                self._scanned_to = page.rows[-1][0] + b"\0" if page.more else stop
                if page.rows:
                    yield Portion(self._undamaged(list(page.rows)), is_new=True)
                async for portion in self.changes():
                    yield portion
        async for rows in self._instance.pages(self._space, layout.TOMBSTONES, values=False):
            self.floor = max(self.floor, *(record.stamp for _, record in rows))
            async for portion in self.changes():
                yield portion
        # Last, because tombstones that have been buried meanwhile have raised it.
        self.floor = max(self.floor, (await self._instance.stamps(self._space, layout.FLOOR))[layout.FLOOR])

    async def changes(self, before_ms: int | None = None) -> AsyncIterator[Portion]:
        """Up to where the log stood at the call, or to the first entry that was made from a time on."""
        head = None
        while head is None or self.position < head:
            page = await self._instance.read_log(self._space, self.position)
            if page.trimmed > self.position:
                raise Refusal(Error.Unavailable, f"dataspace {self._definition.name} changes faster than it is copied")
            head = min(head or page.head, page.head)
            latest: dict[bytes, Record | None] = {}
            replies = []
            for position, data in page.entries:
                entry = decode_entry(data)
                if before_ms is not None and entry.time_ms >= before_ms:
                    head = self.position
                    break
                self.position = position
                for operation, key, record in (item for changes in entry.changes for item in changes.items):
                    if operation in ("delete", "expire"):
                        self.floor = max(self.floor, record.stamp)
                    if operation == REPLY:
                        replies.append(key)
                    elif operation != "get" and key < self._scanned_to:
                        latest[key] = None if record.value is None else record
            if latest:
                yield Portion(list(latest.items()), is_new=False)
            replies = [key for key in replies if key < self._scanned_to]
            while replies:
                records = await self._instance.read(self._space, replies[:PAGE_ROWS], values=True)
                yield Portion(self._undamaged(list(zip(replies, records, strict=False))), is_new=False)
                del replies[: len(records)]
            await asyncio.sleep(0)  # An embedded backend answers without yielding.

    def _undamaged(self, rows: Rows) -> Rows:
        for key, record in rows:
            if record and type(record.value) is Damaged:
                raise Damaged(f"in dataspace {self._definition.full_name}, {layout.describe(key)}")
        return rows

    async def check_guard(self, generation: int) -> None:
        """Refuses unless all that was read was read from a whole space, under that generation's schema."""
        if not await self._instance.admits(self._space, generation):
            message = f"dataspace {self._definition.name} was moved, removed or given a new schema while it was copied"
            raise Refusal(Error.Unavailable, message)


class Load(Job[int]):
    """Gives how many of its rows it had room for. It is alone in its lane."""

    def __init__(self, definition: Definition, ledger: Ledger | None, rows: Rows, *, is_new: bool) -> None:
        super().__init__("", definition, None, ledger)
        self._rows, self._is_new = rows, is_new
        if is_new:
            self.stamp_keys = [layout.USAGE]
        else:
            self.stamp_keys = self.written_keys = [key for key, _ in rows]

    def run(self, overlay: Overlay, room: int, first: bool) -> int:
        for done, (key, new) in enumerate(self._rows):
            if overlay.weight >= room:
                return done
            if self._is_new and self.ledger and self.ledger.covers(key):
                overlay.writes[layout.LEDGER + key] = None
            size = 0 if not new else len(pack(new.value)) if type(new.value) is dict else size_of(new.value)
            overlay.store(key, None if self._is_new else overlay.stored(key), new, size)
        return len(self._rows)


class Loader:
    def __init__(self, staged: Dataspace) -> None:
        self._definition = staged.definition
        self._ledger = Ledger.of(staged.definition)
        self._lane = Lane(staged.home.instance, staged.definition.id)

    async def load(self, portion: Portion) -> None:
        position = 0
        while rows := portion.rows[position : position + BATCH_KEYS]:
            position += await self._lane.submit(Load(self._definition, self._ledger, rows, is_new=portion.is_new))

    async def put(self, key: bytes, record: Record) -> None:
        """One of the dataspace's own records."""
        await self._lane.submit(Load(self._definition, None, [(key, record)], is_new=True))
