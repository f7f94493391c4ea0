"""Brings stored items in line with a changed definition. It is safe to repeat, on any node.

It clears away dropped rows and columns, with an event for each row. It also builds and removes indexes, and
counts usage for a new quota.
"""

import asyncio
import logging
from functools import partial

from ads.catalog.catalog import Dataspace
from ads.model.dataspaces import Definition
from ads.model.errors import Damaged, Refusal
from ads.operations.executor import Engine, Queues
from ads.operations.rows import Table
from ads.query.indexer import Indexer
from ads.runtime.tasks import cancel_all
from ads.storage import layout
from ads.storage.transactions import Transaction
from ads.storage.writer import stamp_of, until_committed
from plugdb import Record, pack

log = logging.getLogger(__name__)

PAGE_ROWS = 500


class Backfills:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running: dict[tuple[str, int], asyncio.Task[None]] = {}

    def start(self, dataspace: Dataspace) -> asyncio.Task[None]:
        key = dataspace.definition.id, dataspace.definition.epoch
        if key not in self._running:
            task = self._running[key] = asyncio.create_task(_backfill(self._engine.queues_of(dataspace), dataspace))
            task.add_done_callback(lambda _: _report(self._running.pop(key)))
        return self._running[key]

    async def stop(self) -> None:
        await cancel_all(self._running.values())


def _report(task: asyncio.Task[None]) -> None:
    """Logs unexpected failures only, since the instance's leader restarts a backfill after an outage."""
    if not task.cancelled() and (error := task.exception()) and not isinstance(error, Refusal):
        log.error("bringing items in line with a definition failed unexpectedly", exc_info=error)


async def _backfill(queues: Queues, dataspace: Dataspace) -> None:
    definition, instance = dataspace.definition, queues.instance
    if not await _unfinished(dataspace):
        return
    for table in definition.backfill_tables:
        refit = Refit(queues, definition, table)
        await refit.run([])  # This advances the epoch, so nothing is written under an older one behind the scan.
        await queues.participant.drain()
        async for rows in instance.pages(definition.id, layout.table_prefix(table), values=False):
            await refit.run([key for key, _ in rows])
        # An item may have been deleted while no footprint was kept for it.
        async for rows in instance.pages(definition.id, layout.FOOTPRINTS + layout.table_prefix(table), values=False):
            stamps = await instance.stamps(definition.id, *(key[len(layout.FOOTPRINTS) :] for key, _ in rows))
            if orphans := [key for key, stamp in stamps.items() if not stamp]:
                await refit.run(orphans)
    await until_committed(partial(_record_as_done, dataspace))


class Refit:
    def __init__(self, queues: Queues, definition: Definition, table: str) -> None:
        self._queue, self._definition, self._indexer = queues.writes, definition, Indexer(definition, is_backfill=True)
        self._is_dropped = bool(table) and table not in definition.tables
        self._needs_values = definition.previous_values or not self._is_dropped
        self._cells = set(Table(definition, table).cell_names.values()) if table in definition.tables else None

    async def run(self, keys: list[bytes]) -> None:
        while True:
            some = keys[:PAGE_ROWS]
            done = await self._queue.run(
                partial(self._refit_some, some),
                self._definition,
                stamp_keys=[layout.WATERMARK, *some] if self._is_dropped else [],
                value_keys=some if self._needs_values else [],
                indexer=self._indexer,
                written_keys=some,
            )
            if not (keys := keys[done:]):
                return

    def _refit_some(self, keys: list[bytes], transaction: Transaction) -> int:
        """Returns how many of the keys the transaction had room for."""
        transaction.check_room()
        if stamp_of(transaction.get(layout.EPOCH)) < self._definition.epoch:
            transaction.writes[layout.EPOCH] = Record(self._definition.epoch)
        for done, key in enumerate(keys):
            if self._needs_values and not transaction.has_value(key):
                if done:
                    return done
                transaction.need(keys, values=True)
            self._refit(transaction, key, transaction.get(key))
            if transaction.weight >= transaction.room:
                return done + 1
        return len(keys)

    def _refit(self, transaction: Transaction, key: bytes, record: Record | None) -> None:
        has_expired = record and 0 < record.expires <= transaction.now
        if record and self._is_dropped:
            transaction.store(key, record, None, 0)
            transaction.log("expire" if has_expired else "delete", key, record.stamp, record)
            watermark = max(stamp_of(transaction.get(layout.WATERMARK)), record.stamp)
            transaction.writes[layout.WATERMARK] = Record(watermark)
        elif record and type(record.value) is Damaged:
            return  # Nobody can read the item, and the write that replaces it will follow the definition.
        elif record and self._cells is not None and not self._cells.issuperset(record.value):
            cells = {name: value for name, value in record.value.items() if name in self._cells}
            new = Record(record.stamp + 1, record.expires, cells)
            transaction.store(key, record, new, len(pack(cells)), None if has_expired else "put")
        else:
            self._indexer.update(transaction, key, record)


async def _unfinished(dataspace: Dataspace) -> Definition | None:
    await dataspace.home.refresh()
    current = dataspace.home.definitions.get(dataspace.definition.id)
    is_same = current and current.epoch == dataspace.definition.epoch
    return current if current and is_same and current.backfill_tables else None


async def _record_as_done(dataspace: Dataspace) -> None:
    if current := await _unfinished(dataspace):
        await dataspace.home.definitions.replace(current.id, current, current.backfilled())
