"""A data request: identify, schedule, parse, execute, render."""

import hashlib
import types
from collections.abc import Generator
from functools import partial

from ads.catalog import policy
from ads.catalog.catalog import Catalog, Identities
from ads.model.errors import Error
from ads.model.limits import KIB, SMALL_BODY_BYTES, Limits
from ads.model.requests import Idempotency, Request, Visit
from ads.model.rights import Caller
from ads.observe.audit import Act
from ads.observe.tally import Tally
from ads.operations.engine import Engine
from ads.operations.executor import TURN_OPERATIONS
from ads.protocol.attributes import read_costly_object
from ads.protocol.heads import head_of, read_head, root_of
from ads.protocol.large_requests import LargeRequest
from ads.protocol.requests import read_request
from ads.protocol.responses import render_response
from ads.protocol.trees import is_brief
from ads.runtime.offload import offloader_of, with_checkpoints
from ads.runtime.pacing import next_turn
from ads.runtime.tasks import joined
from ads.service.admission import Gate, Scheduler, SlowStart
from ads.service.replies import Reply, counted, refuse

HEADS_KEPT = 2000


@types.coroutine
def next_stage() -> Generator[None, None, None]:
    """Lets the other requests of this turn of the loop catch up.

    Taking many through one stage at a time keeps that stage's code in the processor's caches.
    """
    yield


class DataCalls:
    def __init__(
        self,
        catalog: Catalog,
        identities: Identities,
        scheduler: Scheduler,
        engine: Engine,
        tally: Tally,
        limits: Limits,
    ) -> None:
        self._claims = catalog.system.claims
        self._identify = identities.identify
        self._scheduler = scheduler
        self._engine = engine
        self._arrivals = engine.arrivals
        self._tally = tally
        self._limits = limits
        self._heads: dict[tuple[str, bytes], tuple[list[Gate], int | None]] = {}
        self._heads_as_of = -1
        self._slow_start = SlowStart()

    async def request(self, visit: Visit, body: bytes, idempotency_key: bytes | None) -> Reply:
        caller = request = waiter = None
        root: dict[str, str] = {}
        visit.size = len(body)
        try:
            caller = await self._identify(visit.token)
            if len(body) < KIB and body.find(b" wait=") > 0:
                await self._slow_start.enter(waiter := caller.name)
                caller = await self._identify(visit.token)
            gates, deadline_ms = self._gates_and_deadline(caller, body)
            if not self._scheduler.try_to_start(visit, gates, body):
                await self._scheduler.queue(visit, gates, body, caller, deadline_ms)
                caller = await self._identify(visit.token)
            idempotency = Idempotency(idempotency_key, hashlib.sha256(body).digest()) if idempotency_key else None
            if len(body) <= SMALL_BODY_BYTES and is_brief(body, self._limits):
                self._arrivals.count += 1
                try:
                    await next_stage()
                    request = read_request(body, self._limits, idempotency, root)
                    await next_stage()
                finally:
                    self._arrivals.count -= 1
            else:
                request = await self._read_large(body, idempotency, root)
                caller = await self._identify(visit.token)
            if request.unchecked:
                await self._check_documents(caller, request, visit)
                caller = await self._identify(visit.token)
            definition, results = await self._engine.execute(caller, request, visit)
            if len(results) <= TURN_OPERATIONS:
                parts = render_response(definition, results, root.get("conversation-id"))
            else:
                parts = await offloader_of(caller.name).run(
                    lambda: render_response(definition, with_checkpoints(results), root.get("conversation-id"))
                )
            reply = Reply(await joined(parts))
            for result in results:
                reply.failures += 1 if result.failure else result.failed_items
                if result.failure and result.failure.error is Error.AccessDenied:
                    reply.act = Act(caller.name, result.name, result.failure.error.name)
        except Exception as error:
            reply = refuse("request", error, root or (root_of(body) if caller else {}), caller)
        finally:
            visit.step_aside()
            if waiter:
                self._slow_start.leave(waiter)
        if reply.act and request:
            reply.act.about = [{"dataspace": request.served_by[0] or request.dataspace.name}]
        if request:
            return counted(self._tally, reply, _kind(request), visit.arrived, request.served_by)
        return counted(self._tally, reply, "request", visit.arrived)

    async def _read_large(self, body: bytes, idempotency: Idempotency | None, root: dict[str, str]) -> Request:
        if is_brief(body, self._limits):
            await next_turn()
            return read_request(body, self._limits, idempotency, root)
        reading = LargeRequest(body, self._limits, idempotency, root)
        for _ in reading.steps():
            await next_turn()
        assert reading.request
        return reading.request

    async def _check_documents(self, caller: Caller, request: Request, visit: Visit) -> None:
        for item, line in request.unchecked:
            check = partial(read_costly_object, item.value, self._limits.request_depth, "document", line)
            item.value = await offloader_of(caller.name).run_for(visit, check)

    def _gates_and_deadline(self, caller: Caller, body: bytes) -> tuple[list[Gate], int | None]:
        if self._heads_as_of != self._claims.changes or len(self._heads) > HEADS_KEPT:
            self._heads, self._heads_as_of = {}, self._claims.changes
        key = caller.name, head_of(body)
        if not (known := self._heads.get(key)):
            reference, deadline_ms = read_head(key[1])
            known = self._heads[key] = self._scheduler.gates_for(caller, reference), deadline_ms
        return known


def _kind(request: Request) -> str:
    """The operation that the metrics count a request under."""
    operations = request.operations
    name = operations[0].name if operations else ""
    is_one_kind = len(operations) == 1 or all(each.name == name for each in operations)
    return name if is_one_kind and name in policy.DATA_RIGHTS else "mixed"
