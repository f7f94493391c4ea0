"""Makes a search show its dataspace as it stood at one moment.

Usually nothing that the search covers changes while it runs, and the log shows that (`Observation`). Otherwise the
search is run again into a spool, and the changes that the log has for that time are laid over it (`Capture`).
In both cases no intent may hold an item of the range at that moment, since it might already be decided.
"""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import aclosing
from operator import itemgetter
from weakref import WeakKeyDictionary

import msgspec

from ads.model.errors import Damaged, Error, Refusal
from ads.model.limits import MIB
from ads.query.search import KEY_OVERHEAD, Pages, Rows, Search
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.instance import PAGE_ROWS, READ_BYTES, SHORT_READ_BYTES
from ads.storage.layout import LoggedRecord
from ads.storage.log import Offset
from ads.storage.participants import Participant, is_quiet
from ads.storage.spool import Extent, Spool
from ads.storage.transactions import Outdated
from ads.storage.writer import CONTENTION_SECONDS, too_contended
from plugdb import Record, pack

FOLLOW_PAGES = 8
HEAD_SECONDS = 0.05
"""A head that is this young serves the next search too, since starting earlier in the log is only more cautious."""
CHANGED_KEY_BYTES = 64 * MIB

_decode_rows = msgspec.msgpack.Decoder(Rows).decode
_decode_record = msgspec.msgpack.Decoder(Record).decode
_heads: WeakKeyDictionary[Participant, tuple[int, float, int]] = WeakKeyDictionary()
"""Holds a head, when it was read, and how many commits this process had made by then."""


class Disturbed(Exception):
    """What the search has read may not be of one moment."""


class Short(Exception):
    """The reader wants more than was captured."""


async def is_undisturbed_by_intents(participant: Participant, epoch: int, known: tuple[int, int] | None) -> bool:
    """Says whether the space has held no intent since `known` was its `quiet`. Raises Outdated after a newer epoch.

    Call it after a scan, to which a dataspace or an index that is being dropped would look smaller.
    """
    stored, prepared = await participant.instance.read(participant.space, [layout.EPOCH, layout.PREPARED], values=False)
    if not stored or stored.stamp > epoch:
        raise Outdated
    if is_quiet(known, stored, prepared):
        return True
    participant.note_locking(stored, prepared)
    return False


class Observation:
    def __init__(self, participant: Participant, epoch: int, search: Search, *, needs_new_head: bool = True) -> None:
        self._participant, self._epoch, self._search = participant, epoch, search
        self._needs_new_head = needs_new_head
        self.has_old_head = False
        """If true, what disturbs it may have happened before it began."""
        self._quiet = participant.quiet
        self._consumer = Consumer(participant.instance, participant.space, Offset(0))
        self.start, self.stop = search.start, search.stop
        """These bounds close in on what the search has read, if its reader stops before the end."""
        self.is_whole = False

    async def pages(self, expected: int) -> Pages:
        participant, last, count = self._participant, None, 0
        head, read_at, commits = _heads.get(participant, (0, 0.0, 0))
        now, own_commits = time.monotonic(), participant.writer.tokens_made
        self.has_old_head = not self._needs_new_head and now < read_at + HEAD_SECONDS and commits == own_commits
        if not self.has_old_head:
            head = (await participant.instance.log_heads([participant.space]))[participant.space]
            _heads[participant] = head, now, own_commits
        self._consumer.offset = Offset(head)
        try:
            async with aclosing(self._search.all_pages(expected)) as pages:
                async for rows in pages:
                    last = rows[-1][0] if rows else last
                    yield rows
                    del rows
                    if (count := count + 1) % FOLLOW_PAGES == 0:
                        await self._keep_up()
            self.is_whole = True
        finally:
            if last and not self.is_whole:
                self.start, self.stop = (last, self.stop) if self._search.reverse else (self.start, last + b"\0")

    def _covers(self, key: bytes) -> bool:
        return self.start <= key < self.stop and self._search.may_name(key)

    async def _read_log(self) -> tuple[dict[bytes, LoggedRecord], bool]:
        """Returns the next changes that matter, and whether one of them was applied from an intent."""
        changes, has_late = {}, False
        async for page in self._consumer.catch_up(READ_BYTES):
            if page.is_gap or page.head < page.end:
                _heads.pop(self._participant, None)
                raise Disturbed
            for each in page.change_sets:
                own = {key: new for event, key, new in each.changes if event != "get" and self._covers(key)}
                changes.update(own)
                has_late |= bool(own and each.part and each.part.is_late)
        return changes, has_late

    async def _keep_up(self) -> None:
        if (await self._read_log())[0]:
            _heads.pop(self._participant, None)
            raise Disturbed

    async def _lockers(self) -> set[int]:
        return await self._participant.writers_between(self.start, self.stop, self._covers)

    async def _is_quiet(self) -> bool:
        return await is_undisturbed_by_intents(self._participant, self._epoch, self._quiet)

    async def confirm(self) -> None:
        """Raises Disturbed unless the pages were of one moment."""
        if await self._is_quiet():
            if self._search.calls <= 1 and self._participant.instance.reads_one_moment:
                return
        elif await self._lockers():
            raise Disturbed
        await self._keep_up()


class Capture(Observation):
    """Read `pages`, `add` those rows that may be needed, `confirm`, and then read `captured`."""

    def __init__(self, participant: Participant, epoch: int, search: Search, spool: Spool) -> None:
        super().__init__(participant, epoch, search)
        self._spool = spool
        self._pages: list[Extent] = []
        self._changed: dict[bytes, Extent | Record | None] = {}
        """None stands for a deleted item. Only a damaged one stays in memory, because it cannot be packed."""
        self._changed_bytes = 0

    def add(self, rows: Rows) -> None:
        if self._participant.space.endswith(layout.ENCRYPTED):
            self._changed |= {key: it for key, it in rows if type(it.value) is Damaged and key not in self._changed}
            rows = [row for row in rows if type(row[1].value) is not Damaged]
        if rows:
            self._pages.append(self._spool.add(pack(rows)))

    async def _keep_up(self) -> None:
        self._lay_over((await self._read_log())[0])

    def _lay_over(self, changes: dict[bytes, LoggedRecord]) -> None:
        self._changed_bytes += sum([len(key) + 2 * KEY_OVERHEAD for key in changes if key not in self._changed])
        if self._changed_bytes > CHANGED_KEY_BYTES:
            raise Refusal(Error.Unavailable, "the range changes faster than it is read; retry, or read less at once")
        for key, new in changes.items():
            record = Record(new.stamp, new.expires, new.value if self._search.values else None)
            self._changed[key] = None if new.value is None else self._spool.add(pack(record))

    async def confirm(self) -> None:
        """Follows the log to an offset at which no intent held an item of the range.

        An intent that held one there either still does when the locks are scanned, or shows in the log afterwards.
        """
        give_up, is_repeat = time.monotonic() + CONTENTION_SECONDS, False
        await self._keep_up()
        while True:
            if lockers := await self._lockers():
                await self._participant.wait_for(lockers)
            changes, has_late = await self._read_log()
            if not (lockers or has_late):
                await self._is_quiet()
                return
            if time.monotonic() > give_up:
                raise too_contended()
            self._lay_over(changes)
            if is_repeat:
                await self._participant.ask_for_turn()
            is_repeat = True

    async def captured(self, expected: int) -> Pages:
        reverse = self._search.reverse
        keys = sorted(filter(self._covers, self._changed))
        for extent in self._pages:
            rows = _decode_rows(self._spool.get(extent))
            cut = (bisect_left if reverse else bisect_right)(keys, rows[-1][0])
            own = keys[cut:] if reverse else keys[:cut]
            del keys[slice(cut, None) if reverse else slice(cut)]
            for page in self._merged(rows, own) if own else [rows]:
                yield page
                await asyncio.sleep(0)
        for page in self._merged([], keys):
            yield page
            await asyncio.sleep(0)
        if not self.is_whole:
            raise Short

    def _merged(self, rows: Rows, changed_keys: list[bytes]) -> Iterator[Rows]:
        latest = [row for row in rows if row[0] not in self._changed] + [
            (key, self._changed[key]) for key in changed_keys
        ]
        page, size = Rows(), 0
        for key, found in sorted(latest, key=itemgetter(0), reverse=self._search.reverse):
            if isinstance(found, tuple):
                size, found = size + found[1], _decode_record(self._spool.get(found))
            if found:
                page.append((key, found))
            if len(page) >= PAGE_ROWS or size >= SHORT_READ_BYTES:
                yield page
                page, size = [], 0
        yield page
