"""After the faults: looks into the stores for what is unsettled, reads all balances, and waits for the listeners."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from ads.catalog import mirror
from ads.storage import layout
from plugdb import BackendError
from plugdb.registry import find_plugin
from plugdb.testkit import scan_all
from tests.rig.ending import RECOVERY_SECONDS
from tests.rig.run import within

DEFINITIONS = mirror.PREFIX + mirror.DEFINITIONS.encode() + b"/"


async def end(gateway, teller, workload, chance, seconds):
    """A request whose sender gave up may still land, so this repeats until two reads agree."""
    history = gateway.history

    def read_all():
        return gateway.insist(teller, workload.read_all, lambda: chance.randrange(2))

    async with asyncio.timeout(RECOVERY_SECONDS):
        # This comes first, because a read would settle whatever it met.
        history.unsettled = await _unsettled_after(seconds, gateway.nodes[0])
        after = await read_all()
        while True:
            before = after
            await within(seconds, partial(_have_caught_up, history.streams, before))
            heard = [(stream, len(stream.deliveries)) for stream in history.streams]
            if (after := await read_all()).results == before.results:
                break
    history.last_reads = {after.space: after.number}
    for stream, count in heard:
        stream.deliveries = stream.deliveries[:count]


def _have_caught_up(streams, read):
    heard = {
        (stream.space, change.key, change.version)
        for stream in streams
        if stream.kind == "listener"
        for delivery in stream.deliveries
        for change in delivery.changes
    }
    return all((step.bank, step.key, got.version) in heard for step, got in zip(read.steps, read.results, strict=True))


async def _unsettled_after(seconds, node):
    give_up = time.monotonic() + seconds
    while True:
        with suppress(BackendError):  # A busy machine can make a store miss its timeout.
            if not (found := await _unsettled(node)) or time.monotonic() > give_up:
                return found
        await asyncio.sleep(0.25)


async def _unsettled(node):
    found = []
    for name, (plugin, settings) in node.instances.items():
        async with AsyncExitStack() as stack:
            await (backend := find_plugin(plugin).configure(settings, node.ads.data_dir)).open()
            stack.push_async_callback(backend.close)
            definitions = await _keys(backend, layout.CATALOG, DEFINITIONS)
            for space in (key.removeprefix(DEFINITIONS).decode() for key in definitions):
                for prefix in (layout.UNSETTLED, layout.LOCKS):
                    found += [f"{key} in space {space} of {name}" for key in await _keys(backend, space, prefix)]
    return found


async def _keys(backend, space, prefix):
    return [key for key, _ in await scan_all(backend, space, prefix, layout.successor(prefix))]
