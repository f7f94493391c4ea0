"""Runs a request that need not be atomic: slice after slice and range after range, in document order."""

from collections import deque

from ads.access import policy
from ads.engine.lanes import Lanes
from ads.engine.plan import Step
from ads.engine.ranges import RangeReader
from ads.engine.reply_room import TOO_MUCH
from ads.engine.slices import SLICE_ITEMS, Context, Piece, RangeRead, Run, Slice
from ads.engine.whole import NOT_EXECUTED
from ads.model.errors import Failure, Refusal
from ads.model.requests import Item, OperationResult, Outcome, Range


class Execution:
    def __init__(self, context: Context, lanes: Lanes, steps: list[Step]) -> None:
        self._context = context
        self._lanes = lanes
        self._results: list[OperationResult] = []
        self._last_to_run = len(steps)
        self._wrote = False
        self._halted = False
        self._work: deque[tuple[Step, list[Item] | Range]] = deque()
        for step in steps:
            self._results.append(OperationResult(step.operation.name, step.operation.table, []))
            if step.failure or not step.operation.parts:
                self._work.append((step, []))
                continue
            for part in step.operation.parts:
                if isinstance(part, Range) or len(part) <= SLICE_ITEMS:
                    self._work.append((step, part))
                else:
                    self._work.extend((step, part[n : n + SLICE_ITEMS]) for n in range(0, len(part), SLICE_ITEMS))

    async def run(self) -> list[OperationResult]:
        work = self._work
        while work:
            step, part = work[0]
            if part and step.index <= self._last_to_run and not self._halted and isinstance(part, list):
                await self._run_slice()
                continue
            work.popleft()
            if step.index > self._last_to_run:
                self._results[step.index].failure = NOT_EXECUTED
            elif step.failure:
                self._results[step.index].failure = step.failure
                self._note_failure(step)
            elif self._halted:
                self._fail(step, part, NOT_EXECUTED)
            elif isinstance(part, Range):
                await self._run_range(step, part)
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
        job = Slice(self._context, runs)
        self._context.deadline = None
        if job.only_reads:
            pieces, self._context.reply = await self._lanes.reads.submit(job)
            return pieces
        pieces, self._context.reply = await self._lanes.writes.submit(job)
        for (step, _), piece in zip(runs, pieces, strict=False):
            if step.operation.name != "get" and piece.failed < len(piece.outcomes):
                self._wrote = True
        return pieces

    async def _run_range(self, step: Step, span: Range) -> None:
        self._context.deadline = None
        reader = RangeReader(self._lanes.instance, self._context.definition, step, span)
        if unknown := reader.check_columns():
            return self._fail(step, span, unknown)
        deleting = step.operation.name == "delete"
        reply = self._context.reply.copy()
        try:
            found = await reader.collect(reply, render=policy.may_read_data(self._context.rights))
            if found.more and not (span.limit and found.count):
                return self._fail(step, span, TOO_MUCH)
            for start in range(0, found.count if step.overheard else 0, SLICE_ITEMS):
                await self._lanes.writes.submit(
                    RangeRead(self._context, step, found.items[start : start + SLICE_ITEMS])
                )
        except Refusal as refusal:
            self._halt(step, refusal)
            return self._fail(step, span, refusal.failure)
        if deleting:
            await self._delete(step, span, [item.key for item in found.items], found.more)
        else:
            self._add(step, reply.renderer.render_range(span, found.chunks, more=found.more), 0)
        self._context.reply = reply
        return None

    async def _delete(self, step: Step, span: Range, keys: list[str], more: bool) -> None:
        """Items that went away since the scan are passed over."""
        renderer = self._context.reply.renderer
        chunks = []
        position = count = 0
        while items := [Item(key) for key in keys[position : position + SLICE_ITEMS]]:
            try:
                (piece,) = await self._submit([(step, items)])
            except Refusal as refusal:
                self._halt(step, refusal)
                return self._add(step, [renderer.render_failed_range(span, refusal.failure, count)], 1)
            position += len(piece.outcomes)
            deleted = [outcome for outcome in piece.outcomes if not outcome.failure]
            count += len(deleted)
            if policy.may_read_data(self._context.rights):
                chunks.append(renderer.render_items(deleted, rows=step.table is not None, written=True))
        return self._add(step, renderer.render_range(span, chunks, more=more, count=count), 0)

    def _halt(self, step: Step, refusal: Refusal) -> None:
        """An error on the root says that nothing was written, so after a write it must stand on the items."""
        if not self._wrote:
            raise refusal
        self._halted = True
        self._last_to_run = step.index

    def _fail(self, step: Step, part: list[Item] | Range, failure: Failure) -> None:
        renderer = self._context.reply.renderer
        if isinstance(part, Range):
            self._add(step, [renderer.render_failed_range(part, failure)], 1)
        else:
            outcomes = [Outcome(item.key, failure=failure) for item in part]
            self._add(step, [renderer.render_items(outcomes, rows=step.table is not None, written=False)], len(part))

    def _add(self, step: Step, chunks: list[bytes], failed: int) -> None:
        result = self._results[step.index]
        result.chunks += chunks
        if failed:
            result.failed_items += failed
            self._note_failure(step)

    def _note_failure(self, step: Step) -> None:
        if not self._context.continue_on_failure and not self._halted:
            self._last_to_run = step.index
