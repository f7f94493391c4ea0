"""Each bare driver doing plain reads and writes, with no HTTP, versions, checks or log: the ceiling for a plugin."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from tests.benchmarks.workloads import KEYS, VALUE, Workload

DATA = VALUE.encode()


@asynccontextmanager
async def redis(settings, connections):
    from redis.asyncio import Redis, RedisCluster

    client = (RedisCluster if "cluster" in settings else Redis).from_url(settings["url"], protocol=2)
    yield {
        "get": lambda keys: client.mget([b"{bare}" + key for key in keys]),
        "put": lambda keys: client.mset({b"{bare}" + key: DATA for key in keys}),
    }
    await client.aclose()


@asynccontextmanager
async def postgresql(settings, connections):
    import asyncpg

    async def keep(connection):
        pass

    async with asyncpg.create_pool(settings["url"], min_size=connections, max_size=connections, reset=keep) as pool:
        await pool.execute("CREATE TABLE IF NOT EXISTS bare (key bytea PRIMARY KEY, value bytea)")
        put = "INSERT INTO bare SELECT unnest($1::bytea[]), $2 ON CONFLICT (key) DO UPDATE SET value = $2"
        yield {
            "get": lambda keys: pool.fetch("SELECT * FROM bare WHERE key = ANY ($1)", keys),
            "put": lambda keys: pool.execute(put, sorted(keys), DATA),
            "range": lambda keys: pool.fetch("SELECT * FROM bare WHERE key > $1 ORDER BY key LIMIT 1000", keys[0]),
        }


def in_threads(pool, **calls):
    loop = asyncio.get_running_loop()
    return {name: lambda keys, call=call: loop.run_in_executor(pool, call, keys) for name, call in calls.items()}


@asynccontextmanager
async def hbase(settings, connections):
    import happybase

    local = threading.local()

    def connect():
        local.connection = happybase.Connection(settings["host"], int(settings["port"]))
        local.table = local.connection.table("bare")

    def put(keys):
        with local.table.batch() as batch:
            for key in keys:
                batch.put(key, {b"f:v": DATA})

    connect()
    if b"bare" not in local.connection.tables():
        local.connection.create_table("bare", {"f": {"max_versions": 1, "block_cache_enabled": True}})
    with ThreadPoolExecutor(min(connections, 8), initializer=connect) as pool:
        yield in_threads(
            pool,
            get=lambda keys: local.table.rows(keys),
            put=put,
            range=lambda keys: list(local.table.scan(row_prefix=keys[0])),
        )


@asynccontextmanager
async def foundationdb(settings, connections):
    import fdb

    fdb.api_version(710)
    database = fdb.open(settings["cluster-file"])

    @fdb.transactional
    def get(tr, keys):
        return [read.value for read in [tr.get(b"bare!" + key) for key in keys]]

    @fdb.transactional
    def put(tr, keys):
        for key in keys:
            tr.set(b"bare!" + key, DATA)

    with ThreadPoolExecutor(connections) as pool:
        yield in_threads(
            pool,
            get=lambda keys: get(database, keys),
            put=lambda keys: put(database, keys),
            range=lambda keys: database.get_range_startswith(b"bare!" + keys[0]),
        )


DRIVERS = {driver.__name__: driver for driver in (redis, postgresql, hbase, foundationdb)}


async def bare_rates(store, workloads: list[Workload], seconds, connections):
    """Calls a second, by workload, for those that the driver has a plain way to do."""
    rates = {}
    async with DRIVERS[store.plugin](store.settings(), connections) as calls:
        for start in range(0, len(KEYS), 1000):
            await calls["put"]([key.encode() for key in KEYS[start : start + 1000]])
        for workload in workloads:
            if call := calls.get(workload.operation):
                requests = itertools.cycle([[key.encode() for key in keys] for _, keys in workload.requests()])
                started = time.monotonic()
                counts = await asyncio.gather(*(repeat(call, requests, started + seconds) for _ in range(connections)))
                rates[workload] = sum(counts) / (time.monotonic() - started)
    return rates


async def repeat(call, requests, until):
    count = 0
    while time.monotonic() < until:
        await call(next(requests))
        count += 1
    return count
