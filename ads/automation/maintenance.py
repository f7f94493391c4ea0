"""Decides whose chores an instance's leader does next, and keeps the instance's logs within their budget."""

import asyncio
import time
from collections.abc import Mapping

from ads.automation import cleanup
from ads.automation.activity import Activity
from ads.automation.deliveries import Deliveries
from ads.automation.retention import LogBudget, Retention
from ads.catalog.catalog import Dataspace
from ads.catalog.mirror import Mirror
from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.model.limits import MIB, Limits
from ads.operations.lanes import AllLanes, Lanes
from ads.runtime.pacing import paced
from ads.storage import layout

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
            await cleanup.remove_old_marks(self._lanes.instance, self.definition.id)
            self._recheck_at = time.monotonic() + RECHECK_SECONDS
        is_flooded = self.is_written and await self._measure()
        await self.retention.trim(deliveries.safe_to_trim if deliveries else None, self.most_log_bytes)
        if self.retention.size <= self.most_log_bytes:
            self.most_log_bytes = NEVER
        if self.sheds_replies:
            self.sheds_replies = False
            await cleanup.shed_replies(self._lanes, self.definition)
        if self.expire_at_ms <= layout.now_ms():
            self.expire_at_ms = await cleanup.expire_some(self._lanes, self.definition) or NEVER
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
            self._bury_from, any_left = await cleanup.bury_some(self._lanes, self.definition, self._bury_from, before)
            if any_left:
                self._bury_at = min(self._bury_at, time.monotonic() + self._grace_seconds)


ROUND_SECONDS = 0.25
WORKERS = 8
"""So many dataspaces' chores run at once."""
ROOM_SECONDS = 2
"""How often the store is asked for its room while nothing is written."""
SHED_SECONDS = 5
CATALOG_LOG_SECONDS = 600
CATALOG_LOG_BYTES = 16 * MIB


class Maintenance:
    """It lasts for one term of a leader."""

    def __init__(self, home: Mirror, lanes: AllLanes, deliveries: Mapping[str, Deliveries], limits: Limits) -> None:
        self._instance = home.instance
        self._lanes = lanes
        self._deliveries = deliveries
        self._limits = limits
        self._activity = Activity(home)
        self._budget = LogBudget(home.instance)
        self._catalog_log = Retention(home.instance, layout.CATALOG, CATALOG_LOG_SECONDS, CATALOG_LOG_BYTES)
        self._chores: dict[str, Chores] = {}
        self._queue: dict[str, None] = {}
        self._routine: dict[str, None] = {}
        """Dataspaces with nothing urgent, such as all of them when a term begins. They wait for the queue."""
        self._running: set[str] = set()
        self._has_work = asyncio.Event()
        self._appended: dict[str, int] = {}
        """By space, what this process has logged since its chores last began."""
        self._log_bytes = 0
        self._room_due = self._shed_due = self._marks_due = 0.0

    async def follow(self, dataspaces: dict[str, Dataspace]) -> None:
        await paced(self._instance.id, map(self._follow_one, dataspaces.values()))
        for key in self._chores.keys() - dataspaces.keys():
            del self._chores[key]

    def _follow_one(self, dataspace: Dataspace) -> None:
        definition = dataspace.definition
        if (chores := self._chores.get(definition.id)) and chores.definition.log_id == definition.log_id:
            chores.definition = definition
        else:
            self._chores[definition.id] = Chores(definition, self._lanes.of(dataspace), self._limits)

    def note_append(self, space: str, size: int) -> None:
        size = self._appended[space] = self._appended.get(space, 0) + size
        if size >= FLOOD_BYTES:
            self._note_written(space)

    def _note_written(self, space: str) -> None:
        if chores := self._chores.get(space):
            chores.is_written = True
            self._enqueue(space)

    def _enqueue(self, space: str) -> None:
        self._queue[space] = None
        self._routine.pop(space, None)
        self._has_work.set()

    async def plan(self) -> float:
        """One round, which finds what is due."""
        heads, written = await self._activity.poll(self._chores)
        for space, head in heads.items():
            # Until a log has been measured, its head does not tell whether it has been written to lately.
            if (chores := self._chores.get(space)) and not chores.is_written and head != chores.retention.measured:
                written.add(space)
        # Writes to a dataspace that the catalogue has yet to show are not lost, as its chores begin with a full look.
        for space in written.union(self._appended):
            self._note_written(space)
        self._appended = {}
        now, now_ms = time.monotonic(), layout.now_ms()
        for space in [key for key, each in self._chores.items() if each.due_at <= now or each.expire_at_ms <= now_ms]:
            if self._chores[space].expire_at_ms <= now_ms:
                self._enqueue(space)
            elif space not in self._queue and space not in self._running:
                self._routine[space] = None
                self._has_work.set()
        if self._queue or self._running or self._budget.was_refused or now >= self._room_due:
            await self._check_room()
        return ROUND_SECONDS

    async def _check_room(self) -> None:
        self._room_due = time.monotonic() + ROOM_SECONDS
        self._log_bytes = sum([chores.retention.size for chores in self._chores.values()])
        await self._budget.update(self._log_bytes)
        self._share_budget()
        if self._budget.is_full and time.monotonic() >= self._shed_due:
            self._shed_due = time.monotonic() + SHED_SECONDS + len(self._chores) / 100
            for space, chores in self._chores.items():
                chores.sheds_replies, chores.due_at, self._routine[space] = True, 0, None
            self._has_work.set()

    def _share_budget(self) -> None:
        if self._log_bytes <= self._budget.bytes:
            return
        sizes = {space: chores.retention.size for space, chores in self._chores.items() if chores.retention.size}
        owners = {space: owner for space in sizes if (owner := self._chores[space].definition.owner)}
        for space, share in self._budget.shares(sizes, owners).items():
            self._chores[space].most_log_bytes, sizes[space] = share, share
            self._enqueue(space)
        self._log_bytes = sum(sizes.values())

    async def work(self) -> float:
        """Does one piece of one dataspace's chores. Several of these run side by side."""
        while not (space := self._next()):
            self._has_work.clear()
            await self._has_work.wait()
        self._running.add(space)
        try:
            if chores := self._chores.get(space):
                await self._do(space, chores)
        finally:
            self._running.remove(space)
        return 0

    def _next(self) -> str | None:
        # Routine work has a worker of its own, so that it is never starved.
        for queue in (
            (self._routine, self._queue) if len(self._running) == WORKERS - 1 else (self._queue, self._routine)
        ):
            if space := next((each for each in queue if each not in self._running), None):
                del queue[space]
                return space
        return None

    async def _do(self, space: str, chores: Chores) -> None:
        if self._appended.pop(space, 0):
            chores.is_written = True
        before = min(chores.retention.size, chores.most_log_bytes)
        try:
            if await chores.do(self._deliveries.get(space)):
                self._enqueue(space)
        except Exception as error:
            chores.due_at = time.monotonic() + ROUND_SECONDS
            if not isinstance(error, Refusal):
                raise
        self._log_bytes += int(min(chores.retention.size, chores.most_log_bytes) - before)
        self._share_budget()

    async def tend_catalog(self) -> float:
        """A node whose mirror is older than what is trimmed here just loads the catalogue again."""
        has_more = await self._catalog_log.measure()
        await self._catalog_log.trim(None, max(self._budget.bytes // 4, MIB))
        if time.monotonic() >= self._marks_due:
            await cleanup.remove_old_marks(self._instance, layout.CATALOG)
            self._marks_due = time.monotonic() + RECHECK_SECONDS
        return 0 if has_more else 4 * ROUND_SECONDS
