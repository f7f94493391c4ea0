"""Makes commits atomic in HBase, whose only atomic check is on one cell.

A commit stages its cells in a row of their own, then swaps the space's *commit pointer* to name that row. That swap
is the commit. A *replay* then applies the cells and deletes the staged row. Whoever finds a pointer whose staged row
is still there replays it first. The commit's number is the cells' timestamp, so a replay, however late, never hides
a later write. `intents.py` keeps it from undoing a later deletion.
"""

import secrets
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import msgspec

from plugdb import OutcomeUnknown, Unavailable, pack
from plugdb.plugins.hbase import intents
from plugdb.plugins.hbase.cells import WHOLE_ROW, meta_row, pointer_row
from plugdb.plugins.hbase.gateway import Gateway, calls, deleting, pieces
from plugdb.plugins.hbase.intents import Intent
from plugdb.plugins.hbase.replay import Replay
from plugdb.plugins.hbase.staging import STAGED_LOG, CommitPointer, Staged, from_parts

POINTER = b"m:turn"
REPAIR_SECONDS = 60
LATE_SECONDS = 1
"""A replay that took longer may have come after a compaction, so a repair follows it at once."""
BACKGROUND_THREADS = 2


def decode_pointer(packed: bytes | None) -> CommitPointer:
    return msgspec.msgpack.decode(packed, type=CommitPointer) if packed else CommitPointer()


class Committer:
    def __init__(self, gateway: Gateway, wait_seconds: float) -> None:
        """A call waits up to `wait_seconds` for another thread's replay."""
        self._gateway = gateway
        self._wait_seconds = wait_seconds
        self._applied: dict[str, CommitPointer] = {}
        self._replays: dict[str, Replay] = {}
        """Only unfinished replays are kept."""
        self._finishing: dict[str, Future[None]] = {}
        self._repair_at: dict[str, float] = {}
        self._free_intents: deque[bytes] = deque()
        self._background = ThreadPoolExecutor(BACKGROUND_THREADS, "HBaseReplay")
        self._stop = threading.Event()

    def close(self) -> None:
        self._stop.set()
        self._background.shutdown(cancel_futures=True)

    def drop(self, space: str) -> bool:
        """Remove some of a space, and say whether nothing was left."""
        for known in (self._applied, self._replays, self._finishing, self._repair_at):
            known.pop(space, None)
        # "!" and "/" are the only characters below "0" that follow a space's name.
        return not self._gateway.delete_some(meta_row(space, b""), space.encode() + b"0", WHOLE_ROW)

    def last_known(self, space: str) -> CommitPointer | None:
        """Return a pointer whose commit is fully applied, and which is likely to be the current one."""
        return None if space in self._replays else self._applied.get(space)

    def _current(self, space: str) -> CommitPointer:
        return decode_pointer(self._gateway.get_row(pointer_row(space), [POINTER]).get(POINTER))

    def catch_up(self, space: str, *, fully: bool = False) -> CommitPointer:
        """Return the current pointer once its records can be read. The next commit needs it `fully` applied."""
        pointer = self._current(space)
        replay = self._replays.get(space)
        if not replay or replay.pointer != pointer:
            replay = self._join(space, pointer) if pointer.number and pointer != self._applied.get(space) else None
        if replay:
            self._run(space, replay, fully)
        else:
            self._set_applied(space, pointer)
        return pointer

    def _join(self, space: str, pointer: CommitPointer) -> Replay | None:
        """Start a replay of another writer's commit, unless that is applied already."""
        row = pointer.staged_row(space)
        if not (cells := self._gateway.get_row(row)):
            return None
        staged = from_parts(cells)
        intent = Intent(space, pointer.number, staged, self._free_intents)
        self._gateway.mutate(intent.opening)
        # Once the row has gone, the next commit may have looked for intents before this one was there.
        if self._gateway.exists(row):
            replay = self._replays[space] = Replay(self._gateway, space, pointer, staged, cells.get(STAGED_LOG), intent)
            return replay
        self._gateway.mutate(intent.closing)
        intent.recycle()
        return None

    def _run(self, space: str, replay: Replay, fully: bool) -> None:
        replay.write_records(self._wait_seconds)
        if fully or not replay.is_long:
            self._finish(space, replay)
        elif (finishing := self._finishing.get(space)) is None or finishing.done():
            self._finishing[space] = self._background.submit(self._finish, space, replay)

    def _finish(self, space: str, replay: Replay) -> None:
        replay.finish(self._wait_seconds, self._stop)
        self._set_applied(space, replay.pointer)
        if time.monotonic() - replay.intent.made_at > LATE_SECONDS:
            if (current := self._current(space)).number:
                is_staged = self._gateway.exists(current.staged_row(space))
                intents.repair(self._gateway, space, current.number - is_staged)
            else:
                while not self.drop(space):  # The space was dropped meanwhile.
                    pass

    def _set_applied(self, space: str, pointer: CommitPointer) -> None:
        self._applied[space] = pointer
        if (replay := self._replays.get(space)) and replay.pointer.number <= pointer.number:
            self._replays.pop(space, None)
        now = time.monotonic()
        if self._repair_at.setdefault(space, now + REPAIR_SECONDS) <= now:
            self._repair_at[space] = now + REPAIR_SECONDS
            intents.repair(self._gateway, space, pointer.number)

    def try_commit(self, space: str, last: CommitPointer, staged: Staged, log: bytes | None) -> bool:
        """Commit and return True, unless another commit has followed `last`, which must be fully applied."""
        number = last.number + 1
        pointer = CommitPointer(number, last.log_head if log is None else number, secrets.token_hex(12).encode())
        row = pointer.staged_row(space)
        intents.protect(self._gateway, space, number, staged)
        intent = Intent(space, number, staged, self._free_intents)
        cells = staged.to_parts() | ({} if log is None else {STAGED_LOG: log})
        for changes in calls([*pieces([(row, cells)]), *intent.opening.items()]):
            self._gateway.mutate(changes)
        try:
            if not self._gateway.check_and_put(
                pointer_row(space), POINTER, pack(last) if last.number else None, pack(pointer)
            ):
                # The gateway retries by itself, so it can lose to its own first try. Then the row gets replayed.
                has_landed = self.catch_up(space) == pointer or not self._gateway.exists(row)
                self._gateway.mutate({**intent.closing, **({} if has_landed else deleting({row: WHOLE_ROW[:1]}))})
                intent.recycle()
                return has_landed
        except Unavailable as error:
            raise OutcomeUnknown(str(error)) from error
        replay = self._replays[space] = Replay(self._gateway, space, pointer, staged, log, intent)
        with suppress(Unavailable):  # The commit has landed, and the next call will apply it.
            self._run(space, replay, fully=False)
        return True
