"""Reads a dataspace that is in use, by scanning it and replaying its log behind the scan.

Applied in order, the portions give the dataspace exactly as it was at the last log entry read.
"""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from itertools import takewhile

from msgspec import Struct

from ads.catalog.catalog import Catalog, Dataspace
from ads.model.errors import Damaged, Error, Refusal
from ads.model.requests import size_of
from ads.query.indexer import Indexer
from ads.storage import layout
from ads.storage.commit_queue import CommitQueue
from ads.storage.consumer import Consumer
from ads.storage.instance import READ_BYTES
from ads.storage.layout import REPLY
from ads.storage.log import ChangeSet, Offset
from ads.storage.transactions import Transaction
from ads.storage.workspace import BATCH_KEYS
from plugdb import Record, pack

PAGE_ROWS = 2048
COPIED = (layout.ENTRIES, layout.REPLIES, layout.ROWS)
"""These prefixes are in key order. All other records are derived from them again."""

Rows = list[tuple[bytes, Record | None]]


class Portion(Struct):
    rows: Rows

    is_new: bool
    """If this is true, the keys are in order and come after those of all earlier portions."""


class Snapshot:
    def __init__(self, dataspace: Dataspace) -> None:
        self._instance, self._definition = dataspace.home.instance, dataspace.definition
        self._space = dataspace.definition.id
        self._scanned_to = b""
        self.consumer = Consumer(self._instance, self._space, Offset(0))
        self.watermark = 0
        """This is at least the last version of every item that is gone."""
        self.applied: set[int] | None = None
        """If this is a set, it collects the batches of which a late part is replayed."""

    async def scan(self) -> AsyncIterator[Portion]:
        self.consumer.offset = Offset((await self._instance.log_heads([self._space]))[self._space])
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
            self.watermark = max(self.watermark, *(record.stamp for _, record in rows))
            async for portion in self.changes():
                yield portion
        # The stored watermark is read last, because collecting tombstones during the scan raises it.
        self.watermark = max(
            self.watermark, (await self._instance.stamps(self._space, layout.WATERMARK))[layout.WATERMARK]
        )

    async def changes(self, before_ms: int | None = None) -> AsyncIterator[Portion]:
        """Replays the log up to its head at the call, or up to the first change made at or after `before_ms`."""
        reached = self.consumer.offset
        async for page in self.consumer.catch_up(READ_BYTES):
            if page.is_gap:
                raise self.outrun()
            early = list(takewhile(lambda each: before_ms is None or each.time_ms < before_ms, page.change_sets))
            if self.applied is not None:
                self.applied.update(each.part.batch for each in early if each.part and each.part.is_late)
            async for portion in self.replay(early):
                yield portion
            reached = early[-1].end if early else reached
            if len(early) < len(page.change_sets):
                self.consumer.offset = reached
                return
        await asyncio.sleep(0)  # An embedded backend answers without yielding.

    async def replay(self, change_sets: list[ChangeSet]) -> AsyncIterator[Portion]:
        latest: dict[bytes, Record | None] = {}
        replies = []
        for event, key, record in (change for each in change_sets for change in each.changes):
            if event in ("delete", "expire"):
                self.watermark = max(self.watermark, record.stamp)
            if event not in ("get", layout.PREPARE) and key < self._scanned_to:
                if event == REPLY:
                    replies.append(key)
                else:
                    latest[key] = None if record.value is None else record.as_stored()
        if latest:
            yield Portion(list(latest.items()), is_new=False)
        while replies:
            records = await self._instance.read(self._space, replies[:PAGE_ROWS], values=True)
            yield Portion(self._undamaged(list(zip(replies, records, strict=False))), is_new=False)
            del replies[: len(records)]

    def outrun(self) -> Refusal:
        return Refusal(Error.Unavailable, f"dataspace {self._definition.name} changes faster than it is copied")

    def _undamaged(self, rows: Rows) -> Rows:
        for key, record in rows:
            if record and type(record.value) is Damaged:
                raise Damaged(f"in dataspace {self._definition.full_name}, {layout.describe(key)}")
        return rows

    async def check_epoch(self, epoch: int) -> None:
        """Refuses unless everything read so far came from an intact space, under that epoch's schema."""
        if not await self._instance.admits(self._space, epoch):
            message = f"dataspace {self._definition.name} was moved, removed or given a new schema while it was copied"
            raise Refusal(Error.Unavailable, message)


class Loader:
    """Fills a staged copy, and keeps its expiry times, usage and indexes in step."""

    def __init__(self, catalog: Catalog, staged: Dataspace) -> None:
        self._definition, self._indexer = staged.definition, Indexer.of(staged.definition)
        self._queue = CommitQueue(catalog.participant(staged))

    async def load(self, portion: Portion) -> None:
        position = 0
        while rows := portion.rows[position : position + BATCH_KEYS]:
            keys, store = [] if portion.is_new else [key for key, _ in rows], partial(self._store, rows, portion.is_new)
            position += await self._queue.run(
                store,
                self._definition,
                stamp_keys=keys,
                value_keys=[layout.USAGE],
                indexer=self._indexer,
                written_keys=keys,
            )

    def _store(self, rows: Rows, is_new: bool, transaction: Transaction) -> int:
        """Returns how many of the rows it had room for. New rows are written without reading anything about them."""
        for done, (key, new) in enumerate(rows):
            if transaction.weight >= transaction.room:
                return done
            if is_new and self._indexer and self._indexer.covers(key):
                transaction.writes[layout.FOOTPRINTS + key] = None
            size = 0 if not new else len(pack(new.value)) if type(new.value) is dict else size_of(new.value)
            transaction.store(key, None if is_new else transaction.get(key), new, size)
        return len(rows)

    async def put(self, key: bytes, record: Record) -> None:
        await self._queue.run(lambda transaction: transaction.store(key, None, record, 0), self._definition)
