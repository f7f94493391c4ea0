"""The guarantees about a backend that fails over or goes back in time."""

import math

from tests.rig.checks.items import steps_back
from tests.rig.history import PUBLIC

LONGEST_OUTAGE_SECONDS = 10


def outages(calls, promotions):
    """For each promotion, the seconds until both nodes had acknowledged a new write among these calls."""
    writes = [[call for call in calls if call.node == node and call.wrote] for node in (0, 1)]
    return [
        max(min((call.end for call in each if call.start > at), default=math.inf) for each in writes) - at
        for at in promotions
    ]


def ads_serves_again_within_10_s_of_a_promotion(facts):
    if facts.calls:
        for number, seconds in enumerate(outages(facts.whole.calls, facts.history.promotions), 1):
            if seconds > LONGEST_OUTAGE_SECONDS:
                yield f"a node acknowledged no write for {seconds:.1f} s after promotion {number}"


def _lost_writes(facts):
    """By the index of each rewind that provably lost acknowledged writes, the requests that made them."""
    found = {}
    for request in (each for each in facts.whole.requests if each.succeeded):
        if any(facts.whole.is_known_missing(request, step) for step in request.writes):
            for index, rewind in enumerate(facts.history.rewinds):
                if rewind.start < request.end and request.start < rewind.end:
                    found.setdefault(index, []).append(request)
    return found


def a_loss_is_never_silent(facts):
    """Between a lost write and the first one after the rewind, a listener hears of a gap and a watch expires."""
    for index, lost in (losses := _lost_writes(facts)).items():
        rewind, lost_at = facts.history.rewinds[index], min(request.end for request in lost)
        for stream in (each for each in facts.streams if each.began < lost_at):
            for delivery in (each for each in stream.deliveries if each.at > lost_at):
                if delivery.gap and stream.kind == "listener":
                    break
                if any(facts.earliest(change) > rewind.end for change in delivery.changes):
                    yield f"the {stream.kind} of {stream.service} went on as if {lost[0]} had not been lost"
                    break
    if facts.space == PUBLIC and facts.history.audited_rewinds < len(losses):
        yield f"the audit records tell of {facts.history.audited_rewinds} rewinds, and {len(losses)} lost writes"


def versions_only_grow_across_a_rewind(facts):
    if facts.history.rewinds:
        yield from (f"{earlier}, and afterwards {later}" for earlier, later in steps_back(facts.whole))


def a_rewind_keeps_what_the_older_copy_held(facts):
    """An item at a raised version holds its last surviving value, or that of a write in doubt."""
    for key, timeline in list(facts.timelines.items()):
        outdated, current = set(), set()
        for state, sightings in timeline.by_state.items():
            values = {seen.value for seen in sightings} - {None}
            if facts.is_raised(state) and (stale := values & outdated):
                yield f"{key} came back holding {min(stale)}, which had been replaced before the copy was taken"
            if values or state.deleted:
                outdated, current = (outdated | current) - values, values


CHECKS = [
    ads_serves_again_within_10_s_of_a_promotion,
    a_loss_is_never_silent,
    versions_only_grow_across_a_rewind,
    a_rewind_keeps_what_the_older_copy_held,
]
