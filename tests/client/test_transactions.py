"""Transactions across dataspaces: fixed steps, and a function that is run again on a conflict."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from ads.client import (
    AccessDenied,
    AlreadyExists,
    Client,
    Counter,
    DoesNotExist,
    LimitExceeded,
    NoSuchTable,
    OperationNotSupported,
    SchemaViolation,
    TooManyConflicts,
    op,
)
from tests.client.helpers import Answer, HttpProxy, settled
from tests.support.wire import tag, unique


@pytest.fixture
def other_name(client):
    return client.admin.create(unique()).name


@pytest.fixture
def other(client, other_name):
    return client.entries(other_name)


@pytest.fixture
def shop(client):
    return client.admin.create(
        unique(), tables={"parts": {"n": "integer", "note": "string"}, "log": {"n": "string"}}
    ).name


@pytest.fixture
def parts(client, shop):
    return client.table(shop, "parts", types={"n": int})


@pytest.fixture
def orders(client):
    return client.documents(client.admin.create(unique(), "document").name)


def contents(handle):
    return {item.key: item.value for item in handle.range()}


async def test_steps_run_together_and_a_failure_says_where(new_client, client, shop, name):
    ads = new_client()
    parts, log, entries = ads.table(shop, "parts", types={"n": int}), ads.table(shop, "log"), ads.entries(name)
    steps = [
        (parts, op.count("bolt", 5, field="n")),
        (entries, op.add("o1", "bolt")),
        (log, op.put("l", {"n": 7})),
        (parts, op.get("bolt")),
        (log, op.get("l")),
        (entries, op.get("none", absent=True)),
    ]
    items = await settled(ads.atomic(steps))
    assert [(it.key, it.value) for it in items[3:]] == [("bolt", {"n": 5}), ("l", {"n": "7"}), ("none", None)]
    assert [it.version for it in items] == [1, 1, 1, 1, 1, 0]
    with pytest.raises(AlreadyExists, match=f"in {name}, 'o1'") as caught:
        await settled(ads.atomic(steps))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.dataspace, error.step, error.key, str(error)) == (name, 1, "o1", str(caught.value))
    with pytest.raises(NoSuchTable) as caught:
        await settled(ads.atomic([*steps[:1], steps[-1], (parts, op.get("k", table="no"))]))
    assert (caught.value.dataspace, caught.value.step) == (shop, 2)
    assert client.table(shop, "parts").get("bolt").value == {"n": "5"}
    assert await settled(ads.atomic([])) == []


def test_two_spellings_of_a_dataspace_share_a_part_and_two_of_one_name_do_not(client, name, entries):
    client.admin.register(owner := f"A.{unique()}")
    client.admin.create(name, owner=owner)
    public, private = client.entries(name, private=False), client.entries(name, owner=owner)
    items = client.atomic([(each, op.count("n")) for each in (entries, private, public)])
    assert [item.value for item in items] == ["1", "1", "2"]
    assert client.transact(lambda tx: tx.put(public, "n", "9") or tx.get(entries, "n").value) == "9"


def test_events_carry_the_origin_and_one_id(client, entries, other):
    with entries.watch() as first, other.watch() as second:
        client.atomic([(entries, op.put("k", "v")), (other.with_origin(actor="ada"), op.put("k", "v"))])
        one, two = next(first), next(second)
        assert one.transaction and one.transaction == two.changes[0].transaction and one.changes[0].actor == "ada"
        entries.put("k", "w")
        assert next(first).transaction is None


def test_a_commit_whose_reply_is_lost_happens_once(service, name, other_name, entries, other):
    with HttpProxy(service.url) as proxy, Client(proxy.url, service.token) as ads:
        first, second, lost = ads.entries(name), ads.entries(other_name), Answer(502, after_forwarding=True)
        proxy.script = [lost]
        ads.atomic([(first, op.count("n")), (second, op.count("n"))])
        proxy.script = [None, lost]
        ads.transact(lambda tx: [tx.put(first, "n", tx.get(first, "n").value + "0"), tx.put(second, "n", Counter(1))])
        assert len(proxy.seen) == 5
    assert (contents(entries), contents(other)) == ({"n": "10"}, {"n": "2"})


def test_send_takes_a_transaction(client, name):
    part = tag("ADS-request", tag("get", tag("entry", key="k")), dataspace=name)
    assert client.send(tag("ADS-transaction", part)).xpath("/ADS-transaction//@error") == ["DoesNotExist"]
    with pytest.raises(LimitExceeded, match="16 parts"):
        client.send(tag("ADS-transaction", part * 17))


def test_mistakes_are_named(service, client, entries):
    put = op.put("k", "v")

    async def waits(tx): ...

    with Client(service.url, service.token) as stranger:
        for call, kind, words in [
            (lambda: client.atomic([put]), TypeError, "a handle and an op"),
            (lambda: client.atomic([("Stock", put)]), TypeError, "takes a handle"),
            (lambda: stranger.atomic([(entries, put)]), ValueError, "its own client"),
            (lambda: client.atomic([(entries.with_origin(actor=it), put) for it in "ab"]), ValueError, "one actor"),
            (lambda: client.transact(lambda tx: tx.range(entries)), OperationNotSupported, "only single keys"),
            (lambda: client.transact(lambda tx: tx.query(entries)), OperationNotSupported, "only single keys"),
            (lambda: client.transact(waits), TypeError, "plain function"),
            (lambda: client.transact(print, attempts=0), ValueError, "at least 1"),
            (lambda: client.transact(lambda tx: tx).put(entries, "k", "v"), RuntimeError, "is over"),
        ]:
            with pytest.raises(kind, match=words):
                call()
    assert not contents(entries)


@pytest.mark.parametrize("writes", ["nothing", "the item", "another"])
@pytest.mark.parametrize(("before", "after"), [("1", "2"), (None, "2"), ("1", None)])
def test_a_change_of_what_was_read_leads_to_another_run(client, entries, other, before, after, writes):
    seen = []
    if before:
        entries.put("k", before)

    def function(tx):
        seen.append((found := tx.find(entries, "k")) and found.value)
        if len(seen) == 1:
            entries.put("k", after) if after else entries.delete("k")
            assert tx.find(entries, "k") == found
        if writes != "nothing":
            tx.put(entries if writes == "the item" else other, "k", f"saw {seen[-1]}")
        return seen[-1]

    assert client.transact(function) == after and seen == [before, after]
    assert contents(other) == ({"k": f"saw {after}"} if writes == "another" else {})


def test_it_reads_its_own_writes_as_the_service_will_keep_them(client, entries, parts, orders):
    entries.put_many({"n": "1", "gone": "x"})
    parts.put_many({key: {"n": 1, "note": "old"} for key in "abc"})
    orders.put_many({key: {"s": {"free": 1, "x": 2}, "y": 3} for key in "abc"})
    keys = {entries: ["n", "gone", "bytes", "fresh"], parts: "abcd", orders: "abcd"}

    def function(tx):
        tx.put(entries, "n", Counter(2)), tx.delete(entries, "gone"), tx.add(entries, "bytes", b"\0")
        tx.put(entries, "fresh", Counter(-1)), tx.set(entries, "fresh", Counter(-1))
        tx.set(parts, "a", {"note": None}), tx.put(parts, "b", {"n": Counter(4)}), tx.put(parts, "c", {"note": b"\1"})
        tx.add(parts, "d", row := {"n": 9})
        row["n"] = 0
        tx.get(orders, "a").value.clear()
        tx.set(orders, "a", {"s": {"x": None}}), tx.set(orders, "a", {"s.free": Counter(Decimal("0.5"))})
        tx.set(orders, "b", {"z": None}, replace=True)
        tx.delete(orders, "c"), tx.add(orders, "c", {"f": 0.1}), tx.put(orders, "d", '{"t": "<&>"}')
        assert contents(entries) == {"n": "1", "gone": "x"}
        return [{key: it.value for key in keys[handle] if (it := tx.find(handle, key))} for handle in keys]

    seen = client.transact(function)
    assert seen == [contents(handle) for handle in keys]
    assert seen[1]["d"] == {"n": 9} and seen[2]["a"] == {"s": {"free": Decimal("1.5")}, "y": 3}


@pytest.mark.parametrize("fails_in", ["the function", "the commit"])
def test_a_failure_on_reads_of_two_moments_leads_to_another_run(client, entries, other, fails_in):
    entries.put("a", "5"), other.put("b", "5")
    totals = []

    def function(tx):
        first = int(tx.get(other, "b").value)
        if not totals:
            client.atomic([(entries, op.count("a", 1)), (other, op.count("b", -1))])
        totals.append(first + int(tx.get(entries, "a").value))
        assert fails_in == "the commit" or totals[-1] == 10
        tx.put(entries, "total", Counter(totals[-1], maximum=10))
        tx.put(other, "b", "0")

    client.transact(function)
    assert totals == [11, 10] and entries.get("total").value == "10"


def test_a_real_failure_is_raised_after_one_run(service, client, name, entries, other_name, other):
    entries.put_many({"k": "1", "taken": "x"})
    token = client.admin.register(reader := f"A.{unique()}").token
    client.admin.authorize(name, {reader: "R"}), client.admin.authorize(other_name, {reader: "CU"})
    runs = []

    def run(ads, act):
        def function(tx):
            runs.append(tx.get(handle := ads.entries(name), "k"))
            tx.put(ads.entries(other_name), "w", "v")
            act(tx, handle)

        ads.transact(function)

    with Client(service.url, token) as limited:
        cases = [
            (client, AlreadyExists, lambda tx, it: tx.add(it, "taken", "y")),
            (client, AlreadyExists, lambda tx, it: tx.add(it, "k", "y")),
            (client, DoesNotExist, lambda tx, it: tx.set(it, "none", "y")),
            (client, DoesNotExist, lambda tx, it: tx.get(it, "none")),
            (client, SchemaViolation, lambda tx, it: tx.set(it, "k", Counter(-2, minimum=0))),
            (client, ZeroDivisionError, lambda tx, it: 1 / 0),
            (limited, AccessDenied, lambda tx, it: tx.put(it, "k", "2")),
        ]
        for ads, kind, act in cases:
            with pytest.raises(kind):
                run(ads, act)
    assert len(runs) == len(cases) and not contents(other)


def test_the_attempts_are_bounded(client, name, entries, other):
    def function(tx):
        tx.find(entries, "hot"), entries.count("hot"), tx.put(other, "k", "v")

    with pytest.raises(TooManyConflicts, match=f"'hot'.*3 attempts.*{name}"):
        client.transact(function, attempts=3)
    assert (contents(entries), contents(other)) == ({"hot": "3"}, {})


async def test_transfers_from_threads_and_tasks_lose_nothing(client, async_client, name, other_name, entries, other):
    entries.put("a", "100"), other.put("b", "0")

    def transfer(tx):
        a, b = int(tx.get(entries, "a").value), int(tx.get(other, "b").value)
        assert a + b == 100
        tx.put(entries, "a", str(a - 1)), tx.put(other, "b", str(b + 1))
        return b

    async def awaited_transfer(tx):
        source, target = async_client.entries(name), async_client.entries(other_name)
        a, b = (int(it.value) for it in await asyncio.gather(tx.get(source, "a"), tx.get(target, "b")))
        await tx.put(source, "a", str(a - 1))
        await tx.put(target, "b", str(b + 1))
        return b

    with ThreadPoolExecutor(4) as pool:
        threads = pool.map(client.transact, [transfer] * 20)
        tasks = await asyncio.gather(*(async_client.transact(awaited_transfer) for _ in range(10)))
        assert sorted([*threads, *tasks]) == list(range(30))
    assert (contents(entries), contents(other)) == ({"a": "70"}, {"b": "30"})
