"""The embedded default: one SQLite file in WAL mode, synced at every commit.

Statements run on the event loop, because each is bounded and a thread would wait for the GIL after every
row. What waits for the disk, COMMIT, runs in a thread, and all writes that arrive meanwhile share the next.
"""

import asyncio
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import apsw
import msgspec

from plugdb import (
    Backend,
    Commit,
    Conflict,
    LogPage,
    Misconfigured,
    OutcomeUnknown,
    Page,
    Record,
    Settings,
    Unavailable,
    pack,
    unpack,
)
from plugdb.blocking import count_within

T = TypeVar("T")

# Ordinary rowid tables: WITHOUT ROWID would load a whole 4 MiB value just to compare its key.
TABLES = """
CREATE TABLE IF NOT EXISTS records (
    space TEXT NOT NULL, key BLOB NOT NULL, stamp INTEGER NOT NULL, expires INTEGER NOT NULL,
    value BLOB NOT NULL, UNIQUE (space, key));
CREATE TABLE IF NOT EXISTS log (
    space TEXT NOT NULL, position INTEGER NOT NULL, entry BLOB NOT NULL, UNIQUE (space, position));
CREATE TABLE IF NOT EXISTS trims (space TEXT PRIMARY KEY, through INTEGER NOT NULL) WITHOUT ROWID;
"""
BY_KEYS = "FROM carray(?2) AS wanted LEFT JOIN records ON space = ?1 AND key = wanted.value"
READ = f"SELECT stamp, expires, records.value {BY_KEYS}"
# One JSON array crosses into Python at a fraction of the cost of a row for each key.
READ_STAMPS = f"SELECT '[' || group_concat(coalesce('[' || stamp || ',' || expires || ']', 'null')) || ']' {BY_KEYS}"
CHECK = f"SELECT json_group_array(coalesce(stamp, 0)) {BY_KEYS}"
TRIMMED = "coalesce((SELECT through FROM trims WHERE space = ?1), 0)"
HEAD = f"coalesce((SELECT max(position) FROM log WHERE space = ?1), {TRIMMED})"
UPSERT = """INSERT INTO records VALUES {}
    ON CONFLICT DO UPDATE SET stamp = excluded.stamp, expires = excluded.expires, value = excluded.value"""

decode_records = msgspec.json.Decoder(list[Record | None]).decode

UPSERT_ROWS = 50
LOCK_POLL_SECONDS = 0.001
GROUP_SECONDS = 0.01
DROP_ROWS = 2000
DROP_BYTES = 16 * 2**20


@cache
def upsert(rows: int) -> str:
    return UPSERT.format(", ".join(["(?1, ?, ?, ?, ?)"] * rows))


class SQLiteSettings(Settings, frozen=True, kw_only=True):
    path: str


class SQLiteBackend(Backend[SQLiteSettings]):
    settings_type = SQLiteSettings

    def __init__(self, settings: SQLiteSettings, data_dir: Path) -> None:
        super().__init__(settings, data_dir)
        self._path = data_dir / settings.path
        self._prefix = settings.namespace + "/"
        self._connections: list[apsw.Connection] = []
        self._waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._flusher: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def open(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connect)
        except (apsw.BusyError, apsw.FullError, apsw.IOError) as error:
            raise Unavailable(f"{self._path}: {error}") from error
        except (apsw.Error, OSError) as error:
            raise Misconfigured(f"cannot use {self._path}: {error}") from error

    def _connect(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            # Closing any descriptor of the file would drop SQLite's locks, so an existing one is not touched.
            self._path.touch(0o600)
        self._writer, self._reader = self._connections = [apsw.Connection(str(self._path)) for _ in range(2)]
        for connection in self._connections:
            connection.set_busy_timeout(int(self.settings.timeout * 1000))
            connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -16000")
            connection.pragma("temp_store", "memory")  # Where a statement of many rows keeps its undo pages.
        layout = self._writer.pragma("user_version")
        self.check_layout(layout)
        self._writer.pragma("journal_mode", "wal")
        # A longer log lets a checkpoint write a busy page once for many commits.
        self._writer.pragma("wal_autocheckpoint", 12_000)
        self._writer.pragma("journal_size_limit", 64 * 2**20)
        if not layout:
            self._writer.execute(f"BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {self.layout}; COMMIT")
        self._writer.set_busy_timeout(0)

    async def close(self) -> None:
        if self._flusher:
            await self._flusher
        while self._connections:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connections.pop().close)

    @contextmanager
    def _query(self, sql: str, *bindings: Any) -> Iterator[Iterator[Any]]:
        # The writer's page cache is warm, but while it commits it shows what is not durable yet.
        connection = self._reader if self._flusher else self._writer
        try:
            with closing(connection.execute(sql, bindings)) as rows:
                yield rows
        except apsw.Error as error:
            raise Unavailable(f"{self._path}: {error}") from error

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        with self._query(READ if values else READ_STAMPS, self._prefix + space, apsw.carray(tuple(keys))) as rows:
            if not values:
                return decode_records(next(rows)[0])
            records: list[Record | None] = []
            for stamp, expires, value in rows:
                records.append(Record(stamp, expires, unpack(value)) if stamp else None)
                if stamp and (budget := budget - len(value)) <= 0:
                    break
            return records

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        sql = f"""SELECT key, stamp, expires{", value" if values else ""} FROM records
            WHERE space = ? AND key >= ? AND key < ? ORDER BY key {"DESC" if reverse else ""} LIMIT ?"""
        found: list[tuple[bytes, Record]] = []
        with self._query(sql, self._prefix + space, start, stop, limit) as rows:
            if values:
                for key, stamp, expires, value in rows:
                    found.append((key, Record(stamp, expires, unpack(value))))
                    if (budget := budget - len(value)) <= 0:
                        break
            else:
                found = [(key, Record(stamp, expires)) for key, stamp, expires in rows]
        return Page(found, more=len(found) == limit or budget <= 0)

    async def commit(self, space: str, commit: Commit) -> None:
        if not await self._write(lambda: self._apply(self._prefix + space, commit)):
            raise Conflict

    def _apply(self, space: str, commit: Commit) -> bool:
        execute = self._writer.execute
        if commit.checks:
            stamps = execute(CHECK, (space, apsw.carray(tuple(commit.checks)))).get
            if msgspec.json.decode(stamps) != list(commit.checks.values()):
                return False
        puts: list[bytes | int] = []
        deletes = []
        for key in sorted(commit.writes):  # In order, neighbours find their pages at hand.
            if record := commit.writes[key]:
                puts += (key, record.stamp, record.expires, pack(record.value))
            else:
                deletes.append(key)
        for start in range(0, len(puts), 4 * UPSERT_ROWS):
            some = puts[start : start + 4 * UPSERT_ROWS]
            execute(upsert(len(some) // 4), (space, *some))
        if deletes:
            execute("DELETE FROM records WHERE space = ? AND key IN carray(?)", (space, apsw.carray(tuple(deletes))))
        if commit.log is not None:
            execute(f"INSERT INTO log VALUES (?1, {HEAD} + 1, ?2)", (space, commit.log))
        return True

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        # One statement, so that the marks and the entries are of one moment.
        sql = f"""SELECT {HEAD}, {TRIMMED} UNION ALL SELECT * FROM (
            SELECT position, entry FROM log WHERE space = ?1 AND position > ?2 ORDER BY position LIMIT ?3)"""
        with self._query(sql, self._prefix + space, after, limit) as rows:
            head, trimmed = next(rows)
            entries = []
            for position, entry in rows:
                entries.append((position, entry))
                if (budget := budget - len(entry)) <= 0:
                    break
            return LogPage(entries, head, trimmed)

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        sql = f"SELECT json_group_array({HEAD.replace('?1', 'wanted.value')}) FROM carray(?) AS wanted"
        with self._query(sql, apsw.carray(tuple(self._prefix + space for space in spaces))) as rows:
            return msgspec.json.decode(next(rows)[0], type=list[int])

    async def trim_log(self, space: str, through: int) -> None:
        sql = """DELETE FROM log WHERE space = :space AND position <= :through;
            INSERT INTO trims VALUES (:space, :through)
            ON CONFLICT DO UPDATE SET through = max(through, :through)"""
        await self._write(lambda: self._writer.execute(sql, {"space": self._prefix + space, "through": through}))

    async def drop(self, space: str) -> bool:
        return await self._write(lambda: self._drop_some(self._prefix + space))

    def _drop_some(self, space: str) -> bool:
        execute = self._writer.execute
        for table, column in (("records", "value"), ("log", "entry")):
            sql = f"SELECT rowid, length({column}) FROM {table} WHERE space = ? LIMIT {DROP_ROWS}"
            rows: list[Any] = execute(sql, (space,)).fetchall()
            if rows:
                count = count_within([size for _, size in rows], DROP_BYTES)
                execute(
                    f"DELETE FROM {table} WHERE rowid IN carray(?)",
                    (apsw.carray(array("q", [row for row, _ in rows[:count]])),),
                )
                return False
        execute("DELETE FROM trims WHERE space = ?", (space,))
        return True

    def _write(self, statements: Callable[[], T]) -> asyncio.Future[T]:
        """Run the statements in the next transaction. The result comes once that is on disk."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((statements, done))
        self._flusher = self._flusher or asyncio.create_task(self._flush())
        return done

    async def _flush(self) -> None:
        try:
            while self._waiting:
                await self._commit_group()
                self._waiting = [write for write in self._waiting if not write[1].done()]
        finally:
            self._flusher = None

    async def _commit_group(self) -> None:
        group: list[asyncio.Future[Any]] = []
        committing = False
        try:
            await self._begin()
            results = []
            enough = time.monotonic() + GROUP_SECONDS
            for statements, done in self._waiting:
                if not done.cancelled():
                    group.append(done)
                    results.append(statements())
                    if time.monotonic() > enough:
                        break
            committing = True
            await asyncio.get_running_loop().run_in_executor(self._thread, self._writer.execute, "COMMIT")
        except Exception as error:
            with suppress(apsw.Error):  # SQLite rolls back by itself after some errors.
                self._writer.execute("ROLLBACK")
            kind = OutcomeUnknown if committing and not isinstance(error, apsw.FullError) else Unavailable
            for done in group or [done for _, done in self._waiting]:
                if not done.done():
                    done.set_exception(kind(f"{self._path}: {error}"))
        else:
            for done, result in zip(group, results, strict=True):
                if not done.done():
                    done.set_result(result)

    async def _begin(self) -> None:
        """Take the write lock, which another process may hold, without blocking the loop."""
        give_up = time.monotonic() + self.settings.timeout / 2
        while True:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return
            except apsw.BusyError:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(LOCK_POLL_SECONDS)
