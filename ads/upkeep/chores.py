"""One dataspace's background work, and when it is due. One that nobody writes to costs no backend call."""

import time

from ads.commit import layout
from ads.events.deliveries import Deliveries
from ads.execute.lanes import Lanes
from ads.model.dataspaces import Definition
from ads.model.limits import MIB, Limits
from ads.upkeep import sweeper
from ads.upkeep.retention import Retention

NEVER = float("inf")
TOMBSTONE_SECONDS = 10
"""Burying raises the floor, which other nodes' new items conflict with, so it is not done all the time."""
RECHECK_SECONDS = 3600
HELD_SECONDS = 2
"""How soon trimming is tried again when a listener holds it back."""
FLOOD_BYTES = MIB
"""A log that has grown by this much is looked at again without waiting for the next round."""


class Chores:
    def __init__(self, definition: Definition, lanes: Lanes, limits: Limits) -> None:
        self.definition = definition
        self._lanes = lanes
        self.retention = Retention(
            lanes.instance, definition.id, limits.log_retention_seconds, limits.log_retention_bytes
        )
        self._grace_seconds = min(TOMBSTONE_SECONDS, limits.log_retention_seconds)
        self.is_written = True
        """Whether the log may have grown since it was measured."""
        self.most_log_bytes = NEVER
        """Set when the log must give way, until it has."""
        self.sheds_replies = False
        # Items expire by the system's clock. All other times are on the monotonic one, so a step cannot stall them.
        self.expire_at_ms = NEVER
        self.due_at = self._recheck_at = 0.0
        self._bury_at = NEVER
        self._bury_from: bytes | None = None

    async def do(self, deliveries: Deliveries | None) -> bool:
        """Does a bounded piece of whatever is due. Returns True if more should follow at once."""
        if time.monotonic() >= self._recheck_at:
            await sweeper.remove_old_marks(self._lanes.instance, self.definition.id)
            self._recheck_at = time.monotonic() + RECHECK_SECONDS
        is_flooded = self.is_written and await self._measure()
        await self.retention.trim(deliveries.safe_to_trim if deliveries else None, self.most_log_bytes)
        if self.retention.size <= self.most_log_bytes:
            self.most_log_bytes = NEVER
        if self.sheds_replies:
            self.sheds_replies = False
            await sweeper.shed_replies(self._lanes, self.definition)
        if self.expire_at_ms <= layout.now_ms():
            self.expire_at_ms = await sweeper.expire_some(self._lanes, self.definition) or NEVER
        await self._bury()

        now = time.monotonic()
        trim_at = self.retention.due_at if self.retention.due_at > now else now + HELD_SECONDS
        self.due_at = min(self._recheck_at, self._bury_at, trim_at)
        is_left = bool(self._bury_from) or self.most_log_bytes < NEVER or self.expire_at_ms <= layout.now_ms()
        return is_flooded or is_left

    async def _measure(self) -> bool:
        """Returns True if the log is growing fast."""
        before, self.is_written = self.retention.size, False
        try:
            has_more = await self.retention.measure()
        except BaseException:
            self.is_written = True
            raise
        self.expire_at_ms = 0  # What was written may expire sooner than anything before.
        self._bury_at = min(self._bury_at, time.monotonic() + self._grace_seconds)
        if is_flooded := has_more or self.retention.size - before >= FLOOD_BYTES:
            self.is_written = True
        return is_flooded

    async def _bury(self) -> None:
        if self._bury_at <= time.monotonic() and not self._bury_from:
            self._bury_from, self._bury_at = layout.TOMBSTONES, NEVER
        if self._bury_from:
            before = layout.now_ms() - round(self._grace_seconds * 1000)
            self._bury_from, any_left = await sweeper.bury_some(self._lanes, self.definition, self._bury_from, before)
            if any_left:
                self._bury_at = min(self._bury_at, time.monotonic() + self._grace_seconds)
