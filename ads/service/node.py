"""Assembles, starts and stops the parts of one ADS process, apart from HTTP."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from pathlib import Path

from ads.admin import listings
from ads.admin.deploy.deployer import Deployer
from ads.admin.deploy.rollouts import RollingOut
from ads.admin.deploy.spaces import Upload
from ads.admin.existence import Creation, Removal
from ads.admin.installation import aftermath
from ads.admin.installation.migration import LateMigration
from ads.admin.installation.store_checks import Loss, StoreCheckers
from ads.admin.installation.system_move import SystemMove
from ads.admin.procedures import Procedure
from ads.admin.startup import Startup
from ads.admin.transfer.handover import HandingOver, OrphanedCopy, Retirement
from ads.admin.transfer.move import Mover
from ads.automation.backfill import Backfills
from ads.automation.leader import Leader
from ads.automation.sender import Outbox, Post
from ads.automation.watch import watch
from ads.catalog import policy
from ads.catalog.catalog import HEALTH_SECONDS, Catalog
from ads.catalog.feeds import Feeds
from ads.catalog.mirror import Mirror
from ads.model.config import Config
from ads.model.rights import Caller
from ads.observe.audit import Audit
from ads.observe.tally import Tally
from ads.operations.executor import Engine
from ads.protocol.parameters import Parameters, read_watch
from ads.protocol.responses import measure
from ads.runtime.resources import ReplyMemory, Reservation
from ads.runtime.tasks import cancel_all
from ads.service.admin_calls import AdminCalls
from ads.service.data_calls import DataCalls
from ads.storage.instance import Instance
from ads.storage.keyring import Keyring

PROCEDURES: tuple[Callable[[Catalog, Mirror], Procedure], ...] = (
    Creation,
    Removal,
    HandingOver,
    OrphanedCopy,
    Retirement,
    RollingOut,
    Upload,
    SystemMove,
    LateMigration,
)


class Node:
    def __init__(
        self, config: Config, data_dir: Path, admin_token: str, post: Post, shared_folder: Path | None = None
    ) -> None:
        self.limits = config.limits
        self.audit = Audit(data_dir)
        self._instances = [Instance(each, data_dir) for each in config.instances]
        catalog = self._catalog = Catalog(
            self._instances, config.system_instance, Keyring(config.master_keys), config.limits, admin_token
        )
        self.identify, self.identify_observer = catalog.identify, catalog.identify_observer
        self.tally = Tally(shared_folder, catalog.system.claims, catalog.system.services)
        self._checkers = StoreCheckers(catalog, data_dir, self._on_loss, follows=config.follows_system)
        self._aftermath: list[asyncio.Task[None]] = []
        self._startup = Startup(catalog, config.dataspaces, self._checkers)
        self._feeds = Feeds(catalog)
        self._engine = Engine(catalog, self._feeds, measure)
        self._backfills = Backfills(self._engine)
        self._outbox = Outbox(catalog, self._feeds, post, self.tally)
        self._leaders = {
            home: Leader(self._outbox, home, self._engine, self._backfills) for home in catalog.mirrors.values()
        }
        self._deployer = Deployer(catalog, self._backfills, data_dir, config.deploy_folder)
        self.request = DataCalls(catalog, self._engine).request
        self.admin_calls = AdminCalls(catalog, self._backfills, self._deployer, self.audit)

    async def start(self) -> None:
        self.audit.recover()
        await self._startup.begin()
        for home, leader in self._leaders.items():
            mover = Mover(self._catalog, home, leader.end_deliveries_of)
            leader.start(mover.run, *(procedure(self._catalog, home).recover for procedure in PROCEDURES))
        self._deployer.start()
        self._checkers.start()

    def _on_loss(self, loss: Loss) -> None:
        aftermath.report(loss, self.audit)
        gaps = asyncio.create_task(aftermath.send_last_gaps(loss, self._outbox, dict(self._catalog.system.services)))
        torn = asyncio.create_task(aftermath.report_torn(loss, self._catalog, self.audit))
        self._aftermath = [task for task in (*self._aftermath, gaps, torn) if not task.done()]
        self._startup.repeat()

    async def stop(self) -> None:
        await self._startup.stop()
        await self._deployer.stop()
        await asyncio.gather(*(leader.stop() for leader in self._leaders.values()))
        await self._backfills.stop()
        await self._catalog.participants.stop()
        await self._engine.dispatchers.stop()
        await self._feeds.stop()
        await self._catalog.lease.release()
        await self._checkers.stop()
        await cancel_all(self._aftermath)
        await asyncio.gather(*(instance.close() for instance in self._instances))
        self.audit.close()

    async def check_ready(self) -> None:
        await self._catalog.lease.renew()

    def watch(
        self, token: str, parameters: Parameters, last_id: str | None, reservation: Reservation | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Yields server-sent events, or raises Refusal before the first one."""
        return watch(
            self._catalog,
            self._feeds,
            token,
            *read_watch(parameters, last_id),
            reservation or Reservation(ReplyMemory(self.limits)),
        )

    async def metrics(self, caller: Caller, wanted: list[str]) -> bytes:
        from ads.observe.metrics import (  # Most starts never need the library.
            FROM_BACKENDS,
            METRICS,
            OF_QUOTAS,
            Snapshot,
        )

        policy.check_metrics(caller)
        catalog, asked = self._catalog, set(wanted or METRICS)
        # A backend that hangs must not hold up the metrics that do not need it.
        health = await catalog.health(HEALTH_SECONDS) if asked & FROM_BACKENDS else {}
        quotas = await listings.quotas(catalog, health) if asked & OF_QUOTAS else []
        counts = await self.tally.of_all_workers() if asked - FROM_BACKENDS else []
        names = set(catalog.system.claims), set(catalog.system.services)
        return await asyncio.to_thread(lambda: Snapshot(counts, *names, health, quotas, asked).render())
