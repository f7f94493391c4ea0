"""On every store, a commit that lands unheard, late or twice counts once."""

import asyncio

import pytest

from ads.automation.cleanup import remove_old_tokens
from ads.storage import writer
from plugdb import Conflict, OutcomeUnknown
from tests.storage.test_commits import COUNT, once
from tests.support.embedded import soon
from tests.support.wire import tag


@pytest.fixture
async def ads(embed, store):
    ads = await embed(store=store, timeout=5)
    (await ads.create()).ok()
    return ads


async def test_a_commit_whose_reply_is_lost_counts_once(ads):
    async def land_unheard(space, commit):
        await ads.real_commit(space, commit)
        raise OutcomeUnknown("reply lost")

    once(ads, land_unheard)
    assert (await ads.request(COUNT)).ok().all("value") == ["1"]
    assert await ads.contents() == {"n": "1"}


async def test_a_commit_that_a_driver_repeats_counts_once(ads):
    async def send_twice(space, commit):
        await ads.real_commit(space, commit)
        await ads.real_commit(space, commit)

    once(ads, send_twice)
    assert (await ads.request(COUNT)).ok().all("value") == ["1"]
    assert await ads.contents() == {"n": "1"}


@pytest.mark.parametrize("delay", [0, 0.002, 0.02])
async def test_a_commit_that_is_still_under_way_counts_once(ads, delay):
    async def land_late(space, commit):
        await asyncio.sleep(delay)
        try:
            await ads.real_commit(space, commit)
        except Conflict:
            return "fenced out"
        return "landed"

    stragglers = []

    async def give_up(space, commit):
        stragglers.append(asyncio.create_task(land_late(space, commit)))
        raise OutcomeUnknown("timed out")

    once(ads, give_up)
    assert (await ads.request(COUNT)).ok().all("value") == ["1"]
    await stragglers[0]
    assert await ads.contents() == {"n": "1"}


@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_lost_commit_is_not_repeated_once_a_move_has_cleared_away_its_proof(embed, store, earlier):
    ads = await embed(store=store, timeout=30, second=True)
    (await ads.create()).ok()
    for _ in range(earlier):
        (await ads.request(COUNT)).ok()

    async def land_and_stall(space, commit):
        await ads.real_commit(space, commit)
        (await ads.admin("move", tag("dataspace", name="D", instance_id="other"))).ok()

        async def is_dropped():
            return not (await ads.instance.scan(space, b"", b"\xff", reverse=False, limit=1, values=False)).rows

        await soon(is_dropped)
        raise OutcomeUnknown("reply lost")

    once(ads, land_and_stall)
    assert (await ads.request(COUNT)).error == "OutcomeUnknown"
    assert await ads.contents() == {"n": str(earlier + 1)}


async def test_nor_once_its_proof_has_expired(ads, monkeypatch):
    monkeypatch.setattr(writer, "TOKEN_LIFE_MS", 0)

    async def land_and_stall(space, commit):
        await ads.real_commit(space, commit)
        await remove_old_tokens(ads.instance, space)
        raise OutcomeUnknown("reply lost")

    once(ads, land_and_stall)
    assert (await ads.request(COUNT)).error == "OutcomeUnknown"
    assert await ads.contents() == {"n": "1"}


async def test_a_commit_that_is_visible_but_cannot_be_confirmed_is_not_acknowledged(embed, store):
    """As on a primary whose synchronous standby is down: reads show the commit, and no further write returns."""
    ads = await embed(store=store, timeout=1)
    (await ads.create()).ok()

    async def land_unconfirmed(space, commit):
        await ads.real_commit(space, commit)
        if space != "catalog":
            raise OutcomeUnknown("not replicated")

    ads.on_commit(land_unconfirmed)
    assert (await ads.request(COUNT)).error == "OutcomeUnknown"
    ads.on_commit(None)
    assert (await ads.request(COUNT)).ok().all("value") == ["2"]
