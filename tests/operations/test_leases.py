"""lease-id, and take under an Idempotency-Key."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.wire import Space, document, tag, unique


@pytest.fixture
def jobs(admin):
    space = admin.new_space(data_type="document")
    space.do("put", document("k", {})).ok()
    return space


def take(space, key=None, **values):
    return space.request(tag("take", **values), idempotency_key=key).ok()


def lease(space, **values):
    return take(space, **values).item.get("lease-id")


def test_a_lease_id_holds_whoever_changes_the_document_and_only_the_taker_is_told_it(jobs):
    held = lease(jobs)
    jobs.do("set", document("k", {"pct": 50})).ok()
    jobs.do("set", document("k", {"pct": 60}, lease_id=held, lease=100)).ok()
    assert held.encode() not in jobs.do("get", document("k")).body + jobs.request(tag("query")).body
    assert jobs.do("delete", document("k", lease_id="other")).errors == ["NewerVersion"]
    assert jobs.do("delete", document("k", lease_id=held, version=1)).errors == ["NewerVersion"]
    assert jobs.do("put", document("k", {}, lease_id=held)).error == "InvalidRequest"
    assert jobs.do("delete", document("k", lease_id="")).error == "InvalidRequest"
    jobs.request(tag("delete", document("k", lease_id=held)), tag("add", document("done", {})), atomic=True).ok()
    assert jobs.do("delete", document("k", lease_id=held)).errors == ["DoesNotExist"]


@pytest.mark.parametrize(
    "ending",
    [
        [tag("set", document("k", lease=0))],
        [tag("set", document("k", lease=0.001))],
        [tag("put", document("k", {}))],
        [tag("delete", document("k")), tag("add", document("k", {}))],
    ],
)
def test_a_lease_id_ends_with_its_lease_and_never_comes_back(jobs, ending):
    old = lease(jobs)
    jobs.request(*ending).ok()
    time.sleep(0.005)
    assert jobs.do("set", document("k", lease=60, lease_id=old)).errors == ["NewerVersion"]
    jobs.do("set", document("k", lease=60)).ok()
    assert jobs.do("delete", document("k", lease_id=old)).errors == ["NewerVersion"]
    jobs.do("set", document("k", lease=0)).ok()
    assert lease(jobs) != old
    assert jobs.do("delete", document("k", lease_id=old)).errors == ["NewerVersion"]


@pytest.mark.stores("sqlite", "encrypted")
def test_a_lease_and_its_stored_reply_survive_a_move_and_a_backup(admin, jobs):
    first = take(jobs, "key")
    admin.move(jobs.name, "spare")
    backup = admin.backup(dataspace=jobs.name)
    admin.remove(jobs.name).ok()
    admin.restore(backup).ok()
    assert take(jobs, "key").body == first.body
    jobs.do("delete", document("k", lease_id=first.item.get("lease-id"))).ok()


def test_a_repeated_take_gets_the_same_job_and_leaves_the_others_free(jobs):
    jobs.do("put", document("l", {})).ok()
    with ThreadPoolExecutor(6) as pool:
        (body,) = {reply.body for reply in pool.map(lambda _: take(jobs, "a", wait=20), range(6))}
    assert jobs.do("get", document("k")).item.get("attempts") == "1"
    jobs.do("delete", document("k")).ok()
    assert take(jobs, "a", wait=20).body == body
    assert jobs.request(tag("take"), idempotency_key="a").error == "InvalidRequest"
    assert jobs.request(tag("take"), tag("take"), idempotency_key="b").error == "InvalidRequest"
    assert take(jobs, "b").item.get("key") == "l"
    assert not take(jobs, "c").items


def test_the_largest_document_can_be_taken_under_a_key(admin):
    jobs = Space(admin, admin.new_space(data_type="document").name)
    jobs.do("put", document("k", {"text": "x" * (4 * 2**20 - 20)})).ok()
    first = take(jobs, key := unique())
    assert take(jobs, key).body == first.body and first.item.get("attempts") == "1"
    jobs.do("set", document("k", lease=0)).ok()
    assert not take(jobs, key).items


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("wait", [None, 20])
async def test_repeats_that_race_on_two_nodes_share_one_job(embed, count, wait):
    nodes = [await embed(timeout=5), await embed(timeout=5)]
    (await nodes[0].create(data_type="document")).ok()
    filling = tag("put", *(document(f"k{n}", {}) for n in range(count)))
    if not wait:
        await nodes[0].request(filling)
    takes = asyncio.gather(*(node.request(tag("take", wait=wait), key=b"a") for node in nodes * 2))
    if wait:
        await asyncio.sleep(0.05)
        await nodes[0].request(filling)
    assert len({reply.item.get("lease-id") for reply in await takes}) == 1
    attempts = (await nodes[1].request(tag("query"))).all("attempts", "document")
    assert attempts == ["1", None, None][:count]
