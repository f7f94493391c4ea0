"""Carries over to a moved dataspace the events that its listeners have not had yet."""

from bisect import bisect_left
from operator import attrgetter

from msgspec import Raw, Struct

from ads.automation import progress
from ads.catalog.catalog import Dataspace
from ads.model.errors import Error, Refusal
from ads.storage import layout, places
from ads.storage.layout import Changes
from ads.storage.log import PAGE_BYTES, Part, read_stretch
from ads.storage.writer import Writer, until_committed
from plugdb import Record, pack


class Merged(Struct, gc=False):
    """An entry of the new log, made of many parts of the old."""

    old_place: int
    """Of its last part."""

    position: int
    parts: int


class Backlog:
    def __init__(self, source: Dataspace, copy: Dataspace) -> None:
        self._instance, self._space = source.home.instance, source.definition.id
        self._guard = copy.definition.generation
        self._writer = Writer(copy.home.instance, copy.definition.id)
        self._merged: list[Merged] = []
        self._place: int | None = None
        self._lost_through = 0

    async def carry(self, source: Dataspace) -> None:
        """Up to where the log stands."""
        if not source.definition.listeners:
            return
        if self._place is None:
            self._place = min(places.from_text(each.place) for each in (await progress.load(source)).values())
        head = places.after_entry((await self._instance.log_heads([self._space]))[self._space])
        while self._place < head:
            stretch = await read_stretch(self._instance, self._space, self._place)
            if stretch.trimmed_to:
                self._place = self._lost_through = stretch.trimmed_to
            elif not stretch.parts:
                raise Refusal(Error.Unavailable, f"the log of dataspace {source.definition.name} has lost entries")
            packed: list[Raw] = []
            size = 0
            for part in stretch.parts:
                data = pack(Changes(part.changes.service, part.changes.items, part.time_ms))
                if packed and size + len(data) > PAGE_BYTES:
                    await self._append(packed, self._place)
                    packed, size = [], 0
                packed.append(Raw(data))
                size, self._place = size + len(data), part.place
            if packed:
                await self._append(packed, self._place)

    async def _append(self, packed: list[Raw], old_place: int) -> None:
        entry, space = pack([layout.now_ms(), packed]), self._writer.space
        await until_committed(lambda: self._writer.commit({layout.GUARD: self._guard}, {}, entry))
        self._merged.append(Merged(old_place, (await self._writer.instance.log_heads([space]))[space], len(packed)))

    async def progress_record(self, source: Dataspace) -> Record:
        """How far each subscription has come, in the new log."""
        standing = await progress.load(source)
        found: dict[str, tuple[int, bool]] = {}
        for each in standing.values():
            if each.place not in found:
                found[each.place] = await self._new_place(places.from_text(each.place))
            place, has_lost = found[each.place]
            each.place, each.owes_gap = places.to_text(place), each.owes_gap or has_lost
        return progress.to_record(standing)

    async def _new_place(self, place: int) -> tuple[int, bool]:
        """And whether events before it were lost."""
        has_lost, place = place < self._lost_through, max(place, self._lost_through)
        if (at := bisect_left(self._merged, place + 1, key=attrgetter("old_place"))) == len(self._merged):
            return places.after_entry(self._merged[-1].position if self._merged else 0), has_lost
        merged = self._merged[at]
        left: list[Part] = []
        while place < merged.old_place:
            stretch = await read_stretch(self._instance, self._space, place)
            if stretch.trimmed_to:
                left = []  # The old log has passed its limit since, but the new one has the whole entry.
                break
            left += [part for part in stretch.parts if part.place <= merged.old_place]
            place = stretch.parts[-1].place
        if not 0 < len(left) < merged.parts:
            return places.after_entry(self._merged[at - 1].position if at else 0), has_lost
        return places.after_part(merged.position, merged.parts - len(left), merged.parts), has_lost
