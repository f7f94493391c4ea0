"""The documents that one pattern's takers may be offered: found by a search, and kept current from the log."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Container
from functools import partial

from ads.execute.context import Target
from ads.execute.plan import Step
from ads.execute.query.selection import Selection
from ads.execute.search import Search
from ads.model.json_values import parts_of
from ads.model.requests import Range
from plugdb import Record

FIRST_PAGE_ROWS = 32
MOST_FREE = 20_000
"""With more than these in memory it starts over, and the search then holds just a page, which must be fewer."""


def free_at(selection: Selection, record: Record | None) -> int | None:
    """When the document can be taken, if it ever can as it stands."""
    if not record or record.value is None:
        return None
    _, attempts, lease_end = parts_of(record.value)
    if attempts >= (selection.query.max_attempts or attempts + 1) or not selection.matches(record.value):
        return None
    return lease_end


class Candidates:
    """What it holds may lag, so whoever takes a document checks it again."""

    def __init__(self, target: Target, step: Step, span: Range, selection: Selection) -> None:
        self._new_search = partial(Search, target, step, span, values=True)
        self._selection = selection
        self.restart()

    def restart(self) -> None:
        search = self._new_search()
        self._start, self._stop = search.start, search.stop
        self._pages = search.pages(FIRST_PAGE_ROWS)
        self._searched_to = b""
        self.is_complete = False
        self._versions: dict[bytes, int] = {}
        self._free: list[bytes] = []
        self._leased: list[tuple[int, bytes, int]] = []
        """A heap of lease ends, keys and versions, some of them outdated."""

    async def search_on(self, now: int) -> None:
        rows = await anext(self._pages, None)
        self.is_complete = rows is None
        for self._searched_to, record in rows or ():
            self.note(self._searched_to, record, now)

    def note(self, key: bytes, record: Record, now: int) -> None:
        if key in self._versions:
            self.forget(key, self._versions[key])
        if not self._start <= key < self._stop or 0 < record.expires <= now:
            return
        if (when := free_at(self._selection, record)) is not None:
            self._versions[key] = record.stamp
            if when <= now:
                insort(self._free, key)
            else:
                heapq.heappush(self._leased, (when, key, record.stamp))

    def forget(self, key: bytes, version: int) -> None:
        if self._versions.get(key) == version:
            del self._versions[key]
            if self._free[(at := bisect_left(self._free, key)) : at + 1] == [key]:
                del self._free[at]

    def tidy(self, now: int) -> int | None:
        """Frees what has lapsed. Returns when the next lease ends."""
        if len(self._free) > MOST_FREE:
            self.restart()
        if len(self._leased) > 2 * len(self._versions) + 1000:
            self._leased = sorted({each for each in self._leased if self._versions.get(each[1]) == each[2]})
        while self._leased and self._leased[0][0] <= now:
            _, key, version = heapq.heappop(self._leased)
            if self._versions.get(key) == version:
                self.forget(key, version)
                self._versions[key] = version
                insort(self._free, key)
        return self._leased[0][0] if self._leased else None

    def first_free(self, offered: Container[bytes]) -> tuple[bytes, int] | None:
        key = next((key for key in self._free if key not in offered), None)
        return (key, self._versions[key]) if key and (self.is_complete or key <= self._searched_to) else None
