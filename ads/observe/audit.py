"""Records each admin change and each refusal as a JSON line, in a file that the workers share.

A change is first noted in a journal of its process, which that process keeps locked. A process that finds one
unlocked moves its unfinished changes to the record, so a crash cannot hide one.
"""

import asyncio
import fcntl
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from ads.model.commands import Command
from ads.model.dataspaces import full_name
from ads.model.deployments import Answer, Deployment, PackageView, PlanView
from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, MIB
from ads.model.rights import ADMIN, LEVELS, Rights, letters
from ads.model.views import DataspaceView, ServiceView


class Act(msgspec.Struct, omit_defaults=True):
    caller: str | None
    function: str
    result: str
    about: list[dict[str, object]] = []


def subjects(command: Command) -> list[dict[str, object]]:
    """Describes what a call asked for. An endpoint may hold a secret, so only the fact of its change is kept."""

    def spelt(rights: Rights) -> dict[str, object]:
        masks: dict[str, object] = {level: letters(getattr(rights, level)) for level in LEVELS}
        scopes = [{"table": each.table, "key": each.prefix, "data": letters(each.data)} for each in rights.scopes]
        return masks | {"scopes": scopes} if scopes else masks

    found: list[dict[str, object]] = [
        {
            "dataspace": full_name(spec.reference.name, spec.reference.owner),
            "private": spec.reference.private,
            "instance": spec.instance_id,
            "schema": spec.schema and spec.schema.version,
            "encrypted": spec.encrypted,
            "max-bytes": spec.max_bytes,
            "max-requests-per-second": spec.max_requests_per_second,
            "previous-values": spec.previous_values,
            "drop-data": spec.drop_data or None,
            "rights": {service: spelt(rights) for service, rights in spec.grants.items()} or None,
            "listeners": {key: listener.services for key, listener in spec.listeners.items()} or None,
        }
        for spec in command.dataspaces
    ]
    found += [
        {
            "service": spec.name,
            "endpoint": None if spec.endpoint is None else "changed",
            "schema-crud": None if spec.schema_crud is None else letters(spec.schema_crud),
            "dataspace-crud": None if spec.dataspace_crud is None else letters(spec.dataspace_crud),
            "overlap": None if spec.overlap_ms is None else spec.overlap_ms / 1000,
            "label": spec.label,
            "all-tokens": spec.all_tokens or None,
        }
        for spec in command.services
    ]
    found += [{"instance": instance_id} for instance_id in command.instance_ids]
    found += [{"package": str(name)} for name in command.packages]
    if command.deletes_data or command.is_dry_run:
        found.append({"delete-data": command.deletes_data or None, "dry-run": command.is_dry_run or None})
    return [{name: value for name, value in each.items() if value is not None} for each in found]


def outcomes(answers: Sequence[Answer]) -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    for each in answers:
        if isinstance(each, ServiceView):
            found.append({"service": each.service.name})
        elif isinstance(each, DataspaceView):
            found.append({"dataspace": full_name(each.name, each.owner), "instance": each.instance_id})
        elif isinstance(each, PackageView):
            found.append({"package": each.package.label, "digest": each.package.digest})
        elif isinstance(each, Deployment):
            found.append({"deployment": each.service})
        elif isinstance(each, PlanView):
            effects = [
                f"{it.subject}: {'endpoint changed' if it.kind == 'endpoint' else it.text}" for it in each.effects
            ]
            found.append({"plan": each.digest, "effects": effects})
    return found


log = logging.getLogger(__name__)

FILE_NAME = "audit.log"
JOURNALS = "audit.pending"
BURST = 1000
"""A caller's refusals are written up to this many at once, and then one a second, so a flood cannot fill the disk."""
REFUSAL_BYTES = KIB
CHANGE_BURST_BYTES = 64 * MIB
CHANGE_BYTES_PER_SECOND = 2 * KIB
"""No change may go unrecorded, so a service whose changes exceed this burst and rate has to wait."""
UNKNOWN = Error.OutcomeUnknown.name

Fields = dict[str, Any]
_decode_note = msgspec.json.Decoder(tuple[int, Fields | None]).decode


def _open(path: Path) -> FileIO:
    return FileIO(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600))


def _fields(act: Act, address: str | None) -> Fields:
    return {"time": datetime.now(UTC), "address": address, **msgspec.to_builtins(act)}


@contextmanager
def _else_logged(fields: Fields) -> Iterator[None]:
    """Logs a failed write and carries on, because an admin must be able to revoke a token while the disk is full."""
    try:
        yield
    except OSError as error:
        log.error("cannot write the audit record: %s", error.strerror, extra={"fields": {"audit": fields}})


class _Budgets:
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
        """Records the act as it stands after the block, or as it stands now if the process dies in the block."""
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
                    continue  # Another worker has just recovered this journal.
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
            # The journal gets the name that `recover` looks for only once it is locked.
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
        # The file is opened each time, so that it can be rotated by renaming it.
        with _else_logged(fields), _open(self._path) as file:
            file.write(msgspec.json.encode(fields) + b"\n")
            if sync:
                os.fsync(file)
