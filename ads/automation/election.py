"""Picks the one process that does an instance's background work.

The leader keeps changing a record's stamp. A process that sees it unchanged for long enough takes over.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from ads.model.errors import Refusal
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.writer import fresh_stamp
from plugdb import Commit, Conflict, Record


class FailureDetector:
    """Infers a dead owner from how long its record has stayed unchanged, so that no two clocks are compared."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, int], float] = {}

    def seconds(self, stamps: Mapping[str, int]) -> dict[str, float]:
        """Returns, for each key, how long its stamp has been seen to stand still."""
        now = time.monotonic()
        self._first_seen = {each: self._first_seen.get(each, now) for each in stamps.items()}
        return {key: now - since for (key, _), since in self._first_seen.items()}


RENEW_SECONDS = 1
TERM_SECONDS = 3.5
TAKEOVER_SECONDS = 4


class Election:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._stamp: int | None = None
        """This is the last stamp that this process wrote, or tried to write."""

    async def win(self) -> float:
        """Waits until this process leads, and returns the time at which its term ends."""
        detector = FailureDetector()
        while True:
            with suppress(Refusal, Conflict):
                stamp = (await self._instance.stamps(layout.CATALOG, layout.LEADER_KEY))[layout.LEADER_KEY]
                if stamp in (0, self._stamp) or detector.seconds({"": stamp})[""] >= TAKEOVER_SECONDS:
                    return await self._claim(stamp)
            await asyncio.sleep(RENEW_SECONDS / 2)

    async def keep(self, term_end: float) -> None:
        """Returns when this process has lost the lead, or might have."""
        with suppress(Refusal, Conflict, TimeoutError):
            while True:
                async with asyncio.timeout(term_end - time.monotonic()):
                    await asyncio.sleep(RENEW_SECONDS)
                    term_end = await self._claim(self._stamp or 0)

    async def _claim(self, current: int) -> float:
        started = time.monotonic()
        self._stamp = fresh_stamp()
        await self._write(current, Record(self._stamp))
        return started + TERM_SECONDS

    async def resign(self) -> None:
        if self._stamp:
            with suppress(Refusal, Conflict):
                await self._write(self._stamp, None)

    async def _write(self, current: int, record: Record | None) -> None:
        await self._instance.commit(layout.CATALOG, Commit({layout.LEADER_KEY: current}, {layout.LEADER_KEY: record}))
