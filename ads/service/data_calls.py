"""Leads a data request through its stages: identify, parse, admit, resolve, plan, execute, render."""

import asyncio
import hashlib
import time
import types
from collections.abc import Generator, Iterator
from functools import partial

from ads.catalog import policy
from ads.catalog.catalog import Catalog
from ads.model.dataspaces import Reference, full_name
from ads.model.errors import Error, Refusal, too_late
from ads.model.limits import KIB, SMALL_BODY_BYTES
from ads.model.requests import Idempotency, Request
from ads.model.results import errors_in
from ads.model.rights import Caller
from ads.observe.audit import Act
from ads.operations.cross_dataspace import CrossExecution, plan_parts
from ads.operations.executor import Engine, Execution, Target
from ads.operations.table import OPERATIONS, plan
from ads.protocol.attributes import read_costly_object
from ads.protocol.large_requests import LargeRequest
from ads.protocol.requests import read_request
from ads.protocol.responses import render_response, render_transaction
from ads.protocol.root_tags import read_root_tag, root_of, root_tag_of
from ads.protocol.trees import is_brief
from ads.runtime.offload import offloader_of
from ads.runtime.pacing import next_turn
from ads.runtime.resources import SMALL_REPLY_BYTES, RequestContext
from ads.service.admission import Admission, SlowStart, cost_of
from ads.service.replies import Reply, refuse
from ads.storage.transactions import Outdated

SHORT_BODY_BYTES = KIB
"""A shorter body is parsed before it is admitted, since that costs little and tells what the request will cost."""
FEW_OPERATIONS = 8
MOST_PLANS = 300
"""This many replans take about 15 s, which is enough for another node to finish a cut-over whose node died."""
LONGEST_PAUSE_SECONDS = 0.05
RENDER_SECONDS = 0.005


@types.coroutine
def next_stage() -> Generator[None, None, None]:
    """Yields once, so that many requests pass a stage together and its code stays in the processor's caches."""
    yield


class DataCalls:
    def __init__(self, catalog: Catalog, engine: Engine) -> None:
        self._catalog, self._engine, self._limits = catalog, engine, catalog.limits
        self._admission, self._slow_start = Admission(catalog), SlowStart()
        self._targets: dict[tuple[str, Reference], Target] = {}
        self._targets_as_of = -1.0

    async def request(self, context: RequestContext, body: bytes, idempotency_key: bytes | None) -> Reply:
        """A token is checked again after every wait, since it may have been revoked meanwhile."""
        identify, caller, request, waiter = self._catalog.identify, None, None, None
        root: dict[str, str] = {}
        reply = Reply([], "request")
        context.body_bytes = len(body)
        try:
            caller = await identify(context.token)
            if context.reservation:
                context.reservation.service = caller.name
            if len(body) < SHORT_BODY_BYTES:
                request = await self._parse(body, idempotency_key, root)
                if request.wait_ms:
                    await self._slow_start.enter(waiter := caller.name)
                    caller = await identify(context.token)
            context.cost = cost_of(len(body), request)
            reference, deadline_ms = (
                (request.dataspace, request.deadline_ms) if request else read_root_tag(root_tag_of(body))
            )
            if queued := self._admission.enter(context, caller, reference, deadline_ms):
                await queued
                caller = await identify(context.token)
            if not request:
                request = await self._parse(body, idempotency_key, root)
                await self._check_documents(caller, request, context)
                caller = await identify(context.token)
            execution = await (self._transact if request.parts else self._execute)(caller, request, context, reply)
            for result in execution.results:
                reply.failures += 1 if result.failure else result.failed_items
            if reply.failures:
                reply.inner_errors = errors_in(execution.results)
                if Error.AccessDenied in reply.inner_errors:
                    denied = next(it for it in reversed(execution.results) if Error.AccessDenied in errors_in([it]))
                    reply.act = Act(caller.name, denied.name, Error.AccessDenied.name)
            if isinstance(execution, CrossExecution):
                parts = [
                    (it.definition, len(part.operations))
                    for it, part in zip(execution.targets, request.parts, strict=True)
                ]
                pieces = render_transaction(parts, execution.results, root.get("conversation-id"))
            else:
                pieces = render_response(execution.target.definition, execution.results, root.get("conversation-id"))
            is_small = execution.limit.memory <= SMALL_REPLY_BYTES and len(body) <= SMALL_BODY_BYTES
            reply.pieces = [b"".join(pieces)] if is_small else await _joined_in_turns(pieces)
        except Exception as error:
            context.step_aside()
            refusal = await refuse("request", error, root or (root_of(body) if caller else {}), caller)
            refusal.dataspace, refusal.instance_id, reply = reply.dataspace, reply.instance_id, refusal
        finally:
            context.step_aside()
            if waiter:
                self._slow_start.leave(waiter)
        reply.service, reply.waited = caller.name if caller else "", context.waited
        if request:
            reply.operation = _operation_of(request)
            if reply.act:
                names = [full_name(it.dataspace.name, it.dataspace.owner) for it in request.parts]
                reply.act.about = [{"dataspace": name} for name in names or [reply.dataspace or request.dataspace.name]]
        return reply

    async def _parse(self, body: bytes, idempotency_key: bytes | None, root: dict[str, str]) -> Request:
        limits, arrivals = self._limits, self._engine.arrivals
        idempotency = Idempotency(idempotency_key, hashlib.sha256(body).digest()) if idempotency_key else None
        if not is_brief(body, limits):
            reading = LargeRequest(body, limits, idempotency, root)
            for _ in reading.steps():
                await next_turn()
            assert reading.request
            return reading.request
        if len(body) > SMALL_BODY_BYTES:
            await next_turn()
            return read_request(body, limits, idempotency, root)
        arrivals.count += 1
        try:
            await next_stage()
            request = read_request(body, limits, idempotency, root)
            await next_stage()
        finally:
            arrivals.count -= 1
        return request

    async def _check_documents(self, caller: Caller, request: Request, context: RequestContext) -> None:
        for item, line in request.unchecked:
            check = partial(read_costly_object, item.value, self._limits.request_depth, "document", line)
            item.value = await offloader_of(caller.name).run_for(context, check)

    async def _execute(self, caller: Caller, request: Request, context: RequestContext, reply: Reply) -> Execution:
        """A request whose dataspace moves or changes under it is planned again, and goes on where it was."""
        if request.auto_keyed:
            self._engine.complete_keys(request.auto_keyed)
        deadline = None if request.deadline_ms is None else context.arrived + request.deadline_ms / 1000
        operations, begun, plans = request.operations, None, 0
        may_take_long = len(operations) > FEW_OPERATIONS or (request.has_ranges and any(it.query for it in operations))
        while True:
            try:
                if plans:
                    context.step_aside()
                    await self._pause(plans)
                target = self._cached_target(caller, request) or await self._resolve(caller, request)
                definition, reply.dataspace, reply.instance_id = (
                    target.definition,
                    target.name,
                    target.queues.instance.id,
                )
                if may_take_long:
                    planning = partial(plan, request, definition, target.rights, target.tables)
                    steps = await offloader_of(caller.name).run_for(context, planning)
                else:
                    steps = plan(request, definition, target.rights, target.tables)
                if begun:
                    begun.replan(target, steps)
            except Refusal as refusal:
                if not begun:
                    raise
                begun.give_up(refusal)
            if definition.max_requests_per_second and not plans:
                await target.queues.rate_limiter.admit(definition.max_requests_per_second)
            if deadline is not None and time.monotonic() >= deadline:
                raise too_late()
            execution: Execution = begun or Execution(
                self._engine, caller.name, context, request, target, steps, deadline
            )
            try:
                await execution.run()
                return execution
            except Outdated:
                begun, plans, deadline = execution if execution.has_written else None, plans + 1, None

    async def _transact(self, caller: Caller, request: Request, context: RequestContext, reply: Reply) -> Execution:
        if request.auto_keyed:
            self._engine.complete_keys(request.auto_keyed)
        deadline, plans = None if request.deadline_ms is None else context.arrived + request.deadline_ms / 1000, 0
        while True:
            targets = [self._cached_target(caller, part) or await self._resolve(caller, part) for part in request.parts]
            reply.dataspace, reply.instance_id = targets[0].name, targets[0].queues.instance.id
            planned = plan_parts(request, targets)
            for target in () if plans else targets:
                if rate := target.definition.max_requests_per_second:
                    await target.queues.rate_limiter.admit(rate)
            execution = CrossExecution(self._engine, caller.name, context, request, targets, planned, deadline)
            try:
                await execution.run()
                return execution
            except Outdated:
                plans, deadline = plans + 1, None
            context.step_aside()
            await self._pause(plans)

    async def _pause(self, plans: int) -> None:
        if plans > MOST_PLANS:
            raise Outdated
        await asyncio.sleep(min(0.002 * (plans - 1), LONGEST_PAUSE_SECONDS))
        await self._catalog.system.refresh()

    def _cached_target(self, caller: Caller, request: Request) -> Target | None:
        if self._targets_as_of != self._catalog.system.polled_at:
            self._targets, self._targets_as_of = {}, self._catalog.system.polled_at
        return self._targets.get((caller.name, request.dataspace))

    async def _resolve(self, caller: Caller, request: Request) -> Target:
        """Caches the target for as long as the copy of the catalogue that it came from is current."""
        targets = self._targets
        target = self._engine.target(*await policy.resolve(self._catalog, caller, request.dataspace))
        targets[caller.name, request.dataspace] = target
        return target


async def _joined_in_turns(pieces: Iterator[bytes]) -> list[bytes]:
    """Renders a large reply without holding up the event loop, into pieces of a size that is cheap to send."""
    joined, pending, size, pause_at = list[bytes](), list[bytes](), 0, time.perf_counter() + RENDER_SECONDS
    for piece in pieces:
        pending.append(piece)
        if (size := size + len(piece)) > SMALL_REPLY_BYTES:
            joined.append(b"".join(pending))
            pending, size = [], 0
        if time.perf_counter() > pause_at:
            await next_turn()
            pause_at = time.perf_counter() + RENDER_SECONDS
    return [*joined, b"".join(pending)]


def _operation_of(request: Request) -> str:
    if request.parts:
        return "transaction"
    operations = request.operations
    name = operations[0].name if operations else ""
    is_one_kind = len(operations) == 1 or all(each.name == name for each in operations)
    return name if is_one_kind and name in OPERATIONS else "mixed"
