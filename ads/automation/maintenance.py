"""Decides which dataspace an instance's leader maintains next, and keeps the instance's logs within their budget."""

import asyncio
import time
from collections.abc import Mapping

from ads.automation import cleanup
from ads.automation.activity import Activity
from ads.automation.deliveries import Deliveries
from ads.automation.retention import LogBudget, Retention
from ads.catalog.catalog import Dataspace
from ads.catalog.mirror import Mirror
from ads.model.errors import Refusal
from ads.model.limits import MIB, Limits
from ads.operations.executor import Engine, Queues
from ads.runtime.pacing import paced
from ads.storage import layout
from ads.storage.instance import FLOOD_BYTES

NEVER = float("inf")
TOMBSTONE_SECONDS = 10
"""Tombstones are collected only this often, since other nodes' new items conflict with a raised watermark."""
SWEEP_SECONDS = 1.5
"""This long after a write, the leader looks for transactions that their owners have left unsettled."""
RECHECK_SECONDS = 3600
TRIM_RETRY_SECONDS = 2


class DataspaceMaintainer:
    def __init__(self, dataspace: Dataspace, queues: Queues, limits: Limits) -> None:
        self.definition = definition = dataspace.definition
        self._home = dataspace.home
        self._queues = queues
        self.retention = Retention(
            queues.instance, definition.id, limits.log_retention_seconds, limits.log_retention_bytes
        )
        self._grace_seconds = min(TOMBSTONE_SECONDS, limits.log_retention_seconds)
        self.needs_measuring = True
        self.most_log_bytes = NEVER
        """This is finite while the log has to shrink to fit the instance's budget."""
        self.sheds_replies = False
        # Items expire by the system's clock. All other times are on the monotonic one, so a step cannot stall them.
        self.expire_at_ms = NEVER
        self.due_at = self._recheck_at = 0.0
        self._collect_at = self._sweep_at = NEVER
        self._collect_from: bytes | None = None

    async def do(self, deliveries: Deliveries | None) -> bool:
        """Does a bounded amount of the work that is due. Returns True if more should follow at once."""
        if time.monotonic() >= self._recheck_at:
            await cleanup.remove_old_tokens(self._queues.instance, self.definition.id)
            self._recheck_at = time.monotonic() + RECHECK_SECONDS
        is_flooded = self.needs_measuring and await self._measure()
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + SWEEP_SECONDS if await self._queues.participant.sweep() else NEVER
        await self.retention.trim(deliveries.safe_to_trim if deliveries else None, self.most_log_bytes)
        if self.retention.size <= self.most_log_bytes:
            self.most_log_bytes = NEVER
        if self.sheds_replies:
            self.sheds_replies = False
            await cleanup.shed_replies(self._queues, self.definition)
        if self.expire_at_ms <= layout.now_ms():
            await self._home.refresh()  # The leader's copy may be older than a call that set previous-values.
            current = self._home.definitions.get(self.definition.id) or self.definition
            self.expire_at_ms = await cleanup.expire_some(self._queues, current) or NEVER
        await self._collect_tombstones()

        now = time.monotonic()
        trim_at = self.retention.due_at if self.retention.due_at > now else now + TRIM_RETRY_SECONDS
        self.due_at = min(self._recheck_at, self._collect_at, self._sweep_at, trim_at)
        is_left = bool(self._collect_from) or self.most_log_bytes < NEVER or self.expire_at_ms <= layout.now_ms()
        return is_flooded or is_left

    async def _measure(self) -> bool:
        before, self.needs_measuring = self.retention.size, False
        try:
            has_more = await self.retention.measure()
        except BaseException:
            self.needs_measuring = True
            raise
        self.expire_at_ms = 0  # The new items may expire sooner than any earlier one.
        self._collect_at = min(self._collect_at, time.monotonic() + self._grace_seconds)
        self._sweep_at = min(self._sweep_at, time.monotonic() + SWEEP_SECONDS)
        if is_flooded := has_more or self.retention.size - before >= FLOOD_BYTES:
            self.needs_measuring = True
        return is_flooded

    async def _collect_tombstones(self) -> None:
        if self._collect_at <= time.monotonic() and not self._collect_from:
            self._collect_from, self._collect_at = layout.TOMBSTONES, NEVER
        if self._collect_from:
            before = layout.now_ms() - round(self._grace_seconds * 1000)
            self._collect_from, any_left = await cleanup.collect_tombstones(
                self._queues, self.definition, self._collect_from, before
            )
            if any_left:
                self._collect_at = min(self._collect_at, time.monotonic() + self._grace_seconds)


ROUND_SECONDS = 0.25
WORKERS = 8
IDLE_ROOM_CHECK_SECONDS = 2
SHED_SECONDS = 5
CATALOG_LOG_SECONDS = 600
CATALOG_LOG_BYTES = 16 * MIB


class Maintenance:
    def __init__(self, home: Mirror, engine: Engine, deliveries: Mapping[str, Deliveries]) -> None:
        self._instance = home.instance
        self._engine = engine
        self._deliveries = deliveries
        self._activity = Activity(home)
        self._budget = LogBudget(home.instance)
        self._catalog_log = Retention(home.instance, layout.CATALOG, CATALOG_LOG_SECONDS, CATALOG_LOG_BYTES)
        self._maintainers: dict[str, DataspaceMaintainer] = {}
        self._queue: dict[str, None] = {}
        self._routine: dict[str, None] = {}
        """These dataspaces have nothing urgent, as when a term begins, so they wait until `_queue` is empty."""
        self._running: set[str] = set()
        self._has_work = asyncio.Event()
        self._log_bytes = 0
        self._room_due = self._shed_due = self._tokens_due = 0.0

    async def follow(self, dataspaces: dict[str, Dataspace]) -> None:
        await paced(self._instance.id, map(self._follow_one, dataspaces.values()))
        for key in self._maintainers.keys() - dataspaces.keys():
            del self._maintainers[key]

    def _follow_one(self, dataspace: Dataspace) -> None:
        definition = dataspace.definition
        if (maintainer := self._maintainers.get(definition.id)) and maintainer.definition.log_id == definition.log_id:
            maintainer.definition = definition
        else:
            self._maintainers[definition.id] = DataspaceMaintainer(
                dataspace, self._engine.queues_of(dataspace), self._engine.catalog.limits
            )

    def note_written(self, space: str) -> None:
        if maintainer := self._maintainers.get(space):
            maintainer.needs_measuring = True
            self._enqueue(space)

    def _enqueue(self, space: str) -> None:
        self._queue[space] = None
        self._routine.pop(space, None)
        self._has_work.set()

    async def plan(self) -> float:
        heads, written = await self._activity.poll(self._maintainers)
        for space, head in heads.items():
            # Until a log has been measured, its head does not tell whether it has been written to lately.
            maintainer = self._maintainers.get(space)
            if maintainer and not maintainer.needs_measuring and head != maintainer.retention.measured:
                written.add(space)
        # A write to a dataspace that the mirror lacks is not missed, since a new maintainer checks everything.
        for space in written.union(self._instance.appended):
            self.note_written(space)
        self._instance.appended.clear()
        now, now_ms = time.monotonic(), layout.now_ms()
        due = [key for key, each in self._maintainers.items() if each.due_at <= now or each.expire_at_ms <= now_ms]
        for space in due:
            if self._maintainers[space].expire_at_ms <= now_ms:
                self._enqueue(space)
            elif space not in self._queue and space not in self._running:
                self._routine[space] = None
                self._has_work.set()
        if self._queue or self._running or self._budget.was_refused or now >= self._room_due:
            await self._check_room()
        return ROUND_SECONDS

    async def _check_room(self) -> None:
        self._room_due = time.monotonic() + IDLE_ROOM_CHECK_SECONDS
        self._log_bytes = sum([maintainer.retention.size for maintainer in self._maintainers.values()])
        await self._budget.update(self._log_bytes)
        self._share_budget()
        if self._budget.is_full and time.monotonic() >= self._shed_due:
            self._shed_due = time.monotonic() + SHED_SECONDS + len(self._maintainers) / 100
            for space, maintainer in self._maintainers.items():
                maintainer.sheds_replies, maintainer.due_at, self._routine[space] = True, 0, None
            self._has_work.set()

    def _share_budget(self) -> None:
        if self._log_bytes <= self._budget.bytes:
            return
        sizes = {space: each.retention.size for space, each in self._maintainers.items() if each.retention.size}
        owners = {space: owner for space in sizes if (owner := self._maintainers[space].definition.owner)}
        for space, share in self._budget.shares(sizes, owners).items():
            self._maintainers[space].most_log_bytes, sizes[space] = share, share
            self._enqueue(space)
        self._log_bytes = sum(sizes.values())

    async def work(self) -> float:
        while not (space := self._next()):
            self._has_work.clear()
            await self._has_work.wait()
        self._running.add(space)
        try:
            if maintainer := self._maintainers.get(space):
                await self._do(space, maintainer)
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

    async def _do(self, space: str, maintainer: DataspaceMaintainer) -> None:
        if self._instance.appended.pop(space, 0):
            maintainer.needs_measuring = True
        before = min(maintainer.retention.size, maintainer.most_log_bytes)
        try:
            if await maintainer.do(self._deliveries.get(space)):
                self._enqueue(space)
        except Exception as error:
            maintainer.due_at = time.monotonic() + ROUND_SECONDS
            if not isinstance(error, Refusal):
                raise
        self._log_bytes += int(min(maintainer.retention.size, maintainer.most_log_bytes) - before)
        self._share_budget()

    async def maintain_catalog(self) -> float:
        """Trims the catalogue's log. A node whose mirror is behind the trimmed part loads the catalogue again."""
        has_more = await self._catalog_log.measure()
        await self._catalog_log.trim(None, max(self._budget.bytes // 4, MIB))
        if time.monotonic() >= self._tokens_due:
            await cleanup.remove_old_tokens(self._instance, layout.CATALOG)
            self._tokens_due = time.monotonic() + RECHECK_SECONDS
        return 0 if has_more else 4 * ROUND_SECONDS
