"""Runs a function on the event loop if it proves cheap, and otherwise runs it again in a thread.

The function says what it is about to do through `checkpoint`, `is_affordable` and `sandboxed`. A thread can share the
processor with the loop only while it runs Python code, so a long call into C or Rust goes on to a sandbox process.
Each service has one thread at a time, so a costly one delays only its own requests.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, MIB
from ads.runtime import sandbox
from ads.runtime.pacing import next_turn
from ads.runtime.resources import RequestContext
from ads.runtime.sandbox import TooCostly

T = TypeVar("T")

LOOP_SECONDS = 0.02
SHORT_SECONDS = 0.004
LOOP_CALL_SECONDS = 0.01
THREAD_SECONDS = 10
"""One function may use this much processor time in a thread, including its calls in the sandbox."""
THREAD_CALL_SECONDS = 0.001
"""The loop needs the GIL many times for each request, so a thread may not hold it for long."""
THREADS = 4

SECONDS_PER_COST = 1e-7
"""Admission control assumes that one unit of a request's cost takes this long."""
FREE_SECONDS = 0.005
"""A service may use this much loop time beyond its requests' cost before its work has to wait for a turn."""
FORGIVEN_PER_SECOND = 0.25

WAITING_BYTES = 64 * MIB
LEAST_WAITING_BYTES = 16 * KIB


class _NotOnLoop(BaseException):
    """Ends the attempt on the loop. It is no Exception, so that no handler in the function swallows it."""


class _Limits:
    def __init__(self, *, is_on_loop: bool) -> None:
        self.is_on_loop = is_on_loop
        self.call_seconds = LOOP_CALL_SECONDS if is_on_loop else THREAD_CALL_SECONDS
        seconds = LOOP_SECONDS if is_on_loop else THREAD_SECONDS
        self.processor_end = time.thread_time() + seconds
        self.check_at = perf_counter() + seconds
        """Reading the processor time is slow, so that is done only when it can have run out."""

    def check(self) -> None:
        if (left := self.processor_end - time.thread_time()) <= 0:
            raise _NotOnLoop if self.is_on_loop else TooCostly
        self.check_at = perf_counter() + left


class _Current(threading.local):
    limits: _Limits | None = None


_current = _Current()
_threads = ThreadPoolExecutor(THREADS, "offload")


class Offloader:
    def __init__(self) -> None:
        self._thread = asyncio.Lock()
        self._forgiven_at = 0.0
        self._waiting_bytes = 0

    async def run(self, function: Callable[[], T], cost: int = 0, before_wait: Callable[[], object] = bool) -> T:
        """`function` may be interrupted and run again, so it must change nothing. `cost` is its request's cost."""
        if self._forgiven_at > perf_counter() + FREE_SECONDS / FORGIVEN_PER_SECOND:
            before_wait()
            await next_turn()
        began = perf_counter()
        try:
            return _within(function, is_on_loop=True)
        except _NotOnLoop:
            pass
        finally:
            if (unpaid := perf_counter() - began - cost * SECONDS_PER_COST) > 0:
                self._forgiven_at = min(max(self._forgiven_at, began) + unpaid / FORGIVEN_PER_SECOND, began + 1)
        before_wait()
        return await self.run_in_thread(function)

    async def run_in_thread(self, function: Callable[[], T]) -> T:
        async with self._thread:
            return await asyncio.wrap_future(_threads.submit(_within, function, is_on_loop=False))

    async def run_for(self, context: RequestContext, function: Callable[[], T]) -> T:

        def before_wait() -> None:
            self.check_room(context)
            self.set_aside(context)

        return await self.run(function, context.cost, before_wait)

    def check_room(self, context: RequestContext) -> None:
        if self._waiting_bytes >= WAITING_BYTES and context.leave != self._release:
            message = (
                "too many of this service's requests wait for costly documents or locked items; it is safe to retry"
            )
            raise Refusal(Error.Unavailable, message)

    def set_aside(self, context: RequestContext) -> None:
        """Frees the request's capacity in the admission queue, and counts it against its own service instead."""
        if context.leave:
            context.step_aside()
            self._waiting_bytes += max(context.cost, LEAST_WAITING_BYTES)
            context.leave = self._release

    def _release(self, cost: int, _: float) -> None:
        self._waiting_bytes -= max(cost, LEAST_WAITING_BYTES)


_offloaders: WeakKeyDictionary[asyncio.AbstractEventLoop, defaultdict[str, Offloader]] = WeakKeyDictionary()


def offloader_of(service: str) -> Offloader:
    loop = asyncio.get_running_loop()
    return (_offloaders.get(loop) or _offloaders.setdefault(loop, defaultdict(Offloader)))[service]


def _within(function: Callable[[], T], *, is_on_loop: bool) -> T:
    _current.limits = _Limits(is_on_loop=is_on_loop)
    try:
        return function()
    finally:
        _current.limits = None


def checkpoint() -> None:
    """Interrupts the calling function if it has used up its time."""
    if (limits := _current.limits) and perf_counter() > limits.check_at:
        limits.check()


def is_time_short() -> bool:
    """Says whether a function that can do part of its work should return now, before it is interrupted."""
    if not (limits := _current.limits) or not limits.is_on_loop or perf_counter() < limits.check_at - SHORT_SECONDS:
        return False
    return time.thread_time() > limits.processor_end - SHORT_SECONDS


def with_checkpoints(values: Iterable[T]) -> Iterator[T]:
    if not (limits := _current.limits):
        yield from values
        return
    for value in values:
        if perf_counter() > limits.check_at:
            limits.check()
        yield value


def is_affordable(seconds: float) -> bool:
    """Says whether a call that may take this long can run in this process. It is also a checkpoint."""
    if not (limits := _current.limits):
        return True
    if perf_counter() > limits.check_at:
        limits.check()
    return seconds <= limits.call_seconds


def sandboxed(seconds: float, function: Callable[..., T], *arguments: Any) -> T:
    """Raises TooCostly if the call takes more than `seconds` of processor time, or too much memory."""
    if not (limits := _current.limits):
        return sandbox.call(seconds, function, arguments)[0]
    if limits.is_on_loop:
        raise _NotOnLoop
    limits.processor_end -= seconds  # A call that fails is charged in full.
    limits.check_at = 0.0
    result, used = sandbox.call(seconds, function, arguments)
    limits.processor_end += seconds - used
    return result
