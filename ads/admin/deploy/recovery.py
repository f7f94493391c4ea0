"""Settles the rollouts and uploads whose owners are gone: at start, and as the system instance's leader."""

from functools import partial

from ads.admin.deploy import rollouts, spaces
from ads.automation.election import Stillness
from ads.automation.leader import Duty
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Mirror
from ads.runtime.tasks import best_effort

ROUND_SECONDS = 0.25
START_SECONDS = 3
ROLLOUT_STALLED_SECONDS = 3
UPLOAD_STALLED_SECONDS = 15


class Recovery:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._rollout_stillness = Stillness()
        self._loose_stillness = Stillness()

    async def at_start(self) -> None:
        """What has to wait for an instance or for a move is left to the leader."""
        async with best_effort(START_SECONDS):
            await self._catalog.system.refresh()
            await self._settle()

    def duties_on(self, home: Mirror) -> list[Duty]:
        return [partial(self._while_system, home, duty) for duty in (self._settle_rollout, self._drop_loose_spaces)]

    async def _while_system(self, home: Mirror, duty: Duty) -> float:
        return await duty() if home is self._catalog.system.home else ROUND_SECONDS

    async def _settle_rollout(self) -> float:
        if self._rollout_stillness.seconds_at(self._catalog.system.rollout.revision) >= ROLLOUT_STALLED_SECONDS:
            await self._settle()
        return ROUND_SECONDS

    async def _settle(self) -> None:
        if (rollout := self._catalog.system.rollout).id:
            await (rollouts.finish if rollout.is_decided else rollouts.call_off)(self._catalog, rollout)

    async def _drop_loose_spaces(self) -> float:
        system = self._catalog.system
        for space, still in self._loose_stillness.seconds(system.loose.revisions()).items():
            if still >= UPLOAD_STALLED_SECONDS:
                await spaces.drop_if_loose(system, space)
        return ROUND_SECONDS
