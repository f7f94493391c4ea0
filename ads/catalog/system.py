"""Holds the tables that an installation has only once: services, claims, packages and the like.

They live in the catalogue of the system instance, and follow it when `move-system` names another.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ads.catalog.mirror import Edit, Mirror, StoredT, Table
from ads.catalog.records import CUSTODY_KEY, ROLLOUT_KEY, Claim, Configured, Handover, Presence, Retired
from ads.model.deployments import Deployment, Loose, Package, Rollout
from ads.model.errors import Error, Refusal
from ads.model.services import Service
from ads.storage.instance import Instance
from ads.storage.writer import fresh_stamp
from plugdb import Conflict, Record

log = logging.getLogger(__name__)

CHANGED_KEY = b"system-changed"
"""Every commit to the system tables gives it a fresh stamp, which shows a move whether its copy is current."""
PROMOTION_SECONDS = 0.15
"""This outlasts a lease, so that no process still trusts the former system instance once the new one takes changes."""
LEAVING_SECONDS = 5
POLL_SECONDS = 0.05


class System:
    def __init__(self, mirrors: dict[str, Mirror], instance_id: str) -> None:
        self._mirrors = mirrors
        self.tables: dict[str, Table[Any]] = {}
        self.claims = self._table("claims", Claim)
        self.configured = self._table("configured", Configured)
        self.handovers = self._table("handovers", Handover)
        self.retired = self._table("retired", Retired)
        self.services = self._table("services", Service)
        self.presences = self._table("presences", Presence)
        self.packages = self._table("packages", Package)
        self.loose = self._table("loose", Loose)
        self.deployments = self._table("deployments", Deployment)
        self.rollouts = self._table("rollouts", Rollout)

        self.polled_at = -1.0
        """The tables hold all that was committed before this moment."""
        self._following = asyncio.Lock()
        self.home = mirrors[instance_id]
        self.home.feed(self)

    def _table(self, name: str, kind: type[StoredT]) -> Table[StoredT]:
        table = self.tables[name] = Table(self.commit, name, kind)
        return table

    @property
    def instance(self) -> Instance:
        return self.home.instance

    @property
    def installation(self) -> str:
        return self.home.custody.installation

    @property
    def rollout(self) -> Rollout:
        """Returns the rollout journal. It is never deleted, so its stamp shows whether a rollout has intervened."""
        return self.rollouts.get(ROLLOUT_KEY) or Rollout()

    async def refresh(self, since: float | None = None) -> None:
        for _ in range(2 * len(self._mirrors) + 1):
            home = self.home
            await home.refresh(since)
            if home is self.home and home.custody.is_system:
                return
            async with self._following:
                if home is self.home and not home.custody.is_system:
                    await self._follow(home)
        raise Refusal(Error.Unavailable, "no instance is the system instance; it is safe to retry")

    async def _follow(self, former: Mirror) -> None:
        if not (target := self._mirrors.get(former.custody.system_id)):
            message = f"the system instance is now {former.custody.system_id}, which is not in this node's config"
            raise Refusal(Error.Unavailable, message)
        handed_over = former.custody.handed_over
        await target.refresh()
        if handed_over and (arriving := target.custody).arriving == handed_over:
            await asyncio.sleep(PROMOTION_SECONDS)
            with suppress(Conflict):
                await target.store_custody(replace(arriving, system_id="", arriving=""))
        log.warning("the system instance is now %s; name it as system-instance in the config file", target.instance.id)
        former.feed(None)
        self.home = target
        target.feed(self)

    async def commit(self, *edits: Edit) -> None:
        """Commits all edits or raises Conflict. Records keep their stamps in a move, so it only causes a retry."""
        while True:
            if self.polled_at < 0 or not self.home.custody.is_system:
                await self.refresh()
            if self.home.custody.is_leaving:
                await self._wait_for_move()
                continue
            home, custody = self.home, self.home.custody
            try:
                return await home.commit(
                    *edits,
                    Edit(CUSTODY_KEY, custody.stamp, []),
                    unlogged={CHANGED_KEY: Record(fresh_stamp())},
                )
            except Conflict:
                await self.refresh()
                if self.home.custody == custody:
                    raise

    async def _wait_for_move(self) -> None:
        """Waits for a move and overrules a stalled one, which is safe because a move checks that nothing changed."""
        home, custody, give_up = self.home, self.home.custody, time.monotonic() + LEAVING_SECONDS
        while self.home.custody == custody and time.monotonic() < give_up:
            await asyncio.sleep(POLL_SECONDS)
            await self.refresh()
        if self.home.custody == custody:
            with suppress(Conflict):
                await home.store_custody(replace(custody, is_leaving=False))
        await self.refresh()
