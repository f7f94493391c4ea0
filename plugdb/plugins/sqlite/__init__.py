"""The embedded default: one SQLite file in WAL mode, synced at every commit.

Reads run on the event loop, because each is bounded and a thread would wait for the GIL after every row.
"""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import apsw

from plugdb import Backend, Commit, Conflict, LogPage, Misconfigured, Page, Record, Settings, Unavailable
from plugdb.plugins.sqlite import logs, tables
from plugdb.plugins.sqlite.commits import checks_hold, plan_commit, plan_drop, plan_trim
from plugdb.plugins.sqlite.folding import Folder
from plugdb.plugins.sqlite.journal import Journal
from plugdb.plugins.sqlite.shrinking import Shrinker, make_shrinkable
from plugdb.plugins.sqlite.transactions import Transactions


class SQLiteSettings(Settings, frozen=True, kw_only=True):
    path: str


class SQLiteBackend(Backend[SQLiteSettings]):
    settings_type = SQLiteSettings

    def __init__(self, settings: SQLiteSettings, data_dir: Path) -> None:
        super().__init__(settings, data_dir)
        self._path = data_dir / settings.path
        self._prefix = settings.namespace + "/"
        self._connections: list[apsw.Connection] = []
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._is_open = False

    async def open(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connect)
        except (apsw.BusyError, apsw.FullError, apsw.IOError) as error:
            raise Unavailable(f"{self._path}: {error}") from error
        except (apsw.Error, OSError) as error:
            raise Misconfigured(f"cannot use {self._path}: {error}") from error
        self._transactions = Transactions(self._writer, self._journal, self._thread, self.settings.timeout / 2)
        self._folder = Folder(self._journal, self._transactions)
        self._shrinker = Shrinker(self._spare, lambda: self._journal.last)
        self._is_open = True

    def _connect(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            # Closing any descriptor of the file would drop SQLite's locks, so an existing one is not touched.
            self._path.touch(0o600)
        self._connections = [apsw.Connection(str(self._path)) for _ in range(3)]
        self._writer, self._reader, self._spare = self._connections
        for connection in self._connections:
            connection.set_busy_timeout(int(self.settings.timeout * 1000))
            connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        self._writer.pragma("temp_store", "memory")  # Where a statement of many rows keeps its undo pages.
        self._reader.pragma("temp_store", "memory")
        self._writer.pragma("cache_size", -8000)  # The reader's is emptied by every commit, so it stays small.
        layout = self._writer.pragma("user_version")
        self.check_layout(layout)
        if not layout:
            self._writer.pragma("auto_vacuum", "incremental")  # It must come before the first write to the file.
        self._writer.pragma("journal_mode", "wal")
        self._writer.pragma("journal_size_limit", 64 * 2**20)
        if not layout:
            self._writer.execute(f"BEGIN IMMEDIATE; {tables.TABLES} PRAGMA user_version = {self.layout}; COMMIT")
        make_shrinkable(self._spare)
        self._journal = Journal(on_replaced=self._count_restart)
        with self._writer:
            self._journal.catch_up(self._writer)
        self._writer.set_busy_timeout(0)

    def _count_restart(self) -> None:
        self.restarts += 1

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            await self._folder.stop()
            await self._shrinker.stop()
            if self._transactions.flusher:
                await self._transactions.flusher
        while self._connections:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connections.pop().close)

    @contextmanager
    def _reading(self) -> Iterator[apsw.Connection]:
        """In one snapshot."""
        # The writer's page cache is warm, but while it commits it shows what is not durable yet.
        connection = self._reader if self._transactions.flusher else self._writer
        try:
            connection.execute("BEGIN")
            try:
                self._journal.catch_up(connection)
                yield connection
            finally:
                connection.execute("ROLLBACK")
        except apsw.Error as error:
            raise Unavailable(f"{self._path}: {error}") from error

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        space = self._prefix + space
        with self._reading() as connection:
            rows = self._journal.read(connection, space, keys)
            return tables.records(connection, space, keys, rows, budget if values else None)

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        space = self._prefix + space
        with self._reading() as connection:
            keys, rows = self._journal.scan(connection, space, start, stop, reverse, limit)
            records = tables.records(connection, space, keys, rows, budget if values else None)
        self._folder.after_scan()
        return Page(list(zip(keys, records, strict=False)), more=len(rows) == limit or len(records) < len(rows))

    async def commit(self, space: str, commit: Commit) -> None:
        space = self._prefix + space
        if commit.writes or commit.log is not None:
            holds = await self._transactions.write(partial(plan_commit, self._journal, space, commit))
            self._folder.after_commit(len(commit.writes))
        else:
            with self._reading() as connection:
                holds = checks_hold(commit.checks, self._journal.read(connection, space, list(commit.checks)))
        if not holds:
            raise Conflict

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        with self._reading() as connection:
            return logs.read(connection, self._prefix + space, after, limit, budget)

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        with self._reading() as connection:
            return logs.heads(connection, [self._prefix + space for space in spaces])

    async def trim_log(self, space: str, through: int) -> None:
        while not await self._transactions.write(partial(plan_trim, self._prefix + space, through)):
            pass

    async def drop(self, space: str) -> bool:
        is_gone = await self._transactions.write(partial(plan_drop, self._journal, self._prefix + space))
        self._folder.after_commit(0)
        return is_gone
