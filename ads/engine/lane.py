"""Group commit: the jobs that queue up for a dataspace share one read and one commit."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from ads.engine.overlay import Overlay, has_value
from ads.model.errors import Error, Refusal
from ads.model.limits import MIB
from ads.storage import layout
from ads.storage.changes import Changes, encode_entry
from ads.storage.instance import READ_BYTES, Instance
from ads.storage.writer import CONTENTION_SECONDS, Writer, back_off, too_contended
from plugdb import Conflict, Record

T = TypeVar("T")
Records = dict[bytes, Record | None]

BATCH_KEYS = 2000
BATCH_BYTES = MIB
"""Checked before each item, so with the largest one on top a commit still fits the contract."""


class Outdated(Refusal):
    """The job was planned under a definition that no longer stands."""

    def __init__(self) -> None:
        super().__init__(Error.Unavailable, "the dataspace is being changed; it is safe to retry")


def too_late() -> Refusal:
    return Refusal(Error.DeadlineExceeded, "the request had not started by its deadline")


class NoRoom(Exception):
    """The job must wait for the next batch."""


class Job(ABC, Generic[T]):
    """Work on keys that are known beforehand. It may run more than once, so it changes only its overlay."""

    def __init__(self, service: str, generation: int, deadline: float | None) -> None:
        self.service = service
        self.generation = generation
        self.deadline = deadline
        self.value_keys: list[bytes] = []
        self.stamp_keys: list[bytes] = []
        """Keys whose values it does not need."""
        self.new_keys: list[bytes] = []
        """Those of its keys that it may create."""
        self.whole_bytes = 0
        """If it cannot run in parts: how much it may read."""
        self.done: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    @abstractmethod
    def run(self, overlay: Overlay, room: int, first: bool) -> T:
        """Raise NoRoom rather than pass `room` in weight or use a key that was not read, unless it is `first`."""

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class Lane:
    """Runs one batch at a time. A job never joins a batch that has begun to read."""

    def __init__(self, instance: Instance, space: str) -> None:
        self._instance = instance
        self._space = space
        self._writer = Writer(instance, space)
        self._queue: deque[Job[Any]] = deque()
        self._runner: asyncio.Task[None] | None = None

    def submit(self, job: Job[T]) -> asyncio.Future[T]:
        self._queue.append(job)
        self._runner = self._runner or asyncio.create_task(self._run())
        return job.done

    async def _run(self) -> None:
        try:
            while self._queue:
                jobs = self._take()
                try:
                    await self._serve(jobs)
                except Exception as error:
                    for job in jobs:
                        job.fail(error)
                    if isinstance(error, Refusal):
                        # Behind a hung backend, each further batch would sit out a timeout of its own.
                        while self._queue:
                            self._queue.popleft().fail(self._instance.unavailable())
                if self._queue:
                    await asyncio.sleep(0)  # An embedded backend reads without yielding.
        finally:
            self._runner = None

    def _take(self) -> list[Job[Any]]:
        jobs: list[Job[Any]] = []
        keys = 0
        while self._queue:
            job = self._queue[0]
            keys += len(job.value_keys) + len(job.stamp_keys)
            if jobs and keys > BATCH_KEYS:
                break
            self._queue.popleft()
            if job.deadline is not None and time.monotonic() >= job.deadline:
                job.fail(too_late())
            else:
                job.deadline = None
                jobs.append(job)
        return jobs

    async def _serve(self, jobs: list[Job[Any]]) -> None:
        """Answers the jobs, or moves them back to the queue."""
        give_up = time.monotonic() + CONTENTION_SECONDS
        conflicts = 0
        before: Records = {}
        while jobs:
            records = await self._read(jobs)
            if conflicts > 1:
                self._put_back(jobs, _contended(jobs, before, records))
            try:
                return await self._commit(jobs, records)
            except Conflict:
                if time.monotonic() > give_up:
                    raise too_contended() from None
                conflicts += 1
                before = records
                await back_off(conflicts)
        return None

    def _put_back(self, jobs: list[Job[Any]], later: list[Job[Any]]) -> None:
        self._queue.extendleft(reversed(later))
        leaving = set(later)
        jobs[:] = [job for job in jobs if job not in leaving]

    async def _read(self, jobs: list[Job[Any]]) -> Records:
        """Reads values as far as one budget goes, or as far as the first job needs if that cannot be split."""
        value_keys = dict.fromkeys([key for job in jobs for key in job.value_keys])
        stamp_keys = dict.fromkeys([key for job in jobs for key in job.stamp_keys])
        new_keys = [key for job in jobs for key in job.new_keys]
        if new_keys:
            stamp_keys[layout.FLOOR] = None
        records: Records = {}
        if stamp_keys or not value_keys:
            await self._read_into(records, [layout.GUARD, *stamp_keys], values=False)
        if value_keys:
            await self._read_into(records, value_keys if records else [layout.GUARD, *value_keys], values=True)
            for _ in range(jobs[0].whole_bytes // READ_BYTES):
                if not (unread := [key for key in jobs[0].value_keys if not has_value(records, key)]):
                    break
                await self._read_into(records, unread, values=True)
        if absent := [layout.TOMBSTONES + key for key in new_keys if records.get(key, True) is None]:
            await self._read_into(records, absent, values=False)
        return records

    async def _read_into(self, records: Records, keys: Iterable[bytes], *, values: bool) -> None:
        wanted = list(keys)
        records.update(zip(wanted, await self._instance.read(self._space, wanted, values=values), strict=False))

    async def _commit(self, jobs: list[Job[Any]], read: Records) -> None:
        guard = read[layout.GUARD]
        records = dict(read)
        writes: Records = {}
        changes: list[Changes] = []
        results: list[tuple[Job[Any], Any]] = []
        later: list[Job[Any]] = []
        now = layout.now_ms()
        room = BATCH_BYTES
        must_validate = False
        for job in jobs:
            overlay = Overlay(records, now)
            try:
                if not guard or guard.stamp > job.generation:
                    raise Outdated
                results.append((job, job.run(overlay, room, job is jobs[0])))
            except NoRoom:
                later.append(job)
                continue
            except Exception as error:
                results.append((job, error))
                continue
            must_validate = must_validate or job.whole_bytes > 0
            if overlay.writes:
                records.update(overlay.writes)
                writes.update(overlay.writes)
                room -= overlay.weight
            if overlay.changes:
                changes.append(Changes(job.service, now, overlay.changes))
        if later:
            self._put_back(jobs, later)
        if writes or must_validate:
            checks = {key: record.stamp if record else 0 for key, record in read.items()}
            await self._writer.commit(checks, writes, encode_entry(changes))
        for job, result in results:
            if isinstance(result, Exception):
                job.fail(result)
            elif not job.done.done():
                job.done.set_result(result)


def _contended(jobs: list[Job[Any]], before: Records, after: Records) -> list[Job[Any]]:
    """The jobs whose keys another node is changing, if there are others that they would hold up."""
    changed = {key for key, record in after.items() if before.get(key, record) != record}
    contended = [job for job in jobs if not changed.isdisjoint((*job.value_keys, *job.stamp_keys))]
    return contended if len(contended) < len(jobs) else []
