"""Reads and deletes ranges, and answers queries, as far as the reply has room."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from ads.catalog import policy
from ads.model.errors import Damaged, Error, Failure, Refusal
from ads.model.requests import Item, Range
from ads.model.results import Groups, Outcome, RangeResult
from ads.operations.executor import RECHECK_SECONDS, SLICE_ITEMS, Execution
from ads.operations.items import log_reads
from ads.operations.reply_limit import ITEM_BYTES, TOO_MUCH, ReplyLimit
from ads.operations.steps import Step
from ads.query.aggregates import Increment, Summary
from ads.query.moments import Capture, Disturbed, Observation, Short
from ads.query.search import Pages, Rows, Search
from ads.query.selection import Selection
from ads.runtime.offload import offloader_of, with_checkpoints
from ads.runtime.pacing import next_turn
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.instance import PAGE_ROWS
from ads.storage.log import Offset
from ads.storage.spool import spooling
from ads.storage.transactions import Transaction

T = TypeVar("T")
Source = Callable[[int], Pages]
"""A source takes the number of items that are expected."""

SHORT_PAGES = 2
"""A scan of more pages than this gives its capacity back to the admission queue."""
PAGE_FIGURES = 2000
CAPTURES = 6
SPARE_ITEMS = 16


async def read(execution: Execution, step: Step, key_range: Range) -> None:
    scan = Scan(execution, step, key_range)
    if failure := await scan.run():
        return execution.fail(step, key_range, failure)
    await scan.log_reads()
    return execution.add(step, RangeResult(key_range.element, key_range.prefix, scan.pages, scan.more), scan.failed)


async def delete(execution: Execution, step: Step, key_range: Range) -> None:
    """Skips items that have disappeared since the scan."""
    if not execution.unfinished:
        scan = Scan(execution, step, key_range)
        if failure := await scan.run():
            return execution.fail(step, key_range, failure)
        execution.undeleted = [outcome.key for page in scan.pages for outcome in page]
        execution.unfinished = RangeResult(key_range.element, key_range.prefix, [], scan.more, deleted=0)
    result = execution.unfinished
    while items := [Item(key) for key in execution.undeleted[:SLICE_ITEMS]]:
        (done,) = await execution.run_slice([(step, items)], None)  # The scan has counted them towards the reply.
        del execution.undeleted[: len(done.outcomes)]
        deleted = [outcome for outcome in done.outcomes if not outcome.failure]
        result.deleted = (result.deleted or 0) + len(deleted)
        if policy.may_read_data(execution.target.rights, step.operation.table, key_range):
            result.pages.append(deleted)
    return execution.add(step, result)


async def query(execution: Execution, step: Step, key_range: Range) -> None:
    until, before = execution.end_of_wait(step), execution.limit
    while True:
        head = (await execution.engine.feeds.bounds(execution.target.dataspace)).head if until else 0
        execution.limit, scan = before, Scan(execution, step, key_range)
        if failure := await scan.run():
            return execution.fail(step, key_range, failure)
        if scan.has_match or not await _wait_for_match(execution, step, key_range, head, until):
            break
    await scan.log_reads()
    result = execution.results[step.index]
    result.examined, result.more = scan.examined, scan.more
    if scan.has_match or not until:
        result.parts += [*scan.pages, *scan.groups]
    return execution.add(step, [], scan.failed)


class Scan:
    def __init__(self, execution: Execution, step: Step, key_range: Range) -> None:
        self._execution, self._step, self._key_range = execution, step, key_range
        self._values = step.type.gives_values and not key_range.keys_only
        self._picks = {item.key: item.value for item in key_range.only}
        sources = step.selection.sources if step.selection else []
        self._new_search = partial(
            Search, execution.target.dataspace, step.prefix, key_range, sources, values=self._values
        )
        self._before = execution.limit
        self._restart()

    def _restart(self) -> None:
        self._execution.limit = self._before
        self.pages: list[list[Outcome]] = []
        self.groups: list[Groups] = []
        self._count = self.failed = self.examined = self._now = 0
        self.more = self.has_match = False

    async def run(self) -> Failure | None:
        execution, step, key_range = self._execution, self._step, self._key_range
        for picked in (key_range.columns, *self._picks.values()):
            if step.table and (unknown := step.table.check_names(picked)):
                return unknown
        before, failure = execution.limit, None
        wanted = max(0, min(before.items, key_range.limit or before.items))
        try:
            if not await self._read_unchanged(wanted, needs_new_head=False):
                await self._read_changing(wanted)
        except Damaged as damage:
            if not (step.selection and step.selection.summary is not None):
                raise
            return damage.failure  # An aggregate that left the item out would be wrong.
        if self.more and not (key_range.limit and self._count):
            execution.limit, failure = before, TOO_MUCH
        return failure

    async def _consume(self, source: Source, wanted: int) -> None:
        if (selection := self._step.selection) and selection.summary is not None:
            await self._summarise(source, wanted, selection, selection.summary)
        else:
            await self._list(source, wanted)

    async def _read_unchanged(self, wanted: int, *, needs_new_head: bool) -> bool:
        participant, epoch = self._execution.target.queues.participant, self._step.definition.epoch
        observation = Observation(participant, epoch, self._new_search(), needs_new_head=needs_new_head)
        try:
            await self._consume(observation.pages, wanted)
            await observation.confirm()
        except Disturbed:
            self._restart()
            return observation.has_old_head and await self._read_unchanged(wanted, needs_new_head=True)
        return True

    async def _read_changing(self, wanted: int) -> None:
        """Captures a margin beyond what the reply can hold, since the changes may take some of it away again."""
        execution, selection, definition = self._execution, self._step.selection, self._step.definition
        is_summary = selection and selection.summary is not None
        for attempt in range(CAPTURES):
            self._restart()
            margin, count = math.inf if is_summary else 1.25 * 4**attempt, 0
            with (
                spooling(execution.service, is_secret=bool(definition.wrapped_key)) as spool,
                suppress(Disturbed, Short),
            ):
                capture = Capture(execution.target.queues.participant, definition.epoch, self._new_search(), spool)
                async with aclosing(self._pages(capture.pages, wanted + SPARE_ITEMS)) as pages:
                    async for rows in pages:
                        rows = [row for row in rows if not 0 < row[1].expires <= self._now]
                        capture.add(
                            rows := await self._compute(partial(_matching, selection, rows)) if selection else rows
                        )
                        count += len(rows)
                        if count > margin * (wanted + 1) or spool.size > margin * self._before.size:
                            break
                execution.context.step_aside()
                await capture.confirm()
                examined = self.examined
                self._restart()
                await self._consume(capture.captured, wanted)
                self.examined = max(examined, self.examined)
                return
        raise Refusal(Error.Unavailable, "the range changes faster than it is read; retry, or read less at once")

    async def log_reads(self) -> None:
        def log_page(outcomes: list[Outcome], transaction: Transaction) -> None:
            transaction.check_room()
            log_reads(transaction, self._step, outcomes)

        target, service, origin = self._execution.target, self._execution.service, self._execution.request.origin
        for page in self.pages if self._step.overheard else ():
            await target.queues.writes.run(partial(log_page, page), target.definition, service, origin=origin)

    async def _pages(self, source: Source, expected: int) -> AsyncGenerator[Rows, None]:
        execution, count = self._execution, 0
        # An embedded backend answers without yielding. Pausing first lets the last reply leave before this scan.
        await asyncio.sleep(0)
        await execution.wait_for_memory()
        async with aclosing(source(expected)) as pages:
            async for rows in pages:
                if (count := count + 1) > 1 and self._step.selection:
                    execution.check_wanted()
                self.examined += len(rows)
                self._now = self._now or layout.now_ms()  # All items expire by the same moment too.
                yield rows
                del rows
                if count > SHORT_PAGES:
                    execution.context.step_aside()
                    await next_turn()
                await execution.wait_for_memory()

    async def _list(self, source: Source, wanted: int) -> None:
        execution, selection = self._execution, self._step.selection
        is_shown = policy.may_read_data(execution.target.rights, self._step.operation.table, self._key_range)
        limit = execution.limit.copy()
        async with aclosing(self._pages(source, wanted + 1)) as pages:
            async for rows in pages:
                found = self._outcomes(await self._compute(partial(_matching, selection, rows)) if selection else rows)
                page = found[: wanted - self._count]
                if is_shown:
                    del page[limit.fit(page, self._step) :]
                    execution.use(limit)
                if self._step.definition.wrapped_key:
                    self.failed += sum(each.failure is not None for each in page)
                self.pages.append(page)
                self._count += len(page)
                if len(page) < len(found):
                    self.more = True
                    break
        self.has_match = self.more or self._count > 0

    def _outcomes(self, rows: Rows) -> list[Outcome]:
        step, prefix, now = self._step, self._step.prefix, self._now
        outcomes = [
            Outcome(key.removeprefix(prefix).decode(), record.stamp, record.value, record.expires)
            for key, record in rows
            if not record.expires or record.expires > now
        ]
        if least := step.definition.min_version:
            for outcome in outcomes:
                outcome.version = max(outcome.version, least)
        if step.definition.wrapped_key:
            for outcome in outcomes:
                if type(outcome.value) is Damaged:
                    outcome.value, outcome.failure = None, outcome.value.failure
        if step.table and self._values:
            for outcome in outcomes:
                if not outcome.failure:
                    outcome.value = step.table.read(
                        outcome.value, self._picks.get(outcome.key) or self._key_range.columns
                    )
        return outcomes

    async def _summarise(self, source: Source, wanted: int, selection: Selection, summary: Summary) -> None:
        execution, reverse = self._execution, self._key_range.reverse
        before = execution.limit.copy()
        summary.restart()
        async with aclosing(self._pages(source, PAGE_ROWS)) as pages:
            async for rows in pages:
                summary.add(await self._compute(partial(_increment, selection, summary, rows, self._now)))
                if self._key_range.limit:
                    await self._compute(partial(summary.keep_first, wanted + 1, reverse=reverse))
                if not before.has_room(summary.size) or (len(summary) > wanted and not self._key_range.limit):
                    self.more = self.has_match = True
                    return
                execution.use(replace(before, memory=before.memory + summary.size + ITEM_BYTES * len(summary)))

        def fitting() -> tuple[list[Groups], ReplyLimit]:
            pages, limit = [Groups([])], before.copy()
            for figures in islice(summary.groups(reverse=reverse), wanted):
                if not limit.fit_group(Groups([figures]), self._step):
                    break
                if len(pages[-1].figures) * len(figures) > PAGE_FIGURES:
                    pages.append(Groups([]))
                pages[-1].figures.append(figures)
            return pages, limit

        self.groups, limit = await self._compute(fitting)
        execution.use(limit)
        self._count, self.has_match = sum(len(page.figures) for page in self.groups), summary.matched > 0
        self.more = self._count < len(summary)
        summary.restart()

    async def _compute(self, function: Callable[[], T]) -> T:
        context = self._execution.context
        return await offloader_of(self._execution.service).run(function, context.cost, context.step_aside)


def _matching(selection: Selection, rows: Rows) -> Rows:
    """Includes damaged items, since they may match."""
    matches = selection.matches
    return [row for row in with_checkpoints(rows) if type(value := row[1].value) is Damaged or matches(value)]


def _increment(selection: Selection, summary: Summary, rows: Rows, now: int) -> Increment:
    values = [record.value for _, record in rows if not record.expires or record.expires > now]
    if Damaged in map(type, values):
        raise next(value for value in values if type(value) is Damaged)
    return summary.increment_for(selection.matching(values))


async def _wait_for_match(execution: Execution, step: Step, key_range: Range, head: int, until: float) -> bool:
    """Says whether an item that the query may match was written after the log's `head`, and before `until`."""
    if until <= time.monotonic():
        return False
    engine, dataspace = execution.engine, execution.target.dataspace
    search, prefix = Search(dataspace, step.prefix, key_range, [], values=True), step.prefix + key_range.prefix.encode()
    # A change wakes all of a service's waiting queries, so the lock lets one at a time read and test it.
    lock = engine.locks.setdefault((execution.service, dataspace.definition.id), asyncio.Lock())
    with execution.waiting(), execution.context.timing_wait(), engine.feeds.following(dataspace, head) as feed:
        consumer = feed.consumer(Offset(head))
        while (left := until - time.monotonic()) > 0:
            await consumer.wait(prefix, min(left, RECHECK_SECONDS))
            is_found = False
            if consumer.is_behind:
                async with lock:
                    is_found = await _may_match(execution.service, step, search, consumer)
            await execution.check_again()
            if is_found:
                return True
    return False


async def _may_match(service: str, step: Step, search: Search, consumer: Consumer) -> bool:
    await asyncio.sleep(0)
    page, selection = await consumer.read(), step.selection
    assert selection

    def any_matches() -> bool:
        written = (new.value for _, key, new in with_checkpoints(page.changes) if search.start <= key < search.stop)
        return any(value is not None and selection.matches(value) for value in written)

    return page.is_gap or await offloader_of(service).run(any_matches)
