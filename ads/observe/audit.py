"""The audit record: each admin change and each refusal, as JSON lines in a file that the workers share.

A change is first noted in a journal of its process, which that process keeps locked. Whoever finds a journal
unlocked moves its unfinished changes to the record, so a crash cannot hide one.
"""

import asyncio
import fcntl
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, MIB
from ads.model.rights import ADMIN
from ads.observe.acts import Act

log = logging.getLogger(__name__)

FILE_NAME = "audit.log"
JOURNALS = "audit.pending"
BURST = 1000
"""So many refusals of one caller are written at once, and then one a second, so a flood cannot fill the disk."""
REFUSAL_BYTES = KIB
"""A longer refusal counts as several."""
CHANGE_BURST_BYTES = 64 * MIB
CHANGE_BYTES_PER_SECOND = 2 * KIB
"""No change may go unrecorded, so a service whose changes pass these two has to wait."""
UNKNOWN = Error.OutcomeUnknown.name

Fields = dict[str, Any]
_decode_note = msgspec.json.Decoder(tuple[int, Fields | None]).decode


def _open(path: Path) -> FileIO:
    return FileIO(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600))


def _fields(act: Act, address: str | None) -> Fields:
    return {"time": datetime.now(UTC), "address": address, **msgspec.to_builtins(act)}


@contextmanager
def _else_logged(fields: Fields) -> Iterator[None]:
    """An admin must be able to revoke a token while the disk is full."""
    try:
        yield
    except OSError as error:
        log.error("cannot write the audit record: %s", error.strerror, extra={"fields": {"audit": fields}})


class _Budgets:
    """A token bucket of bytes for each caller."""

    def __init__(self, burst: int, per_second: int) -> None:
        self._burst, self._per_second = burst, per_second
        self._spent_until: dict[str | None, float] = {}

    def admit(self, caller: str | None, size: int) -> bool:
        now = time.monotonic()
        spent_until = max(self._spent_until.get(caller, now), now)
        if has_room := spent_until < now + self._burst / self._per_second:
            self._spent_until[caller] = spent_until + size / self._per_second
        return has_room


class Audit:
    def __init__(self, data_dir: Path) -> None:
        self._path, self._journals = data_dir / FILE_NAME, data_dir / JOURNALS
        self._refusals = _Budgets(BURST * REFUSAL_BYTES, REFUSAL_BYTES)
        self._changes = _Budgets(CHANGE_BURST_BYTES, CHANGE_BYTES_PER_SECOND)
        self._left_out: dict[str | None, int] = {}
        self._journal: FileIO | None = None
        self._numbers = count()
        self._under_way = 0

    def record(self, act: Act, address: str | None) -> None:
        if fields := self._admitted(act, address):
            self._write(fields, sync=False)

    @asynccontextmanager
    async def recording(self, act: Act, address: str | None) -> AsyncIterator[None]:
        """Around a change. Records the act as it stands afterwards, or as it stands now if the process dies."""
        number, fields = next(self._numbers), _fields(act, address)
        if act.caller != ADMIN.name and not self._changes.admit(act.caller, len(msgspec.json.encode(fields))):
            raise Refusal(Error.RateLimited, "this service has made too many admin changes; retry more slowly")
        self._under_way += 1
        try:
            with _else_logged(fields):
                await asyncio.to_thread(os.fsync, self._note(number, fields))
            yield
        finally:
            try:
                if outcome := self._admitted(act, address):
                    await asyncio.shield(asyncio.to_thread(self._write, outcome, sync=True))
            finally:
                self._under_way -= 1
                with suppress(OSError):
                    journal = self._note(number, None)
                    if not self._under_way:
                        journal.truncate(0)

    def recover(self) -> None:
        for path in self._journals.glob("*.jsonl"):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not path.exists():
                    continue  # Another worker has just seen to it.
                notes: dict[int, Fields | None] = {}
                for line in file:
                    with suppress(msgspec.DecodeError):
                        notes.update([_decode_note(line)])
                for fields in filter(None, notes.values()):
                    self._write(fields, sync=True)
                path.unlink()

    def close(self) -> None:
        if journal := self._journal:
            self._journal = None
            journal.close()
            self.recover()

    def _note(self, number: int, fields: Fields | None) -> FileIO:
        if not self._journal:
            self._journals.mkdir(0o700, exist_ok=True)
            # It gets the name that `recover` looks for only once it is locked.
            journal = _open(draft := self._journals / secrets.token_hex(8))
            fcntl.flock(journal, fcntl.LOCK_EX)
            draft.rename(draft.with_suffix(".jsonl"))
            self._journal = journal
        self._journal.write(msgspec.json.encode((number, fields)) + b"\n")
        return self._journal

    def _admitted(self, act: Act, address: str | None) -> Fields | None:
        fields = _fields(act, address)
        if act.result not in ("ok", UNKNOWN):
            if not self._refusals.admit(act.caller, max(REFUSAL_BYTES, len(msgspec.json.encode(fields)))):
                self._left_out[act.caller] = self._left_out.get(act.caller, 0) + 1
                return None
            if left_out := self._left_out.pop(act.caller, 0):
                fields["refusals-left-out"] = left_out
        return fields

    def _write(self, fields: Fields, *, sync: bool) -> None:
        # Opened each time, so that the file can be rotated by renaming it.
        with _else_logged(fields), _open(self._path) as file:
            file.write(msgspec.json.encode(fields) + b"\n")
            if sync:
                os.fsync(file)
