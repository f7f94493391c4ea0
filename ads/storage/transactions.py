"""Defines what a transaction sees and does. `commit_queue.py` runs them, many to a commit.

A transaction is a function that takes a Transaction, reads records from it and writes records to it. If it uses a
key that has not been read, it is stopped, the key is read, and it runs again. It also runs again after a conflict,
so it must change nothing else. The commit checks every record that was read, which makes transactions serializable.
"""

from collections.abc import Iterable
from itertools import filterfalse
from typing import Any, Protocol

from ads.model.errors import Damaged, Error, Refusal
from ads.storage import layout
from ads.storage.layout import Change, LoggedRecord
from ads.storage.writer import stamp_of
from plugdb import Record, pack

Records = dict[bytes, Record | None]

RECORD_OVERHEAD = 64
"""A record, its tombstone and its change in the log take about this much beyond their keys and values."""


class Outdated(Refusal):
    """The transaction was planned under a definition that is no longer current."""

    def __init__(self) -> None:
        super().__init__(Error.Unavailable, "the dataspace is being changed; it is safe to retry")


class BatchFull(Exception):
    """The transaction must wait for the next batch."""


class Unread(Exception):
    """The transaction must run again once these keys have been read."""

    def __init__(self, records: Records, keys: list[bytes], *, values: bool) -> None:
        """`records` are those that lack the keys, which tells the dataspace."""
        self.records, self.keys, self.values = records, keys, values


class Indexing(Protocol):
    """Keeps the records that are derived from items in step with them. `ads/query/indexer.py` implements it."""

    def keys_for(self, keys: Iterable[bytes]) -> list[bytes]: ...

    def has_room(self, transaction: "Transaction", key: bytes, size: int) -> bool: ...

    def update(self, transaction: "Transaction", key: bytes, new: Record | None) -> None: ...


class Transaction:
    """Shows the batch's records with one transaction's writes on top. The batch gets them only if it succeeds."""

    __slots__ = (
        "changes",
        "indexer",
        "keeps_previous",
        "now",
        "previous_weight",
        "records",
        "room",
        "weight",
        "writes",
    )

    def __init__(self, records: Records, now: int, room: int, indexer: Indexing | None, keeps_previous: bool) -> None:
        self.records, self.now, self.indexer = records, now, indexer
        self.keeps_previous = keeps_previous
        """If true, changes are logged with the record that they replace, which must have been read with its value."""
        self.writes: Records = {}
        self.changes: list[Change] = []
        self.weight = 0
        """This is an upper bound on the bytes that the writes add to the commit, and the changes to its log entry."""
        self.previous_weight = 0
        """This much of the weight is previous values, which only the log entry holds."""
        self.room = room
        """A transaction that can do a part of its work stops once its weight has reached this."""

    def need(self, keys: Iterable[bytes], *, values: bool = False) -> None:
        """Asks for many keys at once, where `get` would ask for them one by one."""
        if unread := list(filterfalse(self.has_value if values else self.records.__contains__, keys)):
            raise Unread(self.records, unread, values=values)

    def has_value(self, key: bytes) -> bool:
        """Says whether the key was read with its value. This relies on no such record having None as its value."""
        return key in self.records and ((record := self.records[key]) is None or record.value is not None)

    def get(self, key: bytes) -> Record | None:
        try:
            return self.writes[key] if key in self.writes else self.records[key]
        except KeyError:
            raise Unread(self.records, [key], values=False) from None

    def check_room(self) -> None:
        if self.room <= 0:
            raise BatchFull

    def first_version(self, key: bytes) -> int:
        """Returns a version for an absent item that is above every one that it ever had."""
        return max(stamp_of(self.get(layout.TOMBSTONES + key)), stamp_of(self.get(layout.WATERMARK))) + 1

    def store(self, key: bytes, old: Record | None, new: Record | None, size: int, event: str | None = None) -> None:
        """Writes a record whose value has about `size` bytes, with its index entries and its entry for expiry.

        The caller raises the version and checks the quota. Without an `event`, the change is not logged.
        """
        self.writes[key] = new
        self.weight += 2 * len(key) + size + RECORD_OVERHEAD
        if self.indexer is not None:
            self.indexer.update(self, key, new)
        before, after = 0 if old is None else old.expires, 0 if new is None else new.expires
        if event is not None and new is not None:
            assert new.value is not None, "the record was read without its value"
            if before and old and before <= self.now:
                self.log("expire", key, old.stamp, old)
                old = None
            logged: Any = new  # A Record packs as a LoggedRecord that has no previous one, which saves a copy.
            if self.keeps_previous and old:
                logged = LoggedRecord(new.stamp, new.expires, new.value, self._previous(old))
            self.changes.append((event, key, logged))
        if before != after:
            if before:
                self.writes[layout.expiry_key(key, before)] = None
            if after:
                self.writes[layout.expiry_key(key, after)] = Record(after, 0, key)
            self.weight += len(key) + 2 * RECORD_OVERHEAD

    def delete(self, event: str, key: bytes, old: Record) -> None:
        self.store(key, old, None, 0)
        self.writes[layout.TOMBSTONES + key] = Record(old.stamp, self.now)
        self.log(event, key, old.stamp, old)

    def log(self, event: str, key: bytes, version: int, removed: Record | None = None) -> None:
        previous = self._previous(removed) if self.keeps_previous and removed else None
        self.changes.append((event, key, LoggedRecord(version, 0, None, previous)))
        self.weight += 2 * len(key) + RECORD_OVERHEAD

    def _previous(self, old: Record) -> Record:
        assert old.value is not None, "the record was read without its value"
        previous = Record(old.stamp, old.expires) if type(old.value) is Damaged else old
        self.weight += (size := len(pack(previous)))
        self.previous_weight += size
        return previous

    def roll_back(self) -> None:
        self.writes, self.changes, self.weight, self.previous_weight = {}, [], 0, 0
