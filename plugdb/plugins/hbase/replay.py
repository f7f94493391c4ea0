"""Applies one staged commit, call by call. After a failure it goes on where it stopped."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

from plugdb import Unavailable
from plugdb.plugins.hbase.cells import WHOLE_ROW, log_row
from plugdb.plugins.hbase.gateway import Gateway, deleting
from plugdb.plugins.hbase.intents import Intent
from plugdb.plugins.hbase.staging import Call, CommitPointer, Staged, log_cells


class Calls:
    """Each call is built only when it is next, and is kept until it has succeeded."""

    def __init__(self, calls: Iterator[Call]) -> None:
        self._calls = calls
        self.next = next(calls, None)

    def advance(self) -> None:
        self.next = next(self._calls, None)


class Replay:
    def __init__(
        self, gateway: Gateway, space: str, pointer: CommitPointer, staged: Staged, log: bytes | None, intent: Intent
    ) -> None:
        """The intent must have been opened while the staged row was still there."""
        self.pointer = pointer
        self.intent = intent
        self._is_done = False
        self._gateway = gateway
        self._staged_row = pointer.staged_row(space)
        self._records = Calls(staged.record_calls(pointer.number, log_cells(log_row(space, pointer.number), log)))
        columns = staged.column_calls(pointer.number)
        first = list(islice(columns, 2))
        self.is_long = len(first) > 1
        """A replay is long if writing its wide rows' columns takes several calls."""
        self._columns = Calls(chain(first, columns))
        self._is_in_doubt = False
        self._records_lock, self._columns_lock = threading.Lock(), threading.Lock()

    def write_records(self, wait_seconds: float) -> None:
        with _held(self._records_lock, wait_seconds):
            while self._send_next(self._records):
                pass

    def finish(self, wait_seconds: float, stop: threading.Event) -> None:
        """Write the wide rows' columns, and delete the staged row. Call this after `write_records`."""
        with _held(self._columns_lock, wait_seconds):
            while self._send_next(self._columns):
                if stop.is_set():
                    raise Unavailable("the HBase plugin is closing")
                if self.is_long and not self._gateway.exists(self._staged_row):
                    break  # Another node has finished the replay.
            if not self._is_done:
                removal = deleting({self._staged_row: WHOLE_ROW[:1]})
                # A call that got no answer may still land at any time, and then the intent must stay open.
                was_in_doubt, self._is_in_doubt = self._is_in_doubt, True
                self._gateway.mutate(removal if was_in_doubt else {**removal, **self.intent.closing})
                if not was_in_doubt:
                    self.intent.recycle()
                self._is_done = True

    def _send_next(self, calls: Calls) -> bool:
        if self._is_done or not calls.next:
            return False
        try:
            self._gateway.mutate(*calls.next)
        except Unavailable:
            self._is_in_doubt = True
            raise
        calls.advance()
        return True


@contextmanager
def _held(lock: "threading.Lock", seconds: float) -> Iterator[None]:
    if not lock.acquire(timeout=max(seconds, 0)):
        raise Unavailable("HBase is still putting the dataspace's last commit in place")
    try:
        yield
    finally:
        lock.release()
