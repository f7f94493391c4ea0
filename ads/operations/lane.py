"""Group commit: a dataspace's queue of jobs, served a batch at a time."""

import asyncio
import time
from collections import deque
from functools import partial
from typing import Any, TypeVar

from ads.model.errors import NoSpace, Refusal, too_late
from ads.operations.batch import Batch
from ads.operations.job import Job
from ads.runtime.offload import offloader_of
from ads.storage.instance import Instance
from ads.storage.writer import CONTENTION_SECONDS, Writer, back_off, too_contended
from plugdb import MAX_KEYS, Conflict

T = TypeVar("T")

BATCH_KEYS = (MAX_KEYS - 10) // 3
"""An item takes up to three checks, and a commit a few of its own."""
GATHER_PASSES = 4


class Arrivals:
    """Counts the requests that will reach a lane within a few passes of the loop."""

    count = 0


class Lane:
    """A job never joins a batch that has begun to read."""

    def __init__(self, instance: Instance, space: str, arrivals: Arrivals | None = None) -> None:
        self._arrivals = arrivals or Arrivals()
        self._writer = Writer(instance, space)
        self._loop = asyncio.get_running_loop()  # Each such call costs a system call.
        self._queue: deque[Job[Any]] = deque()
        self._runner: asyncio.Task[None] | None = None
        self._is_stalled = False
        """Whether its latest batch had to wait for a costly job."""
        self.brake_seconds = 0.0
        """A pause after each batch, for a move that cannot keep up."""

    def submit(self, job: Job[T]) -> asyncio.Future[T]:
        if self._is_stalled and job.visit:
            offloader = offloader_of(job.service)
            offloader.check_room(job.visit)
            offloader.set_aside(job.visit)
        job.done = self._loop.create_future()
        self._queue.append(job)
        self._runner = self._runner or self._loop.create_task(self._run())
        return job.done

    async def _run(self) -> None:
        try:
            while jobs := await self._take():
                try:
                    await self._serve(jobs)
                except Exception as error:
                    for job in jobs:
                        job.fail(error)
                    # Behind a hung backend, each further batch would sit out a timeout of its own.
                    while self._queue and isinstance(error, Refusal):
                        self._queue.popleft().fail(self._writer.instance.unavailable())
                if self._queue or self.brake_seconds:
                    await asyncio.sleep(self.brake_seconds)  # An embedded backend reads without yielding.
        finally:
            self._runner, self._is_stalled = None, False

    async def _take(self) -> list[Job[Any]]:
        for _ in range(GATHER_PASSES):  # That is far quicker than a second commit.
            if not (self._queue and self._arrivals.count):
                break
            await asyncio.sleep(0)
        jobs: list[Job[Any]] = []
        room = BATCH_KEYS
        while self._queue and ((keys := self._queue[0].count_keys()) <= room or not jobs):
            job = self._queue.popleft()
            if job.deadline is not None and time.monotonic() >= job.deadline:
                job.fail(too_late())
            else:
                job.deadline = None
                jobs.append(job)
                room -= keys
        return jobs

    async def _serve(self, jobs: list[Job[Any]]) -> None:
        """Answers each job, or moves it from `jobs` back to the queue."""
        conflicts = 0
        lost = None
        while jobs:
            batch = Batch(self._writer, jobs)
            await batch.read()
            if lost and self._set_aside(jobs, batch.touching_changes_since(lost) or list(jobs)):
                lost = None
                continue
            self._put_back(jobs, await batch.run(partial(self._stall, jobs)))
            if costly := batch.costly_services:
                self._queue = deque(sorted(self._queue, key=lambda job: job.service in costly))
            else:
                self._is_stalled = False
            try:
                await batch.commit()
            except Conflict:
                conflicts += 1
                lost = batch if conflicts > 1 else None
                await back_off(conflicts)
            except NoSpace as no_space:
                _fail_only(jobs, batch.adding_data(), no_space)
            else:
                batch.answer()
                return

    def _stall(self, jobs: list[Job[Any]]) -> None:
        """Requests that wait behind a costly job must not keep other dataspaces' requests from starting."""
        if not self._is_stalled:
            self._is_stalled = True
            for job in (*jobs, *self._queue):
                if job.visit:
                    offloader_of(job.service).set_aside(job.visit)

    def _put_back(self, jobs: list[Job[Any]], later: list[Job[Any]]) -> None:
        if later:
            self._queue.extendleft(reversed(later))
            leaving = set(later)
            jobs[:] = [job for job in jobs if job not in leaving]

    def _set_aside(self, jobs: list[Job[Any]], contended: list[Job[Any]]) -> bool:
        """Keeps jobs whose keys another node is changing from holding up the rest. True if `jobs` has changed."""
        now = time.monotonic()
        for job in contended:
            job.give_up = job.give_up or now + CONTENTION_SECONDS
        if hopeless := [job for job in contended if now > job.give_up]:
            _fail_only(jobs, hopeless, too_contended())
            return True
        if len(contended) < len(jobs) or self._queue:
            self._put_back(jobs, contended)
            return True
        return False


def _fail_only(jobs: list[Job[Any]], culprits: list[Job[Any]], refusal: Refusal) -> None:
    """Takes them out of `jobs`, so that their neighbours can run again. If none is to blame, all are."""
    for job in culprits or list(jobs):
        jobs.remove(job)
        job.fail(refusal)
