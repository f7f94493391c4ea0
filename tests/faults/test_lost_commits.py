"""On every store, a commit that lands unheard, late or twice counts once."""

import asyncio

import pytest

from plugdb import Conflict, OutcomeUnknown
from tests.faults.test_commits import COUNT, once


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
