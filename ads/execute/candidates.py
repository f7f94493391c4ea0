"""The documents that one pattern's takers may be offered: found by a search, and kept current from the log."""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Container
from functools import cached_property, partial
from typing import Any

from ads.commit import layout
from ads.commit.instance import PAGE_ROWS
from ads.execute.context import Target
from ads.execute.plan import Step
from ads.execute.query.selection import Selection
from ads.execute.search import Pages, Search
from ads.model.json_values import decode_document, parts_of
from ads.model.limits import MIB
from ads.model.requests import Range
from ads.pacing import paced
from plugdb import Record

FIRST_PAGE_ROWS = 32
UNSEEN_BYTES = 8 * MIB
"""A pattern that is further behind the log searches afresh."""


class Version:
    """One version of a document. It is decoded at most once, however many patterns test it."""

    def __init__(self, key: bytes, record: Record) -> None:
        self.key, self.record = key, record

    @cached_property
    def document(self) -> Any:
        return decode_document(self.record.value)

    def free_at(self, selection: Selection) -> int | None:
        """When the document can be taken, if it ever can as it stands."""
        if self.record.value is None:
            return None
        _, attempts, lease_end = parts_of(self.record.value)
        if attempts >= (selection.query.max_attempts or attempts + 1):
            return None
        return lease_end if not selection.query.where.parts or selection.holds(self.document) else None


def free_at(selection: Selection, record: Record | None) -> int | None:
    return Version(b"", record).free_at(selection) if record else None


class Candidates:
    """What it holds may lag, so whoever takes a document checks it again."""

    service = ""
    """Its work counts as that of the service whose taker joined last."""

    worked_at = 0.0

    def __init__(self, target: Target, step: Step, span: Range, selection: Selection) -> None:
        self._new_search = partial(Search, target, step, span, values=True)
        self._selection = selection
        self.restart()

    def restart(self) -> None:
        search = self._new_search()
        self._start, self._stop = search.start, search.stop
        self._pages: Pages | None = None
        self._page_rows = FIRST_PAGE_ROWS
        self._searched_to = b""
        self.is_complete = False
        self.unseen: deque[list[Version]] = deque()
        self._unseen_bytes = 0
        self._versions: dict[bytes, int] = {}
        self._free: list[bytes] = []
        self._leased: list[tuple[int, bytes, int]] = []
        """A heap of lease ends, keys and versions, some of them outdated."""
        self._horizon: int | None = None
        """Leases that end at this time or later are not remembered, so the search starts over then."""

    async def search_on(self, *, keeps_page: bool) -> None:
        """A search holds its last page in memory, so one of many gives it up and goes on from its last key."""
        if not self._pages:
            search = self._new_search()
            search.start = max(search.start, self._searched_to + b"\0")
            self._pages = search.pages(self._page_rows)
        rows = await anext(self._pages, None)
        if rows:
            await paced(self.service, map(partial(self._note, layout.now_ms()), (Version(*row) for row in rows)))
            self._searched_to, self._page_rows = rows[-1][0], min(4 * self._page_rows, PAGE_ROWS)
        self.is_complete = rows is None
        if self.is_complete or (rows and not keeps_page):
            self._pages = None

    def hear(self, changes: list[Version], size: int) -> None:
        self.unseen.append(changes)
        self._unseen_bytes += size
        if self._unseen_bytes - size > UNSEEN_BYTES:
            self.restart()

    async def catch_up(self) -> None:
        while self.unseen:
            await paced(self.service, map(partial(self._note, layout.now_ms()), self.unseen.popleft()))
        self._unseen_bytes = 0

    def _note(self, now: int, version: Version) -> None:
        key, record = version.key, version.record
        if key in self._versions:
            self.forget(key, self._versions[key])
        if not self._start <= key < self._stop or 0 < record.expires <= now:
            return
        if (when := version.free_at(self._selection)) is None:
            return
        if when <= now:
            self._versions[key] = record.stamp
            insort(self._free, key)
        elif not self._horizon or when < self._horizon:
            self._versions[key] = record.stamp
            heapq.heappush(self._leased, (when, key, record.stamp))

    def forget(self, key: bytes, version: int) -> None:
        if self._versions.get(key) == version:
            del self._versions[key]
            if self._free[(at := bisect_left(self._free, key)) : at + 1] == [key]:
                del self._free[at]

    def tidy(self, now: int, room: int) -> int | None:
        """Frees what has lapsed, and keeps about `room` documents at most. Returns when the next lease ends."""
        # After a restart it holds one page of the search, which must not cause another.
        if len(self._free) > room + PAGE_ROWS or (self._horizon and self._horizon <= now):
            self.restart()
        if len(self._leased) > room:
            self._keep_earliest_leases(room // 2)
        while self._leased and self._leased[0][0] <= now:
            _, key, version = heapq.heappop(self._leased)
            if self._versions.get(key) == version:
                self.forget(key, version)
                self._versions[key] = version
                insort(self._free, key)
        return self._leased[0][0] if self._leased else self._horizon

    def _keep_earliest_leases(self, count: int) -> None:
        leased = sorted({each for each in self._leased if self._versions.get(each[1]) == each[2]})
        self._leased, later = leased[:count], leased[count:]
        for _, key, version in later:
            self.forget(key, version)
        if later:
            self._horizon = min(later[0][0], self._horizon or later[0][0])

    def first_free(self, offered: Container[bytes]) -> tuple[bytes, int] | None:
        key = next((key for key in self._free if key not in offered), None)
        return (key, self._versions[key]) if key and (self.is_complete or key <= self._searched_to) else None
