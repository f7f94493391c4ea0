"""How a space is laid out in HBase's rows and cells.

A record's row is `SPACE/KEY`, and the plugin's own rows are `SPACE!NAME`. A record has a header in the family `m`.
If its value has columns, they are stored as they are in the family `c`.

Every cell repeats its row's key, so a wide row costs HBase far more than its size. Such a row is also packed into
one cell, which is all that ADS reads. Its columns are then there only for HBase's own tools.
"""

from collections.abc import Collection

import msgspec

from plugdb import Record, pack, unpack
from plugdb.plugins.hbase.gateway import Cells, TimestampedCells, cell_bytes

HEADER, VALUE, TOMBSTONE = b"m:head", b"m:value", b"m:tombstone"
HEADER_CELLS = [HEADER, TOMBSTONE]
RECORD_CELLS = (HEADER, VALUE, b"c")
INLINE_BYTES = 1024
NARROW_BYTES = 8192
"""A row is narrow, and is read cell by cell, if its cells cost at most this much apart from their values."""


WHOLE_ROW = (b"m", b"c")
"""Deleting both families deletes the whole row."""


def record_row(space: str, key: bytes) -> bytes:
    return space.encode() + b"/" + key


def meta_row(space: str, name: bytes) -> bytes:
    return space.encode() + b"!" + name


def pointer_row(space: str) -> bytes:
    return meta_row(space, b"turn")


def log_row(space: str, position: int) -> bytes:
    return meta_row(space, b"log/%020d" % position)


class Header(msgspec.Struct, array_like=True, gc=False):
    stamp: int
    expires: int
    size: int

    inline: bytes | None = None
    """A small value is stored here, which saves a round trip."""

    columns: dict[str, bool] | None = None
    """This names a narrow row's columns and says whether each is text. Any other cell is from an earlier write."""

    is_wide: bool = False

    def leaves_cells_behind(self, new: Cells) -> bool:
        if self.columns is not None:
            return any(_column(name) not in new for name in self.columns)
        return self.is_wide or (self.inline is None and VALUE not in new)

    def cost(self, row: bytes) -> int:
        """Return the bytes that reading the value takes. A store may also hold wide rows that are not packed."""
        return self.size + (_overhead(row, self.columns) if self.columns and _is_wide(row, self.columns) else 0)


decode_header = msgspec.msgpack.Decoder(Header).decode


def header_in(cells: TimestampedCells) -> Header | None:
    """Return the row's header, unless it is older than the row's tombstone and so was put back by a late replay."""
    if HEADER not in cells or (TOMBSTONE in cells and cells[HEADER].timestamp <= cells[TOMBSTONE].timestamp):
        return None
    return decode_header(cells[HEADER].value)


def _column(name: str) -> bytes:
    return b"c:" + name.encode()


def _overhead(row: bytes, names: Collection[str]) -> int:
    return len(names) * cell_bytes(row, b"", None) + sum(map(len, names))


def _is_wide(row: bytes, names: Collection[str]) -> bool:
    return _overhead(row, names) > NARROW_BYTES


def column_cells(value: dict[str, str | bytes]) -> Cells:
    return {_column(name): each.encode() if isinstance(each, str) else each for name, each in value.items()}


def to_cells(row: bytes, record: Record) -> Cells:
    """Return the cells that ADS reads. For a wide row, they do not include its `column_cells`."""
    packed = pack(record.value)
    is_row = isinstance(record.value, dict)
    header = Header(record.stamp, record.expires, len(packed), is_wide=is_row and _is_wide(row, record.value))
    cells = {}
    if is_row and not header.is_wide:
        header.columns = {name: isinstance(value, str) for name, value in record.value.items()}
        cells = column_cells(record.value)
    elif is_row or len(packed) > INLINE_BYTES:
        cells[VALUE] = packed
    else:
        header.inline = packed
    cells[HEADER] = pack(header)
    return cells


def to_record(header: Header, cells: Cells) -> Record:
    if header.columns is None:
        return Record(header.stamp, header.expires, unpack(header.inline or cells[VALUE]))
    row = {
        name: cells[_column(name)].decode() if text else cells[_column(name)] for name, text in header.columns.items()
    }
    return Record(header.stamp, header.expires, row)
