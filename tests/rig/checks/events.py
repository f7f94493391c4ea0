"""The guarantees about listeners and watches. What was committed, and in which order, comes from the replies."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate, pairwise

from tests.rig.checks.facts import state_of


def _first_deliveries(stream):
    """By key and state, in the order of arrival: the delivery and the change."""
    found = {}
    for delivery in stream.deliveries:
        for change in delivery.changes:
            found.setdefault((change.key, state_of(change)), (delivery, change))
    return found


def _steady(facts, kind):
    return [stream for stream in facts.streams if stream.kind == kind and not stream.is_guest]


def _missed(facts, stream):
    """A watch that expired owes only what came before the last change that it told of."""
    heard = _first_deliveries(stream)
    until = facts.history.settled_at
    if stream.expired:
        until = max((facts.earliest(change) for _, change in heard.values()), default=-math.inf)
    is_from_the_start = stream.began <= min(call.start for call in facts.calls)
    for (key, state), (earliest, latest) in facts.logged.items():
        if (is_from_the_start or earliest > stream.began) and latest < until and (key, state) not in heard:
            yield f"the {stream.kind} never told of {key} at {state}"
    if is_from_the_start and not stream.expired:
        # Increments in doubt have no known version, but the last read shows how many there were.
        told = Counter(key for key, _ in heard)
        for key, value in facts.contents.items():
            if key.startswith("counter/") and told[key] < len(facts.traces_in(key, value)):
                yield f"the {stream.kind} told of only {told[key]} increments of {key}, which holds {value}"
    first_rewind = min((rewind.start for rewind in facts.history.rewinds), default=math.inf)
    if any(delivery.gap and delivery.at < first_rewind for delivery in stream.deliveries):
        yield f"the {stream.kind} told of a gap"


def _out_of_order(facts, stream):
    heard, newest, not_before = _first_deliveries(stream), {}, -math.inf
    for (key, state), (_, change) in heard.items():
        if state < newest.get(key, state):
            yield f"the {stream.kind} told of {key} at {newest[key]} before {state}"
        elif facts.commits.get((key, state), (0, math.inf))[1] < not_before:
            yield f"the {stream.kind} told of {key} at {state} after a write that began later"
        newest[key], not_before = state, max(not_before, facts.earliest(change))
    for (earlier, _), (later, _) in pairwise(heard.values()):
        if earlier is not later and earlier.cursor >= later.cursor:
            yield f"the {stream.kind} gave the cursor {later.cursor} after {earlier.cursor}"


def only_what_was_committed_makes_an_event(facts):
    for told in facts.heard:
        timeline = facts.timelines[told.key]
        authors = [author for author, _ in facts.traces_in(told.key, told.value)]
        if told.state.deleted:
            authors = sorted(facts.deleters(told.key, told.state, told.state), key=lambda request: request.start)[:1]
        if not authors or not all(each and each.may_have_written and each.start < told.end for each in authors):
            yield f"{told} holding {told.value}, which no request can have written by then"
        elif any(seen.value not in (None, told.value) for seen in timeline.by_state.get(told.state, ())):
            yield f"{told} holding {told.value}, where a reply showed another value"
        elif timeline.bounds(told.end, told.end)[1] < told.state:
            yield f"{told}, and afterwards a request found it older"
        elif any(facts.is_known_missing(each, it) for each in authors for it in each.writes if it.key == told.key):
            yield f"{told} holding {told.value}, which the last read did not find"


def every_write_is_delivered_at_least_once(facts):
    """Refused deliveries do not count, so this also shows that each is retried until it is taken."""
    for stream in _steady(facts, "listener"):
        yield from _missed(facts, stream)


def first_deliveries_are_in_commit_order(facts):
    for stream in _steady(facts, "listener"):
        yield from _out_of_order(facts, stream)


def a_watch_resumes_with_nothing_missed_or_repeated(facts):
    for stream in (watches := _steady(facts, "watch")):
        yield from _missed(facts, stream)
        yield from _out_of_order(facts, stream)
        told = Counter((change.key, state_of(change)) for each in stream.deliveries for change in each.changes)
        yield from (f"the watch told of {key} at {state} again" for (key, state), times in told.items() if times > 1)
    causes = facts.history.moves_asked.get(facts.space, 0) + len(facts.history.rewinds)
    if sum(stream.expired for stream in watches) > causes:
        yield "a cursor expired with no move or rewind to explain it"


def an_atomic_requests_events_travel_together(facts):
    for stream in facts.streams:
        for delivery in stream.deliveries:
            keys = [change.key for change in delivery.changes]
            for at, change in enumerate(delivery.changes):
                if (author := facts.authors.get((change.key, change.value))) and author.call.atomic:
                    written = [step.key for step in author.writes]
                    first = at - written.index(change.key)
                    if first < 0 or keys[first : first + len(written)] != written:
                        yield f"the {stream.kind} told of {change.key} without the rest of {author}"


def a_listener_is_told_of_what_it_lost_by_a_gap(facts):
    for stream in (each for each in facts.streams if each.is_guest and each.kind == "listener"):
        if not (heard := _first_deliveries(stream)):
            continue
        arrivals = [delivery.at for delivery, _ in heard.values()]
        reached = list(accumulate((facts.earliest(change) for _, change in heard.values()), max))
        gaps = [*(delivery.at for delivery in stream.deliveries if delivery.gap), math.inf]
        for (key, state), (earliest, latest) in facts.logged.items():
            if earliest > arrivals[0] and latest < reached[-1] and (key, state) not in heard:
                passed_over_at = arrivals[bisect_right(reached, latest)]
                if gaps[bisect_right(gaps, earliest)] > passed_over_at:
                    yield f"{stream.service} heard neither of {key} at {state} nor of a gap"


CHECKS = [
    only_what_was_committed_makes_an_event,
    every_write_is_delivered_at_least_once,
    first_deliveries_are_in_commit_order,
    a_watch_resumes_with_nothing_missed_or_repeated,
    an_atomic_requests_events_travel_together,
    a_listener_is_told_of_what_it_lost_by_a_gap,
]
