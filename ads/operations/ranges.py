"""Reads a range or a query into as much of a reply as there is room for."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from ads.model.errors import Damaged, Failure
from ads.model.requests import Range
from ads.model.results import Outcome
from ads.operations.context import Context
from ads.operations.reply_room import ReplyRoom
from ads.operations.search import Rows, Search
from ads.operations.table import Step
from ads.query.aggregates import Increment, Summary
from ads.query.selection import Selection
from ads.runtime.offload import offloader_of, with_checkpoints
from ads.runtime.pacing import next_turn
from ads.storage import layout
from ads.storage.instance import PAGE_ROWS

T = TypeVar("T")

SHORT_PAGES = 2


class Matches(Struct):
    items: list[Outcome]
    """Keys and versions, collected only for a delete or a listener."""

    chunks: list[bytes]
    count: int = 0
    failed: int = 0
    more: bool = False
    examined: int = 0
    any_matched: bool = False


class RangeReader:
    def __init__(self, context: Context, step: Step, span: Range) -> None:
        self._context = context
        self._step = step
        self._span = span
        self._deleting = step.operation.name == "delete"
        self._values = not self._deleting and span.element != "entry-key-range"
        self._is_encrypted = bool(context.target.definition.wrapped_key)
        self._picks = {item.key: item.value for item in span.only}

    def check_columns(self) -> Failure | None:
        if table := self._step.table:
            for picked in (self._span.columns, *self._picks.values()):
                if unknown := table.check_names(picked):
                    return unknown
        return None

    async def collect(self, reply: ReplyRoom, *, render: bool) -> Matches:
        """As many items or groups as the limit and the reply allow."""
        wanted = max(0, min(reply.items, self._span.limit or reply.items))
        found, selection = Matches([], []), self._step.selection
        if selection and selection.summary is not None:
            await self._summarise(found, wanted, reply, selection, selection.summary)
        else:
            await self._list(found, wanted, reply, render=render)
        await self._context.target.check_guard()
        return found

    async def _live_pages(self, found: Matches, expected: int) -> AsyncGenerator[Rows, None]:
        pages = Search(self._context.target, self._step, self._span, values=self._values).whole_pages(expected)
        turns = 0
        # An embedded backend answers without yielding. Pausing first lets a reply leave while its rows are warm.
        await asyncio.sleep(0)
        async with aclosing(pages):
            async for rows in pages:
                if (turns := turns + 1) > SHORT_PAGES:
                    self._context.visit.step_aside()
                    await next_turn()
                if turns > 1 and self._step.selection:
                    self._context.check_wanted()
                found.examined += len(rows)
                now = layout.now_ms()
                yield [row for row in rows if not row[1].expires or row[1].expires > now]

    async def _list(self, found: Matches, wanted: int, reply: ReplyRoom, *, render: bool) -> None:
        async with aclosing(self._live_pages(found, wanted + 1)) as pages:
            async for rows in pages:
                selection = self._step.selection
                outcomes = self._outcomes(
                    await self._compute(partial(_matching, selection, rows)) if selection else rows
                )
                taken = outcomes[: wanted - found.count]
                count = len(taken)
                if render:
                    count, chunk = reply.fit(taken, self._step.tag, written=self._deleting)
                    found.chunks.append(chunk)
                if self._deleting or self._step.overheard:
                    found.items += [Outcome(each.key, each.version) for each in taken[:count] if not each.failure]
                if self._is_encrypted:
                    found.failed += sum(each.failure is not None for each in taken[:count])
                found.count += count
                if count < len(outcomes):
                    found.more = True
                    break
        found.any_matched = found.more or found.count > 0

    def _outcomes(self, rows: Rows) -> list[Outcome]:
        step, skip = self._step, len(self._step.prefix)
        outcomes = [Outcome(key[skip:].decode(), record.stamp, record.value, record.expires) for key, record in rows]
        if floor := self._context.target.definition.version_floor:
            for outcome in outcomes:
                outcome.version = max(outcome.version, floor)
        if self._is_encrypted:
            for outcome in outcomes:
                if type(outcome.value) is Damaged:
                    outcome.value, outcome.failure = None, outcome.value.failure
        if step.table and self._values:
            for outcome in outcomes:
                if not outcome.failure:
                    outcome.value = step.table.read(outcome.value, self._picks.get(outcome.key) or self._span.columns)
        return outcomes

    async def _summarise(
        self, found: Matches, wanted: int, reply: ReplyRoom, selection: Selection, summary: Summary
    ) -> None:
        reverse = self._span.reverse
        summary.restart()
        async with aclosing(self._live_pages(found, PAGE_ROWS)) as pages:
            async for rows in pages:
                summary.add(await self._compute(partial(_increment, selection, summary, rows)))
                if self._span.limit:
                    await self._compute(partial(summary.keep_first, wanted + 1, reverse=reverse))
                if summary.size > reply.size or (len(summary) > wanted and not self._span.limit):
                    found.more = found.any_matched = True
                    return

        def rendered() -> tuple[list[bytes], ReplyRoom]:
            chunks, left = [], reply.copy()
            for group in islice(summary.groups(reverse=reverse), wanted):
                if len(chunk := left.renderer.render_group(selection.query, group)) > left.size:
                    break
                chunks.append(left.spend(1, chunk))
            return chunks, left

        found.chunks, left = await self._compute(rendered)
        reply.items, reply.size = left.items, left.size
        found.count, found.any_matched = len(found.chunks), summary.matched > 0
        found.more = found.count < len(summary)

    async def _compute(self, function: Callable[[], T]) -> T:
        visit = self._context.visit
        return await offloader_of(self._context.service).run(function, visit.cost, visit.step_aside)


def _matching(selection: Selection, rows: Rows) -> Rows:
    """A damaged item is among them, since it may match."""
    matches = selection.matches
    return [row for row in with_checkpoints(rows) if type(value := row[1].value) is Damaged or matches(value)]


def _increment(selection: Selection, summary: Summary, rows: Rows) -> Increment:
    values = [record.value for _, record in rows]
    if Damaged in map(type, values):  # An aggregate that left it out would be wrong.
        raise next(value for value in values if type(value) is Damaged)
    return summary.increment_for(selection.matching(values))
