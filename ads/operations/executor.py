"""Runs a planned request: slice after slice and range after range, in the order in which they were written."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.feeds import Feeds
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Item, Range, Request
from ads.model.results import OperationResult, Outcome, Part, RangeResult
from ads.model.rights import Rights
from ads.operations.atomic import NOT_EXECUTED, WholeRequest
from ads.operations.dispatcher import Dispatchers
from ads.operations.idempotency import ReplyBudget, ReplySlot
from ads.operations.items import Done, Run, Slice, empty_result
from ads.operations.rate_limiter import RateLimiter
from ads.operations.reply_limit import Measure, ReplyLimit
from ads.operations.rows import Table
from ads.operations.steps import Step
from ads.query.indexer import Indexer
from ads.runtime.pacing import next_turn
from ads.runtime.resources import SMALL_REPLY_BYTES, RequestContext
from ads.storage.commit_queue import ROUNDS, Arrivals, CommitQueue
from ads.storage.instance import Instance
from ads.storage.participants import Participant
from ads.storage.transactions import Outdated, Transaction

T = TypeVar("T")

SLICE_ITEMS = 1000
RECHECK_SECONDS = 0.5


class Queues(Struct, frozen=True):
    """A dataspace has two commit queues, so that plain reads never wait for a commit."""

    instance: Instance
    participant: Participant
    reads: CommitQueue
    writes: CommitQueue
    rate_limiter: RateLimiter


class Target(Struct, frozen=True, gc=False):
    """Holds a dataspace as one caller may use it, under one copy of the catalogue."""

    dataspace: Dataspace
    definition: Definition
    name: str
    rights: Rights
    queues: Queues
    indexer: Indexer | None
    tables: dict[str, Table] = {}


class Engine:
    def __init__(self, catalog: Catalog, feeds: Feeds, measure: Measure) -> None:
        self.catalog, self.feeds = catalog, feeds
        self.empty_reply = ReplyLimit.of(catalog.limits, measure)
        self.arrivals = Arrivals()
        self.dispatchers = Dispatchers(feeds)
        self.locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._queues: dict[str, Queues] = {}
        self._queues_across: WeakValueDictionary[tuple[Participant, ...], CommitQueue] = WeakValueDictionary()
        self._reply_budgets: dict[str, ReplyBudget] = {}
        self._process_id, self._last_auto_key = secrets.token_hex(6), 0

    def queues_of(self, dataspace: Dataspace) -> Queues:
        instance, space, claims = dataspace.home.instance, dataspace.definition.id, self.catalog.system.claims
        if space not in self._queues:
            if len(self._queues) > 2 * len(claims):
                claimed = {claim.dataspace_id for claim in claims.values()}
                self._queues = {key: queues for key, queues in self._queues.items() if key in claimed}
            participant = self.catalog.participant(dataspace)
            reads, writes = CommitQueue(participant), CommitQueue(participant, arrivals=self.arrivals)
            self._queues[space] = Queues(instance, participant, reads, writes, RateLimiter(instance, space))
        return self._queues[space]

    def queue_across(self, targets: list[Target]) -> CommitQueue:
        """Returns the queue for just these dataspaces, in this order. It lasts only while it has work."""
        if len(targets) == 1:
            return targets[0].queues.writes
        key = tuple([each.queues.participant for each in targets])
        if not (queue := self._queues_across.get(key)):
            queue = self._queues_across[key] = CommitQueue(*key, arrivals=self.arrivals)
        return queue

    def target(self, dataspace: Dataspace, rights: Rights) -> Target:
        definition = dataspace.definition
        dataspace.home.instance.check_key(definition.id)
        return Target(
            dataspace, definition, definition.full_name, rights, self.queues_of(dataspace), Indexer.of(definition)
        )

    def reply_budget(self, service: str) -> ReplyBudget:
        if service not in self._reply_budgets:
            self._reply_budgets[service] = ReplyBudget(service, self.catalog.limits.stored_reply_bytes)
        return self._reply_budgets[service]

    def complete_keys(self, items: list[Item]) -> None:
        """Appends a microsecond and this process's random id to each key, so the keys are unique and sort by time."""
        for item in items:
            self._last_auto_key = max(self._last_auto_key + 1, time.time_ns() // 1000)
            item.key += f"{self._last_auto_key:014x}{self._process_id}"


class Execution:
    """Runs one request. Work leaves its queue only once it is done, so `run` can resume after Outdated."""

    has_written = False

    unfinished: RangeResult | None = None
    """A range delete that is under way keeps its result here, and the keys that are left in `undeleted`."""
    undeleted: list[str]

    _outage: Refusal | None = None
    _is_halted = False

    def __init__(
        self,
        engine: Engine,
        service: str,
        context: RequestContext,
        request: Request,
        target: Target,
        steps: list[Step],
        deadline: float | None,
    ) -> None:
        self.engine, self.service, self.context, self.request = engine, service, context, request
        self.target, self.steps, self._deadline = target, steps, deadline
        self.slot = ReplySlot(request.idempotency, engine.reply_budget(service)) if request.idempotency else None
        self.limit = engine.empty_reply
        """All requests begin with the same object, so spend only from a copy."""
        self.results: list[OperationResult] = []
        self._work: deque[tuple[Step, list[Item] | Range]] = deque()
        self._last_to_run = len(steps)

    def replan(self, target: Target, steps: list[Step]) -> None:
        """Lets the request go on after a move or a change of the schema, unless that changes what it may do."""
        is_alike = all(new.failure == old.failure for old, new in zip(self.steps, steps, strict=True))
        if is_alike and target.definition.origin == self.target.definition.origin:
            self.target, self.steps = target, steps
            self._work = deque((steps[step.index], part) for step, part in self._work)
        else:
            self.give_up(Outdated())

    def give_up(self, refusal: Refusal) -> None:
        """Makes the next piece of work fail with the refusal. The rest is not executed."""
        self._outage = refusal

    async def run(self) -> None:
        steps, results, work, pieces = self.steps, self.results, self._work, 0
        if self.request.atomic or (self.slot and not (steps and steps[0].type.stores_own_reply)):
            return await self._run_whole()
        while work or len(results) < len(steps):
            while len(results) < len(steps) and len(work) < SLICE_ITEMS:
                self._queue_work(steps[len(results)])
            if (pieces := pieces + 1) % SLICE_ITEMS == 0:  # Skipped operations never yield otherwise.
                await next_turn()
            step, part = work[0]
            if step.index > self._last_to_run or step.failure:
                self.fail_operation(step, NOT_EXECUTED if step.index > self._last_to_run else step.failure)
            elif self._is_halted:
                self.fail(step, part, NOT_EXECUTED)
            elif isinstance(part, Range):
                await self._run_range(step, part)
            elif part:
                runs = self._next_runs()
                # A write's outcomes need counting only because they take room from later reads.
                limit = self.limit if len(steps) > 1 or step.type.gives_values else None
                try:
                    self._add_runs(runs, await self.run_slice(runs, limit))
                except Refusal as refusal:
                    self._halt(runs[-1][0], refusal)
                    for _ in runs:
                        self.fail(*work.popleft(), refusal.failure)
                continue
            work.popleft()
        return None

    def _queue_work(self, step: Step) -> None:
        self.results.append(empty_result(step))
        for part in [[]] if step.failure or not step.operation.parts else step.operation.parts:
            if isinstance(part, Range) or len(part) <= SLICE_ITEMS:
                self._work.append((step, part))
            else:
                self._work.extend((step, part[n : n + SLICE_ITEMS]) for n in range(0, len(part), SLICE_ITEMS))

    async def _run_whole(self) -> None:
        whole = WholeRequest([self.steps], self.limit, self.slot, is_atomic=self.request.atomic)
        self._end_whole(whole, await self._submit(whole.run, whole.slices[0], is_atomic=True, rounds=whole.rounds))

    def _end_whole(self, whole: WholeRequest, results: list[OperationResult]) -> None:
        self.results = results
        if self.slot:
            self.slot.count()
        self.use(whole.limit, may_refuse=whole.only_reads)

    def _next_runs(self) -> list[Run]:
        runs, count = [], 0
        for step, part in self._work:
            if not part or isinstance(part, Range) or step.index > self._last_to_run:
                break
            if (count := count + len(part)) > SLICE_ITEMS:
                break
            runs.append((step, part))
        return runs

    def _add_runs(self, runs: list[Run], found: list[Done]) -> None:
        for done, (step, items) in zip(found, runs):  # noqa: B905
            self._work.popleft()
            if len(done.outcomes) < len(items):
                self._work.appendleft((step, items[len(done.outcomes) :]))
            self.add(step, done.outcomes, done.failed)

    async def run_slice(self, runs: list[Run], limit: ReplyLimit | None) -> list[Done]:
        if self._outage:
            raise self._outage
        if limit and limit.memory > SMALL_REPLY_BYTES:
            await self.wait_for_memory()
        items = Slice(runs, limit, stops_at_failure=not self.request.continue_on_failure)
        found, limit, has_written = await self._submit(items.run, items)
        self.has_written |= has_written
        if limit:
            self.use(limit, may_refuse=not items.written)
        return found

    def _submit(
        self, function: Callable[[Transaction], T], items: Slice, is_atomic: bool = False, rounds: int = ROUNDS
    ) -> asyncio.Future[T]:
        target, deadline, self._deadline = self.target, self._deadline, None
        return (target.queues.reads if items.only_reads and not self.slot else target.queues.writes).run(
            function,
            target.definition,
            self.service,
            origin=self.request.origin,
            stamp_keys=items.stamp_keys,
            value_keys=items.value_keys,
            indexer=target.indexer,
            written_keys=items.written,
            context=self.context,
            deadline=deadline,
            only_reads=items.only_reads,
            is_atomic=is_atomic,
            rounds=rounds,
        )

    async def _run_range(self, step: Step, key_range: Range) -> None:
        self._deadline = None
        try:
            if self._outage:
                raise self._outage
            assert step.type.on_range
            if step.reach and (refused := policy.refuse_range(step.reach, key_range)):
                self.fail(step, key_range, refused)
            else:
                await step.type.on_range(self, step, key_range)
        except Refusal as refusal:
            self._halt(step, refusal)
            self.fail(step, key_range, refusal.failure)
        self.unfinished = None

    def _halt(self, step: Step, refusal: Refusal) -> None:
        """An error on the root means that nothing was written, so after a write the error goes on the items."""
        if not self.has_written or (isinstance(refusal, Outdated) and not self._outage):
            raise refusal
        self._is_halted, self._last_to_run = True, step.index

    def add(self, step: Step, part: Part, failed: int = 0) -> None:
        self.results[step.index].parts.append(part)
        if failed:
            self.results[step.index].failed_items += failed
            self._stop_after(step)

    def fail(self, step: Step, part: list[Item] | Range, failure: Failure) -> None:
        if step.operation.query:
            self.fail_operation(step, failure)
        elif isinstance(part, Range):
            deleted = self.unfinished.deleted if self.unfinished else None
            self.add(step, RangeResult(part.element, part.prefix, deleted=deleted, failure=failure), 1)
        else:
            self.add(step, [Outcome(item.key, failure=failure) for item in part], len(part))

    def fail_operation(self, step: Step, failure: Failure | None) -> None:
        self.results[step.index].failure = failure
        self._stop_after(step)

    def _stop_after(self, step: Step) -> None:
        if not self.request.continue_on_failure and not self._is_halted:
            self._last_to_run = min(self._last_to_run, step.index)

    def use(self, limit: ReplyLimit, *, may_refuse: bool = True) -> None:
        if limit.memory > SMALL_REPLY_BYTES and (reservation := self.context.reservation):
            (reservation.grow if may_refuse else reservation.resize)(limit.memory)
        self.limit = limit

    async def wait_for_memory(self) -> None:
        if (reservation := self.context.reservation) and reservation.size:
            await reservation.wait_to_grow(reservation.size, before_wait=self.context.step_aside)

    def check_wanted(self) -> None:
        if self.context.is_abandoned():
            raise Refusal(Error.Unavailable, "the client has left, or this node is stopping; it is safe to retry")

    def end_of_wait(self, step: Step) -> float:
        """Returns when the step's wait ends. A request's waits add up, and replanning does not restart them."""
        return (
            self.context.arrived + step.operation.waited_ms / 1000
            if step.selection and step.selection.query.wait_ms
            else 0
        )

    def waiting(self) -> AbstractContextManager[None]:
        """Counts the request among its service's waiting requests instead of the running ones."""
        self.context.step_aside()
        return self.engine.feeds.waits.hold(self.service, self.context.body_bytes)

    async def check_again(self) -> None:
        """A request that waits calls this after every pause, since its rights or its dataspace may have changed."""
        self.check_wanted()
        catalog, definition = self.engine.catalog, self.target.definition
        current, _ = await policy.resolve(catalog, await catalog.identify(self.context.token), definition.reference)
        if current.definition.stamp != definition.stamp:
            raise Outdated
