"""Ends background work, and keeps slow steps from holding up the rest."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from ads.model.errors import Refusal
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
