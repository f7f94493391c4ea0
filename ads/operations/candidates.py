"""Tracks the documents that one pattern's takers may be offered, by a search and then by following the log."""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Container
from functools import cached_property, partial
from typing import Any

from ads.model.errors import Refusal
from ads.model.json_values import decode_document, parts_of
from ads.model.limits import KIB, MIB
from ads.query.search import Pages, Search
from ads.query.selection import Selection, count_comparisons
from ads.runtime.offload import offloader_of, with_checkpoints
from ads.runtime.pacing import paced
from ads.storage import layout
from ads.storage.instance import PAGE_ROWS
from plugdb import Record

FIRST_PAGE_ROWS = 32
CHEAP_CHARACTERS = 16 * KIB
"""A document is tested on the event loop if its length times the pattern's comparisons is no more than this."""
UNSEEN_BYTES = 8 * MIB
"""A pattern that falls further behind the log than this restarts its search."""


class Version:
    """Wraps one version of a document, so that a small one is decoded at most once for all patterns."""

    def __init__(self, key: bytes, record: Record) -> None:
        self.key, self.record = key, record
        self.length = 0 if record.value is None else len(parts_of(record.value)[0])

    @cached_property
    def document(self) -> Any:
        return decode_document(self.record.value)


def free_at(selection: Selection, record: Record | None) -> int | None:
    """Returns the time from which the document can be taken, or None if this version of it never can."""
    when = _lease_end(selection, record) if record else None
    return when if record and when is not None and selection.matches(record.value) else None


def _lease_end(selection: Selection, record: Record) -> int | None:
    """Returns None if the document is gone, or has been taken too often."""
    if record.value is None:
        return None
    _, attempts, lease_end = parts_of(record.value)
    return None if attempts >= (selection.query.max_attempts or attempts + 1) else lease_end


class Candidates:
    """The candidates may be out of date, so whoever takes a document checks it again."""

    service = ""
    """The work is charged to the service whose taker joined last."""

    worked_at = 0.0

    failure: Refusal | None = None
    """This is set if the pattern could not be tested. Its takers get the error, and then the pattern is dropped."""

    def __init__(self, new_search: Callable[[], Search], selection: Selection) -> None:
        self._new_search = new_search
        self._selection = selection
        self._comparisons = count_comparisons(selection.query.where)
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
        """This is a heap of (lease end, key, version), in which some entries are outdated."""
        self._horizon: int | None = None
        """Leases that end at this time or later are not remembered, so the search starts over then."""

    async def search_on(self, *, keeps_page: bool) -> None:
        """Reads the next page. Without `keeps_page` it frees the page's memory, and later resumes at the last key."""
        if not self._pages:
            search = self._new_search()
            search.start = max(search.start, self._searched_to + b"\0")
            self._pages = search.undamaged_pages(self._page_rows)
        rows = await anext(self._pages, None)
        if rows:
            await self._note_all([Version(*row) for row in rows])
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
            await self._note_all(self.unseen.popleft())
        self._unseen_bytes = 0

    async def _note_all(self, versions: list[Version]) -> None:
        verdicts: dict[Version, bool] = {}
        longest = CHEAP_CHARACTERS // self._comparisons if self._comparisons else float("inf")
        if costly := [each for each in versions if each.length > longest and self._start <= each.key < self._stop]:
            try:
                verdicts = await offloader_of(self.service).run(partial(self._test, costly))
            except Refusal as refusal:
                self.failure = refusal
                return
        await paced(self.service, map(partial(self._note, layout.now_ms(), verdicts), versions))

    def _test(self, versions: list[Version]) -> dict[Version, bool]:
        return {each: self._selection.matches(each.record.value) for each in with_checkpoints(versions)}

    def _note(self, now: int, verdicts: dict[Version, bool], version: Version) -> None:
        key, record = version.key, version.record
        if key in self._versions:
            self.forget(key, self._versions[key])
        if not self._start <= key < self._stop or 0 < record.expires <= now:
            return
        if (when := _lease_end(self._selection, record)) is None:
            return
        if (matches := verdicts.get(version)) is None:
            matches = self._selection.holds(version.document if self._comparisons else {})
        if not matches:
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
        """Frees documents whose leases ended, and keeps about `room` at most. Returns when the next lease ends."""
        # The page that the search reads after a restart must not cause another restart.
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
