"""The file's tables, and the statements that read and write records in them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain
from typing import Any

import apsw
import msgspec

from plugdb import Record, count_within, pack

Rows = dict[bytes, bytes]
"""Packed records by key. In place of a large one stands its head: just the stamp and the expiry."""

Statement = tuple[str, Sequence[Any]]

ABSENT = pack(None)
HEAD_MARK = pack((0, 0))[0]
"""The first byte of a head. That of any other row is higher."""
SMALL_BYTES = 900
"""With its key, a record of this size still fits into a page of the tree."""

# Large values are in rowid tables: WITHOUT ROWID would load a whole 4 MiB value just to compare its key.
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

UPSERT_ROWS = (2048, 512, 128, 32)
"""Few sizes, so that their statements stay prepared."""


class Head(msgspec.Struct, array_like=True, gc=False):
    """Read from a whole record too, whose value is then passed over."""

    stamp: int
    expires: int


_decode_heads = msgspec.msgpack.Decoder(list[Head | None]).decode
_decode_records = msgspec.msgpack.Decoder(list[Record | None]).decode


def has_head(rows: Sequence[bytes]) -> bool:
    return min(rows, default=ABSENT)[0] == HEAD_MARK


def decode_heads(rows: Sequence[bytes]) -> list[Head | None]:
    return _decode_heads(_array(rows))


def _array(rows: Sequence[bytes]) -> bytes:
    return b"".join([b"\xdd", len(rows).to_bytes(4), *rows])


def records(
    connection: apsw.Connection, space: str, keys: Sequence[bytes], rows: Sequence[bytes], budget: int | None
) -> list[Any]:
    """With their values if there is a budget, and then only as far as it goes."""
    if budget is None:
        return [head and Record(head.stamp, head.expires) for head in decode_heads(rows)]
    if has_head(rows):
        rows = list(_whole(connection, space, keys, rows, budget))
    elif sum(map(len, rows)) > budget:
        rows = rows[: count_within(list(map(len, rows)), budget)]
    return _decode_records(_array(rows))


def _whole(
    connection: apsw.Connection, space: str, keys: Sequence[bytes], rows: Sequence[bytes], budget: int
) -> Iterator[bytes]:
    wanted = [key for key, row in zip(keys, rows, strict=True) if row[0] == HEAD_MARK]
    large: Any
    with closing(lookup(connection, "large", space, wanted)) as large:
        for row in rows:
            yield (whole := next(large)[0] if row[0] == HEAD_MARK else row)
            if (budget := budget - len(whole)) <= 0:
                return


def lookup(connection: apsw.Connection, table: str, space: str, keys: Sequence[bytes]) -> apsw.Cursor:
    """A row of one column for each key, in order."""
    sql = f"""SELECT coalesce(record, x'{ABSENT.hex()}')
        FROM carray(?2) AS wanted LEFT JOIN {table} ON space = ?1 AND key = wanted.value"""
    return connection.execute(sql, (space, apsw.carray(tuple(keys))))


def scan(connection: apsw.Connection, space: str, start: bytes, stop: bytes, reverse: bool, limit: int) -> list[Any]:
    """Pairs of a key and its row."""
    sql = f"""SELECT key, record FROM records
        WHERE space = ? AND key >= ? AND key < ? ORDER BY key {"DESC" if reverse else ""} LIMIT ?"""
    return connection.execute(sql, (space, start, stop, limit)).fetchall()


def upserts(table: str, space: str, rows: Sequence[tuple[bytes, bytes]]) -> Iterator[Statement]:
    start = 0
    while left := len(rows) - start:
        count = next((size for size in UPSERT_ROWS if size <= left), left)
        yield _upsert(table, count), (space, *chain.from_iterable(rows[start : start + count]))
        start += count


@lru_cache
def _upsert(table: str, count: int) -> str:
    values = ", ".join(["(?1, ?, ?)"] * count)
    return f"INSERT INTO {table} VALUES {values} ON CONFLICT DO UPDATE SET record = excluded.record"


def delete(table: str, space: str, keys: Sequence[bytes]) -> Statement:
    return f"DELETE FROM {table} WHERE space = ? AND key IN carray(?)", (space, apsw.carray(tuple(keys)))
