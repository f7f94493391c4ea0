"""The write transactions of one connection. All writes that arrive during a COMMIT share the next."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, TypeVar

import apsw

from plugdb import Full, OutcomeUnknown, Unavailable
from plugdb.plugins.sqlite.cache import Cache

T = TypeVar("T")

LOCK_POLL_SECONDS = 0.001
GROUP_ROWS = 10_000
THREAD_ROWS = 200
"""Fewer are written on the loop, because a thread would spend longer waiting for the GIL."""

Write = tuple[Callable[[], Any], int, asyncio.Future[Any]]


class Transactions:
    def __init__(self, connection: apsw.Connection, cache: Cache, thread: Executor, lock_seconds: float) -> None:
        self._connection = connection
        self._cache = cache
        self._thread = thread
        self._lock_seconds = lock_seconds
        self._waiting: list[Write] = []
        self._is_committing = False
        self.flusher: asyncio.Task[None] | None = None
        """While there is one, the connection and the cache are its own."""

    def write(self, statements: Callable[[], T], rows: int) -> asyncio.Future[T]:
        """Run the statements in the next transaction. The result comes once that is on disk."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append((statements, rows, done))
        self.flusher = self.flusher or loop.create_task(self._flush())
        return done

    async def _flush(self) -> None:
        try:
            while self._waiting:
                await self._commit_group()
                self._waiting = [write for write in self._waiting if not write[2].done()]
        finally:
            self.flusher = None

    async def _commit_group(self) -> None:
        group: list[Write] = []
        self._is_committing, rows, loop = False, 0, asyncio.get_running_loop()
        try:
            await self._begin()
            for write in self._waiting:
                if not write[2].done() and rows < GROUP_ROWS:
                    group.append(write)
                    rows += write[1]
            early = [statements() for statements, _, _ in group] if rows < THREAD_ROWS else []
            results = early + await loop.run_in_executor(self._thread, self._finish, group[len(early) :])
        except Exception as error:
            self._cache.clear()
            with suppress(apsw.Error):  # SQLite rolls back by itself after some errors.
                self._connection.execute("ROLLBACK")
            kind = Full if isinstance(error, apsw.FullError) else OutcomeUnknown if self._is_committing else Unavailable
            for *_, done in group or self._waiting:
                if not done.done():
                    done.set_exception(kind(f"{self._connection.filename}: {error}"))
        else:
            for (*_, done), result in zip(group, results, strict=True):
                if not done.done():
                    done.set_result(result)

    def _finish(self, writes: list[Write]) -> list[Any]:
        results = [statements() for statements, _, _ in writes]
        self._is_committing = True
        self._connection.execute("COMMIT")
        return results

    async def _begin(self) -> None:
        """Take the write lock, which another process may hold, without blocking the loop."""
        give_up = time.monotonic() + self._lock_seconds
        while True:
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                return self._cache.validate()
            except apsw.BusyError:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(LOCK_POLL_SECONDS)
