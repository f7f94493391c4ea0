"""Group commit: a dataspace's queue of jobs, served a batch at a time."""

import asyncio
import time
from collections import deque
from typing import Any, TypeVar

from msgspec import Struct

from ads.engine.batch import Batch
from ads.engine.job import Job, too_late
from ads.model.errors import Refusal
from ads.storage.instance import Instance
from ads.storage.writer import CONTENTION_SECONDS, Writer, back_off, too_contended
from plugdb import Conflict

T = TypeVar("T")

BATCH_KEYS = 4000
OVERLAP_KEYS = 2000
"""With this much waiting, the next batch is worked out while the last one commits. Less is better left to grow."""


class Flight(Struct):
    batch: Batch

    landed: asyncio.Future[bool]
    """Set once its jobs are dealt with: whether it was by this very attempt."""


class Lane:
    """A job never joins a batch that has begun to read, and batches commit in turn."""

    def __init__(self, instance: Instance, space: str) -> None:
        self._writer = Writer(instance, space)
        self._queue: deque[Job[Any]] = deque()
        self._queued_keys = 0
        self._preparing = False
        self._flight: Flight | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, job: Job[T]) -> asyncio.Future[T]:
        self._queue.append(job)
        self._queued_keys += job.count_keys()
        if not self._preparing:
            self._start_next()
        return job.done

    def _start_next(self) -> None:
        if self._queue and not self._preparing and (not self._flight or self._queued_keys >= OVERLAP_KEYS):
            self._preparing = True
            task = asyncio.create_task(self._serve())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self) -> None:
        jobs = self._take()
        flight = None
        landed = False
        try:
            if not jobs:
                return
            ahead = self._flight
            batch = await self._prepare(jobs, ahead.batch if ahead else None)
            if ahead and not await ahead.landed:
                batch = await self._prepare(jobs)
            loop = asyncio.get_running_loop()
            flight = self._flight = Flight(batch, loop.create_future())
            self._preparing = False
            if self._queue:
                loop.call_soon(self._start_next)  # After this commit is on its way.
            landed = await self._commit(jobs, batch)
        except Exception as error:
            for job in jobs:
                job.fail(error)
            if isinstance(error, Refusal):
                # Behind a hung backend, each further batch would sit out a timeout of its own.
                self._queued_keys = 0
                while self._queue:
                    self._queue.popleft().fail(self._writer.instance.unavailable())
        finally:
            if flight:
                self._flight = None
                flight.landed.set_result(landed)
            else:
                self._preparing = False
            self._start_next()

    def _take(self) -> list[Job[Any]]:
        jobs: list[Job[Any]] = []
        room = BATCH_KEYS
        while self._queue and ((keys := self._queue[0].count_keys()) <= room or not jobs):
            job = self._queue.popleft()
            self._queued_keys -= keys
            if job.deadline is not None and time.monotonic() >= job.deadline:
                job.fail(too_late())
            else:
                job.deadline = None
                jobs.append(job)
                room -= keys
        return jobs

    async def _prepare(self, jobs: list[Job[Any]], ahead: Batch | None = None) -> Batch:
        """Moves the jobs that do not fit from `jobs` back to the queue."""
        batch = Batch(self._writer, jobs)
        await batch.read()
        if ahead:
            batch.assume(ahead)
        self._put_back(jobs, batch.run())
        return batch

    def _put_back(self, jobs: list[Job[Any]], later: list[Job[Any]]) -> None:
        if later:
            self._queue.extendleft(reversed(later))
            self._queued_keys += sum(job.count_keys() for job in later)
            leaving = set(later)
            jobs[:] = [job for job in jobs if job not in leaving]

    async def _commit(self, jobs: list[Job[Any]], batch: Batch) -> bool:
        """Answers the jobs or hands them back, and says whether the first attempt did it."""
        conflicts = 0
        while jobs:
            try:
                await batch.commit()
            except Conflict:
                conflicts += 1
                await back_off(conflicts)
                lost, batch = batch, await self._prepare(jobs)
                if conflicts > 1 and self._set_aside(jobs, batch.touching_changes_since(lost) or jobs):
                    batch = await self._prepare(jobs)
            else:
                batch.answer()
                break
        return not conflicts

    def _set_aside(self, jobs: list[Job[Any]], contended: list[Job[Any]]) -> bool:
        """Keeps jobs whose keys another node is changing from holding up the rest. True if `jobs` has changed."""
        now = time.monotonic()
        for job in contended:
            job.give_up = job.give_up or now + CONTENTION_SECONDS
        if hopeless := [job for job in contended if now > job.give_up]:
            for job in hopeless:
                jobs.remove(job)
                job.fail(too_contended())
            return True
        if len(contended) < len(jobs) or self._queue:
            self._put_back(jobs, contended)
            return True
        return False
