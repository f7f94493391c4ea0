"""take: leases, waiting, and workers that die."""

import asyncio
import http.client
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from ads.model.limits import Limits
from tests.support.processes import eventually
from tests.support.stores import STORES
from tests.support.wire import document, grant, grants, indexes, tag

RESIZE = tag("match", '{"kind": "resize"}')


@pytest.fixture
def jobs(admin):
    return admin.new_space(indexes("kind"), data_type="document")


def take(space, *content, **values):
    return next(iter(space.request(tag("take", *content, **values)).ok().root[0]), None)


def put(space, *keys, kind="resize", **values):
    space.do("put", *(document(key, {"kind": kind}, **values) for key in keys)).ok()


def test_the_first_free_match_is_leased_and_deleting_it_finishes(jobs):
    put(jobs, "c", "b", "x1")
    put(jobs, "a", kind="other")
    put(jobs, "a0", ttl=0.001)
    time.sleep(0.002)
    first = take(jobs, RESIZE)
    assert (first.get("key"), first.get("attempts"), first.text) == ("b", "1", '{"kind": "resize"}')
    assert take(jobs, RESIZE, key="x").get("key") == "x1"
    put(jobs, "a1")
    assert [take(jobs, RESIZE).get("key") for _ in range(2)] == ["a1", "c"] and take(jobs, RESIZE) is None
    assert jobs.do("get", document("b")).item.get("leased-until") == first.get("leased-until")
    assert jobs.do("delete", document("b", version=int(first.get("version")) - 1)).errors == ["NewerVersion"]
    jobs.do("delete", document("b", version=first.get("version"))).ok()
    assert take(jobs, tag("where", tag("ne", '"resize"', field="kind"))).get("key") == "a"


def test_how_a_lease_ends_or_is_kept(jobs):
    put(jobs, "k")
    first = take(jobs, lease=0.2)
    second = take(jobs, wait=30)
    assert second.get("attempts") == "2"
    assert jobs.do("delete", document("k", version=first.get("version"))).errors == ["NewerVersion"]
    jobs.do("set", document("k", {"progress": 1})).ok()
    assert take(jobs) is None
    jobs.do("set", document("k", lease=0)).ok()
    assert take(jobs, max_attempts=2) is None and take(jobs, max_attempts=3, lease=0.2).get("attempts") == "3"
    jobs.do("set", document("k", lease=100)).ok()
    assert take(jobs, wait=0.4) is None
    put(jobs, "k")
    assert take(jobs).get("attempts") == "1"
    assert jobs.do("put", document("k", {}, lease=1)).error == "InvalidRequest"


async def test_waiting_takers_are_served_in_order_of_arrival_whatever_their_patterns(embed):
    ads = await embed(timeout=5)
    (await ads.create(data_type="document")).ok()
    waiting = []
    for pattern in (tag("match", '{"kind": "never"}'), RESIZE, "", RESIZE, tag("where", tag("exists", field="kind"))):
        waiting.append(asyncio.create_task(ads.request(tag("take", pattern, wait=1))))
        await asyncio.sleep(0.01)
    for keys in ("a", "bc", "d"):
        (await ads.request(tag("put", *(document(key, {"kind": "resize"}) for key in keys)))).ok()
    assert [reply.all("key", "document") for reply in await asyncio.gather(*waiting)] == [
        [],
        ["a"],
        ["b"],
        ["c"],
        ["d"],
    ]


async def test_more_jobs_than_are_kept_in_memory_still_come_in_order(embed, monkeypatch):
    for name in ("candidates.PAGE_ROWS", "dispatcher.KEPT_DOCUMENTS", "dispatcher.LEAST_KEPT_DOCUMENTS"):
        monkeypatch.setattr(f"ads.operations.{name}", 20)
    monkeypatch.setattr("ads.query.search.PAGE_ROWS", 20)
    ads = await embed(timeout=5)
    (await ads.create(data_type="document")).ok()
    chance, free = random.Random(7), set()
    for turn in range(12):
        new = {f"{chance.randrange(10**6):06}" for _ in range(turn % 3 * 40)}
        (await ads.request(tag("put", *(document(key, {}) for key in new)))).ok()
        free |= new
        for key in (await ads.request(*[tag("take")] * 15)).ok().all("key", "document"):
            assert key == min(free)
            free.remove(key)
    assert len(free) == 480 - 11 * 15


@pytest.mark.parametrize("operation", ["take", "query"])
@pytest.mark.stores("sqlite")
def test_a_right_that_goes_during_the_wait_gets_nothing(admin, operation):
    service = admin.register()
    jobs = admin.new_space(grants(grant(service.service, "CRD")), data_type="document")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(jobs.by(service).request, tag(operation, wait=60))
        time.sleep(0.2)
        admin.authorize(jobs.name, grant(service.service, "C")).ok()
        put(jobs, "k")
        assert waiting.result(30).errors == ["AccessDenied"]
    assert take(jobs).get("attempts") == "1"


@pytest.mark.stores("sqlite")
def test_a_taker_that_has_left_is_given_nothing(jobs, server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    body = tag("ADS-request", tag("take", wait=60), dataspace=jobs.name)
    connection.request("POST", "/v1/request", body, {"Authorization": f"Bearer {server.token}"})
    time.sleep(0.2)
    connection.close()
    put(jobs, "k")
    assert take(jobs, wait=5).get("attempts") == "1"


def test_a_taker_waits_through_a_move(jobs, admin):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(jobs.request, tag("put", document("own", {})), tag("take", RESIZE, wait=60))
        eventually(jobs.everything)
        admin.move(jobs.name, "spare")
        put(jobs, "k")
        assert waiting.result(30).ok().all("key", "document") == ["own", "k"]


def test_a_node_that_stops_lets_its_waiters_go(new_ads):
    ads = new_ads().start()
    jobs = ads.admin.new_space(data_type="document")
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(jobs.request, tag(name, wait=600)) for name in ("take", "query")]
        time.sleep(0.3)
        assert ads.stop() == 0
        assert [each.result().error for each in waiting] == ["Unavailable"] * 2


WORKER = """
import asyncio, sys
from ads.client import AdsError, AsyncClient

async def work(jobs):
    while True:
        try:
            async with jobs.take({"kind": "resize"}, wait=5, lease=3):
                pass
        except AdsError:
            pass

async def main():
    async with AsyncClient(*sys.argv[1:3]) as ads:
        await asyncio.gather(*(work(ads.documents(sys.argv[3])) for _ in range(8)))

asyncio.run(main())
"""
JOBS = int(os.environ.get("ADS_TEST_JOBS", 600))


@pytest.mark.timeout(300 + JOBS // 10)
@pytest.mark.stores(*STORES)
def test_workers_that_are_killed_lose_no_job_and_share_no_lease(new_ads, store, watch):
    config, chance = store.instance(), random.Random(7)
    nodes = [new_ads(config=config).start() for _ in range(2)]
    jobs = nodes[0].admin.new_space(indexes("kind"), data_type="document")
    put(jobs, *(f"{n:05}" for n in range(JOBS)))
    watcher = watch(jobs)

    def hire(n):
        return subprocess.Popen([sys.executable, "-c", WORKER, nodes[n % 2].url, nodes[0].token, jobs.name])

    workers, leases, finished, kills = list(map(hire, range(8))), defaultdict(list), set(), 0
    try:
        while len(finished) < JOBS:
            for change in watcher.next(check=False)[1]:
                for item in change:
                    key, at = item.get("key"), change.get("time")
                    assert key not in finished
                    if change.tag == "delete":
                        finished.add(key)
                    elif change.tag == "take":
                        assert at >= max(leases[key], default="")
                    leases[key].append(item.get("leased-until", ""))
            if len(finished) > (kills + 1) * min(JOBS // 7, 300):
                workers[victim := chance.randrange(8)].kill()
                workers[victim].wait()
                workers[victim], kills = hire(victim), kills + 1
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert kills >= 5 and all(leases[key][0] for key in finished) and not jobs.everything()


async def test_takes_do_not_use_up_the_room_of_later_replies(embed):
    ads = await embed(limits=Limits(reply_items=3))
    (await ads.create(data_type="document")).ok()
    for key in "abc":
        (await ads.request(tag("put", document(key, {})))).ok()
        (await ads.request(tag("take"))).ok()
    assert (await ads.request(tag("query"))).ok().all("key", "document") == ["a", "b", "c"]
