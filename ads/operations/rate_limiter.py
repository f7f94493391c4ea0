"""Limits a dataspace to its max-requests-per-second, across all workers and nodes.

One record says up to which moment the quota is spent; that may be a second ahead of now. A busy process takes
several requests' worth at a time, so that few requests wait for a commit.

The moments are on the limiter's own clock, so a step of the system's clock changes nothing. That clock runs at the
pace of the monotonic clock, and jumps forward when the record shows that another process's clock is ahead.
"""

import asyncio
import time
from contextlib import suppress

from ads.model.errors import Error, Refusal
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.writer import fresh_stamp, stamp_of, until_committed
from plugdb import Commit, Record

SECOND = 1_000_000
SHARES = 20
"""A process takes at most a second's quota divided by this at a time."""
SHARE_LIFE = SECOND // 4
FAR_AHEAD = 3 * SECOND


class RateLimiter:
    def __init__(self, instance: Instance, space: str) -> None:
        self._instance = instance
        self._space = space
        self._lock = asyncio.Lock()
        self._rate = self._spent_until = 0
        self._share = self._left = self._stale_at = 0
        self._offset = (time.time_ns() - time.monotonic_ns()) // 1000

    def _now(self) -> int:
        return time.monotonic_ns() // 1000 + self._offset

    async def admit(self, rate: int) -> None:
        if not self._holds_some(rate):
            async with self._lock:
                if not self._holds_some(rate):
                    await self._take_share(rate)
        self._left -= 1

    def _holds_some(self, rate: int) -> bool:
        return self._left > 0 and rate == self._rate and self._now() < self._stale_at

    async def _take_share(self, rate: int) -> None:
        if rate != self._rate:
            self._rate, self._spent_until = rate, 0
        self._share = min(2 * self._share if self._now() < self._stale_at else 1, max(1, rate // SHARES))
        spent_until = self._after_share(self._spent_until)
        # A backend that is full takes no commit but still serves reads, so each process then counts alone.
        with suppress(Refusal):
            spent_until = spent_until and await until_committed(self._spend)
        if not spent_until:
            raise Refusal(Error.RateLimited, f"the dataspace takes at most {rate:,} requests a second")
        self._spent_until, self._left, self._stale_at = spent_until, self._share, self._now() + SHARE_LIFE

    def _after_share(self, spent_until: int) -> int | None:
        now = self._now()
        after = max(now, spent_until) + self._share * SECOND // self._rate
        return after if after <= now + SECOND else None

    async def _spend(self) -> int | None:
        epoch, record = await self._instance.read(self._space, [layout.EPOCH, layout.RATE], values=True)
        self._spent_until = record.value if record else 0
        if (ahead := self._spent_until - self._now()) > SECOND:
            # A record that is far ahead may be from before a step of the clock, so it does not count as recent use.
            self._offset += ahead if ahead > FAR_AHEAD else ahead - SECOND
        if (after := self._after_share(self._spent_until)) and epoch:
            checks = {layout.EPOCH: epoch.stamp, layout.RATE: stamp_of(record)}
            await self._instance.commit(self._space, Commit(checks, {layout.RATE: Record(fresh_stamp(), 0, after)}))
        return after
