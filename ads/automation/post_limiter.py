"""Bounds the posts of a process: how many begin at once, how many one service has open, and the rate of retries."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from msgspec import Struct

STARTS_AT_ONCE = 4
OPEN_POSTS_PER_SERVICE = 64
RETRIES_PER_SECOND = 20
RETRY_BURST = 200
RETRY_BYTES = 50_000
RECOVERY_RETRIES = 10
"""A receiver that recovers allows this many further retries, since others have often recovered with it."""


class Retry(Struct):
    failing_since: float
    cost: float
    allowed: asyncio.Future[None]


class PostLimiter:
    def __init__(self) -> None:
        self._starts = asyncio.Semaphore(STARTS_AT_ONCE)
        self._open: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._waiting: dict[str, deque[Retry]] = {}
        """The service that has gone longest without a retry comes first."""
        self._credit, self._credited_at = float(RETRY_BURST), time.monotonic()
        self._favours_newest = False
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def slot(self, service: str) -> AsyncIterator[None]:
        async with self._open.get(service) or self._open.setdefault(service, asyncio.Semaphore(OPEN_POSTS_PER_SERVICE)):
            async with self._starts:
                await asyncio.sleep(0)
            yield

    async def await_retry(self, service: str, failing_since: float, size: int) -> None:
        retry = Retry(failing_since, 1 + size / RETRY_BYTES, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(service, deque()).append(retry)
        if not self._timer:
            self._allow_due()
        await retry.allowed

    def note_recovery(self, service: str) -> None:
        self.release(service)
        self._credit += RECOVERY_RETRIES

    def release(self, service: str) -> None:
        for retry in self._waiting.pop(service, ()):
            if not retry.allowed.done():
                retry.allowed.set_result(None)

    def _allow_due(self) -> None:
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._credited_at) * RETRIES_PER_SECOND, RETRY_BURST)
        self._credited_at, self._timer = now, None
        while self._waiting and self._credit > 0:
            queue = self._waiting.pop(service := self._next_service())
            if not (retry := queue.popleft()).allowed.done():
                retry.allowed.set_result(None)
                self._credit -= retry.cost
            if queue:
                self._waiting[service] = queue
        if self._waiting:
            self._timer = asyncio.get_running_loop().call_later(0.2, self._allow_due)

    def _next_service(self) -> str:
        """Every second retry goes to the newest failure, so that a brief one does not queue behind dead endpoints."""
        self._favours_newest = not self._favours_newest
        if self._favours_newest:
            return max(self._waiting.items(), key=lambda each: each[1][0].failing_since)[0]
        return next(iter(self._waiting))
