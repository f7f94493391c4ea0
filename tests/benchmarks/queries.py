"""Indexed and unindexed queries, and a job queue, beside the rate of single puts."""

import asyncio
import re
import statistics
import time

import uvloop

from tests.benchmarks.callers import Connection
from tests.benchmarks.report import compare, print_header, print_row
from tests.benchmarks.targets import ads_target, load_by
from tests.benchmarks.workloads import Workload
from tests.benchmarks.wrk import measure
from tests.support.wire import Space, document, indexes, row, schema, tag

WORKERS = 32
TAKEN = re.compile(rb'<document key="([^"]+)" version="(\d+)"')


def fill(space, count, item):
    for start in range(0, count, 10_000):
        space.do("put", *map(item, range(start, min(count, start + 10_000)))).ok()


def filled(admin, count, *, documents):
    """A hundred items share each value of the indexed field, and lie far apart."""
    content, kind = (indexes("group"), "document") if documents else (schema(t="group* level ms:integer"), "column")
    space = Space(admin, admin.new_space(content, data_type=kind).name, None if documents else "t")
    make = document if documents else row
    fill(
        space,
        count,
        lambda n: make(f"{n:07}", {"group": f"g{n % (count // 100)}", "level": "IWE"[n % 3], "ms": n % 997}),
    )
    return space


def indexed_load(space, groups):
    """Queries of a dataspace that `filled` made, each of which finds a hundred items."""
    bodies = [space.part("query", tag("match", f'{{"group": "g{n}"}}')) for n in range(groups)]
    return load_by(space.client, bodies, 'examined="100"')


def searches(admin, folder, options):
    for what in ("rows", "documents"):
        small, large = (filled(admin, count, documents=what == "documents") for count in (10_000, 1_000_000))
        rounds = [
            [
                measure(indexed_load(space, groups), folder, 2, 1)["median_ms"]
                for space, groups in ((small, 100), (large, 10_000))
            ]
            for _ in range(options.rounds)
        ]
        among_few, among_many = map(statistics.median, zip(*rounds, strict=True))
        print_row(f"100 {what} by index, among 10,000 and a million", f"{among_few:.2f} and {among_many:.2f} ms")
        times = []
        for _ in range(options.rounds):
            started = time.perf_counter()
            large.do("query", tag("group-by", field="level"), tag("count"), tag("avg", field="ms")).ok()
            times.append(time.perf_counter() - started)
        print_row("count and avg by group, with no index", f"{1e6 / statistics.median(times):,.0f} {what}/s")


async def work_off(space, count):
    left = count

    async def work():
        nonlocal left
        async with Connection(space) as connection:
            while (left := left - 1) >= 0:
                key, version = TAKEN.search(await connection.send('<take><match>{"kind": "a"}</match></take>')).groups()
                await connection.send(f'<delete><document key="{key.decode()}" version="{int(version)}"/></delete>')

    started = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(WORKERS)))
    return count / (time.perf_counter() - started)


async def wake_delays(space):
    delays = []
    async with Connection(space) as taker, Connection(space) as producer:
        for n in range(300):
            taking = asyncio.create_task(taker.send('<take wait="10"/>'))
            await asyncio.sleep(0.01)
            started = time.perf_counter()
            await producer.send(tag("put", document(f"{n}", {})))
            assert TAKEN.search(await taking)
            delays.append((time.perf_counter() - started) * 1000)
    return statistics.median(delays), statistics.quantiles(delays, n=100)[-1]


def queue(admin, options):
    rates = {5000: [], 105_000: []}
    for _ in range(options.rounds):
        for waiting, found in rates.items():
            space = admin.new_space(data_type="document")
            fill(space, waiting, lambda n: document(f"{n:07}", {"kind": "a", "n": n}))
            found.append(uvloop.run(work_off(space, 5000)))
            admin.remove(space.name).ok()
    for waiting, found in rates.items():
        print_row(
            f"take and finish 5,000 of {waiting:,} jobs, {WORKERS} workers", f"{statistics.median(found):,.0f} jobs/s"
        )
    median, p99 = uvloop.run(wake_delays(admin.new_space(data_type="document")))
    print_row("from sending a put to the waiting taker's reply", f"{median:.1f} ms; p99 {p99:.1f} ms")


def run(folder, options):
    print_header("on SQLite", "result")
    with ads_target(folder / "ads", workers=options.workers) as target:
        (puts,) = compare([target], Workload("put", 1), folder, options)
        print_row("put 1, for comparison", f"{puts.rate:,.0f} requests/s")
        queue(target.ads.admin, options)
        searches(target.ads.admin, folder, options)
