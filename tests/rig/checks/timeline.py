"""One key's states, in the order that their versions give, and the times at which they were seen."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple


class State(NamedTuple):
    """An item at a version, or the absence that deleting that version left."""

    version: float
    deleted: bool = False

    def __str__(self):
        return f"version {self.version}{' deleted' * self.deleted}"


NEVER_WRITTEN = State(0, deleted=True)
END_OF_TIME = State(math.inf)


@dataclass
class Sighting:
    """At some moment from `start` to `end`, the key was in this state."""

    key: str
    state: State
    value: str | None
    start: float
    end: float

    source: Any
    """A request or a stream."""

    wrote: bool = False

    def __str__(self):
        return f"{self.source} {'wrote' if self.wrote else 'saw'} {self.key} at {self.state}"


class Timeline:
    def __init__(self, sightings):
        self.sightings = sightings
        self.by_state = {}
        for each in sorted(sightings, key=attrgetter("state")):
            self.by_state.setdefault(each.state, []).append(each)
        self.states = list(self.by_state)
        by_end = sorted(sightings, key=attrgetter("end"))
        self._ends = [each.end for each in by_end]
        self._newest = list(accumulate(by_end, lambda one, other: max(one, other, key=attrgetter("state"))))
        by_start = sorted(sightings, key=attrgetter("start"))
        self._starts = [each.start for each in by_start]
        self._oldest = list(accumulate((each.state for each in reversed(by_start)), min))[::-1]

    def newest_before(self, moment):
        """Of the sightings that had ended by then."""
        count = bisect_left(self._ends, moment)
        return self._newest[count - 1] if count else None

    def bounds(self, start, end):
        """The oldest and the newest state that the key can have been in during that time."""
        before, later = self.newest_before(start), bisect_right(self._starts, end)
        oldest = before.state if before else NEVER_WRITTEN
        return oldest, self._oldest[later] if later < len(self._oldest) else END_OF_TIME

    def known_before(self, state):
        count = bisect_left(self.states, state)
        return self.states[count - 1] if count else NEVER_WRITTEN

    def known_within(self, oldest, newest):
        return self.states[bisect_left(self.states, oldest) : bisect_right(self.states, newest)]

    def writer_of(self, state):
        return next((each for each in self.by_state.get(state, ()) if each.wrote), None)
