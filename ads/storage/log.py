"""Reads the log as parts, one for each request."""

from collections.abc import Callable, Iterator
from itertools import chain

from msgspec import Struct

from ads.model.dataspaces import Interest
from ads.model.limits import MIB
from ads.runtime.pacing import paced
from ads.storage import places
from ads.storage.instance import Instance
from ads.storage.layout import Changes, decode_entry, keys_in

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

    passed_to: int | None = None
    """If none of it was wanted: the place after it."""


async def read_stretch(
    instance: Instance,
    space: str,
    place: int,
    budget: int = PAGE_BYTES,
    is_wanted: Callable[[list[bytes]], bool] | None = None,
) -> Stretch:
    """`is_wanted` is shown the keys first, and may spare the decoding."""
    after = places.last_whole_entry(place)
    page = await instance.read_log(space, after, budget=budget)
    if page.trimmed > after:
        return Stretch([], 0, places.after_entry(page.trimmed))
    is_last = not page.entries or page.entries[-1][0] >= page.head
    if is_wanted and page.entries:
        keys = await paced(space, (keys_in(data) for _, data in page.entries))
        if not is_wanted(list(chain.from_iterable(keys))):
            return Stretch([], 0, is_last=is_last, passed_to=places.after_entry(page.entries[-1][0]))
    parts = await paced(space, (part for entry in page.entries for part in _parts_of(*entry) if part.place > place))
    return Stretch(parts, sum(len(data) for _, data in page.entries), is_last=is_last)


def _parts_of(position: int, data: bytes) -> Iterator[Part]:
    entry = decode_entry(data)
    for count, changes in enumerate(entry.changes, 1):
        yield Part(places.after_part(position, count, len(entry.changes)), changes.time_ms or entry.time_ms, changes)
