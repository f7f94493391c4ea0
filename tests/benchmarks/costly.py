"""Each costly input against a new service with 1 GB of memory, while another dataspace is read."""

import asyncio
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import uvloop

from tests.benchmarks import costly_inputs as inputs
from tests.benchmarks.callers import Connection
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.targets import memory_mb
from tests.support.processes import Ads
from tests.support.stores import redis_says, running
from tests.support.wire import entry, tag

MEMORY_BYTES = 10**9
REDIS_MEMORY = "100mb"

INPUTS = {
    "nothing": inputs.nothing,
    "a wrong leaf 11 levels down a recursive schema": inputs.nested_document,
    "a flat 1 MB document, wrong throughout": inputs.flat_document,
    "a backtracking pattern": inputs.backtracking_pattern,
    "put, query and take of 1.3 million values in 4 MB": inputs.dense_document,
    "Redis: 1,500 reads of 100 kB, each with an Idempotency-Key": inputs.keyed_reads,
    "Redis: 400 MB of overwrites in 8 dataspaces": inputs.log_flood,
    "Redis: filled with items, which are then deleted": inputs.full_store,
    "expiry among 6,600 dataspaces": inputs.many_dataspaces,
    "a service makes 1,200 private dataspaces": inputs.private_dataspaces,
    "1,000 takers with distinct patterns": partial(inputs.waiting, operation="take"),
    "1,000 waiting queries with distinct patterns": partial(inputs.waiting, operation="query"),
    "1,000 dead endpoints": inputs.dead_endpoints,
    "get-listeners on 1,000 backlogs, 16 calls at once": inputs.admin_calls,
    "1,100 idle connections, with 1,024 open files": inputs.idle_connections,
    "a receiver that takes 100 kB, and a rotated secret": inputs.small_receiver,
}


async def timed_reads(space, pid, started, stopping):
    """A read leaves every 10 ms, on a new connection if the last is still busy, and its delay counts from then."""
    idle, delays, loop_ms = [], [], []

    def loop_time():
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 10**6

    async def read_once(due):
        before = loop_time()
        connection = idle.pop() if idle else await Connection(space).__aenter__()
        await connection.send(tag("get", entry("k")))
        delays.append((time.monotonic() - due) * 1000)
        loop_ms.append(loop_time() - before)
        if idle:
            await connection.__aexit__()
        else:
            idle.append(connection)

    async with asyncio.TaskGroup() as reads:
        started.set()
        due = time.monotonic()
        while len(delays) < 100 or not stopping.is_set():
            await asyncio.sleep((due := due + 0.01) - time.monotonic())
            reads.create_task(read_once(due))
    return sorted(delays)[len(delays) * 99 // 100], max(delays), max(loop_ms)


def read(results, *arguments):
    results.put(uvloop.run(timed_reads(*arguments)))


def peak_mb(ads):
    """Of the service and the processes that it has started."""
    total = 0
    for pid in (ads.process.pid, *ads.children()):
        with suppress(OSError, TypeError):
            total += memory_mb(SimpleNamespace(pid=pid), "VmHWM")
    return total


def measure(folder, name, costly):
    with ExitStack() as stack:
        config = None
        if name.startswith("Redis"):
            store = stack.enter_context(running("redis", folder.parent))
            redis_says(store.port, "config", "set", "maxmemory", REDIS_MEMORY)
            config = store.instance()
        files = ["--nofile=1024"] * (costly is inputs.idle_connections)
        ads = Ads(
            folder, config=config, program=["prlimit", f"--data={MEMORY_BYTES}", *files, sys.executable, "-m", "ads"]
        )
        stack.callback(ads.kill)
        space = inputs.usable(ads.start())
        space.put("k", "v")
        steps = stack.enter_context(closing(costly(ads)))
        next(steps)
        started, stopping, results = multiprocessing.Event(), multiprocessing.Event(), multiprocessing.Queue()
        reader = multiprocessing.Process(target=read, args=(results, space, ads.process.pid, started, stopping))
        reader.start()
        stack.callback(reader.kill)
        assert started.wait(60)
        # On Linux this lowers the priority of the sending threads alone, so that they take no core from the others.
        with ThreadPoolExecutor(1, initializer=os.nice, initargs=(10,)) as sender:
            outcome = sender.submit(next, steps).result()
        stopping.set()
        figures = results.get(timeout=60)
        assert "Traceback" not in ads.output(), ads.output()
        print_row(name, *(f"{each:.0f}" for each in (*figures, peak_mb(ads))), outcome)


def run(folder, options):
    print_header("input", "p99 ms", "longest ms", "most loop ms", "peak MB", "outcome")
    wanted = [each for each in options.only or () if each != "costly"]
    for number, (name, costly) in enumerate(INPUTS.items()):
        if not wanted or any(each in name for each in wanted):
            measure(folder / f"costly{number}", name, costly)
