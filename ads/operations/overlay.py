"""What one job sees and changes: the batch's records, with its own writes on top."""

from collections.abc import Mapping

from ads.operations.ledger import Ledger
from ads.storage import layout
from ads.storage.writer import stamp_of
from plugdb import Record

# What a record, its tombstone and its line in the log take beyond their keys and values.
RECORD_OVERHEAD = 64


def has_value(records: Mapping[bytes, Record | None], key: bytes) -> bool:
    """Whether the key was read with its value. No item's value is None."""
    return key in records and ((record := records[key]) is None or record.value is not None)


class Overlay:
    """Nothing reaches the batch until the job has run, so a job that fails leaves no trace."""

    __slots__ = ("changes", "ledger", "now", "records", "weight", "writes")

    def __init__(self, records: Mapping[bytes, Record | None], now: int, ledger: Ledger | None) -> None:
        self.ledger = ledger
        self.records = records
        self.now = now
        self.writes: dict[bytes, Record | None] = {}
        self.changes: list[tuple[str, bytes, Record]] = []
        self.weight = 0
        """An upper bound on the bytes that the writes add to a commit, and the changes to its log entry."""

    def stored(self, key: bytes) -> Record | None:
        return self.writes[key] if key in self.writes else self.records[key]

    def first_version(self, key: bytes) -> int:
        """For a key that has no record: above every version that it ever had."""
        return max(stamp_of(self.stored(layout.TOMBSTONES + key)), stamp_of(self.records[layout.FLOOR])) + 1

    def delete(self, operation: str, key: bytes, old: Record) -> None:
        self.store(key, old, None, 0)
        self.writes[layout.TOMBSTONES + key] = Record(old.stamp, self.now)
        self.note(operation, key, old.stamp)

    def store(self, key: bytes, old: Record | None, new: Record | None, size: int, event: str | None = None) -> None:
        """Keeps the ledger and the index of expiry times in step."""
        self.writes[key] = new
        self.weight += 2 * len(key) + size + RECORD_OVERHEAD
        if self.ledger is not None:
            self.ledger.enter(self, key, new)
        before, after = 0 if old is None else old.expires, 0 if new is None else new.expires
        if event is not None and new is not None:
            if before and old and before <= self.now:
                self.note("expire", key, old.stamp)
            self.changes.append((event, key, new))
        if before != after:
            if before:
                self.writes[layout.expiry_key(key, before)] = None
            if after:
                self.writes[layout.expiry_key(key, after)] = Record(after, 0, key)
            self.weight += len(key) + 2 * RECORD_OVERHEAD

    def note(self, operation: str, key: bytes, version: int) -> None:
        """An event that carries no value."""
        self.changes.append((operation, key, Record(version)))
        self.weight += 2 * len(key) + RECORD_OVERHEAD

    def discard(self) -> None:
        self.writes, self.changes, self.weight = {}, [], 0
