"""What the replies alone establish about one dataspace. Events are kept apart, as claims to be judged by that."""

import math
from collections import defaultdict
from functools import cached_property
from itertools import pairwise

from msgspec.structs import replace

from tests.rig.checks.timeline import Sighting, State, Timeline
from tests.rig.clocks import readings
from tests.rig.history import IN_DOUBT, JOB, NO_REPLY

FLOOR_JUMP = 10_000
"""No key of the rig is written nearly so often, so a jump of this size is ADS raising the versions."""


class Request:
    """All calls under one number, which may take effect once between them."""

    def __init__(self, calls):
        self.calls = calls
        self.answers = sorted((call for call in calls if not call.error), key=lambda call: call.end)
        self.call = self.answers[0] if self.answers else calls[0]
        unrefused = [call for call in calls if not call.error or call.error in IN_DOUBT]
        self.is_in_doubt = bool(unrefused) and not self.answers
        self.start = min(call.start for call in unrefused or calls)
        self.end = self.call.end if self.answers else math.inf
        self.outcomes = list(zip(self.call.steps, self.call.results, strict=False))
        self.writes = [step for step in self.call.steps if step.operation != "get"]
        self.succeeded = bool(self.answers) and not any(result.error for result in self.call.results)
        self.may_have_written = self.succeeded or self.is_in_doubt

    def __str__(self):
        return f"request {self.call.number}"


def state_of(change):
    return State(change.version, change.operation in ("delete", "expire"))


def surviving_facts(history, space):
    """Where the backend went back in time, what it answered since the older copy is in doubt. The rest must hold."""

    def as_it_stands(call):
        if not call.error and any(call.end > it.start and call.start < it.end for it in history.rewinds):
            return replace(call, error=NO_REPLY, results=[])
        return call

    whole = Facts(history, space)
    if not history.rewinds:
        return whole
    return Facts(replace(history, calls=list(map(as_it_stands, whole.calls))), space, whole)


class Facts:
    def __init__(self, history, space, whole=None):
        self.history, self.space = history, space
        self.whole = whole or self
        """With all that was answered, even if the backend lost it later."""
        self.calls = [call for call in history.calls if call.space == space]
        self.streams = [stream for stream in history.streams if stream.space == space]
        by_number = defaultdict(list)
        for call in self.calls:
            by_number[call.number].append(call)
        self.requests = [Request(calls) for calls in by_number.values()]

        self.authors, self._deletes = {}, defaultdict(list)
        for request in self.requests:
            for step in request.writes:
                if step.by or step.value:
                    self.authors[step.key, step.by or step.value] = request
                if step.operation == "delete" or step.ttl:
                    self._deletes[step.key].append((step.version, request))

        self.sightings = [each for request in self.requests for each in _shown_to(request)]
        self._floors = whole._floors if whole else self._find_floors()
        self.sightings += self._writes_in_doubt_that_were_read()
        by_key = defaultdict(list)
        for each in self.sightings:
            by_key[each.key].append(each)
        self.timelines = defaultdict(lambda: Timeline([]), {key: Timeline(found) for key, found in by_key.items()})

    def _find_floors(self):
        if not self.history.rewinds:
            return set()
        versions = sorted({0} | {result.version for call in self.calls for result in call.results if result.version})
        jumps = {later for earlier, later in pairwise(versions) if later - earlier > FLOOR_JUMP}
        return jumps - {seen.state.version for seen in self.sightings if seen.wrote and not seen.state.deleted}

    def is_raised(self, state):
        """Whether the item got this version because the backend went back in time, and not by a write."""
        return state.version in self._floors and not state.deleted

    def author_of(self, seen):
        """The request that made this very state, if its value tells. A job keeps its value through later writes."""
        if not self.is_raised(seen.state) and not seen.key.startswith(JOB):
            return self.authors.get((seen.key, seen.value))
        return None

    def deleters(self, key, oldest, newest):
        """The requests that can have left the key absent, by a delete or a ttl, in a state within these bounds."""
        return [request for request in self._asked_to_delete(key, oldest, newest) if request.may_have_written]

    def _asked_to_delete(self, key, oldest, newest):
        found = self._deletes[key]
        return [request for version, request in found if not version or oldest <= State(version, True) <= newest]

    def clocks_during(self, request):
        """The lowest and the highest time that the nodes which it went to can have read for it."""
        return readings(self.history, request.start, request.end, {call.node for call in request.calls})

    def _writes_in_doubt_that_were_read(self):
        found = {}
        for seen in self.sightings:
            if (author := self.author_of(seen)) and author.is_in_doubt:
                found[author, seen.key] = Sighting(
                    seen.key, seen.state, seen.value, author.start, math.inf, author, True
                )
        landed = dict.fromkeys(author for author, _ in found)
        return [*found.values(), *(each for author in landed for each in _conditions_met_by(author))]

    def traces_in(self, key, value):
        """The requests whose writes a value holds, each with how often; None for a part that nobody wrote."""
        if value is None:
            return []
        if not key.startswith("counter/") or not value.isdigit():
            return [(self.authors.get((key, value)), 1)]
        digits = enumerate(map(int, reversed(value)))
        return [(self.authors.get((key, 10**place)), times) for place, times in digits if times]

    @cached_property
    def heard(self):
        """Each change that an event told of, once, as a sighting that ends when it first arrived."""
        found = {}
        for stream in self.streams:
            for delivery in stream.deliveries:
                for change in delivery.changes:
                    identity = change.key, state_of(change), change.value
                    if self._may_be_lost(change, delivery.at):
                        continue
                    if identity not in found or delivery.at < found[identity].end:
                        found[identity] = Sighting(*identity, -math.inf, delivery.at, f"a {stream.kind}")
        return list(found.values())

    def _may_be_lost(self, change, heard_at):
        """Whether it may have been committed, and told of, before the backend went back in time."""
        until = max((it.end for it in self.history.rewinds if it.start < heard_at), default=None)
        if not until:
            return False
        authors = [author for author, _ in self.traces_in(change.key, change.value) if author]
        if (state := state_of(change)).deleted:
            authors = self._asked_to_delete(change.key, state, state)
        return any(call.error in IN_DOUBT and call.start < until for author in authors for call in author.calls)

    @cached_property
    def evidence(self):
        """By request, the sightings of its writes, in replies or in events."""
        found = defaultdict(list)
        for seen in (*self.sightings, *self.heard):
            for author, _ in self.traces_in(seen.key, seen.value):
                found[author].append(seen)
        return found

    @cached_property
    def last_read(self):
        number = self.history.last_reads.get(self.space)
        return next((request for request in self.requests if request.call.number == number), None)

    @cached_property
    def contents(self):
        outcomes = self.last_read.outcomes if self.last_read else ()
        return {step.key: result.value for step, result in outcomes if not result.error}

    def is_known_missing(self, request, step):
        """Whether the last read proves that this write never happened."""
        traces = self.traces_in(step.key, self.contents.get(step.key))
        return self.last_read and step.is_lasting and all(author is not request for author, _ in traces)

    @cached_property
    def commits(self):
        """By key and state, the times between which it was committed."""
        found = {}
        for key, timeline in list(self.timelines.items()):
            for state, sightings in timeline.by_state.items():
                writer = timeline.writer_of(state)
                found[key, state] = writer.start if writer else -math.inf, min(each.end for each in sightings)
        return found

    @cached_property
    def logged(self):
        """The commits that must have made an event."""
        return {(key, state): times for (key, state), times in self.commits.items() if not self.is_raised(state)}

    def earliest(self, change):
        """A time before which the change cannot have been committed."""
        starts = [author.start for author, _ in self.traces_in(change.key, change.value) if author]
        return max([*starts, self.commits.get((change.key, state_of(change)), (-math.inf,))[0]])


def _shown_to(request):
    for step, result in request.outcomes:
        if result.version:
            wrote = step.operation != "get" and not result.error
            state = State(result.version, wrote and step.operation == "delete")
            value = step.value if wrote and step.value else result.value
            yield Sighting(step.key, state, value, request.start, request.end, request, wrote)
    if request.succeeded:
        yield from _conditions_met_by(request)


def _conditions_met_by(request):
    for step in request.call.steps:
        if step.version:
            yield Sighting(step.key, State(step.version), None, request.start, request.end, request)
