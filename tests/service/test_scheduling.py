"""The order in which queued requests run, and what a queue refuses."""

import asyncio
import time
from types import SimpleNamespace
from typing import get_args

import pytest

from ads.model.dataspaces import Reference
from ads.model.errors import Refusal
from ads.model.limits import Limits, Policy
from ads.protocol.root_tags import read_root_tag, root_tag_of
from ads.service.admission import RANKS, AdmissionQueue, Demand
from tests.support.wire import entry, tag

INSTANCE = SimpleNamespace(id="main", timed_out_at=0)


async def run_in_turn(policy, demands, size=100):
    """Queues them all behind a full gate, and then lets one run at a time."""
    gate, outcomes = AdmissionQueue(INSTANCE, 10, policy, size, 10**9), []
    gate.free = 0

    async def run(name, demand):
        try:
            await gate.queue(demand)
        except Refusal as refusal:
            return outcomes.append(f"{name}:{refusal.error.name}")
        outcomes.append(name)
        return gate.leave(demand.cost, 0)

    tasks = [asyncio.create_task(run(*each)) for each in demands]
    await asyncio.sleep(0.02)
    gate.leave(6, 0)
    await asyncio.gather(*tasks)
    assert (gate.free, gate.queued) == (6, 0)
    return outcomes


def demand(service="S", priority=0, age=0, allowed=100, cost=1):
    return Demand(service, priority, time.monotonic() - age, allowed, True, cost)


ORDERS = {
    "earliest-deadline-first": "badc",
    "fifo": "abcd",
    "lifo": "dcba",
    "priority": "cabd",
    "deadline-monotonic": "dbac",
    "shortest-job-first": "cdab",
}


@pytest.mark.parametrize("policy", get_args(Policy))
async def test_each_policy_has_its_order(policy):
    demands = {
        "a": demand("A", 5, age=90, allowed=130, cost=3),
        "b": demand("B", 1, age=60, allowed=70, cost=4),
        "c": demand("C", 9, age=30, allowed=200, cost=1),
        "d": demand("D", 0, age=0, allowed=50, cost=2),
    }
    assert "".join(await run_in_turn(policy, demands.items())) == ORDERS[policy]


@pytest.mark.parametrize("policy", RANKS)
async def test_a_flood_takes_neither_the_queue_nor_the_turns_of_another_service(policy):
    flood = [("flood", demand("F", priority=1, allowed=10, cost=5)) for _ in range(300)]
    outcomes = await run_in_turn(policy, [*flood[:150], ("other", demand("O", age=1, cost=6)), *flood[150:]])
    assert outcomes.count("flood:Unavailable") == 201
    assert [each for each in outcomes if ":" not in each].index("other") < 20


async def test_a_request_whose_deadline_passes_in_the_queue_never_runs():
    assert await run_in_turn("fifo", [("a", demand()), ("b", demand(allowed=0.001))]) == ["b:DeadlineExceeded", "a"]


async def test_a_hung_instance_fills_only_its_own_queue(embed):
    ads = await embed(second=True, timeout=1, limits=Limits(queue_size=5))
    (await ads.create(instance_id="other")).ok()
    (await ads.admin("create", tag("dataspace", name="Well", data_type="key-value"))).ok()
    hung, released = ads.node._instances[1]._backend, asyncio.Event()

    async def read(space, *more, real=hung.read, **options):
        await released.wait()
        return await real(space, *more, **options)

    hung.read, put = read, tag("put", entry("k", "x" * 60_000))
    running = [asyncio.create_task(ads.request(put)) for _ in range(13)]
    await asyncio.sleep(0.05)
    assert (await ads.request(tag("put", entry("late", "v")), deadline_ms=20)).error == "DeadlineExceeded"
    running.append(asyncio.create_task(ads.request(put)))
    await asyncio.sleep(0.05)
    assert "queue of database instance other is full" in (await ads.request(put)).root.text
    (await ads.request(put, dataspace="Well")).ok()
    assert not any(task.done() for task in running)
    assert {reply.error for reply in await asyncio.gather(*running)} == {"Unavailable"}
    released.set()
    assert await ads.contents() == {}


async def test_requests_that_wait_hold_no_place(embed):
    ads = await embed(timeout=5, limits=Limits(queue_size=100))
    (await ads.create(data_type="document")).ok()
    waiting = [asyncio.create_task(ads.request(tag("query", wait=60))) for _ in range(60)]
    await asyncio.sleep(0.1)
    (await ads.request(tag("put", tag("document", "{}", key="k")))).ok()
    assert {tuple(reply.all("key", "document")) for reply in await asyncio.gather(*waiting)} == {("k",)}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'<?xml version="1.0"?>\n<ADS-request deadline-ms=" 5" dataspace="D"><get/>', (Reference("D"), 5)),
        ('<ADS-request dataspace="é" private="1"/>'.encode("utf-16"), (Reference("é", None, True), None)),
        (b'<ADS-request conversation-id="a>b" dataspace="D" deadline-ms="5"/>', (None, None)),
        (b'<!-- <ADS-request dataspace="X" deadline-ms="0"> --><ADS-request dataspace="D"/>', (None, None)),
        (b'<ADS-request dataspace="D" deadline-ms="soon">', (None, None)),
        (b"", (None, None)),
    ],
)
def test_a_head_is_read_right_or_not_at_all(body, expected):
    assert read_root_tag(root_tag_of(body)) == expected
