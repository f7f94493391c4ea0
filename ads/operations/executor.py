"""Runs a request that need not be atomic: slice after slice and range after range, in document order."""

import time
from collections import deque
from functools import cached_property
from itertools import accumulate

from msgspec import Struct

from ads.catalog import policy
from ads.model.errors import Damaged, Failure, Refusal
from ads.model.requests import Item, Range
from ads.model.results import OperationResult, Outcome
from ads.operations.context import Context, Target
from ads.operations.job import Outdated
from ads.operations.ranges import Matches, RangeReader
from ads.operations.reply_room import TOO_MUCH
from ads.operations.slices import SLICE_ITEMS, Piece, RangeRead, Run, Slice
from ads.operations.table import Step
from ads.operations.waiting import Waiting
from ads.operations.whole import NOT_EXECUTED
from ads.query.selection import Selection
from ads.runtime.pacing import next_turn

TURN_OPERATIONS = 1000
"""Operations that are empty or not executed wait for nothing, so other requests get a turn after so many."""


class Deletion(Struct):
    """A range delete under way."""

    keys: list[str]
    more: bool
    chunks: list[bytes] = []
    position: int = 0
    count: int = 0


class Execution:
    """Work leaves the queue only once it is done, so after Outdated `run` can go on where it was."""

    def __init__(self, context: Context, steps: list[Step], waiting: Waiting) -> None:
        self._context = context
        self._steps = steps
        self._waiting = waiting
        self._results: list[OperationResult] = []
        self._last_to_run = len(steps)
        self.wrote = False
        self._deletion: Deletion | None = None
        self._outage: Refusal | None = None
        self._halted = False
        self._work: deque[tuple[Step, list[Item] | Range]] = deque()

    def _add_work(self, step: Step) -> None:
        self._results.append(OperationResult(step.operation.name, step.operation.table, []))
        if step.failure or not step.operation.parts:
            return self._work.append((step, []))
        for part in step.operation.parts:
            if isinstance(part, Range) or len(part) <= SLICE_ITEMS:
                self._work.append((step, part))
            else:
                self._work.extend((step, part[n : n + SLICE_ITEMS]) for n in range(0, len(part), SLICE_ITEMS))
        return None

    def go_on(self, target: Target, steps: list[Step]) -> None:
        """After a move or a schema change, with the request planned afresh."""
        lost = [new.failure for old, new in zip(self._steps, steps, strict=True) if new.failure != old.failure]
        if lost or target.definition.origin != self._context.target.definition.origin:
            return self.give_up(Outdated())
        self._context.target, self._steps = target, steps
        self._work = deque((steps[step.index], part) for step, part in self._work)
        return None

    def give_up(self, refusal: Refusal) -> None:
        """The next piece of work fails with this, and the rest is not executed."""
        self._outage = refusal

    async def run(self) -> list[OperationResult]:
        for step in self._steps[len(self._results) :]:
            self._add_work(step)
            if len(self._results) % TURN_OPERATIONS == 0:
                await next_turn()
        work, pieces = self._work, 0
        while work:
            if (pieces := pieces + 1) % TURN_OPERATIONS == 0:
                await next_turn()
            step, part = work[0]
            if step.index > self._last_to_run:
                self._results[step.index].failure = NOT_EXECUTED
            elif step.failure:
                self._results[step.index].failure = step.failure
                self._note_failure(step)
            elif self._halted:
                self._fail(step, part, NOT_EXECUTED)
            elif isinstance(part, Range):
                await self._run_range(step, part)
            elif part:
                await self._run_slice()
                continue
            work.popleft()
        return self._results

    async def _run_slice(self) -> None:
        work = self._work
        runs: list[Run] = []
        count = 0
        for step, part in work:
            if not part or isinstance(part, Range) or step.index > self._last_to_run:
                break
            if (count := count + len(part)) > SLICE_ITEMS:
                break
            runs.append((step, part))
        try:
            pieces = await self._submit(runs)
        except Refusal as refusal:
            self._halt(runs[-1][0], refusal)
            for step, items in runs:
                work.popleft()
                self._fail(step, items, refusal.failure)
            return
        for (step, items), piece in zip(runs, pieces, strict=False):
            work.popleft()
            if len(piece.outcomes) < len(items):
                work.appendleft((step, items[len(piece.outcomes) :]))
            self._add(step, [piece.chunk], piece.failed)

    async def _submit(self, runs: list[Run]) -> list[Piece]:
        if self._outage:
            raise self._outage
        job = Slice(self._context, runs)
        self._context.deadline = None
        pieces, self._context.reply = await job.submit()
        for (step, _), piece in zip(runs, pieces, strict=False):
            if step.operation.name != "get" and piece.failed < len(piece.outcomes):
                self.wrote = True
        return pieces

    async def _run_range(self, step: Step, span: Range) -> None:
        self._context.deadline = None
        try:
            if self._outage:
                raise self._outage
            if step.selection and step.operation.name == "take":
                await self._take(step, span, step.selection)
            elif not self._deletion:
                await self._read(step, span)
            if self._deletion:
                await self._delete(step, span, self._deletion)
        except Refusal as refusal:
            if not (step.selection and step.selection.summary is not None and isinstance(refusal, Damaged)):
                self._halt(step, refusal)
            self._fail(step, span, refusal.failure)
        self._deletion = None

    @cached_property
    def _waits_ms(self) -> list[int]:
        return list(accumulate(each.operation.query.wait_ms if each.operation.query else 0 for each in self._steps))

    def _end_of_wait(self, step: Step) -> float:
        """The request's waits add up, and none begins afresh when the request is planned again."""
        return self._context.visit.arrived + self._waits_ms[step.index] / 1000

    async def _take(self, step: Step, span: Range, selection: Selection) -> None:
        until = self._end_of_wait(step) if selection.query.wait_ms else 0
        if chunk := await self._waiting.take(self._context, step, span, selection, until):
            self.wrote = True
            reply = self._context.reply = self._context.reply.copy()
            self._add(step, [reply.spend(1, chunk)], 0)

    async def _read(self, step: Step, span: Range) -> None:
        context = self._context
        reader = RangeReader(context, step, span)
        if unknown := reader.check_columns():
            return self._fail(step, span, unknown)
        until = self._end_of_wait(step) if step.selection and step.selection.query.wait_ms else 0
        while True:
            reply, head = context.reply.copy(), await self._waiting.log_head(context) if until else 0
            found = await reader.collect(reply, render=policy.may_read_data(context.target.rights))
            if found.any_matched or until <= time.monotonic():
                break
            if not await self._waiting.for_match(context, step, span, head, until):
                break
        if found.more and not (span.limit and found.count):
            return self._fail(step, span, TOO_MUCH)
        if step.operation.name == "delete":
            self._deletion = Deletion([item.key for item in found.items], found.more)
        else:
            await self._answer(step, span, found)
        context.reply = reply
        return None

    async def _answer(self, step: Step, span: Range, found: Matches) -> None:
        for start in range(0, len(found.items), SLICE_ITEMS):
            job = RangeRead(self._context, step, found.items[start : start + SLICE_ITEMS])
            await self._context.target.lanes.writes.submit(job)
        if not step.selection:
            chunks = self._context.reply.renderer.render_range(span, found.chunks, more=found.more)
            return self._add(step, chunks, found.failed)
        self._results[step.index].examined, self._results[step.index].more = found.examined, found.more
        waited_in_vain = step.selection.query.wait_ms and not found.any_matched
        return self._add(step, [] if waited_in_vain else found.chunks, found.failed)

    async def _delete(self, step: Step, span: Range, deletion: Deletion) -> None:
        """Items that went away since the scan are passed over."""
        renderer = self._context.reply.renderer
        while items := [Item(key) for key in deletion.keys[deletion.position : deletion.position + SLICE_ITEMS]]:
            room = self._context.reply  # The scan has already paid for listing them.
            (piece,) = await self._submit([(step, items)])
            self._context.reply = room
            deletion.position += len(piece.outcomes)
            deleted = [outcome for outcome in piece.outcomes if not outcome.failure]
            deletion.count += len(deleted)
            if policy.may_read_data(self._context.target.rights):
                deletion.chunks.append(renderer.render_items(deleted, step.tag, written=True))
        self._add(step, renderer.render_range(span, deletion.chunks, more=deletion.more, count=deletion.count), 0)

    def _halt(self, step: Step, refusal: Refusal) -> None:
        """An error on the root says that nothing was written, so after a write it must stand on the items."""
        if not self.wrote or (isinstance(refusal, Outdated) and not self._outage):
            raise refusal
        self._halted = True
        self._last_to_run = step.index

    def _fail(self, step: Step, part: list[Item] | Range, failure: Failure) -> None:
        renderer = self._context.reply.renderer
        if step.operation.query:
            self._results[step.index].failure = failure
            self._note_failure(step)
        elif isinstance(part, Range):
            count = self._deletion.count if self._deletion else None
            self._add(step, [renderer.render_failed_range(part, failure, count)], 1)
        else:
            outcomes = [Outcome(item.key, failure=failure) for item in part]
            self._add(step, [renderer.render_items(outcomes, step.tag, written=False)], len(part))

    def _add(self, step: Step, chunks: list[bytes], failed: int) -> None:
        result = self._results[step.index]
        result.chunks += chunks
        if failed:
            result.failed_items += failed
            self._note_failure(step)

    def _note_failure(self, step: Step) -> None:
        if not self._context.continue_on_failure and not self._halted:
            self._last_to_run = step.index
