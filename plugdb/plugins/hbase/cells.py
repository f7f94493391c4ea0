"""How a space is laid out in HBase's rows and cells.

A record's row is `SPACE/KEY`, and the plugin's own rows are `SPACE!NAME`. A record has a header in the family `m`.
If its value has columns, they are stored as they are in the family `c`.

Every cell repeats its row's key, so a wide row costs HBase far more than its size. Such a row is also packed into
one cell, which is all that ADS reads. Its columns are then there only for HBase's own tools.
"""

from collections.abc import Collection

import msgspec

from plugdb import Record, pack, unpack
from plugdb.plugins.hbase.gateway import Cells, Stamped, cell_bytes

HEAD, VALUE, TOMBSTONE = b"m:head", b"m:value", b"m:tombstone"
HEAD_CELLS = [HEAD, TOMBSTONE]
RECORD_CELLS = (HEAD, VALUE, b"c")
INLINE_BYTES = 1024
NARROW_BYTES = 8192
"""The most that a row's cells may cost, apart from their values, for ADS to read them one by one."""


WHOLE_ROW = (b"m", b"c")
"""The two families."""


def record_row(space: str, key: bytes) -> bytes:
    return space.encode() + b"/" + key


def own_row(space: str, name: bytes) -> bytes:
    return space.encode() + b"!" + name


def log_row(space: str, position: int) -> bytes:
    return own_row(space, b"log/%020d" % position)


class Head(msgspec.Struct, array_like=True, gc=False):
    stamp: int
    expires: int
    size: int

    inline: bytes | None = None
    """A small value rides along here, which saves a round trip."""

    columns: dict[str, bool] | None = None
    """A narrow row's columns, and whether each is text. Any other cell is left over from an earlier write."""

    is_wide: bool = False

    def leaves_cells_behind(self, new: Cells) -> bool:
        if self.columns is not None:
            return any(_column(name) not in new for name in self.columns)
        return self.is_wide or (self.inline is None and VALUE not in new)

    def cost(self, row: bytes) -> int:
        """The bytes that reading the value takes. A store may hold wide rows from before they were packed."""
        return self.size + (_overhead(row, self.columns) if self.columns and _is_wide(row, self.columns) else 0)


decode_head = msgspec.msgpack.Decoder(Head).decode


def head_in(cells: Stamped) -> Head | None:
    """A head that is older than the row's tombstone was put back by a late replay."""
    if HEAD not in cells or (TOMBSTONE in cells and cells[HEAD].timestamp <= cells[TOMBSTONE].timestamp):
        return None
    return decode_head(cells[HEAD].value)


def _column(name: str) -> bytes:
    return b"c:" + name.encode()


def _overhead(row: bytes, names: Collection[str]) -> int:
    return len(names) * cell_bytes(row, b"", None) + sum(map(len, names))


def _is_wide(row: bytes, names: Collection[str]) -> bool:
    return _overhead(row, names) > NARROW_BYTES


def column_cells(value: dict[str, str | bytes]) -> Cells:
    return {_column(name): each.encode() if isinstance(each, str) else each for name, each in value.items()}


def to_cells(row: bytes, record: Record) -> Cells:
    """The cells that ADS reads, which for a wide row leaves out `column_cells`."""
    packed = pack(record.value)
    is_row = isinstance(record.value, dict)
    head = Head(record.stamp, record.expires, len(packed), is_wide=is_row and _is_wide(row, record.value))
    cells = {}
    if is_row and not head.is_wide:
        head.columns = {name: isinstance(value, str) for name, value in record.value.items()}
        cells = column_cells(record.value)
    elif is_row or len(packed) > INLINE_BYTES:
        cells[VALUE] = packed
    else:
        head.inline = packed
    cells[HEAD] = pack(head)
    return cells


def to_record(head: Head, cells: Cells) -> Record:
    if head.columns is None:
        return Record(head.stamp, head.expires, unpack(head.inline or cells[VALUE]))
    row = {name: cells[_column(name)].decode() if text else cells[_column(name)] for name, text in head.columns.items()}
    return Record(head.stamp, head.expires, row)
