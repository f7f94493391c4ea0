"""Removes what has outlived its use: expired items and replies, tombstones, and the marks of writers long gone."""

import time
from collections import Counter
from collections.abc import Sized
from contextlib import suppress

from ads.model.dataspaces import Definition
from ads.model.limits import IDEMPOTENCY_MS, KIB, MIB
from ads.operations.job import Job, NoRoom
from ads.operations.lane import BATCH_KEYS
from ads.operations.lanes import Lanes
from ads.operations.ledger import Ledger
from ads.operations.overlay import Overlay
from ads.operations.stored_replies import KEY_BYTES, SHORT_LIFE_MS, decode_reply
from ads.runtime.pacing import next_turn
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.writer import stamp_of
from plugdb import Commit, Conflict, Record, pack

EXPIRE_ROWS = 1000
FEW_ROWS = 100

SPARED_REPLY_BYTES = 4 * MIB
"""So much of each service's replies in a dataspace is left alone even when the instance is full."""
LARGE_REPLY_BYTES = KIB
SHED_SECONDS = 1


class Expire(Job[None]):
    """Goes through the lane like a request, so it shares commits and never conflicts with this node's writers."""

    def __init__(self, definition: Definition, due: list[tuple[bytes, Record]]) -> None:
        super().__init__("", definition, None, Ledger.of(definition))
        self._due = due
        self.stamp_keys = self.written_keys = [record.value for _, record in due if type(record.value) is bytes]

    def run(self, overlay: Overlay, room: int, first: bool) -> None:
        if room <= 0:
            raise NoRoom
        for index_key, indexed in self._due:
            if overlay.weight >= room:
                break
            key = indexed.value
            # If the entry is damaged, its item stays stored, but it still reads as absent.
            record = overlay.stored(key) if type(key) is bytes else None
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


class Shed(Job[None]):
    """Replaces stored replies by smaller values, or deletes them."""

    def __init__(self, definition: Definition, replies: list[tuple[bytes, int, bytes | None]]) -> None:
        """Each of `replies` is a key, the stamp that was read, and the new value."""
        super().__init__("", definition, None, None)
        self._replies = replies
        self.stamp_keys = [key for key, _, _ in replies]

    def run(self, overlay: Overlay, room: int, first: bool) -> None:
        if room <= 0:
            raise NoRoom
        for key, stamp, value in self._replies:
            if (old := overlay.stored(key)) and old.stamp == stamp and overlay.weight < room:
                overlay.store(key, old, Record(stamp, old.expires, value) if value else None, len(value or b""))


async def shed_replies(lanes: Lanes, definition: Definition) -> None:
    """Makes room in a full instance. A large reply keeps its key, so its request still cannot run twice."""
    used: Counter[str] = Counter()
    give_up = time.monotonic() + SHED_SECONDS
    async for rows in lanes.instance.pages(definition.id, layout.REPLIES, values=True):
        await _take_turn(rows)
        shed: list[tuple[bytes, int, bytes | None]] = []
        for key, record in rows:
            if type(record.value) is not bytes:  # It is damaged.
                continue
            reply = decode_reply(record.value)
            used[reply.service] += KEY_BYTES + len(record.value)
            if used[reply.service] <= SPARED_REPLY_BYTES:
                continue
            if len(record.value) > LARGE_REPLY_BYTES and reply.results is not None:
                reply.results = None
                shed.append((key, record.stamp, pack(reply)))
            elif reply.results and SHORT_LIFE_MS < record.expires - layout.now_ms() < IDEMPOTENCY_MS - SHORT_LIFE_MS:
                shed.append((key, record.stamp, None))
        if shed:
            await lanes.writes.submit(Shed(definition, shed))
            if time.monotonic() > give_up:
                return


async def _take_turn(rows: Sized) -> None:
    if len(rows) > FEW_ROWS:
        await next_turn()


async def expire_some(lanes: Lanes, definition: Definition) -> int | None:
    """Returns the time at which there is more to do, if there ever is."""
    start, now = layout.EXPIRIES, layout.now_ms()
    space, stop = definition.id, layout.expiries_before(now + 1)
    due = await lanes.instance.scan(space, start, stop, reverse=False, limit=EXPIRE_ROWS, values=True)
    if due.rows:
        await _take_turn(due.rows)
        await lanes.writes.submit(Expire(definition, due.rows))
    following = await lanes.instance.scan(space, start, layout.successor(start), reverse=False, limit=1, values=False)
    return following.rows[0][1].stamp if following.rows else None


async def bury_some(lanes: Lanes, definition: Definition, start: bytes, before_ms: int) -> tuple[bytes | None, bool]:
    """Returns where to go on from, and whether it passed over a tombstone that is too young."""
    stop = layout.successor(layout.TOMBSTONES)
    page = await lanes.instance.scan(definition.id, start, stop, reverse=False, limit=BATCH_KEYS // 2, values=False)
    # A tombstone that is dated in the future counts as old, since the clock has stepped back.
    if old := [key for key, record in page.rows if not before_ms < record.expires <= layout.now_ms() + 1000]:
        await _take_turn(old)
        await lanes.writes.submit(Bury(definition, old))
    return page.rows[-1][0] + b"\0" if page.more else None, len(old) < len(page.rows)


async def remove_old_marks(instance: Instance, space: str) -> None:
    async for rows in instance.pages(space, layout.WRITERS, values=False):
        if old := {key: record.stamp for key, record in rows if record.expires <= layout.now_ms()}:
            with suppress(Conflict):
                await instance.commit(space, Commit(old, dict.fromkeys(old)))
