"""Follows one dataspace's log for all its readers in this process, and wakes only those whom a change concerns."""

import asyncio
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import chain, islice
from operator import attrgetter

from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.model.limits import MIB
from ads.storage import places
from ads.storage.instance import READ_BYTES, Instance
from ads.storage.log import Stretch, read_stretch

AT_ONCE = 32

Waiter = asyncio.Future[int]


class Wakeups:
    def __init__(self) -> None:
        self._due: dict[str, dict[Waiter, int]] = {}
        """By space, the waiters and the place that each is to be given."""
        self._is_running = False

    def add(self, space: str, waiters: Iterable[Waiter], place: int) -> None:
        due = self._due.setdefault(space, {})
        for waiter in waiters:
            due.setdefault(waiter, place)
        if not self._is_running:
            self._wake_some()

    def _wake_some(self) -> None:
        """The spaces take turns."""
        room = AT_ONCE
        while self._due and room > 0:
            due = self._due.pop(space := next(iter(self._due)))
            for waiter in list(islice(due, room)):
                place, room = due.pop(waiter), room - 1
                if not waiter.done():
                    waiter.set_result(place)
            if due:
                self._due[space] = due
        self._is_running = room < AT_ONCE
        if self._is_running:
            asyncio.get_running_loop().call_soon(self._wake_some)


RECENT_BYTES = MIB
UNHEARD_PAUSE_SECONDS = 0.008
"""After changes that concerned nobody. Reading them a few commits at a time keeps idle readers cheap."""
LOG_READS_AT_ONCE = 4


class Feed:
    """It reads only while somebody waits. Whoever has fallen behind reads the log alone, and so delays nobody."""

    def __init__(self, instance: Instance, definition: Definition, place: int, wakeups: Wakeups) -> None:
        self._instance = instance
        self._wakeups = wakeups
        self._log_reads = asyncio.Semaphore(LOG_READS_AT_ONCE)
        self._space = definition.id
        self.log_id = definition.log_id
        self.place = place
        self.readers = 0
        self.grew_at = 0.0
        self.catalog_state: object = None
        """What the readers' rights depended on when they were last woken to check them."""
        self._recent: deque[tuple[int, Stretch]] = deque()
        """Each with the place at which it begins."""
        self._recent_bytes = 0
        self._waiters: dict[int, dict[bytes, set[Waiter]]] = {}
        """By the length of their prefix, and the prefix."""
        self._stale = self._lags = False
        self._was_heard = True
        self._follower: asyncio.Task[None] | None = None

    async def read(self, place: int, *, from_log: bool = False) -> Stretch:
        """What follows a place: nothing, if the reader has caught up."""
        if place >= self.place:
            return Stretch([], 0)
        if from_log or not self._recent or place < self._recent[0][0]:
            async with self._log_reads:
                await asyncio.sleep(0)  # An embedded backend answers without yielding.
                return await read_stretch(self._instance, self._space, place)
        parts = []
        for start, stretch in reversed(self._recent):
            parts.append(stretch.parts[bisect_right(stretch.parts, place, key=attrgetter("place")) :])
            if start <= place:
                break
        return Stretch(list(chain.from_iterable(reversed(parts))), 0)

    async def wait(self, place: int, prefix: bytes, seconds: float | None = None) -> int:
        """Until a key with the prefix changes, or `wake_all`. Returns a place up to which none has."""
        if place < self.place:
            return place
        if place > self.place and (self._lags or not self._waiters):
            self._skip_to(place)
        loop = asyncio.get_running_loop()
        waiter: Waiter = loop.create_future()
        by_prefix = self._waiters.setdefault(len(prefix), {})
        alike = by_prefix.setdefault(prefix, set())
        alike.add(waiter)
        if self._stale:
            self.hint()
        timer = None if seconds is None else loop.call_later(seconds, self._wake, {waiter})
        try:
            return max(place, await waiter)
        finally:
            if timer:
                timer.cancel()
            alike.remove(waiter)
            if not alike:
                del by_prefix[prefix]
                if not by_prefix:
                    del self._waiters[len(prefix)]

    def _wake(self, waiters: Iterable[Waiter]) -> None:
        self._wakeups.add(self._space, waiters, self.place)

    def wake_all(self) -> None:
        self._wake(waiter for by_prefix in self._waiters.values() for alike in by_prefix.values() for waiter in alike)

    def hint(self) -> None:
        """The log may have grown."""
        self._stale = True
        if self._waiters and not self._follower:
            self._follower = asyncio.create_task(self._follow())

    def forget_recent(self) -> None:
        self._recent.clear()
        self._recent_bytes, self.grew_at = 0, 0.0

    def _skip_to(self, place: int) -> None:
        self.wake_all()
        self.forget_recent()
        self.place, self._stale = place, True

    async def _follow(self) -> None:
        try:
            while self._stale and self._waiters:
                self._stale, start = False, self.place
                is_wanted = None if self._was_heard else self._concerns_anybody
                stretch = await read_stretch(self._instance, self._space, start, READ_BYTES, is_wanted)
                if start != self.place:
                    continue
                self._lags = not stretch.is_last
                self._stale = self._stale or self._lags
                heard = self._was_heard = self._take_in(stretch)
                await asyncio.sleep(0 if heard or not stretch.is_last else UNHEARD_PAUSE_SECONDS)
        except Refusal:
            pass  # The next poll hints again.
        finally:
            self._follower = None

    def _take_in(self, stretch: Stretch) -> bool:
        """Whether any reader may care."""
        if stretch.trimmed_to:
            self._skip_to(stretch.trimmed_to)
        if stretch.passed_to:
            self.forget_recent()
            self.place, self.grew_at = stretch.passed_to, time.monotonic()
            return False
        if not stretch.parts:
            return True
        concerned = self._concerned([key for part in stretch.parts for _, key, _ in part.changes.items])
        heard = bool(concerned) or not self._waiters
        self._wake(chain.from_iterable(concerned))
        while self._recent and self._recent_bytes + stretch.size > RECENT_BYTES:
            self._recent_bytes -= self._recent.popleft()[1].size
        self._recent.append((self.place, stretch))
        self._recent_bytes += stretch.size
        self.place, self.grew_at = stretch.parts[-1].place, time.monotonic()
        return heard

    def _concerned(self, keys: Iterable[bytes]) -> list[set[Waiter]]:
        concerned: list[set[Waiter]] = []
        for length, by_prefix in sorted(self._waiters.items(), reverse=True):
            keys = {key[:length] for key in keys}  # Shorter and fewer with each turn.
            concerned += map(by_prefix.__getitem__, by_prefix.keys() & keys)
        return concerned

    def _concerns_anybody(self, keys: list[bytes]) -> bool:
        return not self._waiters or bool(self._concerned(keys))

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiters)

    def is_behind(self, head: int) -> bool:
        return self.is_awaited and self.place < places.after_entry(head)
