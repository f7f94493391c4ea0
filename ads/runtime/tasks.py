"""Ends background work, and keeps slow steps from holding up the rest."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from ads.model.errors import Error, Refusal
from ads.model.limits import MIB

THREAD_BYTES = 2 * MIB


async def cancel_all(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    """Returns once they have ended, however they did."""
    started = [task for task in tasks if task]
    for task in started:
        task.cancel()
    await asyncio.gather(*started, return_exceptions=True)


@asynccontextmanager
async def best_effort(seconds: float) -> AsyncIterator[None]:
    """For what somebody else will see to if it is refused or takes too long."""
    with suppress(Refusal, TimeoutError):
        async with asyncio.timeout(seconds):
            yield


async def joined(parts: list[bytes]) -> bytes:
    """A large join lets go of the GIL, so in a thread it holds up nobody."""
    if sum(map(len, parts)) > THREAD_BYTES:
        return await asyncio.to_thread(b"".join, parts)
    return b"".join(parts)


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
