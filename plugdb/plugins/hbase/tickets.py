"""Keeps a late replay from bringing back what was deleted after its commit.

HBase's delete markers hide a late put only until a major compaction forgets them. So whoever puts a commit in place
first opens a *ticket* that names its rows, and closes it once HBase has answered every call. A later commit that
deletes one of those rows while the ticket is open leaves a tombstone in it. It also leaves a *note*, as it does
when it deletes some of the row's columns. Noted deletions are repeated from time to time, and once more when the
ticket has closed, which also removes the tombstones.

Tickets are cells of the row `SPACE!tickets`. Notes are cells of `SPACE!notes`, one for each row at most.
"""

import secrets
import time
from collections import defaultdict, deque
from zlib import crc32

import msgspec

from plugdb import pack
from plugdb.plugins.hbase.cells import RECORD_CELLS, TOMBSTONE, WHOLE_ROW, own_row
from plugdb.plugins.hbase.gateway import Gateway, Stamped, calls, deleting, pieces
from plugdb.plugins.hbase.staging import Staged

FAMILY = b"m:"
DELETED, REPLACED = b"deleted", b"replaced"
OPEN_LIFE_SECONDS = 7 * 86400
CLOSED_LIFE_SECONDS = 3600
MOST_OPEN = 100
"""In one space. Tickets that stay open are those of nodes that died or lost a reply."""


class Claim(msgspec.Struct, array_like=True):
    """What an open ticket says. A closed one is empty."""

    number: int
    checksums: frozenset[int]


class Ticket:
    def __init__(self, space: str, number: int, staged: Staged, free: deque[bytes]) -> None:
        """Cells are taken from `free` and used again, since a row slows down with each cell that it has ever had."""
        self._row = _tickets_row(space)
        self._free = free
        try:
            self._cell = free.pop()
        except IndexError:
            self._cell = FAMILY + secrets.token_hex(8).encode()
        self.opening = {self._row: {self._cell: pack(Claim(number, frozenset(map(crc32, staged.puts))))}}
        self.closing = {self._row: {self._cell: b""}}
        self.made_at = time.monotonic()

    def recycle(self) -> None:
        """Only after HBase has confirmed the closing."""
        self._free.append(self._cell)


def _tickets_row(space: str) -> bytes:
    return own_row(space, b"tickets")


def _notes_row(space: str) -> bytes:
    return own_row(space, b"notes")


def _read(gateway: Gateway, row: bytes) -> Stamped:
    return gateway.get([row], None).get(row, {})


def _claimed(tickets: Stamped) -> dict[int, int]:
    """By the checksum of a row, the number of the oldest commit that may yet be replayed into it."""
    claims = [msgspec.msgpack.decode(cell.value, type=Claim) for cell in tickets.values() if cell.value]
    claims.sort(key=lambda claim: -claim.number)
    return {checksum: claim.number for claim in claims for checksum in claim.checksums}


def _is_at_risk(claimed: dict[int, int], row: bytes, deleted_at: int) -> bool:
    return claimed.get(crc32(row), deleted_at) < deleted_at


def protect(gateway: Gateway, space: str, number: int, staged: Staged) -> None:
    """Adds tombstones and notes to a commit. Its predecessor must be in place, so that no earlier ticket can open."""
    if not staged.deletes and not staged.replaced:
        return
    claimed = _claimed(_read(gateway, _tickets_row(space)))
    notes = {FAMILY + row: REPLACED for row in staged.replaced if _is_at_risk(claimed, row, number)}
    for row in staged.deletes:
        if _is_at_risk(claimed, row, number):
            staged.deletes[row], staged.puts[row], notes[FAMILY + row] = RECORD_CELLS, {TOMBSTONE: b"1"}, DELETED
    if notes:
        staged.puts[_notes_row(space)] = notes


def _expire(gateway: Gateway, space: str) -> Stamped:
    """Removes the tickets that are too old or too many, and gives the open ones that remain."""
    row, kept = _tickets_row(space), Stamped()
    for name, cell in sorted(_read(gateway, row).items(), key=lambda each: -each[1].timestamp):
        age = time.time() - cell.timestamp / 1000
        if cell.value and age < OPEN_LIFE_SECONDS and len(kept) < MOST_OPEN:
            kept[name] = cell
        elif cell.value or age > CLOSED_LIFE_SECONDS:
            # The timestamp spares a ticket that has been opened in the same cell meanwhile.
            gateway.mutate(deleting({row: [name]}), cell.timestamp)
    return kept


def tidy(gateway: Gateway, space: str, in_place: int) -> None:
    """Repeats the noted deletions of the commits up to a number, and removes what is no longer needed."""
    claimed = _claimed(_expire(gateway, space))
    repeats: dict[int, Staged] = defaultdict(Staged)
    spent: dict[int, list[bytes]] = defaultdict(list)
    for name, note in _read(gateway, _notes_row(space)).items():
        row, number = name.removeprefix(FAMILY), note.timestamp
        if number > in_place:
            continue
        if not (is_at_risk := _is_at_risk(claimed, row, number)):
            spent[number].append(name)
        if note.value == DELETED:
            repeats[number].deletes[row] = RECORD_CELLS if is_at_risk else WHOLE_ROW
        else:
            repeats[number].replaced.append(row)
    for number, staged in repeats.items():
        for changes, timestamp in staged.deletions(number):
            gateway.mutate(changes, timestamp)
        for changes in calls(pieces(deleting({_notes_row(space): spent[number]}).items())):
            gateway.mutate(changes, number)
