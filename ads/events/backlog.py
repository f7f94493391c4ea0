"""What get-listeners shows of each subscription."""

import asyncio
from collections import defaultdict

from ads.events import places, progress
from ads.events.interests import matching
from ads.events.stretches import read_stretch
from ads.model.dataspaces import Interest
from ads.model.limits import MIB
from ads.model.views import DeliveryView
from ads.resolve.catalog import Dataspace

COUNTED_BYTES = 32 * MIB
"""How much of the log one call reads. Beyond that a backlog is only "at least"."""


async def delivery_views(dataspace: Dataspace) -> dict[str, DeliveryView]:
    """By subscription id."""
    standing = await progress.load(dataspace)
    alike: dict[tuple[Interest, str], list[str]] = defaultdict(list)
    for listener in dataspace.definition.listeners.values():
        for subscription in listener.services.values():
            alike[listener.interest, standing[subscription.id].place].append(subscription.id)
    views = {}
    for (interest, place), ids in alike.items():
        count, is_exact = await _count(dataspace, interest, places.from_text(place), COUNTED_BYTES // len(alike))
        for key in ids:
            each = standing[key]
            views[key] = DeliveryView(count, is_exact, each.last_success_ms, each.last_error, each.last_error_ms)
    return views


async def _count(dataspace: Dataspace, interest: Interest, place: int, budget: int) -> tuple[int, bool]:
    definition, count = dataspace.definition, 0
    while budget > 0:
        stretch = await read_stretch(dataspace.home.instance, definition.id, place)
        count += sum(len(matching(part, interest, definition.data_type)) for part in stretch.parts)
        if stretch.is_last:
            return count, True
        place = stretch.trimmed_to or stretch.parts[-1].place
        budget -= stretch.size
        await asyncio.sleep(0)
    return count, False
