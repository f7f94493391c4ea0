"""Has an instance's leader carry out the moves of its dataspaces, starting over until each is done."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from ads.admin.transfer import handover
from ads.admin.transfer.move import Attempt, Superseded
from ads.commit.writer import until_committed
from ads.execute.lanes import AllLanes
from ads.model.dataspaces import Definition, Move
from ads.model.errors import Refusal
from ads.resolve.catalog import Catalog
from ads.resolve.mirror import Mirror
from plugdb import Conflict

log = logging.getLogger(__name__)

ROUND_SECONDS = 0.1
RETRY_SECONDS = 1
AT_ONCE = 2


class Mover:
    def __init__(
        self, catalog: Catalog, home: Mirror, lanes: AllLanes, end_deliveries: Callable[[str], Awaitable[None]]
    ) -> None:
        self._catalog = catalog
        self._home = home
        self._lanes = lanes
        self._end_deliveries = end_deliveries

    async def run(self) -> float:
        """Until it is cancelled."""
        running: dict[str, asyncio.Task[None]] = {}
        turns, changes = asyncio.Semaphore(AT_ONCE), -1
        async with asyncio.TaskGroup() as group:
            while True:
                if changes != (changes := self._catalog.changes(self._home)) or running:
                    running = {key: task for key, task in running.items() if not task.done()}
                    for key, dataspace in self._catalog.active_on(self._home).items():
                        if dataspace.definition.move and key not in running:
                            running[key] = group.create_task(self._try(key, turns))
                await asyncio.sleep(ROUND_SECONDS)

    async def _try(self, key: str, turns: asyncio.Semaphore) -> None:
        try:
            await self._reopen(key)
            async with turns:
                await self._attempt(key)
        except Superseded:
            pass
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("a move from instance %s failed unexpectedly", self._home.instance.id)
            with suppress(Refusal, Conflict):
                await self._reopen(key)
                await self._note(key, error.message if isinstance(error, Refusal) else "see the service's log")
            await asyncio.sleep(RETRY_SECONDS)

    async def _attempt(self, key: str) -> None:
        await self._catalog.catch_up(self._home, 0)
        found = self._catalog.active_on(self._home).get(key)
        # Clearing rewrites whole tables, so a copy that began now would have to follow all of that.
        if found and (move := found.definition.move) and not move.handover and not found.definition.is_clearing:
            await Attempt(self._catalog, found, move, self._lanes.of(found).writes).run(self._end_deliveries)
            log.info("moved dataspace %s to instance %s", found.definition.full_name, move.instance_id)

    async def _reopen(self, key: str) -> None:
        """Ends a cut-over that was interrupted, one way or the other."""

        async def attempt() -> None:
            await self._home.refresh()
            if not (old := self._home.definitions.get(key)) or not old.move or not old.move.handover:
                return
            if not await handover.call_off(self._catalog, old.move.handover):
                await handover.finish(self._catalog, old.move.handover)
            elif self._catalog.is_claimed(self._home, old):
                # Past the fence, whether or not that was put up.
                await self._store(old, replace(old, move=Move(old.move.instance_id), generation=old.generation + 2))

        await until_committed(attempt)

    async def _note(self, key: str, message: str) -> None:
        await self._home.refresh()
        if (old := self._home.definitions.get(key)) and old.move and old.move.last_error != message:
            log.warning("the move of dataspace %s failed, and will start over: %s", old.full_name, message)
            await self._store(old, replace(old, move=replace(old.move, last_error=message)))

    async def _store(self, old: Definition, new: Definition) -> None:
        await self._home.definitions.replace(old.id, old, new)
