"""Redis with replicas: no acknowledged write is lost, no read is taken back, and a new primary is found."""

import asyncio
import signal
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugdb import BackendError, Commit, OutcomeUnknown, Record, Unavailable
from plugdb.plugins.redis.terms import next_term
from plugdb.registry import find_plugin
from tests.plugdb.test_redis import get, put, refusal
from tests.support.embedded import soon
from tests.support.processes import eventually
from tests.support.replicated_redis import RedisClusterWithReplicas, RedisSentinel
from tests.support.stores import running, succeeds
from tests.support.wire import unique

BOTH = pytest.mark.parametrize("redis", [RedisSentinel, RedisClusterWithReplicas], indirect=True)
SENTINEL = pytest.mark.parametrize("redis", [RedisSentinel], indirect=True)
CLUSTER = pytest.mark.parametrize("redis", [RedisClusterWithReplicas], indirect=True)


@pytest.fixture(scope="module")
def redis(request):
    with running(request.param) as store:
        yield store


@pytest.fixture
async def connect(redis, tmp_path):
    """Opens one more node of the same installation."""
    backends, namespace = [], unique("t")

    async def connect(settings=None, **changed):
        settings = (settings or redis.settings()) | {"namespace": namespace, "timeout": "1"} | changed
        backends.append(find_plugin("redis").configure(settings, tmp_path))
        await backends[-1].open()
        return backends[-1]

    yield connect
    for backend in backends:
        await backend.close()
    redis.rejoin()


def primary_of(redis):
    return redis.primary_of("s") if isinstance(redis, RedisClusterWithReplicas) else redis.primaries()[0]


def direct(server):
    return {"url": f"redis://127.0.0.1:{server.port}"}


async def retried(call, timeout=1):
    """As ADS calls a backend: each try is cancelled after the timeout."""
    async with asyncio.timeout(10):
        while True:
            with suppress(BackendError, TimeoutError):
                return await asyncio.wait_for(call(), timeout)
            await asyncio.sleep(0.02)


async def cut_off(redis, primary):
    redis.cut_replication()
    eventually(lambda: "connected_slaves:0" in primary.says("info", "replication"))


@BOTH
async def test_no_write_is_acknowledged_in_a_partition_and_a_promotion_ends_the_refusals(redis, connect):
    backend, primary = await connect(), primary_of(redis)
    await put(backend, 1)
    promotions = await backend.promotions()
    try:
        await cut_off(redis, primary)
        assert "needs 1 of its replicas" in await refusal(put(backend, 2))
        assert await get(backend) == Record(1)
        await backend.trim_log("s", 1)
        await asyncio.sleep(0.7)
        newcomer = await connect()
        assert "needs 1 of its replicas" in await refusal(put(newcomer, 2))
        assert await get(newcomer) == Record(1)
        await asyncio.to_thread(redis.fail_over, primary=primary)
    finally:
        redis.mend_replication()
    assert await retried(lambda: get(backend)) == Record(1)
    assert backend.restarts
    await retried(lambda: put(backend, 3))
    assert await backend.promotions() - promotions

    # Once the former primary follows, it could be promoted again, so it must have every write.
    await asyncio.to_thread(redis.rejoin)
    await retried(lambda: put(backend, 4))
    with redis.lagging():
        await cut_off(redis, primary_of(redis))
        assert "needs 1 of its replicas" in await refusal(put(backend, 5))


@BOTH
async def test_a_hung_primary_is_given_up_and_not_believed_when_it_wakes(redis, connect):
    primary = primary_of(redis)
    seeded = redis.settings() | (direct(primary) if "cluster" in redis.settings() else {})
    hasty, patient = await connect(seeded, timeout="0.5"), await connect(seeded, timeout="600")
    await retried(lambda: put(hasty, 1))
    primary.signal(signal.SIGSTOP)
    stuck = asyncio.create_task(put(patient, 2))
    await asyncio.to_thread(redis.fail_over, freeze=True, primary=primary)
    await retried(lambda: put(hasty, 3), timeout=0.5)
    with pytest.raises((OutcomeUnknown, Unavailable)):
        await asyncio.wait_for(stuck, 10)
    redis.wake()
    for _ in range(20):
        assert await retried(lambda: get(patient)) == Record(3)
        assert await retried(lambda: hasty.log_heads(["s", "t", "u"])) == [2, 0, 0]


@SENTINEL
async def test_a_replaced_primary_is_refused_without_sentinels_too(redis, connect):
    primary = primary_of(redis)
    old = await connect(direct(primary))
    await put(old, 1)
    new = await connect(direct(await asyncio.to_thread(redis.fail_over, freeze=True)))
    await put(new, 2)
    for sentinel in redis.sentinels:
        sentinel.signal(signal.SIGSTOP)
    try:
        redis.wake()
        for call in (get(old), put(old, 3), old.log_heads(["s"])):
            assert await refusal(call)
        assert "is now a primary" in await refusal(get(old))
    finally:
        for sentinel in redis.sentinels:
            sentinel.signal(signal.SIGCONT)


@SENTINEL
async def test_a_write_that_no_replica_confirmed_is_in_doubt_and_hidden(redis, connect):
    backend, other = await connect(), await connect()
    await put(backend, 1)
    await backend.commit("quiet", Commit({}, {b"k": Record(7)}))
    (replica,) = redis.replicas()
    replica.signal(signal.SIGSTOP)
    try:
        with pytest.raises(OutcomeUnknown, match="needs 1 of its replicas"):
            await put(backend, 2)
        assert await refusal(put(backend, 3))
        for node in (backend, other):
            calls = get(node), node.log_heads(["s"]), node.commit("s", Commit({b"k": 2}, {}))
            assert all(await asyncio.gather(*map(refusal, calls), refusal(node.read_log("s", 0, limit=9, budget=9))))
            assert await node.read("quiet", [b"k"], values=True, budget=9) == [Record(7)]
    finally:
        replica.signal(signal.SIGCONT)
    assert await retried(lambda: get(other)) == Record(2)
    await retried(lambda: put(backend, 4))


@SENTINEL
async def test_the_refusal_says_how_to_retire_a_replica(redis, connect):
    backend, primary = await connect(), primary_of(redis)
    with redis.lagging():
        await cut_off(redis, primary)
        primary.says(*(await refusal(put(backend))).rpartition(": ")[2].split())
        await retried(lambda: put(backend))
        await put(await connect(), 2)


@SENTINEL
async def test_settings_say_how_many_replicas_count(redis, connect):
    assert "lower the setting replicas" in await refusal(put(await connect(replicas="2")))
    with redis.lagging():
        await cut_off(redis, primary_of(redis))
        await put(await connect(replicas="0"))
        await put(await connect(durable="false"))
        with pytest.raises(Unavailable):
            await put(await connect(replicas="1"))


@SENTINEL
async def test_a_primary_that_its_replica_follows_outlives_the_sentinels(redis, connect):
    backend = await connect()
    for sentinel in redis.sentinels:
        sentinel.signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(1.6)
        await put(backend)
        assert await get(backend) == Record(1)
    finally:
        for sentinel in redis.sentinels:
            sentinel.signal(signal.SIGCONT)


@CLUSTER
async def test_spaces_follow_their_slots_to_another_primary(redis, connect):
    backend, source = await connect(timeout="5"), primary_of(redis)
    target = next(each for each in redis.primaries() if each is not source)
    slot, ids = source.says("cluster", "keyslot", "s"), [each.says("cluster", "myid") for each in (source, target)]
    slot, (source_id, target_id) = slot.strip(), map(str.strip, ids)
    await put(backend, 1)
    target.says("cluster", "setslot", slot, "importing", source_id)
    source.says("cluster", "setslot", slot, "migrating", target_id)
    keys = source.says("cluster", "getkeysinslot", slot, 999).split()
    assert succeeds("redis-cli", "-p", source.port, "migrate", "127.0.0.1", target.port, "", 0, 5000, "keys", *keys)
    waiting = asyncio.create_task(put(backend, 2))
    await asyncio.sleep(0.1)
    for server in (target, source):
        server.says("cluster", "setslot", slot, "node", target_id)
    await waiting
    assert primary_of(redis) is target
    assert await soon(lambda: get(backend)) == Record(2)


@given(st.lists(st.tuples(st.sampled_from(["look", "restart", "promote"]), st.integers(0, 3))))
def test_only_a_promotion_lowers_the_number_of_replicas_and_only_by_one(events):
    info = {"run_id": "first", "master_replid2": "0", "server_time_usec": "0"}
    term = next_term(None, info, ["a:1", "b:1"])
    for number, (event, connected) in enumerate(events, 1):
        if event != "look":
            info |= {"run_id": str(number), "master_replid2": str(number) if event == "promote" else "0"}
        before, term = term, next_term(term, info, ["a:1"] * connected)
        assert term.replicas == max(connected, before.replicas - (event == "promote"))
