"""The guarantees about one item. Versions give the order of its writes, so no order has to be searched for."""

from itertools import pairwise

from tests.rig.checks.timeline import NEVER_WRITTEN, State


def _steps_back(facts):
    """Pairs of sightings of which the second began after the first had ended, and yet comes before it."""
    for later in facts.sightings:
        earlier = facts.timelines[later.key].newest_before(later.start)
        if earlier and (earlier.state > later.state or (earlier.state == later.state and later.wrote)):
            yield earlier, later


def _could_be_deleted(facts, key, oldest, newest, by):
    return any(oldest <= state <= newest and request.start < by for state, request in facts.deletes[key])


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
    for earlier, later in _steps_back(facts):
        if _is_acknowledged(facts, earlier) and not later.wrote:
            yield f"{earlier}, and afterwards {later}"
    yield from (message for request, message in _false_absences(facts) if request is facts.last_read)


def each_item_is_linearizable(facts):
    yield from (f"{earlier}, and afterwards {later}" for earlier, later in _steps_back(facts))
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
            if result.error == "NewerVersion" and result.version == step.version:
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
            if not before < after or (writer and writer.source not in after - before):
                yield f"{later} holding {later.value}, which does not follow from {earlier and earlier.value}"


def a_version_is_never_used_twice(facts):
    for timeline in facts.timelines.values():
        for sightings in timeline.by_state.values():
            values = {each.value for each in sightings} - {None}
            if len(values) > 1 or sum(each.wrote for each in sightings) > 1:
                yield "; ".join(f"{each} holding {each.value}" for each in sightings[:4])


def a_range_shows_every_item_that_stood_unchanged(facts):
    yield from (message for request, message in _false_absences(facts) if request.call.prefix is not None)


def used_bytes_counts_the_live_keys_and_values(facts):
    stored = sum(len(key) + len(value) for key, value in facts.contents.items())
    if facts.last_read and stored != facts.history.used_bytes[facts.space]:
        yield f"used-bytes is {facts.history.used_bytes[facts.space]}, and the items take {stored}"


CHECKS = [
    an_acknowledged_write_is_seen_by_every_later_read,
    each_item_is_linearizable,
    a_version_is_never_used_twice,
    a_range_shows_every_item_that_stood_unchanged,
    used_bytes_counts_the_live_keys_and_values,
]
