"""Transactions across dataspaces, and what they cost the requests that are not in one.

`--only` picks among the parts: postgresql, sqlite, flood and before. The last needs `--before COMMIT`.
"""

import asyncio
import random
import sys
from contextlib import ExitStack
from functools import partial

import uvloop

from tests.benchmarks import scalardb
from tests.benchmarks.accounts import ACCOUNTS, PAUSES_MS, Bank
from tests.benchmarks.callers import keep_calling, summary
from tests.benchmarks.queries import filled, indexed_load
from tests.benchmarks.report import print_header, print_row, take_turns
from tests.benchmarks.targets import ads_target, name_of
from tests.benchmarks.workloads import KEY_COUNT, Data, Workload, key_at
from tests.benchmarks.wrk import measure
from tests.release import checkout
from tests.support.processes import instance_tag
from tests.support.stores import running
from tests.support.wire import Space, entry, grant, row, tag

ROWS = Data("row", 200_000)
READERS = 2


def fastest(choices, measurement):
    """The best three are tried once more, so that one lucky run does not decide. The trials go to standard error."""
    rates = {choice: [measurement(choice)["rate"]] for choice in choices}
    finalists = sorted(choices, key=rates.get, reverse=True)[:3]
    for choice in reversed(finalists):
        rates[choice].append(measurement(choice)["rate"])
    print("Tried:", {choice: [*map(round, found)] for choice, found in rates.items()}, file=sys.stderr)
    return max(finalists, key=lambda choice: sum(rates[choice]))


def best_pause(kind, measurement):
    """Spread accounts meet too few conflicts for the pause to matter."""
    return fastest(PAUSES_MS, measurement) if kind == "hot" else PAUSES_MS[1]


def contenders(kind, bank, peer):
    """Each way to transfer by its name, the peer last, with the settings that a trial found fastest."""
    pause = best_pause(kind, bank.by_versions)
    found = {
        "ADS, counters": bank.by_counters,
        f"ADS, read and write at versions (pauses up to {pause} ms)": partial(bank.by_versions, pause),
    }
    if peer:
        tuning = fastest(scalardb.TUNINGS, partial(peer.transfers, kind, pause_ms=PAUSES_MS[2]))
        transfers = partial(peer.transfers, kind, tuning)
        pause = best_pause(kind, transfers)
        found[f"ScalarDB {scalardb.version()} ({tuning}, pauses up to {pause} ms)"] = partial(transfers, pause)
    return found


def on_postgresql(folder, options):
    with running("postgresql", options.folder) as store, ExitStack() as stack:
        (server,), databases = store.servers, scalardb.DATABASES
        server.sql(*(f"CREATE DATABASE {name}" for name in databases))
        # The peer's pools need more connections than the default allows, and that setting needs a restart.
        server.sql(f"ALTER SYSTEM SET max_connections = {200 + 4 * options.connections}")
        store.kill()
        store.start()
        url = store.settings()["url"].rpartition("/")[0]
        config = "".join(store.instance(name, url=f"{url}/{name}") for name in databases)
        target = stack.enter_context(ads_target(folder / "postgresql", config, options.workers))
        try:
            peer = stack.enter_context(scalardb.scalardb_target(folder, store.port, options))
            peer.warm_up()
        except scalardb.PeerMissing as reason:
            peer = None
            print(f"\nThe peer, ScalarDB, is missing. {reason}")
        print_header("accounts", "on two PostgreSQL databases", "transfers/s", "median / p99 ms", "of ScalarDB's rate")
        for kind, accounts in ACCOUNTS.items():
            ways = contenders(kind, Bank(target, accounts, databases, folder, options), peer)
            figures = list(take_turns(ways.values(), options))
            for name, each in zip(ways, figures, strict=True):
                ratio = f"{each.rate / figures[-1].rate:.1f}x" if peer else "missing"
                print_row(f"{kind}, {accounts:,} in each", name, each.spread, each.latency, ratio)


def on_sqlite(folder, options):
    layouts = {
        "atomic, in one dataspace": ["main"],
        "two dataspaces, one instance": ["main", "main"],
        "two dataspaces, two instances": ["main", "other"],
    }
    config = "".join(instance_tag(name, "sqlite", {"path": f"{name}.db"}) for name in ("main", "other"))
    print_header("accounts", "on SQLite", "transfers/s", "median / p99 ms", "of the atomic rate")
    with ads_target(folder / "sqlite", config, options.workers) as target:
        for kind, accounts in ACCOUNTS.items():
            banks = [Bank(target, accounts, instances, folder, options) for instances in layouts.values()]
            figures = list(take_turns([bank.by_counters for bank in banks], options))
            for name, each in zip(layouts, figures, strict=True):
                ratio = f"{each.rate / figures[0].rate:.2f}x"
                print_row(f"{kind}, {accounts:,} in each", name, each.spread, each.latency, ratio)


def transaction(*parts):
    return tag("ADS-transaction", *parts)


def floods(target, partner, data, count):
    """Writes to the first so many keys, by the name of their kind."""
    keys = [key_at(n) for n in random.Random(1).sample(range(count), min(count, KEY_COUNT))]
    puts = [target.body("put", [key], data) for key in keys]
    across = [
        transaction(put, partner.part("put", entry(key, data.value))) for put, key in zip(puts, keys, strict=True)
    ]
    return {"nothing": [], "single puts": puts, "transactions": across}


def read_beside(writes, space, body, is_whole, options):
    """The flood lasts until the last read is answered, so a read that starves cannot go unnoticed."""

    async def read(connection):
        if not is_whole(reply := await asyncio.wait_for(connection.post(body), 60)):
            raise SystemExit(f"The run is void: a reply is incomplete: {reply[:300]}")

    async def write(connection):
        await connection.post(random.choice(writes))

    async def both():
        reading = asyncio.create_task(keep_calling(space, read, READERS, lambda now: now < options.seconds))
        written = await keep_calling(space, write, options.connections * bool(writes), lambda _: not reading.done())
        return await reading, written

    reads, written = uvloop.run(both())
    return summary(reads) | {"writes": summary(written)["rate"] if written else 0}


def under_flood(folder, options):
    def whole_range(count):
        return lambda reply: reply.count(b"<entry ") == count

    print_header(f"{READERS} readers on SQLite", "beside", "calls/s", "median / p99 ms", "of quiet", "writes/s")
    with ads_target(folder / "flood", workers=options.workers) as target:
        target.store(ROWS)
        partner, counted = target.create("Partner"), f"<count>{ROWS.keys}</count>".encode()
        aggregate = Space(target.client, name_of(ROWS), "t").part("query", tag("count"), tag("sum", field="ms"))
        for name, data, count, body, is_whole in (
            ("range", Data(), 1000, target.body("range", [key_at(0)[:-3]]), whole_range(1000)),
            ("range", Data(), KEY_COUNT, target.body("range", [""]), whole_range(KEY_COUNT)),
            ("count and sum", ROWS, ROWS.keys, aggregate, lambda reply: counted in reply),
        ):
            kinds = floods(target, partner, data, count)
            turns = [partial(read_beside, writes, partner, body, is_whole, options) for writes in kinds.values()]
            figures = list(take_turns(turns, options))
            for kind, each in zip(kinds, figures, strict=True):
                share, writes = f"{each.rate / figures[0].rate:.0%}", f"{each.median('writes'):,.0f}"
                print_row(f"{name} of {count:,}", kind, each.spread, each.latency, share, writes)
    print("\nNo call failed, and every reply was whole: either would have voided the run.")


def plain_loads(target, in_transactions):
    """The loads by name. Their items are first written again, alone or in transactions, so that all are as worn."""
    admin, client, partner = target.ads.admin, target.client, target.create("Partner")
    indexed = filled(admin, 10_000, documents=False).by(client)
    admin.authorize(indexed.name, grant(client.service, "CRUD")).ok()
    rows = [row(f"{n:07}", {"ms": 1}) for n in range(10_000)]
    writes = [target.body("put", keys) for keys in Data().batches(500)]
    writes += [indexed.part("set", *rows[start : start + 500]) for start in range(0, len(rows), 500)]
    for n, write in enumerate(writes):
        # The size of a part decides its role in the commit, and each dataspace should have had both roles.
        parts = write, partner.part("put", entry("k", "v" * (2 * len(write) if n % 2 else 1)))
        for body in [transaction(*parts)] if in_transactions else parts:
            client.post("request", body).ok()
    workloads = Workload("get"), Workload("put"), Workload("range", 10), Workload("range", 1000)
    return {each.name: target.load(each) for each in workloads} | {"100 rows by index": indexed_load(indexed, 100)}


def beside_before(folder, options):
    (folder / "code").mkdir()
    earlier = checkout.Release(folder / "code", options.before)
    now = ("never in a transaction", "now / then", "once in transactions", "now / then")
    print_header("requests/s", "on", f"at {options.before}", *now)
    for backend in ("sqlite", "redis"):
        with ExitStack() as stack:
            store = stack.enter_context(running(backend, options.folder)) if backend != "sqlite" else None
            loads = []
            for name, code in (("then", earlier), ("never", None), ("once", None)):
                started = ads_target(folder / f"{backend}-{name}", store and store.instance(), options.workers, code)
                loads.append(plain_loads(stack.enter_context(started), in_transactions=name == "once"))
            for name in loads[0]:
                turns = [partial(measure, each[name], folder, options.seconds, options.connections) for each in loads]
                then, *present = take_turns(turns, options)
                cells = (cell for each in present for cell in (each.spread, f"{each.rate / then.rate:.2f}x"))
                print_row(name, backend, then.spread, *cells)


def run(folder, options):
    parts = {"postgresql": on_postgresql, "sqlite": on_sqlite, "flood": under_flood}
    if options.before:
        parts["before"] = beside_before
    chosen = [part for name, part in parts.items() if not options.only or any(text in name for text in options.only)]
    if not chosen:
        raise SystemExit(__doc__)
    for part in chosen:
        part(folder, options)
