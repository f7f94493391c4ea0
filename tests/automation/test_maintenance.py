"""Background work among many dataspaces, and under a clock that steps."""

import asyncio
import time

import pytest

from ads.automation import activity
from ads.model.limits import Limits
from ads.storage import layout
from tests.support.embedded import soon
from tests.support.wire import entry, tag


def space_of(ads, name="D"):
    return ads.node._catalog.system.claims[name].dataspace_id


async def keys_of(ads, prefix, name="D"):
    return [key async for rows in ads.instance.pages(space_of(ads, name), prefix, values=False) for key, _ in rows]


async def is_gone(ads, prefix, name="D"):
    return not await keys_of(ads, prefix, name)


@pytest.fixture
def step_clock(monkeypatch):
    real = time.time_ns
    return lambda seconds: monkeypatch.setattr(time, "time_ns", lambda: real() + seconds * 10**9)


@pytest.mark.parametrize("writer", ["leader", "other"])
async def test_expiry_does_not_wait_for_the_polling_of_idle_dataspaces(embed, monkeypatch, writer):
    monkeypatch.setattr(activity, "POLLED_PER_ROUND", 0)
    nodes = {"leader": await embed(timeout=10)}
    (role,) = nodes["leader"].node._leaders.values()
    (await nodes["leader"].create()).ok()
    await soon(lambda: role._maintenance and any(each.due_at for each in role._maintenance._maintainers.values()))
    nodes["other"] = await embed(timeout=10)
    (await nodes[writer].request(tag("put", entry("k", 1, ttl=0.05)))).ok()
    await soon(lambda: is_gone(nodes["leader"], layout.ENTRIES), 10)


async def test_polling_finds_a_write_that_was_not_announced(embed, monkeypatch):
    async def lost(home, written):
        written.clear()

    monkeypatch.setattr(activity, "POLLED_PER_ROUND", 2)
    monkeypatch.setattr(activity, "announce", lost)
    leader = await embed(timeout=10)
    (role,) = leader.node._leaders.values()
    for name in "ABCDE":
        (await leader.admin("create", tag("dataspace", name=name, data_type="key-value"))).ok()
    await soon(
        lambda: role._maintenance and sum(each.due_at > 0 for each in role._maintenance._maintainers.values()) == 5
    )
    (await (await embed(timeout=10)).request(tag("put", entry("k", 1, ttl=0.05)), dataspace="E")).ok()
    await soon(lambda: is_gone(leader, layout.ENTRIES, "E"), 10)


async def test_background_work_goes_on_after_the_clock_steps_back(embed, step_clock):
    ads = await embed(timeout=10, limits=Limits(log_retention_seconds=0.3))
    (await ads.create()).ok()
    (await ads.request(tag("put", entry("old", 1)), tag("delete", entry("old")))).ok()
    step_clock(-86_400)
    (await ads.request(tag("put", entry("new", 1, ttl=0.05)))).ok()

    async def is_tidy():
        log = await ads.instance.read_log(space_of(ads), 0)
        return not log.entries and await is_gone(ads, layout.ENTRIES) and await is_gone(ads, layout.TOMBSTONES)

    await soon(is_tidy, 10)


async def test_a_step_forward_expires_items_but_cuts_no_log_short(embed, step_clock):
    ads = await embed(timeout=10)
    (await ads.create()).ok()
    (await ads.request(tag("put", entry("soon", 1, ttl=0.01), entry("later", 1, ttl=3600)))).ok()
    await soon(lambda: is_gone(ads, b"e/soon"))
    step_clock(86_400)
    await soon(lambda: is_gone(ads, layout.ENTRIES), 10)
    await asyncio.sleep(0.6)  # Two rounds of trimming.
    assert not (await ads.instance.read_log(space_of(ads), 0)).trimmed


@pytest.mark.parametrize("seconds", [-30, -86_400, 30])
async def test_a_rate_quota_stays_open_and_still_holds_after_the_clock_steps(embed, step_clock, seconds):
    before = await embed(timeout=10)
    (await before.create(max_requests_per_second=5)).ok()
    (await before.request()).ok()
    step_clock(seconds)
    (await before.request()).ok()
    after = await embed(timeout=10)
    (await after.request()).ok()
    began = time.monotonic()
    served = sum([not (await node.request()).error for node in (before, after) * 30])
    assert served <= 12 + 5 * (time.monotonic() - began)

    async def both_serve():
        await asyncio.sleep(0.5)
        return not (await before.request()).error and not (await after.request()).error

    await soon(both_serve, 10)
