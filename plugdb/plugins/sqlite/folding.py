"""Brings the journal's puts into the table, in key order and a slice at a time, and then trims the journal.

It writes what a key holds now, which is never wrong. So a fold may stop anywhere, or run in two processes at once.
"""

import asyncio
from contextlib import suppress
from functools import partial

from plugdb import BackendError
from plugdb.plugins.sqlite import tables
from plugdb.plugins.sqlite.journal import Entry, Journal
from plugdb.plugins.sqlite.transactions import Transaction, Transactions

# A fold begins when the journal has reached any of these. They bound its memory and the time to replay it.
JOURNAL_BYTES = 8 * 2**20
JOURNAL_KEYS = 25_000
JOURNAL_SECONDS = 10

MERGED_ROWS = 50_000
"""By then, scans have spent as long on merging as a fold takes."""
RETRY_SECONDS = 1

SLICE_ROWS = 256
PACE = 3
"""A slice grows by so many rows for each that was put since the last, so that a fold outruns any writer."""

Left = list[tuple[str, list[bytes]]]


class Folder:
    def __init__(self, journal: Journal, transactions: Transactions) -> None:
        self._journal = journal
        self._transactions = transactions
        self._is_due = asyncio.Event()
        self._put = 0
        self._is_stopped = False
        self._task: asyncio.Task[None] | None = None

    def after_commit(self, writes: int) -> None:
        self._put += writes
        self._start(at_once=self._journal.size > JOURNAL_BYTES or self._journal.keys > JOURNAL_KEYS)

    def after_scan(self) -> None:
        if self._journal.merged > MERGED_ROWS:
            self._start(at_once=True)

    def _start(self, *, at_once: bool) -> None:
        if not self._task and not self._is_stopped:
            self._task = asyncio.create_task(self._run())
        if at_once:
            self._is_due.set()

    async def stop(self) -> None:
        self._is_stopped = True
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])

    async def _run(self) -> None:
        while self._journal.last > self._journal.first or self._journal.keys:
            with suppress(TimeoutError):
                async with asyncio.timeout(JOURNAL_SECONDS):
                    await self._is_due.wait()
            try:
                await self._fold()
            except BackendError:  # The journal is as safe as the table, so a later fold will do.
                await asyncio.sleep(RETRY_SECONDS)
            self._is_due.clear()
        self._task = None

    async def _fold(self) -> None:
        journal, self._put = self._journal, 0
        through, schema_version = journal.last, journal.schema_version
        left = [(space, list(pending.sorted_keys())) for space, pending in journal.pending.items()]
        while left and journal.first <= through:
            await self._transactions.write(partial(self._slice, left))
        await self._transactions.write(partial(self._trim, through, schema_version))
        await self._transactions.write(lambda _: None)  # Its beginning finds the journal trimmed.

    def _slice(self, left: Left, transaction: Transaction) -> None:
        room, self._put = SLICE_ROWS + PACE * self._put, 0
        while left and room > 0:
            space, keys = left[-1]
            pending, newer = self._journal.pending[space].rows, transaction.written(space)
            rows = [(key, pending[key]) for key in keys[:room] if key in pending and key not in newer]
            transaction.add(*tables.upserts("records", space, rows), rows=len(rows))
            del keys[:room]
            room -= len(rows) + 1
            if not keys:
                left.pop()

    def _trim(self, through: int, schema_version: int | None, transaction: Transaction) -> None:
        if schema_version != self._journal.schema_version:  # The file now holds a journal that was not folded.
            return
        transaction.append(Entry("", {}, []))  # The journal is never left empty, so that its positions go on.
        transaction.add(("DELETE FROM journal WHERE position <= ?", (through,)), size=JOURNAL_BYTES)
