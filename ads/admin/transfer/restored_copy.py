"""Fills one staged copy from a backup's frames, giving each item a new version."""

from itertools import pairwise

import msgspec

from ads.admin.transfer.checks import RowCheck, check_number
from ads.admin.transfer.loader import Loader
from ads.admin.transfer.sections import Section
from ads.admin.transfer.snapshot import Portion, Rows
from ads.commit import layout
from ads.events import progress
from ads.model import backup_frames as frames
from ads.resolve.catalog import Dataspace
from plugdb import Record

decode_rows = msgspec.msgpack.Decoder(Rows).decode


class Copy:
    """One dataspace that is being restored."""

    def __init__(self, staged: Dataspace, section: Section, first_version: int) -> None:
        self.staged = staged
        self._section = section
        self._loader, self._check = Loader(staged), RowCheck(staged.definition)
        self._first_version = first_version
        self._last_key = b""
        self.is_whole = False

    async def load(self, kind: bytes, payload: bytes) -> None:
        content = self._section.unwrap(kind, payload)
        if kind == frames.FLOOR:
            return await self._finish(check_number(msgspec.msgpack.decode(content, type=int)))
        rows, lowest = decode_rows(content), self._first_version
        keys = [key for key, _ in rows]
        is_new = kind == frames.ITEMS
        self._check(rows)
        if is_new and any(a >= b for a, b in pairwise([self._last_key, *keys])):
            raise frames.damaged("its keys are not as ADS writes them")
        self._last_key = max([self._last_key, *keys])
        rows = [(key, old and Record(max(lowest, old.stamp + 1), old.expires, old.value)) for key, old in rows]
        return await self._loader.load(Portion(rows, is_new))

    async def _finish(self, floor: int) -> None:
        await self._loader.put(layout.FLOOR, Record(max(self._first_version, floor + 1)))
        standing = progress.for_subscriptions(self.staged.definition, {})
        for each in standing.values():
            each.owes_gap = True
        if standing:
            await self._loader.put(layout.DELIVERIES, progress.to_record(standing))
        self.is_whole = True
