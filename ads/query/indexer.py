"""Keeps a dataspace's usage and index entries in step with its items, in the same transaction.

Each item has a footprint: a small record of what it added to them, so that changing it never needs its old value.
"""

from collections.abc import Iterable

from ads.model.dataspaces import NO_TABLE, Definition
from ads.model.errors import Damaged
from ads.model.requests import size_of
from ads.query.documents import outline
from ads.query.fields import field_of
from ads.query.indexes import encoded, index_prefix
from ads.storage import layout
from ads.storage.transactions import RECORD_OVERHEAD, Transaction
from plugdb import Record

NO_FOOTPRINT = Record(0, 0, [0, []])
NO_USAGE = Record(0, 0, 0)
INDEX_ENTRY = Record(1)


class Indexer:
    def __init__(self, definition: Definition, *, is_backfill: bool = False) -> None:
        """A backfill also clears what earlier definitions kept for items that now need nothing."""
        self._max_bytes = definition.max_bytes
        self._covers_all = is_backfill or bool(definition.max_bytes)
        self._document_fields = definition.indexes.get(NO_TABLE, {})
        self._indexes = {
            layout.table_prefix(table): [
                (index_prefix(index), field_of(definition, table, name).read) for name, index in indexes.items()
            ]
            for table, indexes in definition.indexes.items()
        }

    @classmethod
    def of(cls, definition: Definition) -> "Indexer | None":
        return cls(definition) if definition.max_bytes or definition.indexes else None

    def covers(self, key: bytes) -> bool:
        return not key.startswith(layout.REPLIES) and (self._covers_all or layout.prefix_of(key) in self._indexes)

    def keys_for(self, keys: Iterable[bytes]) -> list[bytes]:
        """Returns the keys whose values must be read before these items are written."""
        footprints = [layout.FOOTPRINTS + key for key in keys if self.covers(key)]
        return [layout.USAGE, *footprints] if footprints else []

    def has_room(self, transaction: Transaction, key: bytes, size: int) -> bool:
        """Says whether the write fits the quota. `size` counts the client's key and the new value."""
        growth: int = size - _footprint(transaction, key).value[0]
        used: int = (transaction.get(layout.USAGE) or NO_USAGE).value
        return growth <= 0 or used + growth <= self._max_bytes

    def update(self, transaction: Transaction, key: bytes, new: Record | None) -> None:
        if not self.covers(key) or (new and type(new.value) is Damaged):
            return
        prefix, writes = layout.prefix_of(key), transaction.writes
        client_key = key[len(prefix) :]
        size, entries = 0, []
        if new and self._max_bytes:
            size = len(client_key) + size_of(new.value)
        if new and (indexes := self._indexes.get(prefix)):
            item = outline(self._document_fields, new.value) if prefix == layout.ENTRIES else new.value
            entries = [start + value for start, read in indexes if (value := encoded(read(item)))]
        before = _footprint(transaction, key)
        old_size, old_entries = before.value
        if size == old_size and entries == old_entries:
            return
        writes[layout.FOOTPRINTS + key] = Record(before.stamp + 1, 0, [size, entries]) if size or entries else None
        transaction.weight += 2 * len(key) + RECORD_OVERHEAD + sum(map(len, entries))
        for each in set(entries).symmetric_difference(old_entries):
            writes[each + client_key] = INDEX_ENTRY if each in entries else None
            transaction.weight += 2 * (len(each) + len(client_key)) + RECORD_OVERHEAD
        if size != old_size:
            usage = transaction.get(layout.USAGE) or NO_USAGE
            writes[layout.USAGE] = Record(usage.stamp + 1, 0, usage.value + size - old_size)


def _footprint(transaction: Transaction, key: bytes) -> Record:
    """A damaged footprint counts as empty, so that its item can still be overwritten or deleted."""
    found = transaction.get(layout.FOOTPRINTS + key) or NO_FOOTPRINT
    return Record(found.stamp, 0, NO_FOOTPRINT.value) if type(found.value) is Damaged else found
