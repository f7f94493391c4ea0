"""The guarantees about a request as a whole."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from tests.rig.history import DENIALS, IN_DOUBT, NOT_SHOWN

ITEM_ERRORS = (None, "DoesNotExist", "AlreadyExists", "NewerVersion", "NotExecuted", NOT_SHOWN)


def unavailable_means_that_nothing_was_written(facts):
    """So does every other error but OutcomeUnknown."""
    for request in facts.requests:
        if not request.may_have_written and (seen := facts.evidence.get(request)):
            yield f"{request} failed with {request.call.error or 'an error on an item'}, yet {seen[0]}, its write"


def a_write_lands_at_most_once(facts):
    states = defaultdict(set)
    for seen in (*facts.sightings, *facts.heard):
        for author, times in facts.traces_in(seen.key, seen.value):
            if author and times > 1:
                yield f"{seen} holding {seen.value}, which counts {author} {times} times"
        if author := facts.author_of(seen):
            states[author, seen.key].add(seen.state.version)
    for (author, key), versions in states.items():
        if len(versions) > 1:
            yield f"{author} wrote {key} at the versions {sorted(versions)}"


def an_idempotent_request_gets_the_same_reply_again(facts):
    for request in facts.requests:
        for again in request.answers[1:]:
            if again.results != request.call.results:
                yield f"{request} was answered {request.call.results}, and then {again.results}"


def an_atomic_request_happens_whole_or_not_at_all(facts):
    for request in (each for each in facts.requests if each.call.atomic):
        errors = [result.error for result in request.call.results]
        if any(errors) and (not all(errors) or errors.count("NotExecuted") != len(errors) - 1):
            yield f"{request} was answered {errors}"
        if seen := facts.evidence.get(request):
            for step in request.writes:
                if facts.is_known_missing(request, step):
                    yield f"{request} did not write {step.key}, yet {seen[0]}, its write"


def atomic_requests_are_serializable(facts):
    """A state's writer comes before its readers, and they before the next writer. That must leave no cycle."""
    order = TopologicalSorter()
    for timeline in facts.timelines.values():
        last_writer, readers = [], []
        for state, sightings in timeline.by_state.items():
            if written := timeline.writer_of(state):
                order.add(written.source, *(each for each in last_writer + readers if each is not written.source))
                last_writer, readers = [written.source], []
            for seen in sightings:
                if not seen.wrote and seen.source.call.prefix is None:
                    order.add(seen.source, *(each for each in last_writer if each is not seen.source))
                    readers.append(seen.source)
    try:
        order.prepare()
    except CycleError as error:
        yield f"each of these must come before the next: {', '.join(map(str, error.args[1]))}"


def a_fault_shows_only_as_unavailable_or_outcome_unknown(facts):
    guests = {stream.service for stream in facts.streams if stream.is_guest}
    for call in facts.whole.calls:
        excused = DENIALS if call.trespass or call.service in guests else ()
        if call.error not in (None, "Unavailable", *IN_DOUBT, *excused):
            yield f"request {call.number} was answered {call.error}"
        elif not call.error and len(call.results) != len(call.steps):
            yield f"the reply to request {call.number} does not mirror it"
        elif odd := [result.error for result in call.results if result.error not in ITEM_ERRORS]:
            yield f"an item of request {call.number} was answered {odd[0]}"


CHECKS = [
    unavailable_means_that_nothing_was_written,
    a_write_lands_at_most_once,
    an_idempotent_request_gets_the_same_reply_again,
    an_atomic_request_happens_whole_or_not_at_all,
    atomic_requests_are_serializable,
    a_fault_shows_only_as_unavailable_or_outcome_unknown,
]
