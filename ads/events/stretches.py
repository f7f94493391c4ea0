"""Reads the log as parts, one for each request."""

from msgspec import Struct

from ads.commit.changes import Changes, decode_entry
from ads.commit.instance import Instance
from ads.events import places
from ads.model.dataspaces import Interest
from ads.model.limits import MIB

PAGE_BYTES = MIB // 2


class Part(Struct, gc=False):
    place: int
    time_ms: int
    changes: Changes

    rendered: dict[Interest, bytes] = {}
    """Shared by all who have the same interest."""


class Stretch(Struct):
    parts: list[Part]
    size: int

    trimmed_to: int | None = None
    """If the log no longer goes back far enough: the place from which it is whole."""

    is_last: bool = False


async def read_stretch(instance: Instance, space: str, place: int, budget: int = PAGE_BYTES) -> Stretch:
    after = places.last_whole_entry(place)
    page = await instance.read_log(space, after, budget=budget)
    if page.trimmed > after:
        return Stretch([], 0, places.after_entry(page.trimmed))
    parts = []
    for position, data in page.entries:
        entry = decode_entry(data)
        for count, changes in enumerate(entry.changes, 1):
            if (here := places.after_part(position, count, len(entry.changes))) > place:
                parts.append(Part(here, changes.time_ms or entry.time_ms, changes))
    is_last = not page.entries or page.entries[-1][0] >= page.head
    return Stretch(parts, sum(len(data) for _, data in page.entries), is_last=is_last)
