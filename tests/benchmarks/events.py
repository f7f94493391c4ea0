"""Watches and listeners on the embedded default."""

import asyncio
import base64
import json
import os
import re
import statistics
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import aiohttp
import uvloop

from tests.benchmarks.etcd import encoded, etcd_target
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.targets import ads_target
from tests.benchmarks.workloads import KEYS, Workload
from tests.benchmarks.wrk import measure
from tests.support.events import Receiver, Watcher, listen
from tests.support.processes import eventually
from tests.support.wire import grant, tag

WRITES_A_SECOND = 1000


def ads_watch(target):
    url, headers = target.client.url, {"Authorization": f"Bearer {target.client.token}"}
    return (
        lambda session: session.get(f"{url}/v1/watch?dataspace=Bench", headers=headers),
        lambda session, key: session.post(f"{url}/v1/request", data=target.body("put", [key]), headers=headers),
        lambda line: re.findall(rb'key="([^"]+)"', line),
    )


def etcd_watch(target):
    target.sign_in()
    url, headers = f"{target.url}/v3", {"Authorization": target.token}
    create = {"create_request": {"key": encoded("key/"), "range_end": encoded("key0")}}
    return (
        lambda session: session.post(f"{url}/watch", data=json.dumps(create), headers=headers),
        lambda session, key: session.post(f"{url}/kv/put", json=target.request("put", [key])[1], headers=headers),
        lambda line: map(base64.b64decode, re.findall(rb'"key":"([^"]+)"', line)),
    )


async def delays(open_watch, put, keys_in, seconds):
    """From just before each write is sent until the watcher has it, in milliseconds."""
    keys, sent, found = KEYS[: WRITES_A_SECOND * seconds], {}, []

    async def write(key):
        sent[key.encode()] = time.perf_counter()
        async with put(session, key) as response:
            assert response.status == 200 and await response.read()

    async def read():
        async for line in stream.content:
            found.extend((time.perf_counter() - sent[key]) * 1000 for key in keys_in(line))
            if len(found) == len(keys):
                return

    async with aiohttp.ClientSession() as session, open_watch(session) as stream, asyncio.TaskGroup() as group:
        await stream.content.readline()
        group.create_task(read())
        started = time.perf_counter()
        for n, key in enumerate(keys):
            await asyncio.sleep(started + n / WRITES_A_SECOND - time.perf_counter())
            group.create_task(write(key))
    return found


def watch_latency(ads, etcd, options):
    print_header("from a write to its watcher, at 1,000 writes a second", "median, ms", "p99, ms")
    found = {"ADS": [], "etcd": []}
    for _ in range(options.rounds):
        for name, calls in (("ADS", ads_watch(ads)), ("etcd", etcd_watch(etcd))):
            found[name] += uvloop.run(delays(*calls, min(options.seconds, 20)))
    for name, each in found.items():
        print_row(name, f"{statistics.median(each):.1f}", f"{statistics.quantiles(each, n=100)[-1]:.1f}")


@contextmanager
def idle_watchers(target):
    with ExitStack() as stack:
        for n in range(1000):
            stack.enter_context(closing(Watcher(target.client, "Bench", key=f"idle/{n}")))
        yield


@contextmanager
def listener(target, dead=False):
    admin = target.ads.admin
    with closing(Receiver(admin)) as receiver:
        admin.authorize("Bench", grant(receiver.service, "R")).ok()
        admin.admin("add-listener", listen(receiver.service, dataspace="Bench")).ok()
        if dead:
            receiver.close()
        yield
        admin.admin("remove-listener", tag("ADS-listen", dataspace="Bench", listener_id="L")).ok()


def cost_to_writers(target, folder, options):
    print_header("writers beside", "put 1, of the rate without", "put 100, of the rate without")

    def rate(items):
        return measure(target.load(Workload("put", items)), folder, options.seconds, options.connections)["rate"]

    def share(company, items):
        alone = rate(items)
        with company(target):
            return rate(items) / alone

    for name, company in {"1,000 idle watchers": idle_watchers, "a dead listener": lambda t: listener(t, True)}.items():
        shares = [statistics.median(share(company, items) for _ in range(options.rounds)) for items in (1, 100)]
        print_row(name, *(f"{each:.0%}" for each in shares))


def delivery(target, folder, options):
    print_header("a live listener", "items written a second", "backlog gone after the last write, s")
    with listener(target):
        rate = measure(target.load(Workload("put", 100)), folder, options.seconds * 2, options.connections)["rate"]
        ended, call = time.monotonic(), ("get-listeners", tag("dataspace", name="Bench"))
        eventually(lambda: target.ads.admin.admin(*call).root[0].get("backlog") == "0", 120)
        print_row("put 100", f"{rate * 100:,.0f}", f"{time.monotonic() - ended:.1f}")


def idle_load(target):
    def processor_seconds():
        fields = Path(f"/proc/{target.ads.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    print_header("idle", "of one core")
    with listener(target), closing(Watcher(target.client, "Bench")):
        time.sleep(2)
        before = processor_seconds()
        time.sleep(10)
        print_row("with a listener and a watcher", f"{(processor_seconds() - before) / 10:.1%}")


def run(folder, options):
    with ads_target(folder / "ads") as ads:
        idle_load(ads)
        with etcd_target(folder) as etcd:
            watch_latency(ads, etcd, options)
        delivery(ads, folder, options)
        cost_to_writers(ads, folder, options)
