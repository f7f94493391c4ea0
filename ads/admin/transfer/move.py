"""Moves a dataspace: it copies it while it is in use, fences it, copies the rest, and hands over."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ads.admin.transfer import handover
from ads.admin.transfer.backlog import Backlog
from ads.admin.transfer.snapshot import Loader, Portion, Snapshot
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Mirror
from ads.model.dataspaces import Definition, Move
from ads.model.errors import Error, Refusal
from ads.storage import layout
from ads.storage.writer import Writer, until_committed
from plugdb import Conflict, Record

CAUGHT_UP_SECONDS = 0.2
"""The cut-over begins once catching up takes less than this, so that writers pause for about as long."""
SLOWEST_BRAKE_SECONDS = 0.5


class Superseded(Exception):
    """The move was called off or sent elsewhere, or the schema has changed."""


class Attempt:
    def __init__(self, catalog: Catalog, source: Dataspace, move: Move) -> None:
        self._catalog = catalog
        self._home, self._began_as = source.home, source.definition
        self._move = move
        self._participant = catalog.participant(source)
        self._snapshot = Snapshot(source)

    async def run(self, end_deliveries: Callable[[str], Awaitable[None]]) -> None:
        target, old = self._catalog.home_named(self._move.instance_id), self._began_as
        try:
            async with handover.staging(self._catalog, moves=old.id) as staged:
                self._staged, copy = staged, await staged.add(target, old, replaces=old.id)
                self._loader, backlog = Loader(self._catalog, copy), Backlog(self._current(), copy)
                await self._load(self._snapshot.scan())
                await self._settle_transactions()  # If that cannot be done, it is better found before the fence.
                await self._catch_up(backlog)
                self._participant.brake_seconds = 0
                final = await until_committed(self._freeze_definition)
                await end_deliveries(old.id)
                await self._cut_over(final, copy, backlog)
        finally:
            self._participant.brake_seconds = 0

    def _current(self) -> Dataspace:
        now = self._home.definitions.get(self._began_as.id)
        if not now or not now.move or now.state != "active" or now.epoch != self._began_as.epoch:
            raise Superseded
        if now.move.instance_id != self._move.instance_id or now.move.handover not in (None, self._staged.id):
            raise Superseded
        return Dataspace(now, self._home)

    async def _load(self, portions: AsyncIterator[Portion]) -> None:
        scanned_at = time.monotonic()
        async for portion in portions:
            self._current()
            await self._loader.load(portion)
            if portion.is_new:
                self._staged.items_copied += len(portion.rows)
                scanned_at = time.monotonic()
            elif time.monotonic() - scanned_at > 10 * CAUGHT_UP_SECONDS:
                self._brake()
                scanned_at = time.monotonic()

    def _brake(self) -> None:
        """Slows down the writers, because they are outrunning the copy."""
        self._participant.brake_seconds = min(2 * self._participant.brake_seconds + 0.005, SLOWEST_BRAKE_SECONDS)

    async def _catch_up(self, backlog: Backlog) -> None:
        before = float("inf")
        while True:
            started = time.monotonic()
            await backlog.carry(self._current())
            await self._load(self._snapshot.changes())
            if (took := time.monotonic() - started) < CAUGHT_UP_SECONDS + self._participant.brake_seconds:
                return
            if took > before / 2:
                self._brake()
            before = took

    async def _cut_over(self, final: Definition, copy: Dataspace, backlog: Backlog) -> None:
        source = Dataspace(final, self._home)
        await until_committed(partial(self._fence, Writer(self._home.instance, final.id)))
        await self._settle_transactions()
        await self._load(self._snapshot.changes())
        await backlog.carry(source)
        await self._snapshot.check_epoch(final.epoch + 1)
        if self._snapshot.watermark:
            await self._loader.put(layout.WATERMARK, Record(self._snapshot.watermark))
        if final.listeners:
            await self._loader.put(layout.DELIVERIES, await backlog.progress_record(source))
        await until_committed(partial(self._define, copy, final))
        await self._staged.decide()

    async def _settle_transactions(self) -> None:
        """The copy gets neither intents nor decisions, so none may be left that is still needed."""
        await self._participant.drain()
        await self._participant.finish_decisions()

    async def _freeze_definition(self) -> Definition:
        await self._home.refresh()
        old = self._current().definition
        frozen = replace(old, move=Move(self._move.instance_id, handover=self._staged.id))
        return await self._home.definitions.replace(old.id, old, frozen)

    async def _fence(self, writer: Writer) -> None:
        """Stores an epoch that no definition has, so that from here on every request waits."""
        epoch = await writer.instance.stamps(writer.space, layout.EPOCH)
        if not 0 < epoch[layout.EPOCH] <= self._began_as.epoch:
            raise Superseded
        await writer.commit(epoch, {layout.EPOCH: Record(self._began_as.epoch + 1)})

    async def _define(self, copy: Dataspace, final: Definition) -> None:
        await copy.home.refresh()
        if not (staged := copy.home.definitions.get(copy.definition.id)) or staged.state != "staged":
            raise Superseded
        if staged.epoch != copy.definition.epoch:
            raise Refusal(Error.Unavailable, f"database instance {copy.home.instance.id} lost a part of the copy")
        whole = replace(handover.copy_of(final, staged), moved_from=final.origin, revision=final.revision + 1)
        await copy.home.definitions.replace(staged.id, staged, whole)


log = logging.getLogger(__name__)

ROUND_SECONDS = 0.1
RETRY_SECONDS = 1
AT_ONCE = 2


class Mover:
    def __init__(self, catalog: Catalog, home: Mirror, end_deliveries: Callable[[str], Awaitable[None]]) -> None:
        self._catalog = catalog
        self._home = home
        self._end_deliveries = end_deliveries

    async def run(self) -> float:
        running: dict[str, asyncio.Task[None]] = {}
        slots, changes = asyncio.Semaphore(AT_ONCE), -1
        async with asyncio.TaskGroup() as group:
            while True:
                if changes != (changes := self._catalog.changes(self._home)) or running:
                    running = {key: task for key, task in running.items() if not task.done()}
                    for key, dataspace in self._catalog.active_on(self._home).items():
                        if dataspace.definition.move and key not in running:
                            running[key] = group.create_task(self._try(key, slots))
                await asyncio.sleep(ROUND_SECONDS)

    async def _try(self, key: str, slots: asyncio.Semaphore) -> None:
        try:
            await self._reopen(key)
            async with slots:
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
            await Attempt(self._catalog, found, move).run(self._end_deliveries)
            log.info("moved dataspace %s to instance %s", found.definition.full_name, move.instance_id)

    async def _reopen(self, key: str) -> None:

        async def attempt() -> None:
            await self._home.refresh()
            if not (old := self._home.definitions.get(key)) or not old.move or not old.move.handover:
                return
            if not await handover.call_off(self._catalog, old.move.handover):
                await handover.finish(self._catalog, old.move.handover)
            elif self._catalog.is_claimed(self._home, old):
                # Adding 2 passes the fence's epoch, whether or not the fence was stored.
                reopened = replace(old, move=Move(old.move.instance_id), epoch=old.epoch + 2)
                await self._home.definitions.replace(key, old, reopened)

        await until_committed(attempt)

    async def _note(self, key: str, message: str) -> None:
        await self._home.refresh()
        if (old := self._home.definitions.get(key)) and old.move and old.move.last_error != message:
            log.warning("the move of dataspace %s failed, and will start over: %s", old.full_name, message)
            await self._home.definitions.replace(key, old, replace(old, move=replace(old.move, last_error=message)))
