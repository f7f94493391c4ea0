"""The contract over HBase, whose only atomic check is on one cell.

A commit stages its cells in a row of their own, then swaps the space's *turn* cell to point at them. That swap
is the commit. The cells are then copied into place and the staged row is deleted. Whoever finds a turn whose
staged row is still there does that copying first. The turn's number is the cells' timestamp, so a repeat, however
late, never hides a later write.

Rows are `SPACE/KEY` for records, and `SPACE!turn`, `SPACE!staged/ID` and `SPACE!log/POSITION` for the rest.
"""

import random
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from plugdb import Commit, Conflict, LogPage, OutcomeUnknown, Page, Record, Unavailable, count_within, pack
from plugdb.plugins.hbase.cells import HEAD, Head, decode_head, to_cells, to_record
from plugdb.plugins.hbase.gateway import Cells, Gateway

TURN, TRIMMED, STAGED, STAGED_LOG = b"m:turn", b"m:trimmed", b"m:staged", b"m:log"
WHOLE_ROW = (b"m", b"c")
PAGE_ROWS = 1000


class Turn(msgspec.Struct, frozen=True, array_like=True):
    number: int = 0
    log_head: int = 0
    staged_id: bytes = b""


class Staged(msgspec.Struct, array_like=True):
    puts: dict[bytes, Cells]
    deletes: dict[bytes, Sequence[bytes]]


def _turn(marks: Cells) -> Turn:
    return msgspec.msgpack.decode(marks[TURN], type=Turn) if TURN in marks else Turn()


def _row(space: str, key: bytes) -> bytes:
    return space.encode() + b"/" + key


def _own_row(space: str, name: bytes) -> bytes:
    return space.encode() + b"!" + name


def _log_row(space: str, position: int) -> bytes:
    return _own_row(space, b"log/%020d" % position)


class HBaseStore:
    def __init__(self, gateway: Gateway, timeout: float) -> None:
        self._gateway = gateway
        self._timeout = timeout
        self._applied: dict[str, Turn] = {}
        """For each space, a turn that is known to be in place."""

    def close(self) -> None:
        self._gateway.close()

    def _marks(self, space: str) -> Cells:
        row = _own_row(space, b"turn")
        return self._gateway.get([row], [TURN, TRIMMED]).get(row, {})

    def _settle(self, space: str) -> Turn:
        """The current turn, once its cells are in place."""
        turn = _turn(self._marks(space))
        if turn.number and turn != self._applied.get(space):
            row = _own_row(space, b"staged/" + turn.staged_id)
            if cells := self._gateway.get([row], None).get(row):
                self._apply(space, turn, msgspec.msgpack.decode(cells[STAGED], type=Staged), cells.get(STAGED_LOG))
        self._applied[space] = turn
        return turn

    def _apply(self, space: str, turn: Turn, staged: Staged, log: bytes | None) -> None:
        logged = {} if log is None else {_log_row(space, turn.number): to_cells(Record(1, 0, log))}
        self._gateway.put(staged.puts | logged, turn.number)
        self._gateway.delete(staged.deletes, turn.number)
        self._gateway.delete({_own_row(space, b"staged/" + turn.staged_id): WHOLE_ROW[:1]})

    def _heads(self, rows: Sequence[bytes]) -> dict[bytes, Head]:
        return {row: decode_head(cells[HEAD]) for row, cells in self._gateway.get(rows, [HEAD]).items()}

    def _records(self, heads: Sequence[tuple[bytes, Head | None]], *, values: bool, budget: int) -> list[Record | None]:
        if not values:
            return [Record(head.stamp, head.expires) if head else None for _, head in heads]
        heads = heads[: count_within([head.size if head else 0 for _, head in heads], budget)]
        whole = self._gateway.get([row for row, head in heads if head and head.inline is None], None)
        records = []
        for row, head in heads:
            cells = whole.get(row, {})
            if head and head.inline is None:  # It may have changed between the two reads.
                head = decode_head(cells[HEAD]) if HEAD in cells else None
            records.append(to_record(head, cells) if head else None)
        return records

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        self._settle(space)
        rows = [_row(space, key) for key in keys]
        heads = self._heads(rows)
        return self._records([(row, heads.get(row)) for row in rows], values=values, budget=budget)

    def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        self._settle(space)
        page = self._page(_row(space, start), _row(space, stop), reverse, limit, values, budget)
        return Page([(row[len(space) + 1 :], record) for row, record in page.rows], page.more)

    def _page(self, low: bytes, high: bytes, reverse: bool, limit: int, values: bool, budget: int) -> Page:
        while low < high:
            # Backwards, the bounds that HBase includes are the wrong ones, so ask for a little more.
            first, last = (high, low[:-1]) if reverse else (low, high)
            found = self._gateway.scan(first, last, [HEAD], limit + 1, reverse=reverse)
            heads = [(row, decode_head(cells[HEAD])) for row, cells in found if low <= row < high][:limit]
            records = self._records(heads, values=values, budget=budget)
            rows = [(row, record) for (row, _), record in zip(heads, records, strict=False) if record]
            more = len(heads) == limit or len(records) < len(heads)
            if rows or not more:
                return Page(rows, more)
        return Page([], more=False)

    def commit(self, space: str, commit: Commit) -> None:
        give_up = time.monotonic() + self._timeout
        turn = self._applied.get(space) or self._settle(space)
        rows = {key: _row(space, key) for key in (*commit.checks, *commit.writes)}
        while time.monotonic() < give_up:
            heads = self._heads(list(rows.values()))
            holds = all(
                (heads[rows[key]].stamp if rows[key] in heads else 0) == stamp for key, stamp in commit.checks.items()
            )
            if holds and (commit.writes or commit.log is not None):
                if self._take_turn(space, turn, _staged(commit, rows, heads), commit.log):
                    return
                time.sleep(random.uniform(0, 0.002))
                turn = self._settle(space)
            elif turn != (turn := self._settle(space)):
                continue  # The stamps were not of one moment.
            elif holds:
                return
            else:
                raise Conflict
        raise Unavailable("other nodes keep taking the turn")

    def _take_turn(self, space: str, last: Turn, staged: Staged, log: bytes | None) -> bool:
        turn = Turn(last.number + 1, last.log_head if log is None else last.number + 1, secrets.token_hex(12).encode())
        row = _own_row(space, b"staged/" + turn.staged_id)
        self._gateway.put({row: {STAGED: pack(staged)} | ({} if log is None else {STAGED_LOG: log})})
        try:
            if not self._gateway.swap(_own_row(space, b"turn"), TURN, pack(last) if last.number else None, pack(turn)):
                # The gateway retries by itself, so it can lose to its own first try. Then the row gets applied.
                self._settle(space)
                if not self._gateway.scan(row, row + b"\0", [STAGED], 1, bare=True):
                    return True
                self._gateway.delete({row: WHOLE_ROW[:1]})
                return False
        except Unavailable as error:
            raise OutcomeUnknown(str(error)) from error
        with suppress(Unavailable):  # It has landed, and the next call will put it in place.
            self._apply(space, turn, staged, log)
            self._applied[space] = turn
        return True

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        head = self._settle(space).log_head
        rows = []
        if limit and after < head:
            rows = self._page(_log_row(space, after + 1), _log_row(space, head + 1), False, limit, True, budget).rows
        # The mark is written before entries go, so it is read after them.
        trimmed = int(self._marks(space).get(TRIMMED, 0))
        return LogPage([(int(row[-20:]), record.value) for row, record in rows], max(head, trimmed), trimmed)

    def log_heads(self, spaces: Sequence[str]) -> list[int]:
        rows = [_own_row(space, b"turn") for space in spaces]
        found = self._gateway.get(rows, [TURN])
        return [_turn(found.get(row, {})).log_head for row in rows]

    def trim_log(self, space: str, through: int) -> None:
        # From the old mark, so as not to scan what is deleted already. The timestamp keeps it from going back.
        start = int(self._marks(space).get(TRIMMED, 0))
        self._gateway.put({_own_row(space, b"turn"): {TRIMMED: b"%d" % through}}, through)
        while start < through and self._delete_some(_log_row(space, start + 1), _log_row(space, through + 1)):
            pass

    def drop(self, space: str) -> bool:
        self._applied.pop(space, None)
        # "!" and "/" are the only characters below "0" that follow a space's name.
        return not self._delete_some(_own_row(space, b""), space.encode() + b"0")

    def _delete_some(self, start: bytes, stop: bytes) -> bool:
        found = self._gateway.scan(start, stop, [b"m"], PAGE_ROWS, bare=True)
        self._gateway.delete({row: WHOLE_ROW for row, _ in found})
        return bool(found)


def _staged(commit: Commit, rows: dict[bytes, bytes], heads: dict[bytes, Head]) -> Staged:
    staged = Staged({}, {})
    for key, record in commit.writes.items():
        row, old = rows[key], heads.get(rows[key])
        if record:
            cells = staged.puts[row] = to_cells(record)
            if old and (left_over := old.other_cells() - cells.keys()):
                staged.deletes[row] = list(left_over)
        elif old:
            staged.deletes[row] = WHOLE_ROW
    return staged
