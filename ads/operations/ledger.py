"""Keeps a dataspace's usage and indexes in step with its items, in the same commit.

Each item has a small record of what it added to them, so that changing it never needs its old value.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ads.model.dataspaces import NO_TABLE, Definition
from ads.model.errors import Damaged, Error, Failure
from ads.model.requests import size_of
from ads.query.documents import outline
from ads.query.fields import field_of
from ads.query.indexes import head, index_prefix
from ads.storage import layout
from ads.storage.writer import stamp_of
from plugdb import Record

if TYPE_CHECKING:
    from ads.operations.overlay import Overlay

FULL = Failure(Error.QuotaExceeded, "this would take the dataspace past its max-bytes")
WRITE_OVERHEAD = 64
NOTHING = Record(0, 0, [0, []])


class Ledger:
    def __init__(self, definition: Definition, *, thorough: bool = False) -> None:
        """A `thorough` one also clears what earlier definitions kept for items that now need nothing."""
        self._max_bytes = definition.max_bytes
        self._covers_all = thorough or bool(definition.max_bytes)
        self._document_fields = definition.indexes.get(NO_TABLE, {})
        self._indexes = {
            layout.table_prefix(table): [
                (index_prefix(index), field_of(definition, table, name).read) for name, index in indexes.items()
            ]
            for table, indexes in definition.indexes.items()
        }

    @classmethod
    def of(cls, definition: Definition) -> "Ledger | None":
        return cls(definition) if definition.max_bytes or definition.indexes else None

    def covers(self, key: bytes) -> bool:
        return not key.startswith(layout.REPLIES) and (self._covers_all or layout.prefix_of(key) in self._indexes)

    def keys_for(self, keys: Iterable[bytes]) -> list[bytes]:
        """What must be read before these keys are written."""
        return [layout.LEDGER + key for key in keys if self.covers(key)]

    def has_room(self, overlay: "Overlay", key: bytes, size: int) -> bool:
        """`size` is that of the client's key and the new value."""
        if not self._max_bytes:
            return True
        growth: int = size - _entry_of(overlay, key).value[0]
        return growth <= 0 or (overlay.stored(layout.USAGE) or NOTHING).expires + growth <= self._max_bytes

    def enter(self, overlay: "Overlay", key: bytes, new: Record | None) -> None:
        if not self.covers(key) or (new and type(new.value) is Damaged):
            return
        prefix, writes = layout.prefix_of(key), overlay.writes
        client_key = key[len(prefix) :]
        size, heads = 0, []
        if new and self._max_bytes:
            size = len(client_key) + size_of(new.value)
        if new and (indexes := self._indexes.get(prefix)):
            item = outline(self._document_fields, new.value) if prefix == layout.ENTRIES else new.value
            heads = [start + parts[0] + parts[1] for start, read in indexes if (parts := head(read(item)))]
        before = _entry_of(overlay, key)
        old_size, old_heads = before.value
        if size == old_size and heads == old_heads:
            return
        writes[layout.LEDGER + key] = Record(before.stamp + 1, 0, [size, heads]) if size or heads else None
        overlay.weight += 2 * len(key) + WRITE_OVERHEAD + sum(map(len, heads))
        for each in set(heads).symmetric_difference(old_heads):
            # An entry's stamp says where the client's key begins.
            writes[each + client_key] = Record(len(each)) if each in heads else None
            overlay.weight += 2 * (len(each) + len(client_key)) + WRITE_OVERHEAD
        if size != old_size:
            usage = overlay.stored(layout.USAGE)
            writes[layout.USAGE] = Record(stamp_of(usage) + 1, (usage or NOTHING).expires + size - old_size)


def _entry_of(overlay: "Overlay", key: bytes) -> Record:
    """A damaged entry counts as empty, so that its item can still be overwritten or deleted."""
    entry = overlay.stored(layout.LEDGER + key) or NOTHING
    return Record(entry.stamp, 0, NOTHING.value) if type(entry.value) is Damaged else entry
