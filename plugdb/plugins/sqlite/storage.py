"""How records and logs are stored in the file: the tables, and how to read and change them.

The current records are the table `records` with the journal on top. A commit appends its puts to the journal as one
row, which costs a few pages instead of one for each key. They reach the table later (`flushing.py`). Deletes reach it
at once, so it never holds a key that is gone. Every process replays the journal into memory, which also keeps its
cache valid while others write.

A *row* is a packed record. A large record is kept in the table `large`, and its row elsewhere is only a *header*:
the stamp and the expiry. Nothing here begins or ends a transaction.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import apsw
import msgspec

from plugdb import LogPage, Record, count_within, pack

Rows = dict[bytes, bytes]
Statement = tuple[str, Sequence[Any]]

# Large values are in rowid tables, because WITHOUT ROWID would load a whole 4 MiB value just to compare its key.
# No constraint of `records` aborts, so a statement of many rows need not keep a copy of each page for undoing.
TABLES = """
CREATE TABLE IF NOT EXISTS records (
    space TEXT NOT NULL ON CONFLICT FAIL, key BLOB NOT NULL ON CONFLICT FAIL, record BLOB,
    PRIMARY KEY (space, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS large (
    space TEXT NOT NULL, key BLOB NOT NULL, record BLOB NOT NULL, UNIQUE (space, key));
CREATE TABLE IF NOT EXISTS journal (position INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS log (
    space TEXT NOT NULL, position INTEGER NOT NULL, entry BLOB NOT NULL, UNIQUE (space, position));
CREATE TABLE IF NOT EXISTS trims (space TEXT PRIMARY KEY, through INTEGER NOT NULL) WITHOUT ROWID;
"""
# CROSS JOIN makes SQLite look up each key, and a key that is absent costs no row in Python.
READ_RECORDS = "SELECT key, record FROM carray(?2) AS wanted CROSS JOIN records ON space = ?1 AND key = wanted.value"
JOURNAL_ENDS = "SELECT (SELECT min(position) FROM journal), (SELECT max(position) FROM journal)"
LOG_TRIMMED = "coalesce((SELECT through FROM trims WHERE space = ?1), 0)"
LOG_HEAD = f"coalesce((SELECT max(position) FROM log WHERE space = ?1), {LOG_TRIMMED})"
APPEND_TO_LOG = f"INSERT INTO log VALUES (?1, {LOG_HEAD} + 1, ?2)"

ABSENT = pack(None)
READ_LARGE = f"""SELECT coalesce(record, x'{ABSENT.hex()}')
    FROM carray(?2) AS wanted LEFT JOIN large ON space = ?1 AND key = wanted.value"""
HEADER_TAG = pack((0, 0))[0]
"""A header begins with this byte, and any other row with a higher one."""
SMALL_BYTES = 900
"""With its key, a record of this size still fits into a page of the tree."""
ROW_BYTES = 1024
"""Writing this many bytes of large values takes as long as writing one row."""
UPSERT_ROWS = (2048, 512, 128, 32)
"""Upserts come in few sizes, so that their statements stay prepared."""

# A journal that has passed either limit is flushed. They bound its memory and the time to replay it.
JOURNAL_BYTES = 8 * 2**20
JOURNAL_KEYS = 25_000
ENTRY_OVERHEAD = 200
"""The fixed cost of replaying a journal entry equals that of this many bytes."""
INSORT_KEYS = 100
"""Up to this many new keys are inserted one by one, which is quicker than sorting again."""

CACHE_BYTES = 10 * 2**20
CACHE_ROW_OVERHEAD = 150


class Header(msgspec.Struct, array_like=True, gc=False):
    """A whole record decodes as a header too, and its value is then skipped."""

    stamp: int
    expires: int


class Entry(msgspec.Struct, array_like=True, gc=False):
    """One commit's changes, as the journal stores them."""

    space: str
    puts: Rows
    deletes: list[bytes]


_decode_headers = msgspec.msgpack.Decoder(list[Header | None]).decode
_decode_records = msgspec.msgpack.Decoder(list[Record | None]).decode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


def _as_array(rows: Sequence[bytes]) -> bytes:
    """Join rows into a MessagePack array, so that one call decodes them all."""
    return b"".join([b"\xdd", len(rows).to_bytes(4), *rows])


def has_large(rows: Sequence[bytes]) -> bool:
    return min(rows, default=ABSENT)[0] == HEADER_TAG


def stamps_of(rows: Sequence[bytes]) -> list[int]:
    return [header.stamp if header else 0 for header in _decode_headers(_as_array(rows))]


def to_records(
    connection: apsw.Connection, space: str, keys: Sequence[bytes], rows: Sequence[bytes], budget: int | None
) -> list[Any]:
    """Decode rows until their values have used up the budget, or without their values if it is None."""
    if budget is None:
        return [header and Record(header.stamp, header.expires) for header in _decode_headers(_as_array(rows))]
    if has_large(rows):
        rows = list(_with_large_values(connection, space, keys, rows, budget))
    elif sum(map(len, rows)) > budget:
        rows = rows[: count_within(list(map(len, rows)), budget)]
    return _decode_records(_as_array(rows))


def _with_large_values(
    connection: apsw.Connection, space: str, keys: Sequence[bytes], rows: Sequence[bytes], budget: int
) -> Iterator[bytes]:
    wanted = [key for key, row in zip(keys, rows, strict=True) if row[0] == HEADER_TAG]
    large: Any
    with closing(connection.execute(READ_LARGE, (space, apsw.carray(tuple(wanted))))) as large:
        for row in rows:
            yield (whole := next(large)[0] if row[0] == HEADER_TAG else row)
            if (budget := budget - len(whole)) <= 0:
                return


def read_log(connection: apsw.Connection, space: str, after: int, limit: int, budget: int) -> LogPage:
    # A single statement reads the head, the trim position and the entries at one moment.
    sql = f"""SELECT {LOG_HEAD}, {LOG_TRIMMED} UNION ALL SELECT * FROM (
        SELECT position, entry FROM log WHERE space = ?1 AND position > ?2 ORDER BY position LIMIT ?3)"""
    rows: Any
    with closing(connection.execute(sql, (space, after, limit))) as rows:
        head, trimmed = next(rows)
        entries = []
        for position, entry in rows:
            entries.append((position, entry))
            if (budget := budget - len(entry)) <= 0:
                break
        return LogPage(entries, head, trimmed)


def log_heads(connection: apsw.Connection, spaces: Sequence[str]) -> list[int]:
    sql = f"SELECT json_group_array({LOG_HEAD.replace('?1', 'wanted.value')}) FROM carray(?) AS wanted"
    return msgspec.json.decode(connection.execute(sql, (apsw.carray(tuple(spaces)),)).get, type=list[int])


class Cache:
    """Recently used rows. The cache is emptied when it is full, which costs less than tracking what was used last."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._spaces: dict[str, Rows] = {}
        self._free_bytes = CACHE_BYTES

    def of(self, space: str) -> Rows:
        return self._spaces.get(space) or {}

    def remove(self, space: str, keys: Iterable[bytes]) -> None:
        rows = self.of(space)
        for key in keys:
            rows.pop(key, None)

    def add(self, space: str, rows: Rows) -> None:
        self._spaces.setdefault(space, {}).update(rows)
        self._free_bytes -= _cached_size(rows)
        if self._free_bytes < 0:  # Rows that replaced others were counted twice, so count again.
            self._free_bytes = CACHE_BYTES - sum(map(_cached_size, self._spaces.values()))
            if self._free_bytes < CACHE_BYTES // 4:
                self.clear()


def _cached_size(rows: Rows) -> int:
    return CACHE_ROW_OVERHEAD * (len(rows) + 1) + sum(map(len, rows)) + sum(map(len, rows.values()))


class Pending:
    """One space's puts that the table may still lack."""

    def __init__(self) -> None:
        self.rows: Rows = {}
        self._keys: list[bytes] = []
        """Keys are sorted only on demand, so this list lacks those of the newest rows."""

    def remove(self, key: bytes) -> None:
        keys = self.sorted_keys()
        del self.rows[key], keys[bisect_left(keys, key)]

    def sorted_keys(self) -> list[bytes]:
        newest = list(islice(reversed(self.rows), len(self.rows) - len(self._keys)))
        if len(newest) > INSORT_KEYS:
            self._keys += newest
            self._keys.sort()
        else:
            for key in newest:
                insort(self._keys, key)
        return self._keys

    def between(self, start: bytes, stop: bytes, reverse: bool, limit: int) -> list[bytes]:
        keys = self.sorted_keys()
        low, high = bisect_left(keys, start), bisect_left(keys, stop)
        return keys[max(low, high - limit) : high] if reverse else keys[low : min(high, low + limit)]


class Journal:
    """The journal, replayed into memory. Use it only on the event loop, after `catch_up` in the same transaction."""

    def __init__(self, on_replaced: Callable[[], None]) -> None:
        self._on_replaced = on_replaced
        self.schema_version: int | None = None
        """SQLite raises this number when the file's content is replaced, as by restoring a copy into it."""
        self._reset()

    def _reset(self) -> None:
        self.first = self.last = 0
        """The entries between these positions have been replayed."""
        self.size = self.keys = 0
        """These count the journal's bytes and its pending keys."""
        self.merged = 0
        """Scans have had to merge in this many pending rows since the last flush."""
        self.pending: defaultdict[str, Pending] = defaultdict(Pending)
        self._cache = Cache()
        """A cached row is valid only if its key is not pending."""

    def is_full(self) -> bool:
        return self.size > JOURNAL_BYTES or self.keys > JOURNAL_KEYS

    def catch_up(self, connection: apsw.Connection) -> None:
        """Replay the entries that are new since the last call."""
        if (schema_version := connection.execute("PRAGMA schema_version").get) != self.schema_version:
            if self.schema_version is not None:
                self._reset()
                self._on_replaced()
            self.schema_version = schema_version
        first, last = connection.execute(JOURNAL_ENDS).get
        if last is None or (first, last) == (self.first, self.last):
            return
        if first != self.first:  # The earlier entries have been flushed.
            for space, pending in self.pending.items():
                self._cache.add(space, pending.rows)
            if first > self.last + 1:  # This process never saw some of them, so its cache may be stale.
                self._cache.clear()
            self.pending.clear()
            self.first, self.last = first, first - 1
            self.size = self.keys = self.merged = 0
        rows: Any = connection.execute("SELECT position, entry FROM journal WHERE position > ?", (self.last,))
        for position, data in rows:
            self.replay(position, _decode_entry(data), len(data))

    def replay(self, position: int, entry: Entry, size: int) -> None:
        if position != self.last + 1:  # A read has already replayed this entry.
            return
        pending = self.pending[entry.space]
        before = len(pending.rows)
        pending.rows.update(entry.puts)
        if entry.deletes:
            for key in filter(pending.rows.__contains__, entry.deletes):
                pending.remove(key)
            self._cache.remove(entry.space, entry.deletes)
        self.first, self.last = self.first or position, position
        self.size += size + ENTRY_OVERHEAD
        self.keys += len(pending.rows) - before

    def read(self, connection: apsw.Connection, space: str, keys: Sequence[bytes]) -> list[bytes]:
        """Return each key's current row, or ABSENT."""
        pending, cached = self.pending[space].rows if space in self.pending else {}, self._cache.of(space)
        # A loop in C lets the processor wait for the memory of several keys at once.
        rows: list[Any] = list(map((pending or cached).get, keys))
        if pending and not all(rows):
            rows = [row or cached.get(key) for key, row in zip(keys, rows, strict=True)]
        if not all(rows):
            missing = sorted([key for key, row in zip(keys, rows, strict=True) if not row])
            stored: Any = connection.execute(READ_RECORDS, (space, apsw.carray(tuple(missing))))
            found = dict.fromkeys(missing, ABSENT)
            found.update(stored)
            rows = [row or found[key] for key, row in zip(keys, rows, strict=True)]
            self._cache.add(space, found)
        return rows

    def scan(
        self, connection: apsw.Connection, space: str, start: bytes, stop: bytes, reverse: bool, limit: int
    ) -> tuple[Sequence[bytes], Sequence[bytes]]:
        """Return the first keys of a range, and their current rows."""
        sql = f"""SELECT key, record FROM records
            WHERE space = ? AND key >= ? AND key < ? ORDER BY key {"DESC" if reverse else ""} LIMIT ?"""
        stored: list[Any] = connection.execute(sql, (space, start, stop, limit)).fetchall()
        pending = self.pending.get(space)
        if not pending or not (keys := pending.between(start, stop, reverse, limit)):
            return list(map(itemgetter(0), stored)), list(map(itemgetter(1), stored))
        self.merged += len(keys)
        rows = dict(stored)
        rows.update(zip(keys, map(pending.rows.__getitem__, keys), strict=True))
        if len(rows) == len(stored):
            return list(rows), list(rows.values())
        keys = sorted(rows, reverse=reverse)[:limit]
        return keys, list(map(rows.__getitem__, keys))


class Batch:
    """The statements of one write transaction. While they are collected, the connection shows the state before all."""

    def __init__(self, connection: apsw.Connection, journal: Journal) -> None:
        self.connection = connection
        self.journal = journal
        self.statements: list[Statement] = []
        self.entries: list[tuple[int, Entry, int]] = []
        """Each new journal entry is listed with its position and its size."""
        self.cost = 0
        """The statements take about as long as writing this many rows."""

    def add(self, *statements: Statement, rows: int = 0, size: int = 0) -> None:
        self.statements += statements
        self.cost += rows + size // ROW_BYTES

    def append_to_journal(self, entry: Entry) -> None:
        position, data = self.journal.last + len(self.entries) + 1, pack(entry)
        self.entries.append((position, entry, len(data)))
        self.add(("INSERT INTO journal VALUES (?, ?)", (position, data)), size=len(data))

    def upsert(self, table: str, space: str, rows: Sequence[tuple[bytes, bytes]], size: int = 0) -> None:
        start = 0
        while left := len(rows) - start:
            count = next((each for each in UPSERT_ROWS if each <= left), left)
            self.add((_upsert_sql(table, count), (space, *chain.from_iterable(rows[start : start + count]))))
            start += count
        self.add(rows=len(rows), size=size)

    def delete(self, table: str, space: str, keys: Sequence[bytes]) -> None:
        sql = f"DELETE FROM {table} WHERE space = ? AND key IN carray(?)"
        self.add((sql, (space, apsw.carray(tuple(keys)))), rows=len(keys))

    def trim_log(self, space: str, through: int, rows: int) -> None:
        delete = "DELETE FROM log WHERE space = ? AND position <= ?"
        record = "INSERT INTO trims VALUES (?1, ?2) ON CONFLICT DO UPDATE SET through = max(through, ?2)"
        self.add((delete, (space, through)), (record, (space, through)), rows=rows)

    def written(self, space: str) -> Rows:
        """Return the rows that the batch has put or deleted so far."""
        rows: Rows = {}
        for _, entry, _ in self.entries:
            if entry.space == space:
                rows |= entry.puts | dict.fromkeys(entry.deletes, ABSENT)
        return rows


@lru_cache
def _upsert_sql(table: str, count: int) -> str:
    values = ", ".join(["(?1, ?, ?)"] * count)
    return f"INSERT INTO {table} VALUES {values} ON CONFLICT DO UPDATE SET record = excluded.record"
