"""The client against its bare HTTP libraries, and the command line and console on a large installation."""

import os
import statistics
import time
from functools import partial

import aiohttp
import urllib3
import uvloop

from ads.client import AsyncClient, Client, Listener
from tests.benchmarks.queries import filled
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.targets import ads_target
from tests.benchmarks.workloads import KEYS, VALUE
from tests.support.browser import chromium, sign_in
from tests.support.commands import CommandLine

CALLS = {
    ("get", 1): lambda entries, keys: entries.get(keys[0]),
    ("put", 1): lambda entries, keys: entries.put(keys[0], VALUE),
    ("get", 100): lambda entries, keys: entries.get_many(keys),
    ("put", 100): lambda entries, keys: entries.put_many(dict.fromkeys(keys, VALUE)),
}


async def medians(calls, seconds):
    """Of calls that take turns, in microseconds."""
    times, until = [[] for _ in calls], time.monotonic() + seconds
    while time.monotonic() < until:
        for call, each in zip(calls, times, strict=True):
            started = time.perf_counter()
            if hasattr(result := call(), "__await__"):
                await result
            each.append(time.perf_counter() - started)
    return [statistics.median(each) * 1e6 for each in times]


async def client_overhead(target, seconds):
    url, token = target.client.url, target.client.token
    pool, blocking = urllib3.connection_from_url(url), Client(url, token).entries("Bench")

    def headers(operation):
        key = {"Idempotency-Key": os.urandom(16).hex()} if operation == "put" else {}
        return {"Authorization": f"Bearer {token}"} | key

    async def post(body, operation):
        async with session.post(f"{url}/v1/request", data=body, headers=headers(operation)) as response:
            return await response.read()

    async def compare(operation, count, call):
        keys = KEYS[:count]
        body = target.body(operation, keys).encode()
        calls = [
            lambda: call(blocking, keys),
            lambda: pool.urlopen("POST", "/v1/request", body, headers(operation)),
            lambda: call(awaited, keys),
            lambda: post(body, operation),
        ]
        own, bare, own_async, bare_async = await medians(calls, seconds)
        figures = f"{own:.0f}", f"{own / bare:.2f}x", f"{own_async:.0f}", f"{own_async / bare_async:.2f}x"
        print_row(f"{operation} {count}", *figures)

    print_header("call", "Client, µs", "of urllib3's time", "AsyncClient, µs", "of aiohttp's time")
    async with aiohttp.ClientSession() as session, AsyncClient(url, token) as client:
        awaited = client.entries("Bench")
        for (operation, count), call in CALLS.items():
            await compare(operation, count, call)


def print_time(name, action, rounds):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    print_row(name, f"{statistics.median(times):.2f}")


def large_installation(server, rounds):
    with Client(server.url, server.token) as client:
        for n in range(1000):
            service = client.admin.register(f"Team.S{n % 50}").name
            client.admin.create(f"D{n}", rights={service: "CRUD"}, listeners=[Listener("L", [service])] * (n % 10 == 1))
        print_header("with 1,000 dataspaces and a million keys", "seconds")
        entries, values = client.entries("D0"), {f"k{n:07}": VALUE for n in range(1_000_000)}
        print_time("the client's `put_many` of them all", lambda: entries.put_many(values), 1)
        print_time("the client's `range` over them all", lambda: list(entries.range()), rounds)
    ads = CommandLine(server)
    for command in ("--help", "get D0 k0500000", "dataspace list", "list D0 --limit 100", "list D0", "list D0 --json"):
        print_time(f"`ads {command}`", lambda command=command: ads(*command.split()), rounds)
    jobs = filled(server.admin, 100_000, documents=True).name
    for command in (
        "query {} -w group=g7",
        "query {} --group-by level --count",
        "take {}",
        "export {} all.jsonl -y",
        "import {} all.jsonl",
    ):
        print_time(
            f"`ads {command.format('J')}`, of 100,000 documents", partial(ads, *command.format(jobs).split()), rounds
        )
    with chromium() as browser:
        sign_in(page := browser.new_page(), server.admin)

        def visit(place):
            page.goto("about:blank")
            page.goto(f"{server.url}/console/#{place}")
            page.locator("tbody td").first.wait_for()

        for place in (
            "overview",
            "dataspaces",
            "rights",
            "services",
            "service?name=Team.S1",
            "listeners",
            "dataspace?name=D0",
        ):
            print_time(f"console, loading `#{place}`", lambda place=place: visit(place), rounds)


def run(folder, options):
    with ads_target(folder / "ads") as target:
        uvloop.run(client_overhead(target, options.seconds))
        large_installation(target.ads, options.rounds)
