"""The guarantees about rights and isolation."""

import math
from collections import defaultdict

from tests.rig.history import DENIALS, SPACES


def _covers(ruling, start, end):
    """What was still under way when the opposite call went out may fall on either side."""
    return ruling.start < start and end < (ruling.end or math.inf)


def an_admin_change_is_in_force_for_every_later_request(facts):
    by_token = defaultdict(list)
    for ruling in facts.history.rulings:
        by_token[ruling.token].append(ruling)
    for call in facts.whole.calls:
        for ruling in by_token[call.token]:
            if _covers(ruling, call.start, call.end) and (call.error in DENIALS if ruling.allows else not call.error):
                outcome = f"{call.error} after the grant" if ruling.allows else "served after the revocation"
                yield f"request {call.number} on node {call.node} was {outcome} of {ruling.service}'s {ruling.about}"


def _heard_while_shut_out(facts, kind, is_barred_by):
    for stream in (each for each in facts.streams if each.kind == kind):
        bans = [ruling for ruling in facts.history.rulings if not ruling.allows and is_barred_by(ruling, stream)]
        for delivery in stream.deliveries if bans else ():
            for change in delivery.changes:
                earliest = facts.earliest(change)
                if any(_covers(ban, earliest, delivery.at) for ban in bans):
                    yield f"{stream.service} heard of {change.key} at version {change.version} while it was shut out"


def a_service_without_the_right_hears_nothing(facts):
    return _heard_while_shut_out(facts, "listener", lambda ban, it: ban.about == "right" and ban.service == it.service)


def a_watch_ends_when_the_right_or_the_token_goes(facts):
    return _heard_while_shut_out(facts, "watch", lambda ban, stream: ban.token == stream.token)


def two_dataspaces_never_meet(facts):
    foreign = tuple(f"{space}-" for space in SPACES if space != facts.space)
    for seen in (*facts.sightings, *facts.heard):
        if seen.value and seen.value.startswith(foreign):
            yield f"{seen} holding {seen.value}"
    for call in facts.whole.calls:
        if call.trespass and not call.error:
            yield f"request {call.number} of {call.service} was served with {call.trespass}"


CHECKS = [
    an_admin_change_is_in_force_for_every_later_request,
    a_service_without_the_right_hears_nothing,
    a_watch_ends_when_the_right_or_the_token_goes,
    two_dataspaces_never_meet,
]
