"""Finds the live items of a range, a page at a time."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Struct

from ads.engine.job import Outdated
from ads.engine.plan import Step
from ads.engine.reply_room import ReplyRoom
from ads.model.dataspaces import Definition
from ads.model.errors import Failure
from ads.model.requests import Outcome, Range
from ads.storage import layout
from ads.storage.instance import PAGE_ROWS, Instance
from plugdb import Record

Rows = list[tuple[bytes, Record]]


class Matches(Struct):
    items: list[Outcome]
    """Keys and versions, collected only for a delete or a listener."""

    chunks: list[bytes]
    count: int = 0
    more: bool = False


class RangeReader:
    def __init__(self, instance: Instance, definition: Definition, step: Step, span: Range) -> None:
        self._instance = instance
        self._definition = definition
        self._table = step.table
        self._prefix = step.prefix
        self._span = span
        self._overheard = step.overheard
        self._deleting = step.operation.name == "delete"
        self._values = not self._deleting and span.element != "entry-key-range"
        self._picks = {item.key: item.value for item in span.only}
        self._start = step.prefix + span.prefix.encode()
        self._stop = layout.successor(self._start)
        if span.after is not None:
            self._start = max(self._start, step.prefix + span.after.encode() + b"\0")
        if span.before is not None:
            self._stop = min(self._stop, step.prefix + span.before.encode())

    def check_columns(self) -> Failure | None:
        if self._table:
            for picked in (self._span.columns, *self._picks.values()):
                if unknown := self._table.check_names(picked):
                    return unknown
        return None

    async def collect(self, reply: ReplyRoom, *, render: bool) -> Matches:
        """As many matches as the range's limit and the reply allow."""
        wanted = max(0, min(reply.items, self._span.limit or reply.items))
        found = Matches([], [])
        pages = self._named_pages() if self._picks else self._scanned_pages(wanted + 1)
        async with aclosing(pages):
            async for rows in pages:
                outcomes = self._outcomes(rows)
                taken = outcomes[: wanted - found.count]
                count = len(taken)
                if render:
                    count, chunk = reply.fit(taken, rows=self._table is not None, written=self._deleting)
                    found.chunks.append(chunk)
                if self._deleting or self._overheard:
                    found.items += [Outcome(outcome.key, outcome.version) for outcome in taken[:count]]
                found.count += count
                if count < len(outcomes):
                    found.more = True
                    break
                await asyncio.sleep(0)  # An embedded backend answers without yielding.
        # A dataspace that is being dropped would look like a shorter range.
        stamps = await self._instance.stamps(self._definition.id, layout.GUARD)
        if not 0 < stamps[layout.GUARD] <= self._definition.generation:
            raise Outdated
        return found

    def _outcomes(self, rows: Rows) -> list[Outcome]:
        now, skip = layout.now_ms(), len(self._prefix)
        outcomes = [
            Outcome(key[skip:].decode(), record.stamp, record.value, record.expires)
            for key, record in rows
            if not 0 < record.expires <= now
        ]
        if self._table and self._values:
            for outcome in outcomes:
                outcome.value = self._table.read(outcome.value, self._picks.get(outcome.key) or self._span.columns)
        return outcomes

    async def _scanned_pages(self, expected: int) -> AsyncGenerator[Rows, None]:
        start, stop, reverse = self._start, self._stop, self._span.reverse
        limit = min(expected, PAGE_ROWS)
        while start < stop:
            page = await self._instance.scan(
                self._definition.id, start, stop, reverse=reverse, limit=limit, values=self._values
            )
            yield page.rows
            if not page.more:
                return
            last = page.rows[-1][0]
            start, stop = (start, last) if reverse else (last + b"\0", stop)
            limit = min(limit * 4, PAGE_ROWS)  # Expired items may lie in the way.

    async def _named_pages(self) -> AsyncGenerator[Rows, None]:
        named = (self._prefix + key.encode() for key in self._picks)
        keys = sorted((key for key in named if self._start <= key < self._stop), reverse=self._span.reverse)
        position = 0
        while some := keys[position : position + PAGE_ROWS]:
            records = await self._instance.read(self._definition.id, some, values=self._values)
            position += len(records)
            yield [(key, record) for key, record in zip(some, records, strict=False) if record]
