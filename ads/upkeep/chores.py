"""When each of a dataspace's chores is due. One that nobody writes to has none, and costs no backend call."""

import time

from ads.commit import layout
from ads.events.deliveries import Deliveries
from ads.execute.lanes import Lanes
from ads.model.dataspaces import Definition
from ads.model.limits import Limits
from ads.resolve.catalog import Dataspace
from ads.upkeep import sweeper
from ads.upkeep.retention import Retention

TOMBSTONE_SECONDS = 10
"""Burying raises the floor, which other nodes' new items conflict with, so it is not done all the time."""
RECHECK_MS = 3_600_000
TURN_SECONDS = 0.5


class Chores:
    def __init__(self, lanes: Lanes, definition: Definition, limits: Limits) -> None:
        self.log_id = definition.log_id
        self._lanes = lanes
        self._retention = Retention(lanes.instance, definition.id, limits)
        self._grace_ms = round(min(TOMBSTONE_SECONDS, limits.log_retention_seconds) * 1000)
        self._head = 0
        self._recheck_at = 0
        self._expire_at: int | None = None
        self._bury_at: int | None = None
        self._bury_from: bytes | None = None

    async def do(self, dataspace: Dataspace, log_head: int, deliveries: Deliveries | None) -> bool:
        """Takes a turn at whatever is due. Returns True if some of that is left."""
        definition, now = dataspace.definition, layout.now_ms()
        if log_head != self._head or now >= self._recheck_at:
            if now >= self._recheck_at:
                await sweeper.remove_old_marks(self._lanes.instance, definition.id)
                self._recheck_at = now + RECHECK_MS
            await self._retention.measure(log_head)
            self._head, self._expire_at = log_head, now
            self._bury_at = self._bury_at or now + self._grace_ms
        if self._retention.is_due():
            await self._retention.trim(deliveries.safe_to_trim if deliveries else None)
        if self._bury_at and self._bury_at <= now and not self._bury_from:
            self._bury_from, self._bury_at = layout.TOMBSTONES, None

        turn_end = time.monotonic() + TURN_SECONDS
        while (expiring := self._expire_at and self._expire_at <= now) or self._bury_from:
            if time.monotonic() > turn_end:
                return True
            if expiring:
                self._expire_at = await sweeper.expire_some(self._lanes, definition)
            if self._bury_from:
                before = layout.now_ms() - self._grace_ms
                self._bury_from, any_left = await sweeper.bury_some(self._lanes, definition, self._bury_from, before)
                if any_left:
                    self._bury_at = self._bury_at or now + self._grace_ms
        return False
