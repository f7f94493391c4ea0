"""The embedded default: one SQLite file in WAL mode, synced at every commit.

Reads run on the event loop, because each is bounded and a thread would wait for the GIL after every row.
"""

import asyncio
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import apsw
import msgspec

from plugdb import (
    Backend,
    Commit,
    Conflict,
    LogPage,
    Misconfigured,
    Page,
    Record,
    Settings,
    Unavailable,
    pack,
    unpack,
)
from plugdb.blocking import count_within
from plugdb.plugins.sqlite.cache import ABSENT, Cache, Row
from plugdb.plugins.sqlite.transactions import THREAD_ROWS, Transactions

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
STAMPS = """coalesce('[' || stamp || ',' || expires || ',null]', '[0,0,""]')"""
READ_STAMPS = f"SELECT '[' || group_concat({STAMPS}) || ']' {BY_KEYS}"
TRIMMED = "coalesce((SELECT through FROM trims WHERE space = ?1), 0)"
HEAD = f"coalesce((SELECT max(position) FROM log WHERE space = ?1), {TRIMMED})"
UPSERT = """INSERT INTO records VALUES {}
    ON CONFLICT DO UPDATE SET stamp = excluded.stamp, expires = excluded.expires, value = excluded.value"""

decode_rows = msgspec.json.Decoder(list[Row]).decode

UPSERT_ROWS = (512, 128, 32)
"""Few sizes, so that their statements stay prepared."""
ROW_BYTES = 4096
"""So much of large values takes as long to write as a row."""
CACHED_VALUE_BYTES = 2048
CACHED_READ_BYTES = 2**20
DROP_ROWS = 2000
DROP_BYTES = 16 * 2**20


@lru_cache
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
        self._cache = Cache(self._writer)
        self._transactions = Transactions(self._writer, self._cache, self._thread, self.settings.timeout / 2)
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
        if self._connections and self._transactions.flusher:
            await self._transactions.flusher
        while self._connections:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connections.pop().close)

    @contextmanager
    def _reading(self) -> Iterator[apsw.Connection]:
        try:
            # The writer's page cache is warm, but while it commits it shows what is not durable yet.
            yield self._reader if self._transactions.flusher else self._writer
        except apsw.Error as error:
            raise Unavailable(f"{self._path}: {error}") from error

    @contextmanager
    def _query(self, sql: str, *bindings: Any) -> Iterator[Iterator[Any]]:
        with self._reading() as connection, closing(connection.execute(sql, bindings)) as rows:
            yield rows

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        with self._reading() as connection:
            cache = self._cache if connection is self._writer else None
            if cache:
                cache.validate()
            rows = self._rows(connection, cache, self._prefix + space, keys, budget if values else 0)
        if not values:
            return [Record(stamp, expires) if stamp else None for stamp, expires, _ in rows]
        return [Record(stamp, expires, unpack(value)) if stamp else None for stamp, expires, value in rows]

    @staticmethod
    def _rows(
        connection: apsw.Connection, cache: Cache | None, space: str, keys: Sequence[bytes], budget: int
    ) -> list[Any]:
        """With values if there is a budget, and then only as far as it goes."""
        rows: list[Any] = cache.rows(space, keys) if cache else [None] * len(keys)
        if missing := [n for n, row in enumerate(rows) if row is None or (budget and row[2] is None)]:
            wanted = tuple([keys[n] for n in missing])
            found: list[Any] = []
            with closing(connection.execute(READ if budget else READ_STAMPS, (space, apsw.carray(wanted)))) as cursor:
                left = budget
                for row in cursor if budget else ():
                    found.append(row if row[0] else ABSENT)
                    if (left := left - len(found[-1][2])) <= 0:
                        break
                found = found or decode_rows(cursor.get)
            for n, row in zip(missing, found, strict=False):
                rows[n] = row
            if len(found) < len(missing):
                del rows[missing[len(found)] :]
            elif cache and budget - left < CACHED_READ_BYTES:
                cache.keep(space, dict(zip(wanted, found, strict=True)))
        return rows[: count_within([len(row[2]) for row in rows], budget)] if budget else rows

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
        rows = len(commit.writes) + len(commit.log or b"") // ROW_BYTES
        if not await self._transactions.write(lambda: self._apply(self._prefix + space, commit), rows):
            raise Conflict

    def _apply(self, space: str, commit: Commit) -> bool:
        execute, checks = self._writer.execute, commit.checks
        if [row[0] for row in self._rows(self._writer, self._cache, space, list(checks), 0)] != list(checks.values()):
            return False
        puts: list[bytes | int] = []
        deletes = []
        written: dict[bytes, Row] = {}
        for key in sorted(commit.writes):  # In order, neighbours find their pages at hand.
            if record := commit.writes[key]:
                puts += (key, record.stamp, record.expires, value := pack(record.value))
                written[key] = record.stamp, record.expires, value if len(value) <= CACHED_VALUE_BYTES else None
            else:
                deletes.append(key)
                written[key] = ABSENT
        self._cache.keep(space, written)
        start = 0
        while left := len(puts) // 4 - start:
            count = next((size for size in UPSERT_ROWS if size <= left), left)
            execute(upsert(count), (space, *puts[4 * start : 4 * (start + count)]))
            start += count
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
        bindings = {"space": self._prefix + space, "through": through}
        await self._transactions.write(lambda: self._writer.execute(sql, bindings), THREAD_ROWS)

    async def drop(self, space: str) -> bool:
        return await self._transactions.write(lambda: self._drop_some(self._prefix + space), DROP_ROWS)

    def _drop_some(self, space: str) -> bool:
        execute = self._writer.execute
        self._cache.forget(space)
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
