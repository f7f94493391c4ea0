"""Ends background work, and keeps slow steps from holding up the rest."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from ads.model.errors import Refusal

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 16


async def cancel_all(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    started = [task for task in tasks if task]
    for task in started:
        task.cancel()
    await asyncio.gather(*started, return_exceptions=True)


@asynccontextmanager
async def best_effort(seconds: float) -> AsyncIterator[None]:
    """Ignores a refusal or a timeout. Use it for work that something else will finish if this attempt fails."""
    with suppress(Refusal, TimeoutError):
        async with asyncio.timeout(seconds):
            yield


async def each_of(items: Iterable[T], call: Callable[[T], Awaitable[R]]) -> list[R]:
    waiting, results = list(items), list[R]()
    while some := waiting[len(results) : len(results) + AT_ONCE]:
        results += await asyncio.gather(*map(call, some))
    return results
