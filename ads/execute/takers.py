"""The takers of one dataspace in this process. Each is offered a different document, in order of arrival."""

import asyncio
import time
from bisect import insort
from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import attrgetter

from msgspec import Struct

from ads.commit import layout
from ads.events import places
from ads.events.feed import Feed
from ads.events.feeds import Feeds
from ads.events.stretches import read_stretch
from ads.execute.candidates import Candidates
from ads.resolve.catalog import Dataspace

IDLE_SECONDS = 1
"""How long what has been found is kept for the next taker."""
IDLE_PATTERNS = 16

Offer = tuple[bytes, int]
"""A stored key and its version."""


class Taker(Struct, eq=False):
    arrived: float
    until: float
    pattern: Hashable
    new_candidates: Callable[[], Candidates]

    offer: asyncio.Future[Offer | None]
    """None if nothing was free by `until`."""


class Takers:
    def __init__(self, feeds: Feeds, dataspace: Dataspace) -> None:
        self._feeds = feeds
        self._dataspace = dataspace
        self._queue: list[Taker] = []
        self._patterns: dict[Hashable, Candidates] = {}
        self._offered: set[bytes] = set()
        self._place = 0
        self._stirred = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def join(self, taker: Taker) -> None:
        insort(self._queue, taker, key=attrgetter("arrived"))
        self._stirred.set()

    def settle(self, offer: Offer, *, is_spent: bool) -> None:
        """An offer is spent once its document has been taken, or found to have changed."""
        self._offered.discard(offer[0])
        if is_spent:
            for candidates in self._patterns.values():
                candidates.forget(*offer)
        if self._queue:
            self._stirred.set()

    async def _run(self) -> None:
        try:
            head = (await self._feeds.marks(self._dataspace)).head
            self._place = places.after_entry(head)
            with self._feeds.reading(self._dataspace, head) as feed:
                while self._queue or await self._is_stirred_within(IDLE_SECONDS):
                    self._stirred.clear()
                    takers = list(self._queue)  # Each must see all that was committed before it arrived.
                    await self._follow_log()
                    pause = await self._serve(takers)
                    self._queue = [taker for taker in self._queue if not taker.offer.done()]
                    if self._queue:
                        await self._pause(feed, pause)
        except Exception as error:
            for taker in self._queue:
                if not taker.offer.done():
                    taker.offer.set_exception(error)

    async def _is_stirred_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stirred.wait()
        return self._stirred.is_set()

    async def _pause(self, feed: Feed, seconds: float) -> None:
        if seconds <= 0 or self._stirred.is_set():
            return await asyncio.sleep(0)
        change = asyncio.create_task(feed.wait(self._place, layout.ENTRIES))
        change.add_done_callback(lambda task: None if task.cancelled() else self._stirred.set())
        try:
            await self._is_stirred_within(seconds)
        finally:
            change.cancel()

    async def _follow_log(self) -> None:
        while True:
            stretch = await read_stretch(self._dataspace.home.instance, self._dataspace.definition.id, self._place)
            if stretch.trimmed_to:
                self._place, self._patterns = stretch.trimmed_to, {}
            now = layout.now_ms()
            changes = [item for part in stretch.parts for item in part.changes.items if item[0] != "get"]
            for candidates in self._patterns.values():
                for _, key, record in changes:
                    candidates.note(key, record, now)
            self._place = stretch.parts[-1].place if stretch.parts else self._place
            if stretch.is_last:
                return
            await asyncio.sleep(0)

    async def _serve(self, takers: list[Taker]) -> float:
        """Returns how long nothing is due."""
        now, clock = layout.now_ms(), time.monotonic()
        in_use: dict[Hashable, Candidates] = {}
        searching: set[Candidates] = set()
        pause = float(IDLE_SECONDS)
        for taker in takers:
            if not (candidates := in_use.get(taker.pattern)):
                known = taker.pattern in self._patterns
                candidates = self._patterns.pop(taker.pattern) if known else taker.new_candidates()
                in_use[taker.pattern] = candidates
                if lease_end := candidates.tidy(now):
                    pause = min(pause, (lease_end - now) / 1000)
            if taker.offer.done():
                continue
            if offer := candidates.first_free(self._offered):
                self._offered.add(offer[0])
                taker.offer.set_result(offer)
            elif not candidates.is_complete:
                searching.add(candidates)
            elif taker.until <= clock:
                taker.offer.set_result(None)
            else:
                pause = min(pause, taker.until - clock)
        idle = dict(list(self._patterns.items())[-IDLE_PATTERNS:])
        for candidates in idle.values():
            candidates.tidy(now)
        self._patterns = idle | in_use
        for candidates in searching:
            await candidates.search_on(now)
            await asyncio.sleep(0)
        return 0 if searching else pause
