"""The guarantees about take and expiry. Both go by the nodes' clocks, so the checks follow each step of those."""

import math
from collections import defaultdict
from itertools import pairwise

from tests.rig.clocks import readings
from tests.rig.history import IN_DOUBT, JOB, NO_REPLY

LINGER_SECONDS = 5
"""How long a take whose sender gave up may still hold the offer of a job."""


class Lease:
    def __init__(self, facts, take, uses):
        self._facts, self.take = facts, take
        ((step, result),) = take.outcomes
        self.key, self.version, self.attempts, self.id = step.key, result.version, result.attempts, result.lease_id
        self.uses = uses[self.key, self.id]
        """The requests that named its id, in the order in which they were sent."""

    def ends_between(self, before=math.inf):
        """By the nodes' clocks, going by the requests that began before a given time."""
        ends = []
        for request in (self.take, *self.uses):
            (step,) = request.writes
            if request.start < before and request.may_have_written:
                if step.lease:
                    ends = [] if request.succeeded and not any(it.is_in_doubt for it in self.uses) else ends
                    ends += [reading + step.lease for reading in self._facts.clocks_during(request)]
                elif step.lease == 0 or step.operation == "delete":
                    ends.append(-math.inf)
        return min(ends), max(ends)

    def __str__(self):
        return f"the lease of {self.key} that {self.take} got at version {self.version}"


def _takes(facts):
    return [request for request in facts.requests if request.writes and request.writes[0].operation == "take"]


def _leases(facts):
    """By key, in the order of their versions."""
    uses, leases = defaultdict(list), defaultdict(list)
    for request in facts.requests:
        for step in (each for each in request.writes if each.lease_id):
            uses[step.key, step.lease_id].append(request)
    for lease in sorted((Lease(facts, it, uses) for it in _takes(facts) if it.succeeded), key=lambda it: it.version):
        leases[lease.key].append(lease)
    return leases


def _all_leases(facts):
    return [lease for leases in _leases(facts).values() for lease in leases]


def a_document_is_under_one_lease_at_a_time(facts):
    for leases in _leases(facts).values():
        for earlier, later in pairwise(leases):
            if facts.clocks_during(later.take)[1] < earlier.ends_between()[0] or later.attempts <= earlier.attempts:
                yield f"{later.take} took {later.key} at attempt {later.attempts}, in spite of {earlier}"


def a_lease_id_holds_exactly_as_long_as_its_lease(facts):
    surviving = _leases(facts)
    for lease in _all_leases(facts.whole):
        for use in (each for each in lease.uses if each.succeeded):
            if any(lease.version < other.version <= use.call.results[0].version for other in surviving[lease.key]):
                yield f"{use} was served under {lease}, after another take"
    for lease in _all_leases(facts):
        for use in (each for each in lease.uses if each.answers):
            earliest, latest = lease.ends_between(before=use.start)
            if use.succeeded and facts.clocks_during(use)[0] > latest:
                yield f"{use} was served after the end of {lease}"
            elif not use.succeeded and readings(facts.history, lease.take.start, use.end)[1] < earliest:
                yield f"{use} was answered {use.call.results[0].error} during {lease}"


def a_take_leases_one_document_at_most(facts):
    """Each take that an event tells of is in a reply, or else uses up one of those whose reply was lost."""
    answered = {(lease.key, lease.version) for lease in _all_leases(facts.whole)}
    answered |= {(lease.key, lease.version) for lease in _all_leases(facts)}
    in_doubt = []
    for take in _takes(facts):
        lost = [call.start for call in take.calls if call.error in IN_DOUBT]
        # Under an Idempotency-Key, all its calls count as one unless the backend has lost the stored reply.
        if any(start < rewind.end and rewind.start < take.end for start in lost for rewind in facts.history.rewinds):
            in_doubt += lost
        elif not take.succeeded:
            in_doubt += lost[:1]
    in_doubt.sort(reverse=True)
    for told, at in sorted(_first_heard(facts, "take").items(), key=lambda pair: pair[1]):
        if told not in answered and not (in_doubt and in_doubt.pop() < at):
            yield f"an event told that {told[0]} was taken at version {told[1]}, which no request explains"


def a_taker_is_given_a_job_that_is_free(facts):
    untouched = [(lease.key, lease.take.start) for lease in _all_leases(facts) if lease.attempts == 1]
    if facts.last_read:
        found = facts.last_read.outcomes
        untouched += [(it.key, facts.last_read.start) for it, got in found if not got.error and not got.attempts]
    added = _acknowledged_adds(facts)
    free = [(key, added[key].end, until) for key, until in untouched if key.startswith(JOB) and key in added]
    unanswered = [call for take in _takes(facts) for call in take.calls if call.error == NO_REPLY]
    for take in (each for each in _takes(facts) if each.answers and not each.succeeded):
        missed = [key for key, since, until in free if since < take.start and take.end < until]
        rivals = (call for call in unanswered if call.node == take.call.node)
        if missed and not any(call.start < take.end and take.start < call.end + LINGER_SECONDS for call in rivals):
            yield f"{take} found nothing, while {missed[0]} was free"


def _acknowledged_adds(facts):
    return {step.key: it for it in facts.requests if it.succeeded for step in it.writes if step.operation == "add"}


def _expiries(facts):
    """By key, the request that added it, and bounds on the time at which it expires."""
    return {
        key: (add, *(reading + ttl for reading in facts.clocks_during(add)))
        for key, add in _acknowledged_adds(facts).items()
        if (ttl := add.writes[0].ttl)
    }


def _first_heard(facts, operation, kind=None):
    """By key and version, when an event first told of it."""
    found = {}
    for stream in (each for each in facts.streams if kind in (None, each.kind)):
        for delivery in stream.deliveries:
            for told in ((it.key, it.version) for it in delivery.changes if it.operation == operation):
                found[told] = min(delivery.at, found.get(told, math.inf))
    return found


def an_item_lasts_until_it_expires_and_no_longer(facts):
    expiries = _expiries(facts)
    gone = [(key, at, "an event") for (key, _), at in _first_heard(facts, "expire").items() if key in expiries]
    for request in facts.requests:
        for step, result in request.outcomes:
            if step.operation == "get" and step.key in expiries:
                add, _, latest = expiries[step.key]
                if not result.error and facts.clocks_during(request)[0] > latest:
                    yield f"{request} found {step.key} after its expiry"
                elif result.error and add.end < request.start:
                    gone.append((step.key, request.end, request))
    for key, at, witness in gone:
        add, earliest, _ = expiries[key]
        if readings(facts.history, add.start, at)[1] < earliest:
            yield f"{witness} showed {key} as gone before any node's clock had reached its expiry"


def every_expiry_makes_an_event(facts):
    expired = {key for key, _ in _first_heard(facts, "expire", "listener")}
    for key in _expiries(facts).keys() - expired if facts.last_read else ():
        yield f"the listener never told that {key} had expired"


CHECKS = [
    a_document_is_under_one_lease_at_a_time,
    a_lease_id_holds_exactly_as_long_as_its_lease,
    a_take_leases_one_document_at_most,
    a_taker_is_given_a_job_that_is_free,
    an_item_lasts_until_it_expires_and_no_longer,
    every_expiry_makes_an_event,
]
