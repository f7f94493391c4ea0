"""The way in to the engine: from a parsed request to its results."""

import asyncio
import time
from functools import partial

from ads.catalog import policy
from ads.catalog.catalog import Catalog
from ads.model.dataspaces import Definition, Reference
from ads.model.errors import Refusal, too_late
from ads.model.limits import Limits
from ads.model.requests import Idempotency, Request, Visit
from ads.model.results import OperationResult, Renderer
from ads.model.rights import Caller
from ads.operations.context import Context, Target
from ads.operations.executor import Execution
from ads.operations.job import Outdated
from ads.operations.lanes import AllLanes
from ads.operations.ledger import Ledger
from ads.operations.reply_room import ReplyRoom
from ads.operations.slices import OneItem, only_item
from ads.operations.stored_replies import ReplyBudget, ReplySlot
from ads.operations.table import AutoKeys, Step, may_take_long, plan
from ads.operations.waiting import Waiting
from ads.operations.whole import WholeRequest
from ads.runtime.offload import offloader_of

Answer = tuple[Definition, list[OperationResult]]

# Together about 15 s, which covers a cut-over whose node died and another's taking over.
MOST_PLANS = 300
LONGEST_PAUSE_SECONDS = 0.05


class Engine:
    def __init__(self, catalog: Catalog, lanes: AllLanes, waiting: Waiting, renderer: Renderer, limits: Limits) -> None:
        self._catalog = catalog
        self._empty_reply = ReplyRoom.whole(renderer, limits)
        self._auto_keys = AutoKeys()
        self._lanes = lanes
        self.arrivals = lanes.arrivals
        self._waiting = waiting
        self._resolved: dict[tuple[str, Reference], Target] = {}
        self._resolved_at = -1.0
        self._stored_reply_bytes = limits.stored_reply_bytes
        self._reply_budgets: dict[str, ReplyBudget] = {}

    async def execute(self, caller: Caller, request: Request, visit: Visit) -> Answer:
        """A request whose dataspace moves or changes under it is planned again, and goes on where it was."""
        if request.auto_keyed:
            self._auto_keys.complete(request)
        deadline = None if request.deadline_ms is None else visit.arrived + request.deadline_ms / 1000
        begun: Execution | None = None
        plans = 0
        while True:
            try:
                if plans:
                    visit.step_aside()
                    await self._pause(plans)
                if self._resolved_at != self._catalog.system.polled_at:
                    self._resolved, self._resolved_at = {}, self._catalog.system.polled_at
                target = self._resolved.get((caller.name, request.dataspace)) or await self._resolve(caller, request)
                definition, request.served_by = target.definition, target.served_by
                if may_take_long(request):
                    planning = partial(plan, request, definition, target.rights)
                    steps = await offloader_of(caller.name).run_for(visit, planning)
                else:
                    steps = plan(request, definition, target.rights)
            except Refusal as refusal:
                if not begun:
                    raise
                begun.give_up(refusal)
                return definition, await begun.run()
            if definition.max_requests_per_second and not plans:
                await target.lanes.meter.admit(definition.max_requests_per_second)
            if deadline is not None and time.monotonic() >= deadline:
                raise too_late()
            slot = self._slot(caller.name, request.idempotency) if request.idempotency else None
            context = Context(
                caller.name, visit, target, request.continue_on_failure, self._empty_reply, deadline, slot
            )
            execution = begun
            try:
                if slot:
                    return definition, await self._run_once(context, slot, request, steps)
                if request.atomic:
                    return definition, await target.lanes.writes.submit(WholeRequest(context, request, steps))
                if run := only_item(steps):
                    return definition, await OneItem(context, [run]).submit()
                if execution:
                    execution.go_on(target, steps)
                else:
                    execution = Execution(context, steps, self._waiting)
                return definition, await execution.run()
            except Outdated:
                begun = execution if execution and execution.wrote else None
                plans, deadline = plans + 1, None

    def _slot(self, service: str, idempotency: Idempotency) -> ReplySlot:
        if service not in self._reply_budgets:
            self._reply_budgets[service] = ReplyBudget(service, self._stored_reply_bytes)
        return ReplySlot(idempotency, self._reply_budgets[service])

    async def _run_once(
        self, context: Context, slot: ReplySlot, request: Request, steps: list[Step]
    ) -> list[OperationResult]:
        if steps and steps[0].operation.name == "take":
            results = await Execution(context, steps, self._waiting).run()
        else:
            results = await context.target.lanes.writes.submit(WholeRequest(context, request, steps))
        slot.count()
        return results

    async def _pause(self, plans: int) -> None:
        if plans > MOST_PLANS:
            raise Outdated
        await asyncio.sleep(min(0.002 * (plans - 1), LONGEST_PAUSE_SECONDS))
        await self._catalog.system.refresh()

    async def _resolve(self, caller: Caller, request: Request) -> Target:
        """The answer holds for as long as the copy of the catalogue that it came from."""
        resolved = self._resolved
        dataspace, rights = await policy.resolve(self._catalog, caller, request.dataspace)
        definition, instance = dataspace.definition, dataspace.home.instance
        instance.check_key(definition.id)
        lanes, served_by = self._lanes.of(dataspace), (definition.full_name, instance.id)
        target = Target(dataspace, definition, rights, lanes, Ledger.of(definition), served_by)
        resolved[caller.name, request.dataspace] = target
        return target
