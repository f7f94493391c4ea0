"""Removes what has outlived its use: expired items and replies, tombstones, and the marks of writers long gone."""

from contextlib import suppress

from ads.commit import layout
from ads.commit.instance import Instance
from ads.commit.writer import stamp_of
from ads.execute.job import Job, NoRoom
from ads.execute.lane import BATCH_KEYS
from ads.execute.lanes import Lanes
from ads.execute.ledger import Ledger
from ads.execute.overlay import Overlay
from ads.model.dataspaces import Definition
from plugdb import Commit, Conflict, Record

EXPIRE_ROWS = 1000


class Expire(Job[None]):
    """Goes through the lane like a request, so it shares commits and never conflicts with this node's writers."""

    def __init__(self, definition: Definition, due: list[tuple[bytes, Record]]) -> None:
        super().__init__("", definition, None, Ledger.of(definition))
        self._due = due
        self.stamp_keys = self.written_keys = [record.value for _, record in due]

    def run(self, overlay: Overlay, room: int, first: bool) -> None:
        if room <= 0:
            raise NoRoom
        for index_key, indexed in self._due:
            if overlay.weight >= room:
                break
            key, record = indexed.value, overlay.stored(indexed.value)
            if record and record.expires == indexed.stamp:
                if key.startswith(layout.REPLIES):
                    overlay.store(key, record, None, 0)
                else:
                    overlay.delete("expire", key, record)
            overlay.writes[index_key] = None


class Bury(Job[None]):
    """Deletes tombstones, and raises the floor over them in the same commit."""

    def __init__(self, definition: Definition, tombstones: list[bytes]) -> None:
        super().__init__("", definition, None, None)
        self._tombstones = tombstones
        self.stamp_keys = [*tombstones, layout.FLOOR]

    def run(self, overlay: Overlay, room: int, first: bool) -> None:
        overlay.weight = sum(2 * len(key) for key in self._tombstones)
        if overlay.weight > room and not first:
            raise NoRoom
        floor = max(stamp_of(overlay.stored(key)) for key in self.stamp_keys)
        overlay.writes.update(dict.fromkeys(self._tombstones))
        if floor:
            overlay.writes[layout.FLOOR] = Record(floor)


async def expire_some(lanes: Lanes, definition: Definition) -> int | None:
    """Returns the time at which there is more to do, if there ever is."""
    start, now = layout.EXPIRIES, layout.now_ms()
    space, stop = definition.id, layout.expiries_before(now + 1)
    due = await lanes.instance.scan(space, start, stop, reverse=False, limit=EXPIRE_ROWS, values=True)
    if due.rows:
        await lanes.writes.submit(Expire(definition, due.rows))
    following = await lanes.instance.scan(space, start, layout.successor(start), reverse=False, limit=1, values=False)
    return following.rows[0][1].stamp if following.rows else None


async def bury_some(lanes: Lanes, definition: Definition, start: bytes, before_ms: int) -> tuple[bytes | None, bool]:
    """Returns where to go on from, and whether it passed over a tombstone that is too young."""
    stop = layout.successor(layout.TOMBSTONES)
    page = await lanes.instance.scan(definition.id, start, stop, reverse=False, limit=BATCH_KEYS // 2, values=False)
    # A tombstone that is dated in the future counts as old, since the clock has stepped back.
    if old := [key for key, record in page.rows if not before_ms < record.expires <= layout.now_ms() + 1000]:
        await lanes.writes.submit(Bury(definition, old))
    return page.rows[-1][0] + b"\0" if page.more else None, len(old) < len(page.rows)


async def remove_old_marks(instance: Instance, space: str) -> None:
    async for rows in instance.pages(space, layout.WRITERS, values=False):
        if old := {key: record.stamp for key, record in rows if record.expires <= layout.now_ms()}:
            with suppress(Conflict):
                await instance.commit(space, Commit(old, dict.fromkeys(old)))
