"""Jobs that share one read and one commit."""

import time
from collections.abc import Callable
from typing import Any

from ads.model.limits import MIB
from ads.operations.job import Job, NoRoom, Outdated
from ads.operations.overlay import Overlay, has_value
from ads.runtime.offload import Offloader, offloader_of
from ads.storage import layout
from ads.storage.instance import READ_BYTES
from ads.storage.layout import Changes, encode_entry
from ads.storage.writer import Writer, stamp_of
from plugdb import Record

Records = dict[bytes, Record | None]

BATCH_BYTES = MIB
"""Checked before each item, so with the largest one on top a commit still fits the contract."""
STALL_SECONDS = 0.05
"""Once a batch has waited so long for a service's costly jobs, that service's other jobs wait for a later one."""


class Batch:
    """One attempt: `read`, `run`, `commit`, `answer`."""

    def __init__(self, writer: Writer, jobs: list[Job[Any]]) -> None:
        self._writer = writer
        self._jobs = jobs
        self.records: Records = {}
        self._writes: Records = {}
        self._changes: list[Changes] = []
        self._results: list[tuple[Job[Any], Any]] = []
        self._must_validate = False
        self._writers: list[tuple[Job[Any], Records]] = []
        self.costly_services: set[str] = set()
        self._stalled_at = 0.0

    async def read(self) -> None:
        """Reads values as far as one budget goes, or as far as the first job needs if that cannot be split."""
        jobs, records, started = self._jobs, self.records, time.monotonic()
        value_keys: list[bytes] = []
        stamp_keys: list[bytes] = []
        new_keys: list[bytes] = []
        ledger_keys: set[bytes] = set()
        for job in jobs:
            value_keys += job.value_keys
            stamp_keys += job.stamp_keys
            new_keys += job.new_keys
            if job.ledger:
                ledger_keys.update(job.ledger.keys_for(job.written_keys))
        if new_keys:
            stamp_keys.append(layout.FLOOR)
        if ledger_keys:
            stamp_keys.append(layout.USAGE)
        if stamp_keys or not value_keys:
            await self._read([layout.GUARD, *dict.fromkeys(stamp_keys)], values=False)
        if value_keys:
            await self._read([layout.GUARD, *dict.fromkeys(value_keys)], values=True)
            for _ in range(jobs[0].whole_bytes // READ_BYTES):
                if not (unread := [key for key in jobs[0].value_keys if not has_value(records, key)]):
                    break
                await self._read([layout.GUARD, *unread], values=True)
        while ledger_keys and (unread := sorted(ledger_keys - records.keys())):
            await self._read(unread, values=True)
        if absent := {layout.TOMBSTONES + key for key in new_keys if records.get(key, True) is None}:
            await self._read(sorted(absent), values=False)
        # A read is no snapshot, so a slow one may have seen the guard before a move, and a key after the drop.
        if time.monotonic() - started > layout.KEPT_SECONDS / 2:
            await self._read([layout.GUARD], values=False)

    async def _read(self, keys: list[bytes], *, values: bool) -> None:
        found = await self._writer.instance.read(self._writer.space, keys, values=values)
        self.records.update(zip(keys, found, strict=False))

    async def run(self, on_stall: Callable[[], None]) -> list[Job[Any]]:
        """Returns the jobs for which there was no room or time. `on_stall` is called before it waits for a job."""
        records = dict(self.records)
        if floor := max([job.version_floor for job in self._jobs]):
            _raise_versions(records, floor)
        later = []
        now = self._now = layout.now_ms()
        room = BATCH_BYTES
        offloaders: dict[str, Offloader] = {}

        def before_wait() -> None:
            self._stalled_at = self._stalled_at or time.monotonic()
            self.costly_services.add(job.service)
            on_stall()

        def run_job() -> tuple[Overlay, Any]:
            fresh = Overlay(records, now, job.ledger)
            return fresh, job.run(fresh, room, job is self._jobs[0])

        for job in self._jobs:
            guard = records[layout.GUARD]
            try:
                if not guard or guard.stamp > job.generation:
                    raise Outdated
                if not job.may_be_costly:
                    overlay = Overlay(records, now, job.ledger)
                    result = job.run(overlay, room, job is self._jobs[0])
                elif job.service in self.costly_services and time.monotonic() > self._stalled_at + STALL_SECONDS:
                    raise NoRoom
                else:
                    offloader = offloaders.get(job.service) or offloaders.setdefault(
                        job.service, offloader_of(job.service)
                    )
                    overlay, result = await offloader.run(run_job, job.visit.cost if job.visit else 0, before_wait)
                self._results.append((job, result))
            except NoRoom:
                later.append(job)
                continue
            except Exception as error:
                self._results.append((job, error))
                continue
            if job.whole_bytes:
                self._must_validate = True
            if overlay.writes:
                if guard.stamp < job.generation:
                    overlay.writes[layout.GUARD] = Record(job.generation)
                records.update(overlay.writes)
                self._writes.update(overlay.writes)
                self._writers.append((job, overlay.writes))
            room -= overlay.weight
            if overlay.changes:
                self._changes.append(Changes(job.service, overlay.changes))
        return later

    async def commit(self) -> None:
        """Raises Conflict if anything that was read has changed."""
        if self._writes or self._changes or self._must_validate:
            checks = {key: 0 if record is None else record.stamp for key, record in self.records.items()}
            await self._writer.commit(checks, self._writes, encode_entry(self._now, self._changes))

    def answer(self) -> None:
        for job, result in self._results:
            if isinstance(result, Exception):
                job.fail(result)
            elif not job.done.done():
                job.done.set_result(result)

    def adding_data(self) -> list[Job[Any]]:
        return [job for job, writes in self._writers if layout.adds_data(writes)]

    def touching_changes_since(self, before: "Batch") -> list[Job[Any]]:
        changed = {key for key, record in self.records.items() if before.records.get(key, record) != record}
        return [job for job in self._jobs if not changed.isdisjoint((*job.value_keys, *job.stamp_keys))]


def _raise_versions(records: Records, floor: int) -> None:
    """Jobs see the raised versions, while the commit still checks the stored stamps."""
    for key, record in records.items():
        if record and record.stamp < floor and key.startswith((layout.ENTRIES, layout.ROWS)):
            records[key] = Record(floor, record.expires, record.value)
    if layout.FLOOR in records:
        records[layout.FLOOR] = Record(max(floor, stamp_of(records[layout.FLOOR])))
