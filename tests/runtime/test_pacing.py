"""Work that one change multiplies runs in slices, and services take turns at it."""

import asyncio
from itertools import count

import pytest

from ads.runtime import pacing
from ads.storage.consumer import AT_ONCE, Wakeups


@pytest.fixture(autouse=True)
def slow_steps(monkeypatch):
    """Each look at the clock takes a millisecond."""
    ticks = count()
    monkeypatch.setattr(pacing, "perf_counter", lambda: next(ticks) / 1000)


async def test_other_tasks_run_between_slices_and_results_keep_their_order():
    done, seen = [], set()
    work = asyncio.create_task(pacing.paced("A.A", (done.append(n) or n for n in range(100))))
    while not work.done():
        seen.add(len(done))
        await asyncio.sleep(0)
    assert work.result() == list(range(100)) and len(seen) > 10


async def test_a_service_with_much_work_does_not_hold_up_another():
    many = [asyncio.create_task(pacing.paced("Busy.One", range(10))) for _ in range(100)]
    await asyncio.sleep(0)
    assert await pacing.paced("Quiet.One", range(10)) == list(range(10))
    assert sum(task.done() for task in many) < 10
    await asyncio.gather(*many)


async def test_a_failure_or_a_cancellation_ends_only_its_own_work():
    steps = [range(50), (1 // (20 - n) for n in range(50)), range(50)]
    cancelled, failing, other = (asyncio.create_task(pacing.paced("A.A", each)) for each in steps)
    await asyncio.sleep(0)
    cancelled.cancel()
    assert len(await other) == 50 and isinstance(failing.exception(), ZeroDivisionError)


async def test_a_crowd_is_woken_a_few_at_a_time_with_the_earliest_place():
    wakeups, loop = Wakeups(), asyncio.get_running_loop()
    crowd, single = [loop.create_future() for _ in range(1000)], loop.create_future()
    wakeups.add("crowded", crowd, 1)
    wakeups.add("crowded", crowd, 2)
    wakeups.add("quiet", [single], 3)
    assert await single == 3 and sum(each.done() for each in crowd) <= 4 * AT_ONCE
    assert set(await asyncio.gather(*crowd)) == {1}
