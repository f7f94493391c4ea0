"""Finds the queue that a request belongs in, and what it costs, before its body has been parsed."""

import time

from ads.model.dataspaces import Reference, full_name
from ads.model.errors import too_late
from ads.model.limits import KIB, MIB, SMALL_BODY_BYTES, Limits
from ads.model.requests import Visit
from ads.model.rights import Caller
from ads.resolve.catalog import Catalog
from ads.schedule.gate import Gate
from ads.schedule.policies import Demand

# Costs are in bytes of an ordinary body. These capacities are some tens of milliseconds of work.
CAPACITY = 512 * KIB
BASE_COST = 768
SCAN_COST = 16 * KIB
WAITING_SCAN_COST = 64 * KIB
"""Requests that wait tend to arrive in thousands at one moment, so they count for more, and few begin at a time."""
LARGE_CAPACITY = 2 * MIB
QUEUED_BYTES = 128 * MIB


class Scheduler:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self._system = catalog.system
        self._default_seconds = limits.default_deadline_ms / 1000
        queued_bytes = max(QUEUED_BYTES, 4 * limits.request_bytes)
        self._gates = {
            key: [
                Gate(home.instance, capacity, limits.scheduling, limits.queue_size, queued_bytes)
                for capacity in (CAPACITY, LARGE_CAPACITY)
            ]
            for key, home in catalog.mirrors.items()
        }

    def gates_for(self, caller: Caller, reference: Reference | None) -> list[Gate]:
        """Of the instance that the name seems to lead to. Whether it does is for the engine to say."""
        claims, claim = self._system.claims, None
        if reference:
            private = reference.private is not False and full_name(reference.name, reference.owner or caller.name)
            claim = claims.get(private or "") or claims.get(reference.name)
        return self._gates.get(claim.instance_id if claim else "") or self._gates[self._system.instance.id]

    def try_to_start(self, visit: Visit, gates: list[Gate], body: bytes) -> bool:
        size = len(body)
        gate = gates[size > SMALL_BODY_BYTES]
        scans = size < KIB and (body.find(b"-range") > 0 or body.find(b"<query") > 0)  # `in` is slower.
        visit.cost = size + (SCAN_COST if scans else BASE_COST)
        if size < KIB and body.find(b" wait=") > 0:
            visit.cost = size + (WAITING_SCAN_COST if scans else SCAN_COST)
        if gate.free <= 0 or gate.queued:
            return False
        gate.free -= visit.cost
        visit.leave = gate.leave
        return True

    async def queue(
        self, visit: Visit, gates: list[Gate], body: bytes, caller: Caller, deadline_ms: int | None
    ) -> None:
        gate = gates[len(body) > SMALL_BODY_BYTES]
        allowed = self._default_seconds if deadline_ms is None else deadline_ms / 1000
        if deadline_ms is not None and time.monotonic() >= visit.arrived + allowed:
            raise too_late()
        await gate.queue(
            Demand(caller.name, caller.priority, visit.arrived, allowed, deadline_ms is not None, visit.cost)
        )
        visit.leave, visit.queued_until = gate.leave, time.monotonic()
