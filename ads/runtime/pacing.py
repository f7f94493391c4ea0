"""Shares the event loop between requests and the work that one change can multiply.

A single commit may have to be matched against thousands of watches, listeners and takers. That work runs in short
slices with breaks between them, and the services that it is done for take turns on the loop.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Struct

T = TypeVar("T")

SHORTEST_SLICE_SECONDS = 0.002
LONGEST_SLICE_SECONDS = 0.01
LONGEST_BREAK_PASSES = 8
"""A small request needs about this many passes of the loop."""


class _Work(Struct, eq=False):
    steps: Iterator[Any]
    results: list[Any]
    done: asyncio.Future[None]


class _Pacer:
    def __init__(self) -> None:
        self._left = SHORTEST_SLICE_SECONDS
        self._queues: dict[str, deque[_Work]] = {}
        self._runner: asyncio.Task[None] | None = None

    async def run(self, service: str, steps: Iterator[T]) -> list[T]:
        results: list[T] = []
        if self._runner or not self._advance(steps, results):
            work = _Work(steps, results, asyncio.get_running_loop().create_future())
            self._queues.setdefault(service, deque()).append(work)
            self._runner = self._runner or asyncio.create_task(self._run_queued())
            await work.done
        return results

    def _advance(self, steps: Iterator[T], results: list[T]) -> bool:
        """Returns True if the steps ended before the slice did."""
        end = perf_counter() + self._left
        try:
            if self._left > 0:
                for result in steps:
                    results.append(result)
                    if perf_counter() > end:
                        return False
                return True
            return False
        finally:
            self._left = end - perf_counter()

    async def _run_queued(self) -> None:
        try:
            while self._queues:
                await self._take_break()
                while self._queues and self._left > 0:
                    service = next(iter(self._queues))
                    queue = self._queues.pop(service)
                    if self._finishes(queue[0]):
                        queue.popleft()
                    if queue:
                        self._queues[service] = queue
        finally:
            self._runner = None

    async def _take_break(self) -> None:
        """Yields long enough for a small request, unless the loop is busy. The next slice is about as long."""
        began = perf_counter()
        enough = began + LONGEST_SLICE_SECONDS - self._left  # A step that overran lengthens the break.
        for _ in range(LONGEST_BREAK_PASSES):
            await asyncio.sleep(0)
            if perf_counter() > enough:
                break
        self._left = min(max(perf_counter() - began, SHORTEST_SLICE_SECONDS), LONGEST_SLICE_SECONDS)

    def _finishes(self, work: _Work) -> bool:
        if not work.done.cancelled():
            try:
                if not self._advance(work.steps, work.results):
                    return False
            except Exception as error:
                work.done.set_exception(error)
            else:
                work.done.set_result(None)
        return True


_pacers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Pacer] = WeakKeyDictionary()


async def paced(service: str, steps: Iterable[T]) -> list[T]:
    """Works like `list(steps)` for a lazy iterable, but lets other tasks run between any two steps."""
    loop = asyncio.get_running_loop()
    return await (_pacers.get(loop) or _pacers.setdefault(loop, _Pacer())).run(service, iter(steps))


_turnstiles: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


async def next_turn() -> None:
    """Long work awaits this between its pieces. One piece runs at a time, so a small request waits for few of them."""
    loop = asyncio.get_running_loop()
    async with _turnstiles.get(loop) or _turnstiles.setdefault(loop, asyncio.Lock()):
        for _ in range(LONGEST_BREAK_PASSES):
            await asyncio.sleep(0)
