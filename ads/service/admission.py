"""Lets a bounded amount of work run on each instance, and keeps a bounded admission queue of the rest.

The policy picks among the services that have not had much more than the others lately, so no order of requests
lets one of them starve the rest.
"""

import asyncio
import time
from bisect import bisect_left, insort
from collections.abc import Awaitable, Callable
from itertools import count
from time import monotonic

from msgspec import Struct

from ads.catalog.catalog import Catalog
from ads.model.dataspaces import Reference, full_name
from ads.model.errors import Error, Failure, Refusal, too_late
from ads.model.limits import KIB, MIB, SMALL_BODY_BYTES
from ads.model.requests import Range, Request
from ads.model.rights import Caller
from ads.operations.table import OPERATIONS
from ads.runtime.resources import RequestContext
from ads.storage.instance import Instance


class Demand(Struct, gc=False):
    service: str
    priority: int
    arrived: float

    allowed: float
    """The request has this many seconds, by its own deadline or the default one."""

    has_deadline: bool
    cost: int


RANKS: dict[str, Callable[[Demand], float]] = {
    "earliest-deadline-first": lambda demand: demand.arrived + demand.allowed,
    "fifo": lambda demand: 0,
    "lifo": lambda demand: -demand.arrived,
    "priority": lambda demand: -demand.priority,
    "deadline-monotonic": lambda demand: demand.allowed,
    "shortest-job-first": lambda demand: demand.cost,
}


LEAD_CAPACITIES = 4
"""A service may get this many times the queue's capacity ahead of another service that waits."""
LONGEST_WAIT_SECONDS = 30
SMOOTHING = 0.05
MARGIN = 2
"""The mean run time is multiplied by this to allow for slower requests, and for receiving and answering them."""


class Ticket(Struct, order=True):
    rank: float
    number: int
    demand: Demand

    verdict: asyncio.Future[Failure | None]
    """A failure is not set as an exception, whose traceback would keep the body alive until garbage collection."""

    timer: asyncio.TimerHandle | None = None


def _busy(why: str) -> Refusal:
    return Refusal(Error.Unavailable, f"{why}; it is safe to retry")


class AdmissionQueue:
    def __init__(self, instance: Instance, capacity: int, policy: str, size: int, total_cost: int) -> None:
        self.free = capacity
        """While nothing is queued, a request of any cost starts if this is positive."""
        self._kept_free = capacity // 2
        """This much stays unused while requests are queued, so that an urgent request finishes sooner."""
        self.queued = 0
        self._instance = instance
        self._lead = LEAD_CAPACITIES * capacity
        self._rank, self._is_weighted = RANKS[policy], policy == "priority"
        self._size, self._cost_left = size, total_cost
        self._numbers = count()
        self._queues: dict[str, list[Ticket]] = {}
        self._served: dict[str, float] = {}
        self._most_served = 0.0
        self._run_seconds = 0.0
        """This is the moving average of the requests' run times since the queue was last empty."""

    async def queue(self, demand: Demand) -> None:
        """Returns once the demand's cost has been taken from `free`."""
        loop, service = asyncio.get_running_loop(), demand.service
        ticket = Ticket(self._rank(demand), next(self._numbers), demand, loop.create_future())
        insort(self._queues.setdefault(service, []), ticket)
        self.queued, self._cost_left = self.queued + 1, self._cost_left - demand.cost
        self._served[service] = max(self._served.get(service, 0), self._most_served - 2 * self._lead)
        while self.queued > self._size or self._cost_left < 0:
            longest = max(self._queues.get(service, []), *self._queues.values(), key=len)
            self._dismiss(longest[-1], _busy(f"the queue of database instance {self._instance.id} is full"))
        if not ticket.verdict.done():
            left = demand.arrived + demand.allowed - time.monotonic()
            is_due = demand.has_deadline and left < LONGEST_WAIT_SECONDS
            ticket.timer = loop.call_later(left if is_due else LONGEST_WAIT_SECONDS, self._time_out, ticket, is_due)
        if failure := await ticket.verdict:
            raise Refusal(failure.error, failure.message)

    def leave(self, cost: int, queued_until: float) -> None:
        """Frees a request's capacity. `queued_until` is when the request left the queue, or 0 if it never queued."""
        self.free += cost
        if not self.queued:
            return
        now = time.monotonic()
        if queued_until:
            self._run_seconds += SMOOTHING * (now - queued_until - self._run_seconds)
        while self.queued and self.free > self._kept_free:
            self._admit(self._next(), now)

    def _next(self) -> Ticket:
        bound = min(map(self._served.__getitem__, self._queues)) + self._lead
        return min(queue[0] for service, queue in self._queues.items() if self._served[service] <= bound)

    def _admit(self, ticket: Ticket, now: float) -> None:
        demand = ticket.demand
        # Under overload the most urgent request is always nearly out of time, and running those would miss them all.
        if demand.has_deadline and now + MARGIN * self._run_seconds >= demand.arrived + demand.allowed:
            return self._dismiss(ticket, too_late())
        # Behind a hung backend, each further round would sit out a timeout of its own.
        if demand.arrived < self._instance.timed_out_at:
            return self._dismiss(ticket, self._instance.unavailable())
        self._served[demand.service] += demand.cost / 2 ** (demand.priority * self._is_weighted)
        self._most_served = max(self._most_served, self._served[demand.service])
        self._remove(ticket)
        if not ticket.verdict.done():
            self.free -= demand.cost
            ticket.verdict.set_result(None)
        return None

    def _time_out(self, ticket: Ticket, is_due: bool) -> None:
        self._dismiss(ticket, too_late() if is_due else _busy(f"database instance {self._instance.id} is overloaded"))

    def _dismiss(self, ticket: Ticket, refusal: Refusal) -> None:
        self._remove(ticket)
        if not ticket.verdict.done():
            ticket.verdict.set_result(refusal.failure)

    def _remove(self, ticket: Ticket) -> None:
        queue = self._queues[ticket.demand.service]
        del queue[bisect_left(queue, ticket)]
        if not queue:
            del self._queues[ticket.demand.service]
        if ticket.timer:
            ticket.timer.cancel()
        self.queued, self._cost_left = self.queued - 1, self._cost_left + ticket.demand.cost
        if not self.queued:
            self._served, self._most_served, self._run_seconds = {}, 0, 0


# Costs are in bytes of an ordinary body. These capacities are some tens of milliseconds of work.
CAPACITY = 512 * KIB
BASE_COST = 768
SCAN_COST = 16 * KIB
WAITING_SCAN_COST = 64 * KIB
"""Requests that wait tend to arrive in thousands at one moment, so they count for more, and few begin at a time."""
LARGE_CAPACITY = 2 * MIB
QUEUED_BYTES = 128 * MIB


def cost_of(body_bytes: int, request: Request | None) -> int:
    if request and request.wait_ms:
        return body_bytes + (WAITING_SCAN_COST if _scans(request) else SCAN_COST)
    return body_bytes + (SCAN_COST if request and request.has_ranges and _scans(request) else BASE_COST)


def _scans(request: Request) -> bool:
    return any(
        isinstance(part, Range) and OPERATIONS[each.name].scans for each in request.operations for part in each.parts
    )


class Admission:
    """Has two queues for each instance, so that small requests never wait long behind large ones."""

    def __init__(self, catalog: Catalog) -> None:
        self._system, limits = catalog.system, catalog.limits
        self._default_seconds = limits.default_deadline_ms / 1000
        queued_bytes = max(QUEUED_BYTES, 4 * limits.request_bytes)
        self._queues = {
            key: [
                AdmissionQueue(home.instance, capacity, limits.scheduling, limits.queue_size, queued_bytes)
                for capacity in (CAPACITY, LARGE_CAPACITY)
            ]
            for key, home in catalog.mirrors.items()
        }

    def enter(
        self, context: RequestContext, caller: Caller, reference: Reference | None, deadline_ms: int | None
    ) -> Awaitable[None] | None:
        """Returns None if the request may run at once, and otherwise an awaitable that waits in the queue."""
        queue = self._queues[self._instance_id(caller, reference)][context.body_bytes > SMALL_BODY_BYTES]
        if queue.free <= 0 or queue.queued:
            return self._wait_in(queue, context, caller, deadline_ms)
        queue.free -= context.cost
        context.leave = queue.leave
        return None

    def _instance_id(self, caller: Caller, reference: Reference | None) -> str:
        """Guesses the dataspace's instance from its name. The name is resolved properly once the request runs."""
        if reference and len(self._queues) > 1:
            claims = self._system.claims
            private = reference.private is not False and full_name(reference.name, reference.owner or caller.name)
            if (claim := claims.get(private or "") or claims.get(reference.name)) and claim.instance_id in self._queues:
                return claim.instance_id
        return self._system.home.instance.id

    async def _wait_in(
        self, queue: AdmissionQueue, context: RequestContext, caller: Caller, deadline_ms: int | None
    ) -> None:
        allowed = self._default_seconds if deadline_ms is None else deadline_ms / 1000
        if deadline_ms is not None and time.monotonic() >= context.arrived + allowed:
            raise too_late()
        demand = Demand(caller.name, caller.priority, context.arrived, allowed, deadline_ms is not None, context.cost)
        await queue.queue(demand)
        context.leave, context.queued_until = queue.leave, time.monotonic()


FREE_REQUESTS = 8
SECONDS_PER_REQUEST = 0.001
PAUSE_SECONDS = 0.2
"""The pause lets the server accept the rest of the crowd first, since other callers' connections queue behind it."""
WINDOW_SECONDS = 10


class _Crowd(Struct):
    open: int = 0

    peak: int = 0

    allowed: int = FREE_REQUESTS
    """This many requests may be open without a pause. It is a little above the last window's peak."""

    window_end: float = 0
    due: float = 0


class SlowStart:
    """Spreads out a sudden crowd of waiting requests, as when workers start up. Steady numbers are never slowed."""

    def __init__(self) -> None:
        self._crowds: dict[str, _Crowd] = {}

    async def enter(self, service: str) -> None:
        """Call `leave` afterwards, even if this is cancelled."""
        crowd, now = self._crowds.get(service) or self._crowds.setdefault(service, _Crowd()), monotonic()
        if now > crowd.window_end:
            recent = crowd.peak if now < crowd.window_end + WINDOW_SECONDS else crowd.open
            crowd.peak, crowd.allowed, crowd.window_end = crowd.open, recent + FREE_REQUESTS, now + WINDOW_SECONDS
        crowd.open += 1
        crowd.peak = max(crowd.peak, crowd.open)
        if crowd.open > crowd.allowed:
            crowd.allowed, crowd.due = crowd.open, max(crowd.due + SECONDS_PER_REQUEST, now + PAUSE_SECONDS)
            await asyncio.sleep(crowd.due - now)

    def leave(self, service: str) -> None:
        self._crowds[service].open -= 1
