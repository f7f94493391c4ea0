"""Long work goes on a piece at a time, and only one such piece runs in a turn of the event loop.

So however many scans there are, a small request waits for few of their pages.
"""

import asyncio
from weakref import WeakKeyDictionary

_turnstiles: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()
PASSES = 8
"""Of the loop, between two pieces. So many see a small request through."""


async def next_turn() -> None:
    loop = asyncio.get_running_loop()
    async with _turnstiles.get(loop) or _turnstiles.setdefault(loop, asyncio.Lock()):
        for _ in range(PASSES):
            await asyncio.sleep(0)
