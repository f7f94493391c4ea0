"""Brings stored items in line with a changed definition. Safe to repeat, on any node.

It clears away dropped rows and columns, with an event for each row. It also builds and removes indexes, and
counts usage for a new quota.
"""

import asyncio
import logging
from functools import partial

from ads.catalog.catalog import Dataspace
from ads.model.dataspaces import Definition
from ads.model.errors import Damaged, Refusal
from ads.operations.job import Job, NoRoom
from ads.operations.lanes import AllLanes, Lanes
from ads.operations.ledger import Ledger
from ads.operations.overlay import Overlay, has_value
from ads.operations.rows import Table
from ads.runtime.tasks import cancel_all
from ads.storage import layout
from ads.storage.writer import stamp_of, until_committed
from plugdb import Record, pack

log = logging.getLogger(__name__)

PAGE_ROWS = 500


class Refit(Job[int]):
    """Gives how many of its keys it had room for."""

    def __init__(self, definition: Definition, table: str, keys: list[bytes]) -> None:
        super().__init__("", definition, None, Ledger(definition, thorough=True))
        self._is_dropped = bool(table) and table not in definition.tables
        self._cells = set(Table(definition, table).cell_names.values()) if table in definition.tables else None
        self.written_keys = keys
        self.stamp_keys, self.value_keys = ([layout.FLOOR, *keys], []) if self._is_dropped else ([], keys)

    def run(self, overlay: Overlay, room: int, first: bool) -> int:
        if stamp_of(overlay.stored(layout.GUARD)) < self.generation:
            overlay.writes[layout.GUARD] = Record(self.generation)
        for done, key in enumerate(self.written_keys):
            if overlay.weight >= room or (self.value_keys and not has_value(overlay.records, key)):
                if not done:
                    raise NoRoom
                return done
            self._refit(overlay, key, overlay.stored(key))
        return len(self.written_keys)

    def _refit(self, overlay: Overlay, key: bytes, record: Record | None) -> None:
        if record and self._is_dropped:
            overlay.store(key, record, None, 0)
            overlay.note("expire" if 0 < record.expires <= overlay.now else "delete", key, record.stamp)
            overlay.writes[layout.FLOOR] = Record(max(stamp_of(overlay.stored(layout.FLOOR)), record.stamp))
        elif record and type(record.value) is Damaged:
            return  # Nobody can read it, and the write that replaces it will follow the definition.
        elif record and self._cells is not None and not self._cells.issuperset(record.value):
            cells = {name: value for name, value in record.value.items() if name in self._cells}
            event = None if 0 < record.expires <= overlay.now else "put"
            overlay.store(key, record, Record(record.stamp + 1, record.expires, cells), len(pack(cells)), event)
        elif self.ledger:
            self.ledger.enter(overlay, key, record)


class Reworks:
    def __init__(self, lanes: AllLanes) -> None:
        self._lanes = lanes
        self._running: dict[tuple[str, int], asyncio.Task[None]] = {}

    def start(self, dataspace: Dataspace) -> asyncio.Task[None]:
        """Or joins the one that this process is running."""
        key = dataspace.definition.id, dataspace.definition.generation
        if key not in self._running:
            task = self._running[key] = asyncio.create_task(_rework(self._lanes.of(dataspace), dataspace))
            task.add_done_callback(lambda _: _report(self._running.pop(key)))
        return self._running[key]

    async def stop(self) -> None:
        await cancel_all(self._running.values())


def _report(task: asyncio.Task[None]) -> None:
    """After an outage, the instance's leader starts it again."""
    if not task.cancelled() and (error := task.exception()) and not isinstance(error, Refusal):
        log.error("bringing items in line with a definition failed unexpectedly", exc_info=error)


async def _rework(lanes: Lanes, dataspace: Dataspace) -> None:
    definition = dataspace.definition
    if not await _unfinished(dataspace):
        return
    for table in definition.untidy_tables:
        # Advances the guard, so that nothing is written under an older definition behind the scan.
        await lanes.writes.submit(Refit(definition, table, []))
        await _refit_all(lanes, definition, table, b"")
        # An item may have been deleted while no ledger was kept for it.
        await _refit_all(lanes, definition, table, layout.LEDGER, only_orphans=True)
    await until_committed(partial(_record_as_done, dataspace))


async def _refit_all(
    lanes: Lanes, definition: Definition, table: str, under: bytes, only_orphans: bool = False
) -> None:
    async for rows in lanes.instance.pages(definition.id, under + layout.table_prefix(table), values=False):
        keys = [key[len(under) :] for key, _ in rows]
        if only_orphans:
            keys = [key for key, stamp in (await lanes.instance.stamps(definition.id, *keys)).items() if not stamp]
        while keys:
            del keys[: await lanes.writes.submit(Refit(definition, table, keys[:PAGE_ROWS]))]


async def _unfinished(dataspace: Dataspace) -> Definition | None:
    await dataspace.home.refresh()
    current = dataspace.home.definitions.get(dataspace.definition.id)
    is_same = current and current.generation == dataspace.definition.generation
    return current if current and is_same and current.untidy_tables else None


async def _record_as_done(dataspace: Dataspace) -> None:
    if current := await _unfinished(dataspace):
        await dataspace.home.definitions.replace(current.id, current, current.tidied())
