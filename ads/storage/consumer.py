"""Follows a dataspace's change log.

Every follower is a Consumer: a listener, a watch, a waiting query, the takers of jobs, a move and a backup. Those
that wait for changes share one Feed in each process, which wakes only the ones that a change concerns.
"""

import asyncio
import time
from bisect import bisect_right
from collections import deque
from collections.abc import AsyncIterator, Iterable
from itertools import chain, islice
from operator import attrgetter

from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.model.limits import MIB
from ads.storage.instance import READ_BYTES, Instance
from ads.storage.log import PAGE_BYTES, ChangePage, Offset, read_page

AT_ONCE = 32
RECENT_BYTES = MIB
UNHEARD_PAUSE_SECONDS = 0.008
"""A feed pauses after changes that concerned nobody, since reading several commits at a time costs less."""
LOG_READS_AT_ONCE = 4

Waiter = asyncio.Future[Offset]


class Consumer:
    """Reads each change set once, in commit order.

    Its whole state is `offset`. Set that to read again or to skip, and store its text, in the same transaction as the
    effects of what was read if need be, to go on after a restart.
    """

    def __init__(self, instance: Instance, space: str, offset: Offset, feed: "Feed | None" = None) -> None:
        self._instance, self._space, self._feed = instance, space, feed
        self.offset = offset

    @property
    def is_behind(self) -> bool:
        return self._feed is not None and self.offset < self._feed.offset

    async def read(self, *, from_log: bool = False) -> ChangePage:
        """Returns the next changes that the feed has seen, from its memory if it still has them."""
        assert self._feed
        page = await self._feed.read(self.offset, from_log=from_log)
        self.offset = page.end
        return page

    async def catch_up(self, page_bytes: int = PAGE_BYTES) -> AsyncIterator[ChangePage]:
        """Reads the log itself, and so yields all that was committed before the call."""
        goal = None
        while not goal or self.offset < goal:
            if goal:
                await asyncio.sleep(0)  # An embedded backend answers without yielding.
            page = await read_page(self._instance, self._space, self.offset, page_bytes)
            self.offset, goal = page.end, min(goal or page.head, page.head)
            yield page

    async def wait(self, prefix: bytes, seconds: float | None = None) -> None:
        """Waits until a key with the prefix may have changed, and skips the changes to other keys before that."""
        assert self._feed
        self.offset = await self._feed.wait(self.offset, prefix, seconds)


class Wakeups:
    """Wakes consumers a few at a time, so that thousands of them never run in one pass of the event loop."""

    def __init__(self) -> None:
        self._due: dict[str, dict[Waiter, Offset]] = {}
        self._is_running = False

    def add(self, space: str, waiters: Iterable[Waiter], offset: Offset) -> None:
        due = self._due.setdefault(space, {})
        for waiter in waiters:
            due.setdefault(waiter, offset)
        if not self._is_running:
            self._wake_some()

    def _wake_some(self) -> None:
        room = AT_ONCE
        while self._due and room > 0:
            due = self._due.pop(space := next(iter(self._due)))
            for waiter in list(islice(due, room)):
                offset, room = due.pop(waiter), room - 1
                if not waiter.done():
                    waiter.set_result(offset)
            if due:
                self._due[space] = due
        self._is_running = room < AT_ONCE
        if self._is_running:
            asyncio.get_running_loop().call_soon(self._wake_some)


class Feed:
    """Reads the log while any consumer waits. A consumer that has fallen behind reads alone, and delays nobody."""

    def __init__(self, instance: Instance, definition: Definition, offset: Offset, wakeups: Wakeups) -> None:
        self._instance, self._space, self.log_id = instance, definition.id, definition.log_id
        self._wakeups = wakeups
        self._log_reads = asyncio.Semaphore(LOG_READS_AT_ONCE)
        self.offset = offset
        self.users = 0
        self.grew_at = 0.0
        self.catalog_state: object = None
        """The catalogue was in this state when the consumers were last woken to check their rights."""
        self._recent: deque[tuple[Offset, ChangePage]] = deque()
        self._recent_bytes = 0
        self._waiters: dict[int, dict[bytes, set[Waiter]]] = {}
        """The waiters are grouped by the length of their prefix, and then by the prefix."""
        self._is_stale = self._lags = False
        self._was_heard = True
        self._follower: asyncio.Task[None] | None = None

    def consumer(self, offset: Offset) -> Consumer:
        return Consumer(self._instance, self._space, offset, self)

    async def read(self, offset: Offset, *, from_log: bool) -> ChangePage:
        if offset >= self.offset:
            return ChangePage([], offset, offset)
        if from_log or not self._recent or offset < self._recent[0][0]:
            async with self._log_reads:
                await asyncio.sleep(0)  # An embedded backend answers without yielding.
                return await read_page(self._instance, self._space, offset, PAGE_BYTES)
        found = []
        for start, page in reversed(self._recent):
            found.append(page.change_sets[bisect_right(page.change_sets, offset, key=attrgetter("end")) :])
            if start <= offset:
                break
        return ChangePage(list(chain.from_iterable(reversed(found))), self.offset, self.offset)

    async def wait(self, offset: Offset, prefix: bytes, seconds: float | None) -> Offset:
        """Returns an offset up to which no key with the prefix has changed."""
        if offset < self.offset:
            return offset
        if offset > self.offset and (self._lags or not self._waiters):
            self._skip_to(offset)
        loop = asyncio.get_running_loop()
        waiter: Waiter = loop.create_future()
        by_prefix = self._waiters.setdefault(len(prefix), {})
        alike = by_prefix.setdefault(prefix, set())
        alike.add(waiter)
        if self._is_stale:
            self.hint()
        timer = None if seconds is None else loop.call_later(seconds, self._wake, {waiter})
        try:
            return max(offset, await waiter)
        finally:
            if timer:
                timer.cancel()
            alike.remove(waiter)
            if not alike:
                del by_prefix[prefix]
                if not by_prefix:
                    del self._waiters[len(prefix)]

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiters)

    def wake_all(self) -> None:
        self._wake(waiter for by_prefix in self._waiters.values() for alike in by_prefix.values() for waiter in alike)

    def hint(self) -> None:
        """Tells the feed that the log may have grown."""
        self._is_stale = True
        if self._waiters and not self._follower:
            self._follower = asyncio.create_task(self._follow())

    def forget_recent(self) -> None:
        self._recent.clear()
        self._recent_bytes, self.grew_at = 0, 0.0

    def _wake(self, waiters: Iterable[Waiter]) -> None:
        self._wakeups.add(self._space, waiters, self.offset)

    def _skip_to(self, offset: Offset) -> None:
        self.wake_all()
        self.forget_recent()
        self.offset, self._is_stale = offset, True

    async def _follow(self) -> None:
        try:
            while self._is_stale and self._waiters:
                self._is_stale, start = False, self.offset
                is_wanted = None if self._was_heard else self._concerns_anybody
                page = await read_page(self._instance, self._space, start, READ_BYTES, is_wanted)
                if start != self.offset:
                    continue
                self._lags = start < page.end < page.head
                self._is_stale = self._is_stale or self._lags
                self._was_heard = self._take_in(page)
                await asyncio.sleep(0 if self._was_heard or self._lags else UNHEARD_PAUSE_SECONDS)
        except Refusal:
            pass  # The next poll gives another hint.
        finally:
            self._follower = None

    def _take_in(self, page: ChangePage) -> bool:
        """Records the page and wakes the consumers that it concerns. Returns True if any consumer may care."""
        if page.is_gap:
            self._skip_to(page.end)
        if page.end == self.offset:
            return True
        if page.change_sets:
            concerned = self._concerned([key for _, key, _ in page.changes])
            is_heard = bool(concerned) or not self._waiters
            self._wake(chain.from_iterable(concerned))
            while self._recent and self._recent_bytes + page.size > RECENT_BYTES:
                self._recent_bytes -= self._recent.popleft()[1].size
            self._recent.append((self.offset, page))
            self._recent_bytes += page.size
        else:
            is_heard = False
            self.forget_recent()
        self.offset, self.grew_at = page.end, time.monotonic()
        return is_heard

    def _concerned(self, keys: Iterable[bytes]) -> list[set[Waiter]]:
        concerned: list[set[Waiter]] = []
        for length, by_prefix in sorted(self._waiters.items(), reverse=True):
            keys = {key[:length] for key in keys}  # The longest prefixes come first, so the set only shrinks.
            concerned += map(by_prefix.__getitem__, by_prefix.keys() & keys)
        return concerned

    def _concerns_anybody(self, keys: list[bytes]) -> bool:
        return not self._waiters or bool(self._concerned(keys))
