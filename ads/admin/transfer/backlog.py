"""Carries over to a moved dataspace the events that its listeners have not had yet."""

from bisect import bisect_right
from operator import attrgetter

from msgspec import Raw, Struct

from ads.automation import progress
from ads.catalog.catalog import Dataspace
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.layout import StoredChangeSet
from ads.storage.log import PAGE_BYTES, Offset
from ads.storage.writer import Writer, until_committed
from plugdb import Record, pack


class Merged(Struct, gc=False):
    """Describes an entry of the new log, which is made of many change sets of the old one."""

    old_end: Offset
    position: int
    change_sets: int


class Backlog:
    def __init__(self, source: Dataspace, copy: Dataspace) -> None:
        self._instance, self._space = source.home.instance, source.definition.id
        self._epoch = copy.definition.epoch
        self._writer = Writer(copy.home.instance, copy.definition.id)
        self._merged: list[Merged] = []
        self._consumer: Consumer | None = None
        self._lost_through = Offset(0)

    async def carry(self, source: Dataspace) -> None:
        if not source.definition.listeners:
            return
        if not self._consumer:
            oldest = min(Offset.parse(each.offset) for each in (await progress.load(source)).values())
            self._consumer = Consumer(self._instance, self._space, oldest)
        async for page in self._consumer.catch_up():
            if page.is_gap:
                self._lost_through = page.end
            packed, size, end = list[Raw](), 0, page.end
            for each in page.change_sets:
                stored = StoredChangeSet(each.service, each.changes, each.time_ms, each.origin)
                data = layout.pack_within(stored, [stored], self._writer.instance.max_log_bytes)
                if packed and size + len(data) > PAGE_BYTES:
                    await self._append(packed, end)
                    packed, size = [], 0
                packed.append(Raw(data))
                size, end = size + len(data), each.end
            if packed:
                await self._append(packed, end)

    async def _append(self, packed: list[Raw], old_end: Offset) -> None:
        entry, space = pack([layout.now_ms(), packed]), self._writer.space
        await until_committed(lambda: self._writer.commit({layout.EPOCH: self._epoch}, {}, entry))
        self._merged.append(Merged(old_end, (await self._writer.instance.log_heads([space]))[space], len(packed)))

    async def progress_record(self, source: Dataspace) -> Record:
        standing, moved = await progress.load(source), dict[str, Offset]()
        for each in standing.values():
            old = Offset.parse(each.offset)
            if each.offset not in moved:
                moved[each.offset] = await self._new_offset(max(old, self._lost_through))
            each.offset, each.owes_gap = str(moved[each.offset]), each.owes_gap or old < self._lost_through
        return progress.to_record(standing)

    async def _new_offset(self, old: Offset) -> Offset:
        at = bisect_right(self._merged, old, key=attrgetter("old_end"))
        before = Offset(self._merged[at - 1].position if at else 0)
        if at == len(self._merged):
            return before
        merged, left = self._merged[at], 0
        async for page in Consumer(self._instance, self._space, old).catch_up():
            if page.is_gap:
                return before  # The old log has been trimmed since, but the new one has the whole entry.
            left += sum(each.end <= merged.old_end for each in page.change_sets)
            if page.end >= merged.old_end:
                break
        return Offset(merged.position, merged.change_sets - left) if 0 < left < merged.change_sets else before
