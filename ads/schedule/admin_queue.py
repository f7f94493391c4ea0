"""Keeps a service that makes admin calls in a loop from holding up the others."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ads.allowance import Allowance
from ads.model.errors import Error
from ads.model.rights import Caller
from ads.pacing import LONGEST_BREAK_PASSES

OPEN_CALLS = 1000
RUNNING_CALLS = 4
FREE_SECONDS = 0.005
LONGEST_REST_SECONDS = 0.5


class AdminQueue:
    """A service's calls begin one at a time. After one that held up the loop, the next waits for as long again."""

    def __init__(self) -> None:
        self._allowance = Allowance(OPEN_CALLS, "admin calls open", Error.Unavailable)
        self._running: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._starting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, caller: Caller, body_bytes: int) -> AsyncIterator[None]:
        if caller.is_admin:
            yield
            return
        running = self._running.setdefault(caller.name, asyncio.Semaphore(RUNNING_CALLS))
        starting = self._starting.setdefault(caller.name, asyncio.Lock())
        with self._allowance.hold(caller.name, body_bytes):
            async with running:
                async with starting:
                    await _let_others_run()
                yield


async def _let_others_run() -> None:
    began = time.monotonic()
    for _ in range(LONGEST_BREAK_PASSES):
        await asyncio.sleep(0)
    if (took := time.monotonic() - began) > FREE_SECONDS:
        await asyncio.sleep(min(took, LONGEST_REST_SECONDS))
