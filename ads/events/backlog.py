"""What get-listeners shows of each subscription."""

from collections import Counter, defaultdict

from ads.events import places, progress
from ads.events.interests import matching
from ads.events.stretches import PAGE_BYTES, read_stretch
from ads.model.dataspaces import Interest
from ads.model.limits import MIB
from ads.model.views import DeliveryView
from ads.pacing import paced
from ads.resolve.catalog import Dataspace

COUNTED_BYTES = 32 * MIB
"""How much of the log one call reads. Beyond that a backlog is only "at least"."""
INTERESTS_PER_READ = 8
"""Matching a page against so many interests costs about as much as reading it."""


async def delivery_views(dataspace: Dataspace) -> dict[str, DeliveryView]:
    """By subscription id."""
    standing = await progress.load(dataspace)
    by_place: dict[str, dict[str, Interest]] = defaultdict(dict)
    for listener in dataspace.definition.listeners.values():
        for subscription in listener.services.values():
            by_place[standing[subscription.id].place][subscription.id] = listener.interest
    views, budget = {}, COUNTED_BYTES
    # The shortest backlogs come first, and leave what they do not need to the longer ones.
    for done, (place, interests) in enumerate(sorted(by_place.items(), reverse=True)):
        share = budget // (len(by_place) - done)
        counts, is_exact, cost = await _count(dataspace, set(interests.values()), places.from_text(place), share)
        budget -= cost
        for key, interest in interests.items():
            each = standing[key]
            views[key] = DeliveryView(
                counts[interest], is_exact, each.last_success_ms, each.last_error, each.last_error_ms
            )
    return views


async def _count(
    dataspace: Dataspace, interests: set[Interest], place: int, budget: int
) -> tuple[Counter[Interest], bool, int]:
    """The items after the place for each interest, whether those are all, and how much of the budget it took."""
    definition, cost = dataspace.definition, 0
    counts: Counter[Interest] = Counter()
    weight = 1 + len(interests) // INTERESTS_PER_READ
    while cost < budget:
        page_bytes = min(PAGE_BYTES, (budget - cost) // weight + 1)
        stretch = await read_stretch(dataspace.home.instance, definition.id, place, page_bytes)
        for interest in interests:
            sizes = (len(matching(part, interest, definition.data_type)) for part in stretch.parts)
            counts[interest] += sum(await paced(definition.id, sizes))
        cost += stretch.size * weight
        if stretch.is_last:
            return counts, True, cost
        place = stretch.trimmed_to or stretch.parts[-1].place
    return counts, False, cost
