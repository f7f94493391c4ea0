"""Tracks what each request holds of its worker's resources, and bounds what all of them hold together."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, MIB, Limits

SMALL_REPLY_BYTES = 256 * KIB
"""A reply up to this size needs no reservation, so it never waits for memory."""
MEMORY_WAIT_SECONDS = 30
BODY_BYTES = 16 * MIB


class Allowance:
    def __init__(self, most: int, what: str, error: Error) -> None:
        self._most, self._what, self._error = most, what, error
        self._counts: Counter[str] = Counter()
        self._sizes: Counter[str] = Counter()

    @contextmanager
    def hold(self, service: str, body_bytes: int = 0) -> Iterator[None]:
        if self._counts[service] >= self._most:
            raise Refusal(self._error, f"a service has at most {self._most:,} {self._what} on one worker")
        if self._sizes[service] >= BODY_BYTES:
            raise Refusal(self._error, f"a service's {self._what} hold at most {BODY_BYTES // MIB} MiB on one worker")
        self._counts[service] += 1
        self._sizes[service] += body_bytes
        try:
            yield
        finally:
            self._counts[service] -= 1
            self._sizes[service] -= body_bytes
            if not self._counts[service]:
                del self._counts[service], self._sizes[service]


class ReplyMemory:
    """Bounds the memory of the large replies and events that a worker is building or sending.

    One service may use half of it. Once half of what a service may use is taken, its replies wait before they grow,
    and once all is taken they are refused. Its oldest replies are exempt, so that they finish and make room.
    """

    def __init__(self, limits: Limits) -> None:
        self.limit = max(limits.reply_memory_bytes, 4 * limits.reply_bytes)
        self.total = 0
        self.waiting = 0
        self.held: Counter[str] = Counter()
        self.reservations: dict[Reservation, None] = {}
        """The keys are in order of age."""
        self.has_shrunk = asyncio.Event()


class Reservation:
    """Counts the memory of one connection's current reply."""

    def __init__(self, memory: ReplyMemory) -> None:
        self._memory = memory
        self.service = ""
        self.size = 0

    def resize(self, size: int) -> None:
        """Sets the size without checking the limit, so use it only for memory that is already in use."""
        memory, growth, self.size = self._memory, size - self.size, size
        memory.total += growth
        memory.held[self.service] += growth
        if size:
            memory.reservations[self] = None
        else:
            memory.reservations.pop(self, None)
        if growth < 0 and memory.waiting:
            memory.has_shrunk.set()
            memory.has_shrunk.clear()

    def grow(self, size: int) -> None:
        if size > self.size and not self._fits(size, share=1):
            raise _no_memory()
        self.resize(size)

    async def wait_to_grow(self, size: int, before_wait: Callable[[], object] = bool) -> None:
        give_up_at = time.monotonic() + MEMORY_WAIT_SECONDS
        while not self._fits(size, share=0.5):
            before_wait()
            self._memory.waiting += 1
            try:
                async with asyncio.timeout(give_up_at - time.monotonic()):
                    await self._memory.has_shrunk.wait()
            except TimeoutError:
                raise _no_memory() from None
            finally:
                self._memory.waiting -= 1
        self.resize(size)

    @property
    def is_in_the_way(self) -> bool:
        """Says whether other replies need the memory that this one holds."""
        return self.size > 0 and self._share_used(0) > (0.5 if self._memory.waiting else 1)

    def _share_used(self, growth: int) -> float:
        memory = self._memory
        return max(2 * (memory.held[self.service] + growth), memory.total + growth) / memory.limit

    def _fits(self, size: int, share: float) -> bool:
        memory, growth, ahead = self._memory, size - self.size, 0
        if self._share_used(growth) <= share:
            return True
        for older in memory.reservations:
            if older is self:
                break
            if older.service == self.service and (ahead := ahead + older.size) > memory.limit // 16:
                return False
        return memory.total + growth <= memory.limit


def _no_memory() -> Refusal:
    return Refusal(Error.Unavailable, "other large replies fill reply-memory-bytes; it is safe to retry")


class RequestContext(Struct, gc=False):
    """Says how a request came, and what it holds while it runs."""

    token: str
    arrived: float
    """The request arrived at this time on the monotonic clock."""

    is_abandoned: Callable[[], bool] = bool
    """This function returns True once the client has left or the node is stopping."""

    reservation: Reservation | None = None
    body_bytes: int = 0
    cost: int = 0
    """The admission queue charges this much of its capacity for the request."""

    waited: float = 0
    """The request has spent so many seconds waiting for a match. The metrics keep these apart from its latency."""

    queued_until: float = 0
    leave: Callable[[int, float], None] | None = None

    @contextmanager
    def timing_wait(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.waited += time.monotonic() - began

    def step_aside(self) -> None:
        """Gives the request's capacity back to the admission queue, because it is done or about to take long."""
        if leave := self.leave:
            self.leave = None
            leave(self.cost, self.queued_until)
