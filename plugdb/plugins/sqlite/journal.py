"""The records as they stand: the table `records` with the journal on top.

A commit appends its puts to the journal as one row, which costs a few pages instead of one for each key. They
reach the table later (`folding.py`). Deletes reach it at once, so that it never holds a key that is gone.
Every process replays the journal, and so can also keep what it has read while others write.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import apsw
import msgspec

from plugdb.plugins.sqlite import tables
from plugdb.plugins.sqlite.cache import Cache
from plugdb.plugins.sqlite.tables import Rows

ENTRY_OVERHEAD = 200
"""Replaying an entry takes as long as replaying so many more bytes."""
FEW_KEYS = 100
ENDS = "SELECT (SELECT min(position) FROM journal), (SELECT max(position) FROM journal)"


class Entry(msgspec.Struct, array_like=True, gc=False):
    space: str
    puts: Rows
    deletes: list[bytes]


decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Pending:
    """One space's puts that the table may lack. Their keys are sorted only when somebody asks."""

    def __init__(self) -> None:
        self.rows: Rows = {}
        self._keys: list[bytes] = []
        """Those of all but the newest rows."""

    def remove(self, key: bytes) -> None:
        keys = self.sorted_keys()
        del self.rows[key], keys[bisect_left(keys, key)]

    def sorted_keys(self) -> list[bytes]:
        newest = list(islice(reversed(self.rows), len(self.rows) - len(self._keys)))
        if len(newest) > FEW_KEYS:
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
    """Used on the event loop alone, and only after `catch_up` in the same transaction."""

    def __init__(self, on_replaced: Callable[[], None]) -> None:
        self._on_replaced = on_replaced
        self.schema_version: int | None = None
        """SQLite raises it when the file's content is replaced, as by restoring a copy into it."""
        self._forget()

    def _forget(self) -> None:
        self.first = self.last = 0
        """The positions that have been replayed."""
        self.size = self.keys = 0
        """The journal's bytes, and the keys that it has left pending."""
        self.merged = 0
        """The pending rows that scans have had to merge in since the last fold."""
        self.pending: defaultdict[str, Pending] = defaultdict(Pending)
        self._cache = Cache()
        """Counts only for keys that are not pending."""

    def catch_up(self, connection: apsw.Connection) -> None:
        if (schema_version := connection.execute("PRAGMA schema_version").get) != self.schema_version:
            if self.schema_version is not None:
                self._forget()
                self._on_replaced()
            self.schema_version = schema_version
        first, last = connection.execute(ENDS).get
        if last is None or (first, last) == (self.first, self.last):
            return
        if first != self.first:  # What came before has been folded.
            for space, pending in self.pending.items():
                self._cache.keep(space, pending.rows)
            if first > self.last + 1:
                self._cache.clear()
            self.pending.clear()
            self.first, self.last = first, first - 1
            self.size = self.keys = self.merged = 0
        rows: Any = connection.execute("SELECT position, entry FROM journal WHERE position > ?", (self.last,))
        for position, data in rows:
            self.replay(position, decode_entry(data), len(data))

    def replay(self, position: int, entry: Entry, size: int) -> None:
        if position != self.last + 1:  # A reader has already come across it.
            return
        pending = self.pending[entry.space]
        before = len(pending.rows)
        pending.rows.update(entry.puts)
        if entry.deletes:
            for key in filter(pending.rows.__contains__, entry.deletes):
                pending.remove(key)
            self._cache.forget(entry.space, entry.deletes)
        self.first, self.last = self.first or position, position
        self.size += size + ENTRY_OVERHEAD
        self.keys += len(pending.rows) - before

    def read(self, connection: apsw.Connection, space: str, keys: Sequence[bytes]) -> list[bytes]:
        pending, cached = self.pending[space].rows if space in self.pending else {}, self._cache.of(space)
        rows: list[Any] = [pending.get(key) or cached.get(key) for key in keys]
        if not all(rows):
            missing = sorted([key for key, row in zip(keys, rows, strict=True) if not row])
            stored: Any = tables.lookup(connection, "records", space, missing)
            found = {key: row for key, (row,) in zip(missing, stored, strict=True)}
            rows = [row or found[key] for key, row in zip(keys, rows, strict=True)]
            self._cache.keep(space, found)
        return rows

    def scan(
        self, connection: apsw.Connection, space: str, start: bytes, stop: bytes, reverse: bool, limit: int
    ) -> tuple[Sequence[bytes], Sequence[bytes]]:
        """Keys, and their rows."""
        stored = tables.scan(connection, space, start, stop, reverse, limit)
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
