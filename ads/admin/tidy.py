"""Clears away the rows and columns that a new major version dropped. Safe to repeat, on any node."""

from functools import partial

from msgspec.structs import replace

from ads.catalog.mirror import Mirror
from ads.engine.tables import Table
from ads.model.dataspaces import Definition
from ads.model.limits import MIB
from ads.storage import layout
from ads.storage.writer import Writer, until_committed
from plugdb import Record, pack

PAGE_ROWS = 500
COMMIT_BYTES = MIB


class Tidying:
    """The schema must not change again before this is done, or a table that came back could lose new rows."""

    def __init__(self, home: Mirror, definition: Definition) -> None:
        self._home = home
        self._definition = definition
        self._writer = Writer(home.instance, definition.id)

    async def run(self) -> None:
        await until_committed(partial(self._advance, layout.GUARD))
        for table in self._definition.untidy_tables:
            start: bytes | None = layout.table_prefix(table)
            while start:
                start = await until_committed(partial(self._clean_page, table, start))
        await until_committed(partial(self._advance, layout.TIDIED))
        await until_committed(self._record_as_done)

    async def _checks(self) -> dict[bytes, int] | None:
        """None once the dataspace is gone, or another node has finished the job."""
        stamps = await self._home.instance.stamps(self._definition.id, layout.GUARD, layout.TIDIED, layout.FLOOR)
        return stamps if stamps[layout.GUARD] and stamps[layout.TIDIED] < self._definition.generation else None

    async def _advance(self, key: bytes) -> None:
        if checks := await self._checks():
            await self._writer.commit(checks, {key: Record(self._definition.generation)})

    async def _clean_page(self, table: str, start: bytes) -> bytes | None:
        """Returns where the next page starts."""
        if not (checks := await self._checks()):
            return None
        kept = set(Table(self._definition, table).cell_names.values()) if table in self._definition.tables else None
        stop = layout.successor(layout.table_prefix(table))
        page = await self._home.instance.scan(
            self._definition.id, start, stop, reverse=False, limit=PAGE_ROWS, values=kept is not None
        )
        writes: dict[bytes, Record | None] = {}
        floor, size, more = checks[layout.FLOOR], 0, page.more
        for key, record in page.rows:
            if size > COMMIT_BYTES:
                more = True
                break
            start = key + b"\0"
            if kept is None:
                writes[key] = None
                floor = max(floor, record.stamp)
                writes[layout.FLOOR] = Record(floor)
            elif not kept.issuperset(record.value):
                cells = {name: value for name, value in record.value.items() if name in kept}
                writes[key] = Record(record.stamp + 1, record.expires, cells)
                size += 2 * len(key) + len(pack(cells))
            else:
                continue
            checks[key] = record.stamp
        if writes:
            await self._writer.commit(checks, writes)
        return start if more else None

    async def _record_as_done(self) -> None:
        await self._home.refresh()
        current = self._home.definitions.get(self._definition.id)
        if current and current.generation == self._definition.generation and current.untidy_tables:
            await self._home.definitions.replace(current.id, current, replace(current, untidy_tables=frozenset()))
