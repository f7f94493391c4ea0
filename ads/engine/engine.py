"""The way in to the engine: from a parsed request to its results."""

import time

from ads.access import policy
from ads.catalog.catalog import Catalog
from ads.engine.execution import Execution
from ads.engine.job import Outdated, too_late
from ads.engine.lanes import AllLanes, Lanes
from ads.engine.plan import AutoKeys, plan
from ads.engine.reply_room import ReplyRoom
from ads.engine.slices import Context
from ads.engine.whole import WholeRequest
from ads.model.dataspaces import Definition, Reference
from ads.model.limits import Limits
from ads.model.requests import OperationResult, Renderer, Request
from ads.model.rights import Caller, Rights

Target = tuple[Definition, Rights, Lanes, tuple[str, str]]
Answer = tuple[Definition, list[OperationResult]]


class Engine:
    def __init__(self, catalog: Catalog, lanes: AllLanes, renderer: Renderer, limits: Limits) -> None:
        self._catalog = catalog
        self._empty_reply = ReplyRoom.whole(renderer, limits)
        self._auto_keys = AutoKeys()
        self._lanes = lanes
        self._resolved: dict[tuple[str, Reference], Target] = {}
        self._resolved_at = -1.0

    async def execute(self, caller: Caller, request: Request, arrived: float) -> Answer:
        """`arrived` is on the monotonic clock."""
        if request.auto_keyed:
            self._auto_keys.complete(request)
        deadline = None if request.deadline_ms is None else arrived + request.deadline_ms / 1000
        may_retry = True
        while True:
            if self._resolved_at != self._catalog.system.polled_at:
                self._resolved, self._resolved_at = {}, self._catalog.system.polled_at
            target = self._resolved.get((caller.name, request.dataspace))
            definition, rights, lanes, request.served_by = target or await self._resolve(caller, request.dataspace)
            steps = plan(request, definition, rights)
            if deadline is not None and time.monotonic() >= deadline:
                raise too_late()
            context = Context(caller.name, definition, rights, request.continue_on_failure, self._empty_reply, deadline)
            try:
                if request.atomic or request.idempotency:
                    return definition, await lanes.writes.submit(WholeRequest(context, request, steps))
                return definition, await Execution(context, lanes, steps).run()
            except Outdated:
                if not may_retry:
                    raise
                may_retry, deadline = False, None
                await self._catalog.system.refresh()

    async def _resolve(self, caller: Caller, reference: Reference) -> Target:
        """The answer holds for as long as the copy of the catalogue that it came from."""
        resolved = self._resolved
        dataspace, rights = await policy.resolve(self._catalog, caller, reference)
        served_by = dataspace.definition.full_name, dataspace.home.instance.id
        target = resolved[caller.name, reference] = dataspace.definition, rights, self._lanes.of(dataspace), served_by
        return target
