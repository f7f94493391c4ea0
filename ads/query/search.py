"""Fetches the records that a range or a query has to look at, a page at a time and in the order of their keys."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import lru_cache

from ads.catalog.catalog import Dataspace
from ads.model.errors import Damaged
from ads.model.limits import MIB
from ads.model.requests import Range
from ads.query.indexes import Source, in_key_order, item_key
from ads.storage import layout
from ads.storage.instance import PAGE_ROWS, SHORT_READ_BYTES
from plugdb import Record

log = logging.getLogger(__name__)

Rows = list[tuple[bytes, Record]]
Pages = AsyncGenerator[Rows, None]

PROBE_ROWS = (1024, 4096, 8192)
COLLECTED_BYTES = 16 * MIB
KEY_OVERHEAD = 100


class Search:
    def __init__(
        self, dataspace: Dataspace, prefix: bytes, key_range: Range, sources: list[Source], *, values: bool
    ) -> None:
        """Takes the table's key `prefix`, and `sources` that each hold the index entries of every match."""
        self._instance, self._space = dataspace.home.instance, dataspace.definition.id
        self._prefix, self.values, self.reverse = prefix, values, key_range.reverse
        self._named, self._sources = {prefix + item.key.encode() for item in key_range.only}, sources
        self.calls = 0
        """The search has read from the backend this often."""
        self._dataspace = dataspace.definition.full_name
        self.start = prefix + key_range.prefix.encode()
        self.stop = layout.successor(self.start)
        if key_range.after is not None:
            self.start = max(self.start, prefix + key_range.after.encode() + b"\0")
        if key_range.before is not None:
            self.stop = min(self.stop, prefix + key_range.before.encode())

    def may_name(self, key: bytes) -> bool:
        return not self._named or key in self._named

    async def undamaged_pages(self, expected: int) -> Pages:
        """Skips damaged documents, so that they do not keep `take` from reaching the others."""
        async with aclosing(self.all_pages(expected)) as pages:
            async for rows in pages:
                for _, record in rows:
                    if type(record.value) is Damaged:
                        _warn_once(self._dataspace, record.value.message)
                yield [row for row in rows if type(row[1].value) is not Damaged]

    def all_pages(self, expected: int) -> Pages:
        """A page may be empty, and may hold expired and damaged items."""
        if self._named:
            return self._fetch(self._named)
        walkable = in_key_order(self._sources)
        if not walkable:
            walk = self._scan(self.start, self.stop, expected, values=self.values)
        else:
            walk = self._walk_index(walkable[0][0].start, expected)
        if self._sources == walkable[:1]:
            return walk
        return self._race(walk, expected)

    async def _scan(self, start: bytes, stop: bytes, expected: int, *, values: bool) -> Pages:
        limit = min(expected, PAGE_ROWS)
        while start < stop:
            self.calls += 1
            page = await self._instance.scan(
                self._space, start, stop, reverse=self.reverse, limit=limit, values=values, budget=SHORT_READ_BYTES
            )
            yield page.rows
            if not page.more:
                return
            last = page.rows[-1][0]
            start, stop = (start, last) if self.reverse else (last + b"\0", stop)
            limit = min(limit * 4, PAGE_ROWS)  # Expired or unmatched items may be in the way.

    async def _fetch(self, keys: Iterable[bytes], expected: int = PAGE_ROWS) -> Pages:
        wanted = sorted({key for key in keys if self.start <= key < self.stop}, reverse=self.reverse)
        position, limit = 0, min(expected, PAGE_ROWS)
        while some := wanted[position : position + limit]:
            self.calls += 1
            records = await self._instance.read(self._space, some, values=self.values, budget=SHORT_READ_BYTES)
            position, limit = position + len(records), min(limit * 4, PAGE_ROWS)
            yield [(key, record) for key, record in zip(some, records, strict=False) if record]

    async def _walk_index(self, value_prefix: bytes, expected: int) -> Pages:
        """Follows the index entries of one value, which are in the order of their items' keys."""
        prefix, skip = self._prefix, len(self._prefix)
        stop = value_prefix + self.stop[skip:] if self.stop.startswith(prefix) else layout.successor(value_prefix)
        async for entries in self._scan(value_prefix + self.start[skip:], stop, expected, values=False):
            async for rows in self._fetch([prefix + key[len(value_prefix) :] for key, _ in entries]):
                yield rows

    async def _race(self, walk: Pages, expected: int) -> Pages:
        """Races the walk against collecting each source's keys, which comes near the best plan without statistics."""
        probes = [self._collect(source) for source in self._sources]
        while True:
            for probe in list(probes):
                if (keys := await anext(probe, False)) is False:
                    probes.remove(probe)
                elif isinstance(keys, list):
                    async for page in self._fetch(keys, expected):
                        yield page
                    return
            if (rows := await anext(walk, None)) is None:
                return
            yield rows
            if rows and self.reverse:
                self.stop = rows[-1][0]
            elif rows:
                self.start = rows[-1][0] + b"\0"

    async def _collect(self, source: Source) -> AsyncGenerator[list[bytes] | None, None]:
        """Yields None after each step, and then the keys, unless they would take too much memory."""
        keys: list[bytes] = []
        size = step = 0
        room = PROBE_ROWS[0]
        for span in source:
            start = span.start
            while start < span.stop:
                self.calls += 1
                page = await self._instance.scan(self._space, start, span.stop, reverse=False, limit=room, values=False)
                found = [self._prefix + item_key(key) for key, _ in page.rows]
                keys += found
                start = page.rows[-1][0] + b"\0" if page.more else span.stop
                if (size := size + sum(map(len, found)) + KEY_OVERHEAD * len(found)) > COLLECTED_BYTES:
                    return
                if (room := room - len(found)) <= 0:
                    step += 1
                    room = PROBE_ROWS[min(step, len(PROBE_ROWS) - 1)]
                    yield None
                await asyncio.sleep(0)  # An embedded backend answers without yielding.
        yield keys


@lru_cache(1000)
def _warn_once(dataspace: str, damage: str) -> None:
    log.warning("take passes over a document in dataspace %s: %s", dataspace, damage)
