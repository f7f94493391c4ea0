"""The guarantees about one item. Versions give the order of its writes, so no order has to be searched for."""

from itertools import pairwise

from tests.rig.checks.timeline import NEVER_WRITTEN, State
from tests.rig.dataspaces import DATASPACES, color_of
from tests.rig.history import NOT_SHOWN


def steps_back(facts):
    """Pairs of sightings of which the second began after the first had ended, and yet comes before it."""
    for later in facts.sightings:
        earlier = facts.timelines[later.key].newest_before(later.start)
        if earlier and (earlier.state > later.state or (earlier.state == later.state and later.wrote)):
            yield earlier, later


def _could_be_deleted(facts, key, oldest, newest, by):
    return any(request.start < by for request in facts.deleters(key, oldest, newest))


def _false_absences(facts):
    for request in facts.requests:
        for step, result in request.outcomes:
            if result.error == "DoesNotExist":
                oldest, newest = facts.timelines[step.key].bounds(request.start, request.end)
                if oldest != NEVER_WRITTEN and not _could_be_deleted(facts, step.key, oldest, newest, request.end):
                    yield request, f"{request} did not find {step.key}, which stood at {oldest}"


def _is_acknowledged(facts, sighting):
    writer = facts.timelines[sighting.key].writer_of(sighting.state)
    return writer and writer.source.succeeded


def an_acknowledged_write_is_seen_by_every_later_read(facts):
    for earlier, later in steps_back(facts):
        if _is_acknowledged(facts, earlier) and not later.wrote:
            yield f"{earlier}, and afterwards {later}"
    yield from (message for request, message in _false_absences(facts) if request is facts.last_read)


def each_item_is_linearizable(facts):
    yield from (f"{earlier}, and afterwards {later}" for earlier, later in steps_back(facts))
    yield from (message for request, message in _false_absences(facts) if request.call.prefix is None)
    for seen in facts.sightings:
        for author, _ in facts.traces_in(seen.key, seen.value):
            if not author or author.start > seen.end:
                yield f"{seen} holding {seen.value}, which nobody had written"
    yield from _false_refusals(facts)
    yield from _unmet_conditions(facts)
    yield from _lost_increments(facts)


def _false_refusals(facts):
    in_doubt_since = {}
    for (key, _), author in facts.authors.items():
        if author.is_in_doubt:
            in_doubt_since[key] = min(author.start, in_doubt_since.get(key, author.start))
    for request in facts.requests:
        for step, result in request.outcomes:
            if result.error == "NewerVersion" and step.version and result.version == step.version:
                yield f"{request} was refused {step.key} at the very version that it named"
            if result.error == "AlreadyExists" and in_doubt_since.get(step.key, request.end) >= request.end:
                timeline = facts.timelines[step.key]
                states = timeline.known_within(*timeline.bounds(request.start, request.end))
                if not any(not it.deleted and facts.commits[step.key, it][0] < request.end for it in states):
                    yield f"{request} was told that {step.key} exists, while it did not"


def _unmet_conditions(facts):
    for written in (each for each in facts.sightings if each.wrote):
        (step,) = (step for step in written.source.writes if step.key == written.key)
        before = facts.timelines[step.key].known_before(written.state)
        if step.version:
            is_met = before == State(step.version)
        elif step.operation == "add":
            is_met = before.deleted or _could_be_deleted(facts, step.key, before, written.state, written.end)
        else:  # Where the version jumps, a write in doubt may lie between.
            is_met = step.operation != "set" or not before.deleted or written.state.version > before.version + 1
        if not is_met:
            yield f"{written} right after {before}, where its {step.operation} had to fail"


def _lost_increments(facts):
    for key in [key for key in facts.timelines if key.startswith("counter/")]:
        shown = [each for sightings in facts.timelines[key].by_state.values() for each in sightings]
        held = [(each, {author for author, _ in facts.traces_in(key, each.value)}) for each in shown]
        for (earlier, before), (later, after) in pairwise([(None, set()), *held]):
            if earlier and earlier.state == later.state:
                continue
            writer = facts.timelines[key].writer_of(later.state)
            has_grown = before <= after if facts.is_raised(later.state) else before < after
            if not has_grown or (writer and writer.source not in after - before):
                yield f"{later} holding {later.value}, which does not follow from {earlier and earlier.value}"


def a_version_is_never_used_twice(facts):
    for timeline in facts.whole.timelines.values():
        for sightings in timeline.by_state.values():
            values = {each.value for each in sightings} - {None}
            if len(values) > 1 or sum(each.wrote for each in sightings) > 1:
                yield "; ".join(f"{each} holding {each.value}" for each in sightings[:4])


def a_range_shows_every_item_that_stood_unchanged(facts):
    yield from (message for request, message in _false_absences(facts) if request.call.prefix is not None)


def a_query_shows_what_matches_and_nothing_else(facts):
    for request in (each for each in facts.requests if each.call.color):
        for step, result in request.outcomes:
            if not result.error and color_of(result.value) != request.call.color:
                yield f"{request} for {request.call.color} items showed {step.key} holding {result.value}"
            elif result.error == NOT_SHOWN:
                timeline = facts.timelines[step.key]
                oldest, newest = timeline.bounds(request.start, request.end)
                colors = {color_of(seen.value) for seen in timeline.by_state.get(oldest, ()) if seen.value}
                if oldest == newest and request.call.color in colors:
                    yield f"{request} for {request.call.color} items left out {step.key}, which stood at {oldest}"


def an_index_names_only_the_items_that_match(facts):
    """Once nothing changes any more, a query reads just what it shows. That also proves that it used the index."""
    for call in facts.calls:
        shown = sum(not result.error for result in call.results)
        if call.color and not call.error and call.start > facts.history.settled_at and call.examined != shown:
            yield f"request {call.number} examined {call.examined} items to show {shown}"


def used_bytes_counts_the_live_keys_and_values(facts):
    stored = sum(len(key) + DATASPACES[facts.space].size_of(value) for key, value in facts.contents.items())
    if facts.last_read and stored != facts.history.used_bytes[facts.space]:
        yield f"used-bytes is {facts.history.used_bytes[facts.space]}, and the items take {stored}"


CHECKS = [
    an_acknowledged_write_is_seen_by_every_later_read,
    each_item_is_linearizable,
    a_version_is_never_used_twice,
    a_range_shows_every_item_that_stood_unchanged,
    a_query_shows_what_matches_and_nothing_else,
    an_index_names_only_the_items_that_match,
    used_bytes_counts_the_live_keys_and_values,
]
