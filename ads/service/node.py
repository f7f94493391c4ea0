"""One ADS process, apart from HTTP: puts its parts together, and starts and stops them."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path

from ads.admin import listings
from ads.admin.deploy import deployer
from ads.admin.deploy.recovery import Recovery
from ads.admin.installation import aftermath
from ads.admin.installation.custodians import Custodians, Loss
from ads.admin.installation.system_move import Leftovers
from ads.admin.startup import Startup
from ads.admin.transfer.janitor import Janitor
from ads.admin.transfer.move import Mover
from ads.automation.backfill import Reworks
from ads.automation.courier import Outbox, Post
from ads.automation.leader import Steward
from ads.automation.watch import Watches
from ads.catalog import policy
from ads.catalog.catalog import HEALTH_SECONDS, Catalog, Identities
from ads.catalog.feeds import Feeds
from ads.model.config import Config
from ads.model.rights import Caller
from ads.observe.audit import Audit
from ads.observe.tally import Tally
from ads.operations.engine import Engine
from ads.operations.lanes import AllLanes
from ads.operations.waiting import Waiting
from ads.protocol.parameters import Parameters, read_watch
from ads.protocol.responses import XmlEventRenderer, XmlRenderer
from ads.runtime.tasks import cancel_all
from ads.service.admin_calls import AdminCalls
from ads.service.admission import Scheduler
from ads.service.data_calls import DataCalls
from ads.storage.instance import Instance
from ads.storage.keyring import Keyring


class Node:
    def __init__(
        self, config: Config, data_dir: Path, admin_token: str, post: Post, shared_folder: Path | None = None
    ) -> None:
        self.limits = config.limits
        self.audit = Audit(data_dir)
        self._instances = [Instance(each, data_dir) for each in config.instances]
        self._catalog = Catalog(self._instances, config.system_instance, Keyring(config.master_keys), config.limits)
        self.tally = Tally(shared_folder, self._catalog.system.claims)
        self._custodians = Custodians(self._catalog, data_dir, self._on_loss, follows=config.follows_system)
        self._last_gaps: list[asyncio.Task[None]] = []
        self._recovery = Recovery(self._catalog)
        self._startup = Startup(self._catalog, config.dataspaces, self._custodians, self._recovery.at_start)
        lanes, feeds, identities = AllLanes(self._catalog), Feeds(self._catalog), Identities(self._catalog, admin_token)
        self._waiting, self._reworks = Waiting(self._catalog, identities, feeds), Reworks(lanes)
        engine = Engine(self._catalog, lanes, self._waiting, XmlRenderer(), config.limits)
        self._watches = Watches(self._catalog, identities, feeds, XmlEventRenderer())
        outbox = self._outbox = Outbox(self._catalog, feeds, XmlEventRenderer(), post, self.tally)
        self._stewards = {
            home: Steward(outbox, home, lanes, self._reworks, config.limits) for home in self._catalog.mirrors.values()
        }
        self._deployer = deployer.Deployer(self._catalog, self._reworks, data_dir, config.deploy_folder)
        self._lanes, self._feeds, scheduler = lanes, feeds, Scheduler(self._catalog, config.limits)
        self.request = DataCalls(self._catalog, identities, scheduler, engine, self.tally, config.limits).request
        self.admin_calls = AdminCalls(
            self._catalog, identities, self._reworks, self._deployer, self.tally, self.audit, config.limits
        )
        self.identify, self.identify_observer = identities.identify, identities.identify_observer

    async def start(self) -> None:
        self.audit.recover()
        await self._startup.begin()
        for home, steward in self._stewards.items():
            janitor = Janitor(self._catalog, home)
            mover = Mover(self._catalog, home, self._lanes, steward.end_deliveries_of)
            clearing = janitor.settle_handovers, janitor.clear_removed, Leftovers(self._catalog, home).clear
            steward.start(mover.run, *clearing, *self._recovery.duties_on(home))
        self._deployer.start()
        self._custodians.start()

    def _on_loss(self, loss: Loss) -> None:
        aftermath.report(loss, self.audit)
        gaps = asyncio.create_task(aftermath.send_last_gaps(loss, self._outbox, dict(self._catalog.system.services)))
        self._last_gaps = [task for task in (*self._last_gaps, gaps) if not task.done()]
        self._startup.repeat()

    async def stop(self) -> None:
        await self._startup.stop()
        await self._deployer.stop()
        await asyncio.gather(*(steward.stop() for steward in self._stewards.values()))
        await self._reworks.stop()
        await self._waiting.stop()
        await self._feeds.stop()
        await self._catalog.lease.release()
        await self._custodians.stop()
        await cancel_all(self._last_gaps)
        await asyncio.gather(*(instance.close() for instance in self._instances))
        self.audit.close()

    async def check_ready(self) -> None:
        await self._catalog.lease.renew()

    def watch(self, token: str, parameters: Parameters, last_id: str | None) -> AsyncGenerator[bytes, None]:
        """Server-sent events. Before the first, a Refusal says why there will be none."""
        return self._watches.stream(token, *read_watch(parameters, last_id))

    async def metrics(self, caller: Caller, wanted: list[str]) -> bytes:
        from ads.observe.metrics import Snapshot  # Most starts never need the library.

        policy.check_metrics(caller)
        health = await self._catalog.health(HEALTH_SECONDS)
        counts = await self.tally.of_all_workers()
        names = set(self._catalog.system.claims)
        quotas = await listings.quotas(self._catalog, health)
        return await asyncio.to_thread(lambda: Snapshot(counts, names, health, quotas, wanted).render())
