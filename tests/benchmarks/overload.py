"""More requests than the service can serve, and small requests beside very large ones."""

import asyncio
import multiprocessing
import random
import re
import resource
import time
from collections import Counter
from statistics import mean
from typing import get_args

import uvloop

from ads.model.limits import Policy
from tests.benchmarks import costly
from tests.benchmarks.callers import Connection
from tests.benchmarks.charts import bar_chart
from tests.benchmarks.queries import filled
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.targets import ads_target, load_by, memory_mb
from tests.benchmarks.workloads import KEYS
from tests.benchmarks.wrk import measure
from tests.support.wire import Space, entry, grant, grants, tag

KINDS = {"small": (10, 250), "medium": (100, 500), "large": (300, 2000)}
"""The items that it puts, and its deadline in milliseconds. Each service sends equally many of each."""
PRIORITIES = (0, 5, 9)
OVERLOAD = 3
WARM_SECONDS = 2.5


class Sender(asyncio.Protocol):
    """One connection of an open load: requests leave on time, whether or not earlier ones have been answered."""

    def __init__(self, idle, tally):
        self.idle, self.tally = idle, tally

    def connection_made(self, transport):
        self.transport = transport
        self.idle.append(self)

    def send(self, kind, data, due, counts):
        self.kind, self.due, self.counts, self.left = kind, due, counts, None
        self.transport.write(data)

    def data_received(self, data):
        if self.left is None:
            head, _, data = data.partition(b"\r\n\r\n")
            self.left, self.status = int(re.search(rb"Content-Length: (\d+)", head)[1]), head[9:12]
            assert self.status == b"503" or b"ADS-Failures: 0" in head, head
        self.left -= len(data)
        if not self.left:
            if self.counts and self.status == b"200" and time.monotonic() - self.due <= KINDS[self.kind][1] / 1000:
                self.tally[self.kind] += 1
            self.idle.append(self)


async def offer(target, bodies, rate, seconds):
    """By kind, how many a second were answered within their deadlines."""
    loop, idle, tally, chance = asyncio.get_running_loop(), [], Counter(), random.Random(8)
    port = int(target.ads.url.rpartition(":")[2])
    transports = [
        (await loop.create_connection(lambda: Sender(idle, tally), "127.0.0.1", port))[0] for _ in range(3000)
    ]
    began = due = time.monotonic()
    while due < began + WARM_SECONDS + seconds:
        await asyncio.sleep(0.001)
        while due < time.monotonic() and idle:
            kind = chance.choice(list(KINDS))
            idle.pop().send(kind, chance.choice(bodies[kind]), due, due > began + WARM_SECONDS)
            due += chance.expovariate(rate)
    await asyncio.sleep(2.5)
    for transport in transports:
        transport.abort()
    return {kind: tally[kind] / seconds for kind in KINDS}


def prepared(target):
    bodies, admin, chance = {kind: [] for kind in KINDS}, target.ads.admin, random.Random(8)
    for priority in PRIORITIES:
        service = admin.register(priority=priority)
        admin.authorize("Bench", grant(service.service, "CRUD")).ok()
        head = f"POST /v1/request HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.token}\r\nContent-Length:"
        for kind, (items, deadline) in [*KINDS.items()] * 20:
            text = target.body("put", chance.sample(KEYS, items)).replace(">", f' deadline-ms="{deadline}">', 1)
            bodies[kind].append(f"{head} {len(text)}\r\n\r\n{text}".encode())
    return bodies


def peak_of(target, folder, seconds):
    """With 32 connections that each wait for their reply."""
    chance = random.Random(8)
    bodies = [target.body("put", chance.sample(KEYS, items)) for _ in range(50) for items, *_ in KINDS.values()]
    return measure(load_by(target.client, bodies, "success"), folder, seconds, 32)["rate"]


def policies(folder, options):
    print_header(
        "policy",
        "peak, requests/s",
        *(f"{kind} met/s" for kind in KINDS),
        "all met/s",
        "items, of the peak",
        "MB, early and late",
    )
    met = {}
    for policy in get_args(Policy):
        with ads_target(folder / policy, tag("setting", name="scheduling", value=policy)) as target:
            bodies, peaks, rounds, early = prepared(target), [], [], 0
            for _ in range(options.rounds):
                peaks.append(peak_of(target, folder, 2))
                rounds.append(uvloop.run(offer(target, bodies, OVERLOAD * peaks[-1], options.seconds)))
                early = early or memory_mb(target.ads.process, "VmHWM")
            peak, rates = mean(peaks), {kind: mean(each[kind] for each in rounds) for kind in KINDS}
            items = sum(rate * KINDS[kind][0] for kind, rate in rates.items())
            peak_items = peak * sum(each[0] for each in KINDS.values()) / len(KINDS)
            figures = [f"{each:,.0f}" for each in (peak, *rates.values(), sum(rates.values()))]
            print_row(
                policy,
                *figures,
                f"{items / peak_items:.0%}",
                f"{early:.0f}, {memory_mb(target.ads.process, 'VmHWM'):.0f}",
            )
            met[policy] = [100 * sum(rates.values()) / (OVERLOAD * peak)]
    if options.charts:
        title = "Deadlines met, at three times the rate that ADS can serve"
        bar_chart(options.charts / "overload.svg", title, [], met, "%")


def repeat(client, body):
    while True:
        status, headers, _ = client.http("POST", "/v1/request", body)
        assert (status, headers["ADS-Failures"]) == (200, "0")


def neighbours(folder, options):
    print_header("single reads on one connection, while another service", "median ms", "p99 ms")
    with ads_target(folder / "ads") as target:
        admin = target.ads.admin
        rows, other = filled(admin, 1_000_000, documents=False), admin.register()
        space = admin.new_space(grants(grant(other.service, "CRUD")))
        admin.authorize(rows.name, grant(other.service, "R")).ok()
        heavy = {
            "does nothing": None,
            "puts 100,000 items in 32 MiB": (space, tag("put", *(entry(f"{n:06}", "x" * 295) for n in range(100_000)))),
            "puts 8 items in 32 MiB": (space, tag("put", *(entry(f"{n}", "x" * 4_190_000) for n in range(8)))),
            "reads 100,000 items": (space, tag("get", tag("entry-range", key="", limit=100_000))),
            "sums a million rows": (rows, tag("query", tag("sum", field="ms"), table="t")),
        }
        for name, work in heavy.items():
            body = work and tag("ADS-request", work[1], dataspace=work[0].name)
            process = multiprocessing.Process(
                target=repeat if work else time.sleep, args=(other, body) if work else (999,)
            )
            process.start()
            delays = uvloop.run(paced_reads(target, 2 * options.seconds))
            assert process.is_alive()
            process.kill()
            print_row(name, f"{delays[len(delays) // 2]:.1f}", f"{delays[len(delays) * 99 // 100]:.0f}")
            time.sleep(3)


async def paced_reads(target, seconds):
    """One is due every 10 ms, and its delay counts from then, so that a stall counts for all that it holds up."""
    delays, due = [], time.monotonic()
    async with Connection(Space(target.client, "Bench")) as connection:
        for n in range(100 * seconds):
            await asyncio.sleep(max(0, (due := due + 0.01) - time.monotonic()))
            await connection.send(tag("get", entry(KEYS[n])))
            delays.append(max(0, time.monotonic() - due) * 1000)
    return sorted(delays)


def run(folder, options):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name, part in {"policies": policies, "neighbours": neighbours, "costly": costly.run}.items():
        if not options.only or name in options.only:
            part(folder, options)
