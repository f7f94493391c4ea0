"""A record as HBase cells: a head in the family `m`, and a row's columns as they are in the family `c`."""

import msgspec

from plugdb import Record, pack, unpack
from plugdb.plugins.hbase.gateway import Cells

HEAD, VALUE = b"m:head", b"m:value"
INLINE_BYTES = 1024


class Head(msgspec.Struct, array_like=True, gc=False):
    stamp: int
    expires: int
    size: int

    inline: bytes | None = None
    """A small value rides along here, which saves a round trip."""

    columns: dict[str, bool] | None = None
    """A row's columns, and whether each is text. Any other cell is left over from an earlier write."""

    def other_cells(self) -> set[bytes]:
        if self.columns is not None:
            return set(map(_column, self.columns))
        return {VALUE} if self.inline is None else set()


decode_head = msgspec.msgpack.Decoder(Head).decode


def _column(name: str) -> bytes:
    return b"c:" + name.encode()


def to_cells(record: Record) -> Cells:
    packed = pack(record.value)
    head = Head(record.stamp, record.expires, len(packed))
    cells = {}
    if isinstance(record.value, dict):
        head.columns = {name: isinstance(value, str) for name, value in record.value.items()}
        cells = {_column(name): each.encode() if head.columns[name] else each for name, each in record.value.items()}
    elif len(packed) > INLINE_BYTES:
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
