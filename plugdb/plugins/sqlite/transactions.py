"""The write transactions of one connection. All writes that arrive during a COMMIT share the next."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, TypeVar

import apsw

from plugdb import Full, OutcomeUnknown, Unavailable, pack
from plugdb.plugins.sqlite.journal import Entry, Journal
from plugdb.plugins.sqlite.tables import ABSENT, Rows, Statement

T = TypeVar("T")

LOCK_POLL_SECONDS = 0.001
ROW_BYTES = 1024
"""So much of large values takes as long to write as a row."""
GROUP_ROWS = 10_000
THREAD_ROWS = 200
"""Fewer are written on the loop, because a thread would spend longer waiting for the GIL."""
QUICK_SECONDS = 0.0006
"""While small commits are synced as quickly as this, handing them to a thread costs more than it saves."""
SMOOTHING = 0.1
WAL_PAGES = 2000
"""Syncing is quicker once the WAL file has stopped growing, and writers wait for a checkpoint, so it is kept short."""


class Transaction:
    """What a group of writes will do. While they plan it, the connection still shows the state before them all."""

    def __init__(self, connection: apsw.Connection, journal: Journal) -> None:
        self.connection = connection
        self.statements: list[Statement] = []
        self.entries: list[tuple[int, Entry, int]] = []
        self.rows = 0
        """How much work the statements are."""
        self._journal = journal

    def add(self, *statements: Statement, rows: int = 0, size: int = 0) -> None:
        self.statements += statements
        self.rows += rows + size // ROW_BYTES

    def append(self, entry: Entry) -> None:
        position, data = self._journal.last + len(self.entries) + 1, pack(entry)
        self.entries.append((position, entry, len(data)))
        self.add(("INSERT INTO journal VALUES (?, ?)", (position, data)), size=len(data))

    def written(self, space: str) -> Rows:
        """By the writes before this one."""
        rows: Rows = {}
        for _, entry, _ in self.entries:
            if entry.space == space:
                rows |= entry.puts | dict.fromkeys(entry.deletes, ABSENT)
        return rows


Write = tuple[Callable[[Transaction], Any], asyncio.Future[Any]]


class Transactions:
    def __init__(self, connection: apsw.Connection, journal: Journal, thread: Executor, lock_seconds: float) -> None:
        self._connection = connection
        self._filename = connection.filename
        self._journal = journal
        self._thread = thread
        self._lock_seconds = lock_seconds
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Write] = []
        self._is_committing = False
        self._commit_seconds = 0.0
        self._wal_pages = 0
        connection.set_wal_hook(self._note_wal)  # In place of the checkpoints that a COMMIT would make.
        self.flusher: asyncio.Task[None] | None = None
        """While there is one, the connection is its own."""

    def write(self, plan: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Let `plan` add to the next transaction. Its result comes once that is on disk."""
        done: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append((plan, done))
        self.flusher = self.flusher or self._loop.create_task(self._flush())
        return done

    async def _flush(self) -> None:
        try:
            while self._waiting:
                await self._commit_group()
                if self._wal_pages > WAL_PAGES:
                    await self._loop.run_in_executor(self._thread, self._checkpoint)
                self._waiting = [write for write in self._waiting if not write[1].done()]
        finally:
            self.flusher = None

    async def _commit_group(self) -> None:
        group: list[Write] = []
        results = []
        transaction, self._is_committing = Transaction(self._connection, self._journal), False
        try:
            await self._begin()
            schema_version = self._journal.schema_version
            for plan, done in self._waiting:
                if not done.done() and transaction.rows < GROUP_ROWS:
                    group.append((plan, done))
                    results.append(plan(transaction))
            await self._carry_out(transaction)
        except Exception as error:
            with suppress(apsw.Error):  # SQLite rolls back by itself after some errors.
                self._connection.execute("ROLLBACK")
            kind = Full if isinstance(error, apsw.FullError) else OutcomeUnknown if self._is_committing else Unavailable
            for _, done in group or self._waiting:
                if not done.done():
                    done.set_exception(kind(f"{self._filename}: {error}"))
        else:
            if schema_version == self._journal.schema_version:
                for entry in transaction.entries:
                    self._journal.replay(*entry)
            for (_, done), result in zip(group, results, strict=True):
                if not done.done():
                    done.set_result(result)

    async def _carry_out(self, transaction: Transaction) -> None:
        if transaction.rows >= THREAD_ROWS:
            await self._loop.run_in_executor(self._thread, self._finish, transaction.statements)
            return
        self._execute(transaction.statements)
        if self._commit_seconds < QUICK_SECONDS:
            seconds = self._finish([])
        else:
            seconds = await self._loop.run_in_executor(self._thread, self._finish, [])
        self._commit_seconds += SMOOTHING * (seconds - self._commit_seconds)

    def _execute(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._connection.execute(*statement)

    def _finish(self, statements: list[Statement]) -> float:
        """Returns how long the COMMIT took."""
        self._execute(statements)
        self._is_committing, started = True, time.perf_counter()
        self._connection.execute("COMMIT")
        return time.perf_counter() - started

    def _note_wal(self, _: apsw.Connection, __: str, pages: int) -> int:
        self._wal_pages = pages
        return apsw.SQLITE_OK

    def _checkpoint(self) -> None:
        with suppress(apsw.Error):  # The WAL keeps the pages until a later one succeeds.
            self._connection.wal_checkpoint()

    async def _begin(self) -> None:
        """Take the write lock, which another process may hold, without blocking the loop."""
        began = time.monotonic()
        while True:
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                return self._journal.catch_up(self._connection)
            except apsw.BusyError:
                if (waited := time.monotonic() - began) > self._lock_seconds:
                    raise
                # A quick commit is over before the shortest timer would be.
                await asyncio.sleep(0 if waited < QUICK_SECONDS else LOCK_POLL_SECONDS)
