"""The well-behaved neighbour, whose delays show what others' requests cost it."""

import asyncio
import time

from tests.benchmarks.queries import Connection
from tests.support.wire import entry, tag


async def paced_reads(space, keys):
    """One is due every 10 ms, and its delay counts from then, so that a stall counts for all that it holds up."""
    delays = []
    async with Connection(space) as connection:
        due = time.monotonic()
        for key in keys:
            await asyncio.sleep(max(0, (due := due + 0.01) - time.monotonic()))
            await connection.send(tag("get", entry(key)))
            delays.append(max(0, time.monotonic() - due) * 1000)
    return sorted(delays)
