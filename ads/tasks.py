"""Ending background work, and tidying up without letting that hang."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from ads.model.errors import Refusal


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
