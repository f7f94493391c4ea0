"""The embedded default backend: it runs the contract's calls as transactions on one SQLite file.

The file is in WAL mode and is synced at every commit. Reads run on the event loop, because each is bounded and a
thread would wait for the GIL after every row. A write is a *plan*: a function that adds statements to the batch of
the next transaction. `storage.py` says what the file holds.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import apsw

from plugdb import LONG_LOG_BYTES, MAX_KEY_BYTES, Backend, Commit, LogPage, Page, Record, Settings, count_within, pack
from plugdb.errors import Conflict, Full, Misconfigured, OutcomeUnknown, Unavailable
from plugdb.plugins.sqlite.flushing import Flusher
from plugdb.plugins.sqlite.shrinking import Shrinker, make_shrinkable
from plugdb.plugins.sqlite.storage import (
    APPEND_TO_LOG,
    HEADER_TAG,
    SMALL_BYTES,
    TABLES,
    Batch,
    Entry,
    Journal,
    Rows,
    Statement,
    has_large,
    log_heads,
    read_log,
    stamps_of,
    to_records,
)

T = TypeVar("T")
Write = tuple[Callable[[Batch], Any], asyncio.Future[Any]]

LOCK_POLL_SECONDS = 0.001
GROUP_ROWS = 10_000
THREAD_ROWS = 200
"""Fewer rows are written on the event loop, because a thread would spend longer waiting for the GIL."""
QUICK_SECONDS = 0.0006
"""While small commits are synced as quickly as this, handing them to a thread costs more than it saves."""
SMOOTHING = 0.1
WAL_PAGES = 2000
"""Syncing is quicker once the WAL file has stopped growing, and writers wait for a checkpoint, so it is kept short."""

# One step of a trim or a drop deletes no more than this.
STEP_ROWS = 1000
STEP_BYTES = 2 * 2**20
AFTER_ALL_KEYS = b"\xff" * (MAX_KEY_BYTES + 1)


class SQLiteSettings(Settings, frozen=True, kw_only=True):
    path: str


class SQLiteBackend(Backend[SQLiteSettings]):
    settings_type = SQLiteSettings
    max_log_bytes = LONG_LOG_BYTES
    reads_one_moment = True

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
        self._committer = GroupCommitter(self._writer, self._journal, self._thread, self.settings.timeout / 2)
        self._flusher = Flusher(self._journal, self._committer.write)
        self._shrinker = Shrinker(self._maintenance, lambda: self._journal.last)
        self._is_open = True

    def _connect(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            # Closing any descriptor of the file would drop SQLite's locks, so an existing one is not touched.
            self._path.touch(0o600)
        self._connections = [apsw.Connection(str(self._path)) for _ in range(3)]
        self._writer, self._reader, self._maintenance = self._connections
        for connection in self._connections:
            connection.set_busy_timeout(int(self.settings.timeout * 1000))
            connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        self._writer.pragma("temp_store", "memory")  # A statement of many rows keeps its undo pages there.
        self._reader.pragma("temp_store", "memory")
        self._writer.pragma("cache_size", -8000)  # Every commit empties the reader's cache, so that one stays small.
        layout = self._writer.pragma("user_version")
        self.check_layout(layout)
        if not layout:
            self._writer.pragma("auto_vacuum", "incremental")  # This must come before the first write to the file.
        self._writer.pragma("journal_mode", "wal")
        self._writer.pragma("journal_size_limit", 64 * 2**20)
        if not layout:
            self._writer.execute(f"BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {self.layout}; COMMIT")
        make_shrinkable(self._maintenance)
        self._journal = Journal(on_replaced=self._count_restart)
        with self._writer:
            self._journal.catch_up(self._writer)
        self._writer.set_busy_timeout(0)

    def _count_restart(self) -> None:
        self.restarts += 1

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            await self._flusher.stop()
            await self._shrinker.stop()
            if self._committer.task:
                await self._committer.task
        while self._connections:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connections.pop().close)

    @contextmanager
    def _snapshot(self) -> Iterator[apsw.Connection]:
        # The writer's page cache is warm, but while it commits it shows what is not durable yet.
        connection = self._reader if self._committer.task else self._writer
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
        with self._snapshot() as connection:
            rows = self._journal.read(connection, space, keys)
            return to_records(connection, space, keys, rows, budget if values else None)

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        space = self._prefix + space
        with self._snapshot() as connection:
            keys, rows = self._journal.scan(connection, space, start, stop, reverse, limit)
            records = to_records(connection, space, keys, rows, budget if values else None)
        self._flusher.after_scan()
        return Page(list(zip(keys, records, strict=False)), more=len(rows) == limit or len(records) < len(rows))

    async def commit(self, space: str, commit: Commit) -> None:
        space, checks = self._prefix + space, commit.checks
        if commit.writes or commit.log is not None:
            passed = await self._committer.write(partial(_plan_commit, space, commit))
            self._schedule_flush(len(commit.writes))
        else:
            with self._snapshot() as connection:
                passed = stamps_of(self._journal.read(connection, space, list(checks))) == list(checks.values())
        if not passed:
            raise Conflict

    def _schedule_flush(self, writes: int) -> None:
        self._flusher.recent_writes += writes
        if (is_full := self._journal.is_full()) or not self._flusher.task:
            self._flusher.start(at_once=is_full)

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        with self._snapshot() as connection:
            return read_log(connection, self._prefix + space, after, limit, budget)

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        with self._snapshot() as connection:
            return log_heads(connection, [self._prefix + space for space in spaces])

    async def trim_log(self, space: str, through: int) -> None:
        while not await self._committer.write(partial(_plan_trim, self._prefix + space, through)):
            pass

    async def drop(self, space: str) -> bool:
        is_gone = await self._committer.write(partial(_plan_drop, self._prefix + space))
        self._schedule_flush(0)
        return is_gone


def _plan_commit(space: str, commit: Commit, batch: Batch) -> bool:
    """Add a commit to the batch. If a check fails, add nothing and return False."""
    checks, writes = commit.checks, commit.writes
    checked = batch.journal.read(batch.connection, space, list(checks))
    if newer := batch.written(space):
        checked = list(map(newer.get, checks, checked))
    if stamps_of(checked) != list(checks.values()):
        return False
    if writes:
        puts = dict(zip(writes, map(pack, writes.values()), strict=True))
        if deletes := [] if all(writes.values()) else [key for key, record in writes.items() if not record]:
            puts = {key: row for key, row in puts.items() if writes[key]}
            batch.delete("records", space, deletes)
        if outdated := [key for key in _perhaps_large(commit, checked) if len(puts.get(key, b"")) <= SMALL_BYTES]:
            batch.delete("large", space, outdated)
        if puts and max(map(len, puts.values())) > SMALL_BYTES:
            _plan_large_puts(space, commit, puts, batch)
        batch.append_to_journal(Entry(space, puts, deletes))
    if commit.log is not None:
        batch.add((APPEND_TO_LOG, (space, commit.log)), size=len(commit.log))
    return True


def _perhaps_large(commit: Commit, checked: list[bytes]) -> list[bytes]:
    """Return the written keys that held a large record, or that were not checked and so may have held one."""
    checks, writes = commit.checks, commit.writes
    keys = [] if writes.keys() <= checks.keys() else [key for key in writes if key not in checks]
    if has_large(checked):
        keys += [key for key, row in zip(checks, checked, strict=True) if row[0] == HEADER_TAG and key in writes]
    return keys


def _plan_large_puts(space: str, commit: Commit, puts: Rows, batch: Batch) -> None:
    """Write the large records to their own table, and leave only their headers in `puts`."""
    large = [(key, row) for key, row in puts.items() if len(row) > SMALL_BYTES]
    batch.upsert("large", space, large, size=sum(len(row) for _, row in large))
    for key, _ in large:
        if record := commit.writes[key]:
            puts[key] = pack((record.stamp, record.expires))


def _plan_trim(space: str, through: int, batch: Batch) -> bool:
    """Add one step of a trim, and say whether it is the last."""
    oldest = _next_to_delete(batch.connection, "position", "log", "entry", space)
    step = min(through, oldest[-1]) if oldest else through
    batch.trim_log(space, step, rows=THREAD_ROWS)
    return step == through


def _plan_drop(space: str, batch: Batch) -> bool:
    """Add one step of a drop, and say whether nothing is left."""
    connection = batch.connection
    keys = (
        _next_to_delete(connection, "key", "large", "record", space)
        or batch.journal.scan(connection, space, b"", AFTER_ALL_KEYS, False, STEP_ROWS)[0]
    )
    if keys:
        _plan_commit(space, Commit({}, dict.fromkeys(keys)), batch)
    elif positions := _next_to_delete(connection, "position", "log", "entry", space):
        batch.trim_log(space, positions[-1], rows=STEP_ROWS)
    else:
        batch.add(("DELETE FROM trims WHERE space = ?", (space,)))
        return True
    return False


def _next_to_delete(connection: apsw.Connection, key: str, table: str, content: str, space: str) -> list[Any]:
    """Return the column `key` of as many of a table's first rows as one step may delete."""
    sql = f"SELECT {key}, length({content}) FROM {table} WHERE space = ? ORDER BY {key} LIMIT {STEP_ROWS}"
    rows: list[Any] = connection.execute(sql, (space,)).fetchall()
    return [each for each, _ in rows[: count_within([size for _, size in rows], STEP_BYTES)]]


class GroupCommitter:
    """Runs the write transactions of one connection. All writes that arrive during a COMMIT share the next."""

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
        connection.set_wal_hook(self._note_wal)  # The hook also turns off the checkpoints that a COMMIT would make.
        self.task: asyncio.Task[None] | None = None
        """While this task exists, nothing else may use the connection."""

    def write(self, plan: Callable[[Batch], T]) -> asyncio.Future[T]:
        """Let `plan` add to the next transaction. Its result comes once that is on disk."""
        done: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append((plan, done))
        self.task = self.task or self._loop.create_task(self._run())
        return done

    async def _run(self) -> None:
        try:
            while self._waiting:
                await self._commit_group()
                if self._wal_pages > WAL_PAGES:
                    await self._loop.run_in_executor(self._thread, self._checkpoint)
                self._waiting = [write for write in self._waiting if not write[1].done()]
        finally:
            self.task = None

    async def _commit_group(self) -> None:
        group: list[Write] = []
        results = []
        batch, self._is_committing = Batch(self._connection, self._journal), False
        try:
            await self._begin()
            schema_version = self._journal.schema_version
            for plan, done in self._waiting:
                if not done.done() and batch.cost < GROUP_ROWS:
                    group.append((plan, done))
                    results.append(plan(batch))
            await self._apply(batch)
        except Exception as error:
            with suppress(apsw.Error):  # SQLite rolls back by itself after some errors.
                self._connection.execute("ROLLBACK")
            kind = Full if isinstance(error, apsw.FullError) else OutcomeUnknown if self._is_committing else Unavailable
            for _, done in group or self._waiting:
                if not done.done():
                    done.set_exception(kind(f"{self._filename}: {error}"))
        else:
            if schema_version == self._journal.schema_version:
                for entry in batch.entries:
                    self._journal.replay(*entry)
            for (_, done), result in zip(group, results, strict=True):
                if not done.done():
                    done.set_result(result)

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

    async def _apply(self, batch: Batch) -> None:
        if batch.cost >= THREAD_ROWS:
            await self._loop.run_in_executor(self._thread, self._commit, batch.statements)
            return
        self._execute(batch.statements)
        if self._commit_seconds < QUICK_SECONDS:
            seconds = self._commit([])
        else:
            seconds = await self._loop.run_in_executor(self._thread, self._commit, [])
        self._commit_seconds += SMOOTHING * (seconds - self._commit_seconds)

    def _execute(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._connection.execute(*statement)

    def _commit(self, statements: list[Statement]) -> float:
        """Execute the statements and COMMIT, and return the seconds that the COMMIT took."""
        self._execute(statements)
        self._is_committing, started = True, time.perf_counter()
        self._connection.execute("COMMIT")
        return time.perf_counter() - started

    def _note_wal(self, _: apsw.Connection, __: str, pages: int) -> int:
        self._wal_pages = pages
        return apsw.SQLITE_OK

    def _checkpoint(self) -> None:
        with suppress(apsw.Error):  # The WAL keeps the pages until a later checkpoint succeeds.
            self._connection.wal_checkpoint()
