"""Finds the primary among the URL's hosts, and follows it through restarts and failovers.

Every host is checked once a second. A promotion is thus noticed on the promoted host, whether the old primary
has died, hangs or still answers.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

from plugdb import BackendError, Misconfigured, Unavailable
from plugdb.plugins.postgresql.pool import Pool
from plugdb.plugins.postgresql.sessions import PostgreSQLSettings, Session, Status, hosts_of, not_durable
from plugdb.plugins.postgresql.timelines import Timelines

POLL_EVERY_SECONDS = 1

STRAGGLER_SECONDS = 1
"""A poll waits this long for the slowest host, which might be on a newer timeline than those that answered."""


class PrimaryFinder:
    def __init__(
        self,
        settings: PostgreSQLSettings,
        data_dir: Path,
        on_chosen: Callable[[Status], None],
        on_doubt: Callable[[str], None],
    ) -> None:
        """`on_chosen` gets the primary's status after each poll, and before any call is sent to a new primary."""
        hosts = hosts_of(settings.url)
        self.pool: Pool | None = None
        """This is the primary's pool, if there is a primary that may be used."""
        self._settings = settings
        self._on_chosen = on_chosen
        self._pools = [Pool(host, settings, self._on_change, on_doubt) for host in hosts]
        self._timelines = Timelines([host.name for host in hosts], data_dir)
        self._last_chosen: Status | None = None
        self._replaced: Status | None = None
        self._monitor = asyncio.create_task(self._keep_polling())

    async def close(self) -> None:
        self.pool = None
        pools, self._pools = self._pools, []
        self._monitor.cancel()
        await asyncio.gather(self._monitor, *(pool.close() for pool in pools), return_exceptions=True)

    async def acquire(self) -> tuple[Pool, Session]:
        while True:
            while not (pool := self.pool):
                if await self._poll() and not self.pool:
                    raise self.problem()
            if session := await pool.acquire():
                return pool, session

    def problem(self) -> BackendError:
        """Explain, host by host, why no session is available."""
        if self.pool:
            return Unavailable(str(self.pool.failure or "no connection came free in time"))
        found = [(pool, self._why_unusable(pool)) for pool in self._pools]
        text = "; ".join(f"{pool.host.name or 'PostgreSQL'}: {why or 'not chosen yet'}" for pool, why in found)
        possible = [why for pool, why in found if not (pool.status and pool.status.is_standby)]
        is_misconfigured = possible and all(isinstance(why, Misconfigured) for why in possible)
        return Misconfigured(text) if is_misconfigured else Unavailable(text or "the backend is closed")

    def _on_change(self, pool: Pool) -> None:
        if pool is self.pool:
            self.pool = None

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_EVERY_SECONDS)
            if not self.pool:
                # A host's name may have come to lead to another server, which only a new connection would reach.
                for pool in self._pools:
                    if pool.status and self._why_unusable(pool):
                        pool.disconnect()
            await self._poll()

    async def _poll(self) -> bool:
        """Check the hosts and choose among them. Say whether every check came to an end."""
        if not (checks := [pool.check() for pool in self._pools]):
            return True
        _, pending = await asyncio.wait(checks, timeout=min(STRAGGLER_SECONDS, self._settings.timeout))
        self._timelines.record({pool.host.name: pool.status for pool in self._pools if pool.status})
        fit = [pool for pool in self._pools if not self._why_unusable(pool)]
        if self.pool not in fit:
            if self.pool:
                self.pool.disconnect()
            self.pool = fit[0] if fit else None
        if self.pool and (status := self.pool.status):
            last, self._last_chosen = self._last_chosen, status
            if last and last.system == status.system and last.timeline < status.timeline:
                self._replaced = last
            self._on_chosen(status)
        return not pending

    def _why_unusable(self, pool: Pool) -> BackendError | None:
        if not (status := pool.status):
            return pool.failure or Unavailable("no answer in time")
        if status.is_standby:
            return Unavailable("it is a standby, and ADS needs the primary")
        if ahead := self._timelines.host_ahead_of(status):
            return Unavailable(
                f"it is a former primary, as {ahead} was seen on a newer timeline; if it is meant to be the primary, "
                f"make {ahead} its standby or take that host out of the url"
            )
        if self._replaced and self._replaced.incarnation == status.incarnation:
            return Unavailable("it is a former primary; if it is meant to be the primary, restart it")
        if status.risk and self._settings.durable:
            return Misconfigured(not_durable(status.risk))
        return None
