"""Keeps a late replay from bringing back what was deleted after its commit.

HBase's delete markers hide a late put only until a major compaction forgets them. So whoever replays a commit first
opens a write *intent* that names its rows, and closes it once HBase has answered every call. A later commit that
deletes one of those rows while the intent is open leaves a tombstone in it. It also leaves a repair *hint*, as it does
when it deletes some of the row's columns. A *repair* repeats the hinted deletions. It runs from time to time, and once
the intent has closed it also removes the tombstones.

Intents are cells of the row `SPACE!tickets`. Hints are cells of `SPACE!notes`, one for each row at most.
"""

import secrets
import time
from collections import defaultdict, deque
from zlib import crc32

import msgspec

from plugdb import pack
from plugdb.plugins.hbase.cells import RECORD_CELLS, TOMBSTONE, WHOLE_ROW, meta_row
from plugdb.plugins.hbase.gateway import Gateway, TimestampedCells, calls, deleting, pieces
from plugdb.plugins.hbase.staging import Staged

FAMILY = b"m:"
DELETED, REPLACED = b"deleted", b"replaced"
OPEN_LIFE_SECONDS = 7 * 86400
CLOSED_LIFE_SECONDS = 3600
MOST_OPEN = 100
"""A space keeps at most this many open intents. Those that stay open are from nodes that died or lost a reply."""


class OpenIntent(msgspec.Struct, array_like=True):
    """The content of an open intent's cell. The cell of a closed one is empty."""

    number: int
    checksums: frozenset[int]


class Intent:
    def __init__(self, space: str, number: int, staged: Staged, free: deque[bytes]) -> None:
        """Cells are taken from `free` and used again, since a row slows down with each cell that it has ever had."""
        self._row = _intents_row(space)
        self._free = free
        try:
            self._cell = free.pop()
        except IndexError:
            self._cell = FAMILY + secrets.token_hex(8).encode()
        self.opening = {self._row: {self._cell: pack(OpenIntent(number, frozenset(map(crc32, staged.puts))))}}
        self.closing = {self._row: {self._cell: b""}}
        self.made_at = time.monotonic()

    def recycle(self) -> None:
        """Free the cell for another intent. Call this only after HBase has confirmed the closing."""
        self._free.append(self._cell)


def _intents_row(space: str) -> bytes:
    return meta_row(space, b"tickets")


def _hints_row(space: str) -> bytes:
    return meta_row(space, b"notes")


def _read(gateway: Gateway, row: bytes) -> TimestampedCells:
    return gateway.get([row], None).get(row, {})


def _oldest_writers(intents: TimestampedCells) -> dict[int, int]:
    """Map each row's checksum to the number of the oldest commit that may yet be replayed into the row."""
    opened = [msgspec.msgpack.decode(cell.value, type=OpenIntent) for cell in intents.values() if cell.value]
    opened.sort(key=lambda intent: -intent.number)
    return {checksum: intent.number for intent in opened for checksum in intent.checksums}


def _is_at_risk(writers: dict[int, int], row: bytes, deleted_at: int) -> bool:
    return writers.get(crc32(row), deleted_at) < deleted_at


def protect(gateway: Gateway, space: str, number: int, staged: Staged) -> None:
    """Add tombstones and hints to a commit. Its predecessor must be applied, so that no earlier intent can open."""
    if not staged.deletes and not staged.replaced:
        return
    writers = _oldest_writers(_read(gateway, _intents_row(space)))
    hints = {FAMILY + row: REPLACED for row in staged.replaced if _is_at_risk(writers, row, number)}
    for row in staged.deletes:
        if _is_at_risk(writers, row, number):
            staged.deletes[row], staged.puts[row], hints[FAMILY + row] = RECORD_CELLS, {TOMBSTONE: b"1"}, DELETED
    if hints:
        staged.puts[_hints_row(space)] = hints


def _expire(gateway: Gateway, space: str) -> TimestampedCells:
    """Remove the intents that are too old or too many, and return the open ones that remain."""
    row, kept = _intents_row(space), TimestampedCells()
    for name, cell in sorted(_read(gateway, row).items(), key=lambda each: -each[1].timestamp):
        age = time.time() - cell.timestamp / 1000
        if cell.value and age < OPEN_LIFE_SECONDS and len(kept) < MOST_OPEN:
            kept[name] = cell
        elif cell.value or age > CLOSED_LIFE_SECONDS:
            # The timestamp spares an intent that has been opened in the same cell meanwhile.
            gateway.mutate(deleting({row: [name]}), cell.timestamp)
    return kept


def repair(gateway: Gateway, space: str, applied: int) -> None:
    """Repeat the hinted deletions of the commits up to number `applied`, and remove what is no longer needed."""
    writers = _oldest_writers(_expire(gateway, space))
    repeats: dict[int, Staged] = defaultdict(Staged)
    spent: dict[int, list[bytes]] = defaultdict(list)
    for name, hint in _read(gateway, _hints_row(space)).items():
        row, number = name.removeprefix(FAMILY), hint.timestamp
        if number > applied:
            continue
        if not (is_at_risk := _is_at_risk(writers, row, number)):
            spent[number].append(name)
        if hint.value == DELETED:
            repeats[number].deletes[row] = RECORD_CELLS if is_at_risk else WHOLE_ROW
        else:
            repeats[number].replaced.append(row)
    for number, staged in repeats.items():
        for changes, timestamp in staged.deletions(number):
            gateway.mutate(changes, timestamp)
        for changes in calls(pieces(deleting({_hints_row(space): spent[number]}).items())):
            gateway.mutate(changes, number)
