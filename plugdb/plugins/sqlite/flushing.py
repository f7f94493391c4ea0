"""Flushes the journal's puts into the table, in key order and a slice at a time, and then trims the journal.

A flush writes what a key holds now, which is never wrong. So it may stop anywhere, or run in two processes at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from plugdb import BackendError
from plugdb.plugins.sqlite.storage import JOURNAL_BYTES, Batch, Entry, Journal

JOURNAL_SECONDS = 10
"""A journal that does not fill up is flushed after this long."""
MERGED_ROWS = 50_000
"""Once scans have merged in this many pending rows, they have spent as long on it as a flush takes."""
RETRY_SECONDS = 1

SLICE_ROWS = 256
PACE = 3
"""A slice grows by this many rows for each key written since the last slice, so that a flush outruns any writer."""

KeysBySpace = list[tuple[str, list[bytes]]]


class Flusher:
    def __init__(self, journal: Journal, write: Callable[[Callable[[Batch], None]], Awaitable[None]]) -> None:
        self._journal = journal
        self._write = write
        self._is_due = asyncio.Event()
        self._is_stopped = False
        self.recent_writes = 0
        """The backend adds the keys that it writes to this count, and each slice resets it."""
        self.task: asyncio.Task[None] | None = None

    def after_scan(self) -> None:
        if self._journal.merged > MERGED_ROWS:
            self.start(at_once=True)

    def start(self, *, at_once: bool) -> None:
        """Keep flushing in the background until the journal is empty."""
        if not self.task and not self._is_stopped:
            self.task = asyncio.create_task(self._run())
        if at_once:
            self._is_due.set()

    async def stop(self) -> None:
        self._is_stopped = True
        if task := self.task:
            task.cancel()
            await asyncio.wait([task])

    async def _run(self) -> None:
        while self._journal.last > self._journal.first or self._journal.keys:
            with suppress(TimeoutError):
                async with asyncio.timeout(JOURNAL_SECONDS):
                    await self._is_due.wait()
            try:
                await self._flush()
            except BackendError:  # The journal is as durable as the table, so a later flush will do.
                await asyncio.sleep(RETRY_SECONDS)
            self._is_due.clear()
        self.task = None

    async def _flush(self) -> None:
        journal, self.recent_writes = self._journal, 0
        through, schema_version = journal.last, journal.schema_version
        left = [(space, list(pending.sorted_keys())) for space, pending in journal.pending.items()]
        while left and journal.first <= through:
            await self._write(partial(self._plan_slice, left))
        await self._write(partial(self._plan_trim, through, schema_version))
        await self._write(lambda _: None)  # Beginning a transaction makes the journal in memory catch up with the trim.

    def _plan_slice(self, left: KeysBySpace, batch: Batch) -> None:
        room, self.recent_writes = SLICE_ROWS + PACE * self.recent_writes, 0
        while left and room > 0:
            space, keys = left[-1]
            pending, newer = self._journal.pending[space].rows, batch.written(space)
            rows = [(key, pending[key]) for key in keys[:room] if key in pending and key not in newer]
            batch.upsert("records", space, rows)
            del keys[:room]
            room -= len(rows) + 1
            if not keys:
                left.pop()

    def _plan_trim(self, through: int, schema_version: int | None, batch: Batch) -> None:
        if schema_version != self._journal.schema_version:  # A restore has brought in a journal that was not flushed.
            return
        batch.append_to_journal(Entry("", {}, []))  # The journal is never left empty, so that its positions go on.
        batch.add(("DELETE FROM journal WHERE position <= ?", (through,)), size=JOURNAL_BYTES)
