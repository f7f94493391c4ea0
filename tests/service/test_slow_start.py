"""A crowd of waiting requests is spread out, and a steady fleet is not."""

from types import SimpleNamespace

from ads.service import admission
from ads.service.admission import FREE_REQUESTS, PAUSE_SECONDS, WINDOW_SECONDS, SlowStart


async def test_only_growth_is_slowed(monkeypatch):
    now, pauses, start = 100.0, [], SlowStart()

    async def sleep(seconds):
        pauses.append(seconds)

    async def crowd(service, count):
        pauses.clear()
        for _ in range(count):
            await start.enter(service)
        for _ in range(count):
            start.leave(service)
        return len(pauses)

    monkeypatch.setattr(admission, "monotonic", lambda: now)
    monkeypatch.setattr(admission, "asyncio", SimpleNamespace(sleep=sleep))
    assert await crowd("A.B", 100) == 100 - FREE_REQUESTS
    assert pauses == sorted(set(pauses)) and round(pauses[0], 6) == PAUSE_SECONDS
    assert await crowd("C.D", FREE_REQUESTS) == 0
    for _ in range(5):
        now += WINDOW_SECONDS * 0.7
        assert await crowd("A.B", 100) == 0
    now += 3 * WINDOW_SECONDS
    assert await crowd("A.B", 100) == 100 - FREE_REQUESTS
