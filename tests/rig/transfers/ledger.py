"""Works out from the replies and the events which request wrote, and which saw, each version of each balance.

An *item* is a bank and a key. No item is ever deleted, so its versions count up from 1 with no holes.
"""

import math
from collections import defaultdict

from tests.rig.history import IN_DOUBT


class Request:
    """Holds a call with its repeats under one Idempotency-Key."""

    def __init__(self, calls):
        self.answers = sorted((call for call in calls if not call.error), key=lambda call: call.end)
        self.call = (self.answers or calls)[0]
        self.start = min(call.start for call in calls)
        self.end = self.call.end if self.answers else math.inf
        self.outcomes = list(zip(self.call.steps, self.call.results, strict=False))
        self.succeeded = bool(self.answers) and not any(result.error for result in self.call.results)
        self.is_in_doubt = not self.answers and any(call.error in IN_DOUBT for call in calls)
        self.writes = {item_of(step): step for step in self.call.steps if step.operation != "get"}

        self.written = defaultdict(set)
        """This has the versions that a reply or an event ascribes to it, by item."""
        self.events = []

    def __str__(self):
        return f"request {self.call.number}"


def item_of(step):
    return step.bank, step.key


class Ledger:
    def __init__(self, history):
        self.history, calls = history, defaultdict(list)
        for call in history.calls:
            calls[str(call.number)].append(call)
        by_actor = {actor: Request(each) for actor, each in calls.items()}
        self.requests = list(by_actor.values())

        self.writers, self.readers, self.balances = (defaultdict(lambda: defaultdict(set)) for _ in range(3))
        """Each has a set by item and version."""
        self.strays = []
        """These events name no request that writes their item."""

        for request in (each for each in self.requests if each.succeeded and not each.call.is_sum):
            for step, result in request.outcomes:
                self._note(request, item_of(step), result, is_write=step.operation != "get")
        for stream in history.streams:
            for change in changes_in(stream):
                item, request = (stream.space, change.key), by_actor.get(change.actor)
                if request and item in request.writes:
                    request.events.append(change)
                    self._note(request, item, change, is_write=True)
                else:
                    self.strays.append((item, change))

    def _note(self, request, item, seen, is_write):
        (self.writers if is_write else self.readers)[item][seen.version].add(request)
        self.balances[item][seen.version].update([int(seen.value)] if seen.value else [])
        if is_write:
            request.written[item].add(seen.version)

    def versions_of(self, item):
        return range(1, max(self.balances[item], default=0) + 1)

    def versions_during(self, request, item):
        """Gives the versions that the item can have had at some moment while the request was under way."""
        writers = self.writers[item].items()
        first = max((version for version, by in writers if any(it.end < request.start for it in by)), default=1)
        last = max((version for version, by in writers if any(it.start < request.end for it in by)), default=0)
        return range(first, last + 1)


def changes_in(stream):
    return [change for delivery in stream.deliveries for change in delivery.changes]
