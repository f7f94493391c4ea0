"""A job is a taken document whose lease is renewed until the job is finished or given back."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ads.client import errors, op
from ads.client.batches import Target, run_atomic, run_one
from ads.client.forks import this_process
from ads.client.items import Document, Item
from ads.client.modes import run_blocking

RENEWALS_PER_LEASE = 3


class Job:
    def __init__(self, document: Document) -> None:
        self.key, self.value, self.attempts = document.key, document.value, document.attempts
        self.version, self.lease_id = document.version, document.lease_id
        self.is_lost = False
        """This turns true when a renewal finds that the lease is gone. Long work can check it and stop."""
        self._steps: list[op.Op] = []

    def on_finish(self, *steps: op.Op) -> None:
        """Add steps that commit atomically with finishing the job, and so happen exactly once."""
        self._steps += steps


class JobContext:
    """On exit, this raises NewerVersion or DoesNotExist if the lease was lost, since another may do the job too."""

    def __init__(
        self, target: Target, take: Callable[[], Awaitable[Document | None]], lease: float, retry_after: float
    ) -> None:
        self._target, self._take = target, take
        self._lease, self._retry_after = lease, retry_after
        self._job: Job | None = None

    def __enter__(self) -> Job | None:
        if not self._target.session.transport.blocks:
            raise TypeError("use async with")
        return run_blocking(self.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        run_blocking(self.__aexit__(kind))

    async def __aenter__(self) -> Job | None:
        document = await self._take()
        job = self._job = Job(document) if document else None
        if job:
            self._taker = this_process()
            pause = self._lease / RENEWALS_PER_LEASE
            self._stop_renewing = self._target.session.transport.run_every(pause, lambda: self._renew(job, self._lease))
        return job

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A process that was forked inside the block leaves the job to its parent.
        if not (job := self._job) or self._taker != this_process():
            return
        await self._stop_renewing()
        if kind:
            await self._renew(job, self._retry_after)
        else:
            await self._as_holder(job, op.delete, *job._steps)

    async def _renew(self, job: Job, seconds: float) -> None:
        """Renew the lease. A failure is not raised, since the lease then simply runs out."""
        try:
            job.version = (await self._as_holder(job, partial(op.set, value="{}", lease=seconds))).version
        except errors.AdsError as error:
            job.is_lost |= isinstance(error, errors.NewerVersion | errors.DoesNotExist)

    async def _as_holder(self, job: Job, change: Callable[..., op.Op], *steps: op.Op) -> Item[Any]:
        async def run(first: op.Op) -> Item[Any]:
            return (await run_atomic(self._target, [first, *steps]))[0] if steps else await run_one(self._target, first)

        try:
            return await run(change(job.key, lease_id=job.lease_id))
        except errors.NewerVersion as error:
            if error.key != job.key:
                raise
        # The lease has run out. But if the document is unchanged, nobody else has taken the job.
        return await run(change(job.key, version=job.version))
