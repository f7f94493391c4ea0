"""While this process leads an instance, it delivers to the listeners of its dataspaces and does their chores."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ads.commit import layout
from ads.events.courier import Outbox
from ads.events.deliveries import Deliveries
from ads.events.feeds import CATALOG_AGE_SECONDS
from ads.execute.lanes import AllLanes
from ads.model.errors import Refusal
from ads.model.limits import Limits
from ads.resolve.catalog import Dataspace
from ads.resolve.mirror import Mirror
from ads.tasks import best_effort, cancel_all
from ads.upkeep import sweeper
from ads.upkeep.chores import Chores
from ads.upkeep.leadership import Leadership
from ads.upkeep.rework import Reworks

log = logging.getLogger(__name__)

ROUND_SECONDS = 0.5
ROUND_SECONDS_PER_DATASPACE = 0.003
CATALOG_LOG_SECONDS = 600
STOP_SECONDS = 2

Duty = Callable[[], Awaitable[float]]
"""Says how long to pause before its next turn."""


class Steward:
    def __init__(self, outbox: Outbox, home: Mirror, lanes: AllLanes, reworks: Reworks, limits: Limits) -> None:
        self._outbox = outbox
        self._home = home
        self._lanes = lanes
        self._reworks = reworks
        self._limits = limits
        self._leadership = Leadership(home.instance)
        self._task: asyncio.Task[None] | None = None
        self._deliveries: dict[str, Deliveries] = {}
        self._forget()

    def _forget(self) -> None:
        self._dataspaces: dict[str, Dataspace] = {}
        self._chores: dict[str, Chores] = {}
        self._changes = -1
        self._catalog_head, self._catalog_due = 0, 0.0

    def start(self, *further_duties: Duty) -> None:
        self._task = asyncio.create_task(self._run(self._follow_catalog, self._do_chores, *further_duties))

    async def stop(self) -> None:
        await cancel_all([self._task])
        async with best_effort(STOP_SECONDS):
            await self._end_deliveries(set(self._deliveries), save=True)
            await self._leadership.resign()

    async def _run(self, *duties: Duty) -> None:
        while True:
            term_end = await self._leadership.win()
            async with asyncio.TaskGroup() as group:
                jobs = [group.create_task(self._repeat(duty)) for duty in duties]
                await self._leadership.keep(term_end)
                for job in jobs:
                    job.cancel()
            await self._end_deliveries(set(self._deliveries), save=False)
            self._forget()

    async def _repeat(self, duty: Duty) -> None:
        while True:
            try:
                pause = await duty()
            except Exception as error:
                if not isinstance(error, Refusal):
                    log.exception("background work on instance %s failed unexpectedly", self._home.instance.id)
                pause = ROUND_SECONDS
            await asyncio.sleep(pause)

    async def _follow_catalog(self) -> float:
        catalog = self._outbox.catalog
        await catalog.catch_up(self._home, CATALOG_AGE_SECONDS)
        if self._changes != (changes := catalog.changes(self._home)):
            self._changes, self._dataspaces = changes, catalog.active_on(self._home)
            listened_to = {
                key: each
                for key, each in self._dataspaces.items()
                if each.definition.listeners and not each.definition.is_cutting_over
            }
            renewed = {
                key
                for key, deliveries in self._deliveries.items()
                if key in listened_to and listened_to[key].definition.log_id != deliveries.log_id
            }
            await self._end_deliveries(renewed, save=False)
            for key, dataspace in listened_to.items():
                if key in self._deliveries:
                    self._deliveries[key].follow(dataspace)
                else:
                    self._deliveries[key] = Deliveries(self._outbox, dataspace)
            await self._end_deliveries(self._deliveries.keys() - listened_to.keys(), save=True)
        return CATALOG_AGE_SECONDS

    async def end_deliveries_of(self, key: str) -> None:
        """For a cut-over, which needs to know how far they came."""
        await self._end_deliveries(self._deliveries.keys() & {key}, save=True)

    async def _end_deliveries(self, keys: set[str], *, save: bool) -> None:
        await asyncio.gather(*(self._deliveries.pop(key).stop(save=save) for key in keys))

    async def _do_chores(self) -> float:
        self._chores = {
            key: chores
            if (chores := self._chores.get(key)) and chores.log_id == dataspace.definition.log_id
            else Chores(self._lanes.of(dataspace), dataspace.definition, self._limits)
            for key, dataspace in self._dataspaces.items()
        }
        heads = await self._home.instance.log_heads([layout.CATALOG, *self._chores])
        unfinished = False
        for count, (key, chores) in enumerate(self._chores.items(), 1):
            if dataspace := self._dataspaces.get(key):
                if dataspace.definition.untidy_tables:
                    self._reworks.start(dataspace)
                with suppress(Refusal):
                    unfinished |= await chores.do(dataspace, heads[key], self._deliveries.get(key))
            if count % 50 == 0:
                await asyncio.sleep(0)
        await self._tend_catalog(heads[layout.CATALOG])
        return 0 if unfinished else ROUND_SECONDS + len(self._chores) * ROUND_SECONDS_PER_DATASPACE

    async def _tend_catalog(self, head: int) -> None:
        """A node whose mirror is older than what is trimmed here just loads the catalogue again."""
        if time.monotonic() >= self._catalog_due:
            if self._catalog_head:
                await self._home.instance.trim_log(layout.CATALOG, self._catalog_head)
            await sweeper.remove_old_marks(self._home.instance, layout.CATALOG)
            self._catalog_head, self._catalog_due = head, time.monotonic() + CATALOG_LOG_SECONDS
