"""Offers a dataspace's free documents to the takers in this process: a different one to each, in order of arrival."""

import asyncio
import time
from bisect import insort
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from operator import attrgetter, methodcaller

from msgspec import Struct

from ads.catalog.catalog import Dataspace
from ads.catalog.feeds import Feeds
from ads.operations.candidates import Candidates, Version
from ads.runtime.pacing import paced
from ads.runtime.tasks import cancel_all
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.log import Offset

IDLE_SECONDS = 1
"""An idle dispatcher keeps its candidates this long for the next taker."""
IDLE_PATTERNS = 16
KEPT_DOCUMENTS = 20_000
"""The patterns together remember about this many free or leased documents."""
LEAST_KEPT_DOCUMENTS = 100
ROUND_SECONDS = 0.02
"""After this much work on patterns that lag, the takers of the others are served again."""

Offer = tuple[bytes, int]
"""An offer is a document's stored key and its version."""


class Taker(Struct, eq=False):
    arrived: float
    until: float
    pattern: Hashable
    new_candidates: Callable[[], Candidates]

    offer: asyncio.Future[Offer | None]
    """The result is None if nothing was free by `until`."""

    service: str
    candidates: Candidates | None = None

    has_looked: bool = False
    """This becomes true once a complete, current search has found nothing free since the taker arrived."""


class Dispatcher:
    def __init__(self, feeds: Feeds, dataspace: Dataspace) -> None:
        self._feeds = feeds
        self._dataspace = dataspace
        self._space = dataspace.definition.id
        self._queue: list[Taker] = []
        self._patterns: dict[Hashable, Candidates] = {}
        self._offered: set[bytes] = set()
        self._has_news = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def join(self, taker: Taker) -> None:
        insort(self._queue, taker, key=attrgetter("arrived"))
        self._has_news.set()

    def settle(self, offer: Offer, *, is_spent: bool) -> None:
        """An offer is spent once its document has been taken, or found to have changed."""
        self._offered.discard(offer[0])
        if is_spent:
            for candidates in self._patterns.values():
                candidates.forget(*offer)
        if self._queue:
            self._has_news.set()

    async def _run(self) -> None:
        try:
            head = (await self._feeds.bounds(self._dataspace)).head
            with self._feeds.following(self._dataspace, head) as feed:
                consumer = feed.consumer(Offset(head))
                while self._queue or await self._has_news_within(IDLE_SECONDS):
                    self._has_news.clear()
                    takers = list(self._queue)  # Each must see all that was committed before it arrived.
                    await self._follow_log(consumer)
                    pause = await self._serve(takers)
                    self._queue = [taker for taker in self._queue if not taker.offer.done()]
                    if self._queue:
                        await self._pause(consumer, pause)
        except Exception as error:
            for taker in self._queue:
                if not taker.offer.done():
                    taker.offer.set_exception(error)

    async def _has_news_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_news.wait()
        return self._has_news.is_set()

    async def _pause(self, consumer: Consumer, seconds: float) -> None:
        if seconds <= 0 or self._has_news.is_set():
            return await asyncio.sleep(0)
        change = asyncio.create_task(consumer.wait(layout.ENTRIES))
        change.add_done_callback(lambda task: None if task.cancelled() else self._has_news.set())
        try:
            await self._has_news_within(seconds)
        finally:
            change.cancel()

    async def _follow_log(self, consumer: Consumer) -> None:
        async for page in consumer.catch_up():
            if page.is_gap:
                await paced(self._space, map(Candidates.restart, self._patterns.values()))
            if changes := [
                Version(key, new.as_stored())
                for event, key, new in page.changes
                if event not in ("get", layout.PREPARE)
            ]:
                await paced(self._space, map(methodcaller("hear", changes, page.size), self._patterns.values()))
            await _work_on([each for each in self._patterns.values() if each.unseen], Candidates.catch_up)

    async def _serve(self, takers: list[Taker]) -> float:
        """Returns the seconds until something is next due."""
        for pattern in [pattern for pattern, candidates in self._patterns.items() if candidates.failure]:
            del self._patterns[pattern]
        in_use = set(await paced(self._space, map(self._candidates_of, takers)))
        idle = [pattern for pattern, candidates in self._patterns.items() if candidates not in in_use]
        for pattern in idle[:-IDLE_PATTERNS]:
            del self._patterns[pattern]
        now, room = layout.now_ms(), max(KEPT_DOCUMENTS // (len(in_use) or 1), LEAST_KEPT_DOCUMENTS)
        lease_ends = await paced(self._space, (each.tidy(now, room) for each in self._patterns.values()))
        searching: set[Candidates] = set()
        pauses = await paced(self._space, (self._serve_one(taker, searching) for taker in takers))
        await _work_on(searching, partial(Candidates.search_on, keeps_page=len(in_use) <= IDLE_PATTERNS))
        return min([IDLE_SECONDS, *pauses, *((end - now) / 1000 for end in lease_ends if end)])

    def _candidates_of(self, taker: Taker) -> Candidates:
        if not taker.candidates:
            taker.candidates = self._patterns.pop(taker.pattern, None) or taker.new_candidates()
            taker.candidates.service = taker.service
            self._patterns[taker.pattern] = taker.candidates
        return taker.candidates

    def _serve_one(self, taker: Taker, searching: set[Candidates]) -> float:
        """Returns how long the taker can be left alone."""
        if taker.offer.done():
            return IDLE_SECONDS
        candidates, left = self._candidates_of(taker), taker.until - time.monotonic()
        if candidates.failure:
            taker.offer.set_exception(candidates.failure)
            return IDLE_SECONDS
        if not candidates.unseen and (offer := candidates.first_free(self._offered)):
            self._offered.add(offer[0])
            taker.offer.set_result(offer)
            return IDLE_SECONDS
        is_current = candidates.is_complete and not candidates.unseen
        taker.has_looked |= is_current
        if taker.has_looked and left <= 0:
            taker.offer.set_result(None)
            return IDLE_SECONDS
        if not candidates.is_complete and not candidates.unseen:
            searching.add(candidates)
        return left if is_current else 0


class Dispatchers:
    def __init__(self, feeds: Feeds) -> None:
        self._feeds = feeds
        self._running: dict[tuple[str, int], Dispatcher] = {}

    def of(self, dataspace: Dataspace) -> Dispatcher:
        key = dataspace.definition.id, dataspace.definition.epoch
        if not (dispatcher := self._running.get(key)) or dispatcher.task.done():
            self._running = {other: each for other, each in self._running.items() if not each.task.done()}
            dispatcher = self._running[key] = Dispatcher(self._feeds, dataspace)
        return dispatcher

    async def stop(self) -> None:
        await cancel_all(each.task for each in self._running.values())


async def _work_on(patterns: Iterable[Candidates], work: Callable[[Candidates], Awaitable[None]]) -> None:
    """Works on as many patterns as one round has time for, round-robin by service and by each one's patterns."""
    by_service: dict[str, list[Candidates]] = defaultdict(list)
    for candidates in sorted(patterns, key=attrgetter("worked_at")):
        by_service[candidates.service].append(candidates)
    round_end = time.monotonic() + ROUND_SECONDS
    for candidates in filter(None, chain.from_iterable(zip_longest(*by_service.values()))):
        await work(candidates)
        candidates.worked_at = time.monotonic()
        if candidates.worked_at > round_end:
            return
