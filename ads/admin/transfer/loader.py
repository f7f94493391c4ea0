"""Fills a staged copy, keeping its expiry times, usage and indexes in step."""

from ads.admin.transfer.snapshot import Portion, Rows
from ads.commit import layout
from ads.execute.job import Job
from ads.execute.lane import BATCH_KEYS, Lane
from ads.execute.ledger import Ledger
from ads.execute.overlay import Overlay
from ads.model.dataspaces import Definition
from ads.model.requests import size_of
from ads.resolve.catalog import Dataspace
from plugdb import Record, pack


class Load(Job[int]):
    """Gives how many of its rows it had room for. It is alone in its lane."""

    def __init__(self, definition: Definition, ledger: Ledger | None, rows: Rows, *, is_new: bool) -> None:
        super().__init__("", definition, None, ledger)
        self._rows, self._is_new = rows, is_new
        if is_new:
            self.stamp_keys = [layout.USAGE]
        else:
            self.stamp_keys = self.written_keys = [key for key, _ in rows]

    def run(self, overlay: Overlay, room: int, first: bool) -> int:
        for done, (key, new) in enumerate(self._rows):
            if overlay.weight >= room:
                return done
            if self._is_new and self.ledger and self.ledger.covers(key):
                overlay.writes[layout.LEDGER + key] = None
            size = 0 if not new else len(pack(new.value)) if type(new.value) is dict else size_of(new.value)
            overlay.store(key, None if self._is_new else overlay.stored(key), new, size)
        return len(self._rows)


class Loader:
    def __init__(self, staged: Dataspace) -> None:
        self._definition = staged.definition
        self._ledger = Ledger.of(staged.definition)
        self._lane = Lane(staged.home.instance, staged.definition.id)

    async def load(self, portion: Portion) -> None:
        position = 0
        while rows := portion.rows[position : position + BATCH_KEYS]:
            position += await self._lane.submit(Load(self._definition, self._ledger, rows, is_new=portion.is_new))

    async def put(self, key: bytes, record: Record) -> None:
        """One of the dataspace's own records."""
        await self._lane.submit(Load(self._definition, None, [(key, record)], is_new=True))
