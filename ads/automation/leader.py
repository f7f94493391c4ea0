"""While this process leads an instance, it delivers to the listeners of its dataspaces and maintains them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ads.automation import activity
from ads.automation.backfill import Backfills
from ads.automation.deliveries import Deliveries
from ads.automation.election import Election
from ads.automation.maintenance import WORKERS, Maintenance
from ads.automation.sender import Outbox
from ads.catalog.catalog import Dataspace
from ads.catalog.feeds import CATALOG_AGE_SECONDS
from ads.catalog.mirror import Mirror
from ads.model.errors import Refusal
from ads.operations.executor import Engine
from ads.runtime.tasks import best_effort, cancel_all
from ads.storage import layout

log = logging.getLogger(__name__)

FAILURE_PAUSE_SECONDS = 0.5
STOP_SECONDS = 2

Duty = Callable[[], Awaitable[float]]
"""A duty returns how many seconds to pause before it runs again."""


class Leader:
    def __init__(self, outbox: Outbox, home: Mirror, engine: Engine, backfills: Backfills) -> None:
        self._outbox, self._home, self._engine, self._backfills = outbox, home, engine, backfills
        self._election = Election(home.instance)
        self._tasks: list[asyncio.Task[None]] = []
        self._deliveries: dict[str, Deliveries] = {}
        self._maintenance: Maintenance | None = None
        self._to_backfill: list[Dataspace] = []
        self._changes = -1
        home.instance.on_flood = lambda space: self._maintenance.note_written(space) if self._maintenance else None

    def start(self, *further_duties: Duty) -> None:
        self._tasks = [asyncio.create_task(each) for each in (self._run(*further_duties), self._repeat(self._announce))]

    async def stop(self) -> None:
        await cancel_all(self._tasks)
        async with best_effort(STOP_SECONDS):
            await self._end_deliveries(set(self._deliveries), save=True)
            await self._election.resign()
            await activity.announce(self._home, self._take_written())

    async def _announce(self) -> float:
        if not self._maintenance:
            await activity.announce(self._home, self._take_written())
        return activity.ANNOUNCE_SECONDS

    def _take_written(self) -> set[str]:
        written = self._home.instance.appended.keys() - {activity.SPACE, layout.CATALOG}
        self._home.instance.appended.clear()
        return written

    async def _run(self, *further_duties: Duty) -> None:
        while True:
            term_end = await self._election.win()
            maintenance = self._maintenance = Maintenance(self._home, self._engine, self._deliveries)
            duties: list[Duty] = [
                partial(self._follow_catalog, maintenance),
                maintenance.plan,
                maintenance.maintain_catalog,
            ]
            async with asyncio.TaskGroup() as group:
                jobs = [
                    group.create_task(self._repeat(duty))
                    for duty in (*duties, *[maintenance.work] * WORKERS, *further_duties)
                ]
                await self._election.keep(term_end)
                for job in jobs:
                    job.cancel()
            self._maintenance, self._changes = None, -1
            await self._end_deliveries(set(self._deliveries), save=False)

    async def _repeat(self, duty: Duty) -> None:
        while True:
            try:
                pause = await duty()
            except Exception as error:
                if not isinstance(error, Refusal):
                    log.exception("background work on instance %s failed unexpectedly", self._home.instance.id)
                pause = FAILURE_PAUSE_SECONDS
            await asyncio.sleep(pause)

    async def _follow_catalog(self, maintenance: Maintenance) -> float:
        catalog = self._outbox.catalog
        await catalog.catch_up(self._home, CATALOG_AGE_SECONDS)
        if self._changes != (changes := catalog.changes(self._home)):
            self._changes, dataspaces = changes, catalog.active_on(self._home)
            self._to_backfill = [each for each in dataspaces.values() if each.definition.backfill_tables]
            listened_to = {
                key: each
                for key, each in dataspaces.items()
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
            await maintenance.follow(dataspaces)
        for dataspace in self._to_backfill:
            self._backfills.start(dataspace)
        return CATALOG_AGE_SECONDS

    async def end_deliveries_of(self, key: str) -> None:
        await self._end_deliveries(self._deliveries.keys() & {key}, save=True)

    async def _end_deliveries(self, keys: set[str], *, save: bool) -> None:
        await asyncio.gather(*(self._deliveries.pop(key).stop(save=save) for key in keys))
