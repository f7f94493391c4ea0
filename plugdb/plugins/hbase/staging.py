"""A commit as it waits in its row `SPACE!staged/ID`, and the calls that apply it."""

from collections.abc import Iterator, Sequence
from itertools import count, takewhile

import msgspec

from plugdb import Commit, Record, pack, unpack
from plugdb.plugins.hbase.cells import (
    HEADER,
    VALUE,
    WHOLE_ROW,
    Header,
    column_cells,
    decode_header,
    meta_row,
    to_cells,
    to_record,
)
from plugdb.plugins.hbase.gateway import CALL_BYTES, Cells, Changes, calls, deleting, pieces, row_bytes

STAGED, STAGED_LOG = b"m:staged", b"m:log"

Call = tuple[Changes, int]
"""One call to the gateway makes these changes at this timestamp."""


class CommitPointer(msgspec.Struct, frozen=True, array_like=True):
    """Names a space's latest commit. It is stored in the row `SPACE!turn`."""

    number: int = 0
    log_head: int = 0
    staged_id: bytes = b""

    def staged_row(self, space: str) -> bytes:
        return meta_row(space, b"staged/" + self.staged_id)


class Staged(msgspec.Struct, array_like=True):
    puts: dict[bytes, Cells] = {}
    deletes: dict[bytes, Sequence[bytes]] = {}

    replaced: list[bytes] = []
    """These rows have cells that the put does not overwrite. One delete marker removes them, however many they are."""

    def deletions(self, number: int) -> Iterator[Call]:
        for changes in calls(pieces(deleting(self.deletes).items())):
            yield changes, number
        for changes in calls(deleting(dict.fromkeys(self.replaced, WHOLE_ROW)).items()):
            yield changes, number - 1

    def record_calls(self, number: int, logged: dict[bytes, Cells]) -> Iterator[Call]:
        """Yield the calls after which the commit can be read."""
        for changes in calls((self.puts | logged).items()):
            yield changes, number
        yield from self.deletions(number)

    def column_calls(self, number: int) -> Iterator[Call]:
        """Yield the calls that write the columns of wide rows."""
        wide = (each for each in self.puts.items() if VALUE in each[1] and decode_header(each[1][HEADER]).is_wide)
        for changes in calls(pieces((row, column_cells(unpack(cells[VALUE]))) for row, cells in wide)):
            yield changes, number

    def to_parts(self) -> Cells:
        """Pack the commit into cells.

        A cell is as large as the largest row, so a gateway that cannot take that row refuses before the commit.
        """
        size = max([CALL_BYTES, *(row_bytes(row, cells) for row, cells in self.puts.items())])
        packed = pack(self)
        return {_part(at // size): packed[at : at + size] for at in range(0, len(packed), size)}


def _part(number: int) -> bytes:
    return b"%s%d" % (STAGED, number) if number else STAGED


def from_parts(cells: Cells) -> Staged:
    packed = b"".join(cells[name] for name in takewhile(cells.__contains__, map(_part, count())))
    staged = msgspec.msgpack.decode(packed, type=Staged)
    for row, put in staged.puts.items():
        # A staged commit may hold wide rows that are not packed.
        if HEADER in put and (header := decode_header(put[HEADER])).columns:
            staged.puts[row] = to_cells(row, to_record(header, put))
    return staged


def stage(commit: Commit, rows: dict[bytes, bytes], headers: dict[bytes, Header]) -> Staged:
    staged = Staged()
    for key, record in commit.writes.items():
        row, old = rows[key], headers.get(rows[key])
        if record:
            cells = staged.puts[row] = to_cells(row, record)
            if old and old.leaves_cells_behind(cells):
                staged.replaced.append(row)
        elif old:
            staged.deletes[row] = WHOLE_ROW
    return staged


def log_cells(row: bytes, entry: bytes | None) -> dict[bytes, Cells]:
    return {} if entry is None else {row: to_cells(row, Record(1, 0, entry))}
