"""Commits over HBase, whose only atomic check is on one cell.

A commit stages its cells in a row of their own, then swaps the space's *turn* cell to point at them. That swap
is the commit. A *replay* then copies the cells into place and deletes the staged row. Whoever finds a turn whose
staged row is still there replays it first. The turn's number is the cells' timestamp, so a replay, however late,
never hides a later write. `tickets.py` keeps it from undoing a later deletion.
"""

import secrets
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import msgspec

from plugdb import OutcomeUnknown, Unavailable, pack
from plugdb.plugins.hbase import tickets
from plugdb.plugins.hbase.cells import WHOLE_ROW, own_row
from plugdb.plugins.hbase.gateway import Gateway, calls, deleting, pieces
from plugdb.plugins.hbase.replay import Replay
from plugdb.plugins.hbase.staging import STAGED_LOG, Staged, Turn, from_parts
from plugdb.plugins.hbase.tickets import Ticket

TURN = b"m:turn"
TIDY_SECONDS = 60
LATE_SECONDS = 1
"""A replay that took longer may have come after a compaction, so it is tidied up after at once."""
BACKGROUND_THREADS = 2


def decode_turn(packed: bytes | None) -> Turn:
    return msgspec.msgpack.decode(packed, type=Turn) if packed else Turn()


class Turns:
    def __init__(self, gateway: Gateway, patience: float) -> None:
        """`patience` is how many seconds a call waits for another thread's replay."""
        self._gateway = gateway
        self._patience = patience
        self._in_place: dict[str, Turn] = {}
        self._replays: dict[str, Replay] = {}
        """The unfinished ones."""
        self._finishing: dict[str, Future[None]] = {}
        self._tidy_at: dict[str, float] = {}
        self._free_tickets: deque[bytes] = deque()
        self._background = ThreadPoolExecutor(BACKGROUND_THREADS, "HBaseReplay")
        self._stop = threading.Event()

    def close(self) -> None:
        self._stop.set()
        self._background.shutdown(cancel_futures=True)

    def drop(self, space: str) -> bool:
        """Removes some of a space, and says whether nothing was left."""
        for known in (self._in_place, self._replays, self._finishing, self._tidy_at):
            known.pop(space, None)
        # "!" and "/" are the only characters below "0" that follow a space's name.
        return not self._gateway.delete_some(own_row(space, b""), space.encode() + b"0", WHOLE_ROW)

    def last_known(self, space: str) -> Turn | None:
        """A turn that is wholly in place, and likely to be the current one."""
        return None if space in self._replays else self._in_place.get(space)

    def _current(self, space: str) -> Turn:
        return decode_turn(self._gateway.get_row(own_row(space, b"turn"), [TURN]).get(TURN))

    def settle(self, space: str, *, wholly: bool = False) -> Turn:
        """The current turn, once its records can be read. The next turn needs it `wholly` in place."""
        turn = self._current(space)
        replay = self._replays.get(space)
        if not replay or replay.turn != turn:
            replay = self._join(space, turn) if turn.number and turn != self._in_place.get(space) else None
        if replay:
            self._run(space, replay, wholly)
        else:
            self._note_in_place(space, turn)
        return turn

    def _join(self, space: str, turn: Turn) -> Replay | None:
        """Starts a replay of another writer's commit, unless that is in place already."""
        row = turn.staged_row(space)
        if not (cells := self._gateway.get_row(row)):
            return None
        staged = from_parts(cells)
        ticket = Ticket(space, turn.number, staged, self._free_tickets)
        self._gateway.mutate(ticket.opening)
        # Once the row has gone, the next commit may have looked for tickets before this one was there.
        if self._gateway.exists(row):
            replay = self._replays[space] = Replay(self._gateway, space, turn, staged, cells.get(STAGED_LOG), ticket)
            return replay
        self._gateway.mutate(ticket.closing)
        ticket.recycle()
        return None

    def _run(self, space: str, replay: Replay, wholly: bool) -> None:
        replay.write_records(self._patience)
        if wholly or not replay.is_long:
            self._finish(space, replay)
        elif (finishing := self._finishing.get(space)) is None or finishing.done():
            self._finishing[space] = self._background.submit(self._finish, space, replay)

    def _finish(self, space: str, replay: Replay) -> None:
        replay.finish(self._patience, self._stop)
        self._note_in_place(space, replay.turn)
        if time.monotonic() - replay.ticket.made_at > LATE_SECONDS:
            if (current := self._current(space)).number:
                is_staged = self._gateway.exists(current.staged_row(space))
                tickets.tidy(self._gateway, space, current.number - is_staged)
            else:
                while not self.drop(space):  # The space was dropped meanwhile.
                    pass

    def _note_in_place(self, space: str, turn: Turn) -> None:
        self._in_place[space] = turn
        if (replay := self._replays.get(space)) and replay.turn.number <= turn.number:
            self._replays.pop(space, None)
        now = time.monotonic()
        if self._tidy_at.setdefault(space, now + TIDY_SECONDS) <= now:
            self._tidy_at[space] = now + TIDY_SECONDS
            tickets.tidy(self._gateway, space, turn.number)

    def take(self, space: str, last: Turn, staged: Staged, log: bytes | None) -> bool:
        """Commits, unless the turn after `last` has been taken. `last` must be wholly in place."""
        number = last.number + 1
        turn = Turn(number, last.log_head if log is None else number, secrets.token_hex(12).encode())
        row = turn.staged_row(space)
        tickets.protect(self._gateway, space, number, staged)
        ticket = Ticket(space, number, staged, self._free_tickets)
        cells = staged.to_parts() | ({} if log is None else {STAGED_LOG: log})
        for changes in calls([*pieces([(row, cells)]), *ticket.opening.items()]):
            self._gateway.mutate(changes)
        try:
            if not self._gateway.swap(own_row(space, b"turn"), TURN, pack(last) if last.number else None, pack(turn)):
                # The gateway retries by itself, so it can lose to its own first try. Then the row gets replayed.
                has_landed = self.settle(space) == turn or not self._gateway.exists(row)
                self._gateway.mutate({**ticket.closing, **({} if has_landed else deleting({row: WHOLE_ROW[:1]}))})
                ticket.recycle()
                return has_landed
        except Unavailable as error:
            raise OutcomeUnknown(str(error)) from error
        replay = self._replays[space] = Replay(self._gateway, space, turn, staged, log, ticket)
        with suppress(Unavailable):  # It has landed, and the next call will put it in place.
            self._run(space, replay, wholly=False)
        return True
