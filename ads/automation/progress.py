"""Tracks how far each of a dataspace's subscriptions has come. One record in the dataspace holds them all."""

from collections import Counter, defaultdict

import msgspec

from ads.automation.events import matching
from ads.catalog.catalog import Dataspace
from ads.model.dataspaces import Definition, Interest
from ads.model.limits import MIB
from ads.model.views import DeliveryView
from ads.runtime.pacing import paced
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.instance import Instance
from ads.storage.log import PAGE_BYTES, Offset
from plugdb import Commit, Conflict, Record, pack


class Progress(msgspec.Struct):
    offset: str = msgspec.field(name="place")
    """Every earlier change has been delivered, was of no interest, or is covered by a gap."""

    owes_gap: bool = False
    last_success_ms: int = 0
    last_error: str | None = None
    last_error_ms: int = 0


def for_subscriptions(definition: Definition, known: dict[str, Progress]) -> dict[str, Progress]:
    return {
        subscription.id: known.get(subscription.id) or Progress(subscription.since, subscription.begins_with_gap)
        for listener in definition.listeners.values()
        for subscription in listener.services.values()
    }


async def load(dataspace: Dataspace) -> dict[str, Progress]:
    (record,) = await dataspace.home.instance.read(dataspace.definition.id, [layout.DELIVERIES], values=True)
    stored = msgspec.msgpack.decode(record.value, type=dict[str, Progress]) if record else {}
    return for_subscriptions(dataspace.definition, stored)


def to_record(progress: dict[str, Progress]) -> Record:
    return Record(1, 0, pack(progress))


async def save(instance: Instance, space: str, progress: dict[str, Progress]) -> None:
    """Needs no writer token, because a save that is lost, late or repeated only makes deliveries repeat."""
    record = to_record(progress)
    while (epoch := await instance.stamps(space, layout.EPOCH))[layout.EPOCH]:
        try:
            return await instance.commit(space, Commit(epoch, {layout.DELIVERIES: record}))
        except Conflict:
            continue
    return None


COUNTED_BYTES = 32 * MIB
"""One call reads this much of the log. A longer backlog is reported as a lower bound."""
INTERESTS_PER_READ = 8
"""Matching a page against this many interests costs about as much as reading it."""


async def delivery_views(dataspace: Dataspace) -> dict[str, DeliveryView]:
    standing = await load(dataspace)
    by_offset: dict[str, dict[str, Interest]] = defaultdict(dict)
    for listener in dataspace.definition.listeners.values():
        for subscription in listener.services.values():
            by_offset[standing[subscription.id].offset][subscription.id] = listener.interest
    views, budget = {}, COUNTED_BYTES
    # The shortest backlogs come first, and leave what they do not need to the longer ones.
    for done, (offset, interests) in enumerate(sorted(by_offset.items(), reverse=True)):
        share = budget // (len(by_offset) - done)
        counts, is_exact, cost = Counter[Interest](), False, 0
        if share > 0:
            counts, is_exact, cost = await _count(dataspace, set(interests.values()), Offset.parse(offset), share)
        budget -= cost
        for key, interest in interests.items():
            each = standing[key]
            views[key] = DeliveryView(
                counts[interest], is_exact, each.last_success_ms, each.last_error, each.last_error_ms
            )
    return views


async def _count(
    dataspace: Dataspace, interests: set[Interest], offset: Offset, budget: int
) -> tuple[Counter[Interest], bool, int]:
    """Returns each interest's count of items after the offset, whether the counts are exact, and the budget used."""
    definition, cost = dataspace.definition, 0
    counts: Counter[Interest] = Counter()
    weight = 1 + len(interests) // INTERESTS_PER_READ
    consumer = Consumer(dataspace.home.instance, definition.id, offset)
    async for page in consumer.catch_up(min(PAGE_BYTES, budget // weight + 1)):
        for interest in interests:
            sizes = (len(matching(each, interest, definition.data_type)) for each in page.change_sets)
            counts[interest] += sum(await paced(definition.id, sizes))
        if (cost := cost + page.size * weight) >= budget and page.end < page.head:
            return counts, False, cost
    return counts, True, cost
