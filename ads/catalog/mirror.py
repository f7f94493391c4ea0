"""Keeps an in-memory copy of one instance's catalogue current by following its log."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from ads.catalog.records import CUSTODY_KEY, UNOWNED, Custody
from ads.model.dataspaces import Definition, Stored
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.writer import Writer, fresh_stamp, stamp_of
from plugdb import Record, pack
from plugdb.contract import MAX_COMMIT_BYTES, MAX_KEYS

StoredT = TypeVar("StoredT", bound=Stored)

PREFIX = b"c/"
FENCE_KEY = PREFIX + b"~format-2"
"""A node of format 1 cannot load a catalogue that has this key, because the key names no table."""
Writes = list[tuple[bytes, Record | None]]


class Edit(msgspec.Struct, frozen=True):
    """Holds a part of a commit, which lands only if the key still has this stamp."""

    key: bytes
    stamp: int
    writes: Writes


def in_commits(groups: Iterable[list[Edit]]) -> list[list[Edit]]:
    """Packs the groups into as few commits as every backend has room for, without splitting a group."""
    commits: list[list[Edit]] = []
    room = 0
    for group in groups:
        size = sum(len(pack(edit)) for edit in group)
        if size > room or len(commits[-1]) + len(group) >= MAX_KEYS:
            commits.append([])
            room = MAX_COMMIT_BYTES // 2
        commits[-1] += group
        room -= size
    return commits


class Table(Mapping[str, StoredT], Generic[StoredT]):
    def __init__(self, commit: Callable[[Edit], Awaitable[None]], name: str, kind: type[StoredT]) -> None:
        self._commit = commit
        self._prefix = PREFIX + name.encode() + b"/"
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self.rows: dict[str, StoredT] = {}
        self.changes = 0
        # Mapping's own versions of these would run Python code for every row.
        self.get, self.values, self.items = self.rows.get, self.rows.values, self.rows.items  # type: ignore[method-assign]

    def __getitem__(self, key: str) -> StoredT:
        return self.rows[key]

    def __contains__(self, key: object) -> bool:
        return key in self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def stamps(self) -> dict[str, int]:
        return {key: row.stamp for key, row in self.rows.items()}

    async def replace(self, key: str, old: StoredT | None, new: StoredT) -> StoredT:
        """Raises Conflict unless `old` is what is stored. Returns `new` as it is stored."""
        new = new.stored_over(old, fresh_stamp())
        await self._commit(self._edit(key, old, new))
        return new

    async def delete(self, key: str, old: StoredT) -> None:
        await self._commit(self._edit(key, old, None))

    def edit(self, key: str, old: StoredT | None, new: StoredT | None) -> Edit:
        return self._edit(key, old, new and new.stored_over(old, fresh_stamp()))

    def unchanged(self, key: str, old: StoredT | None) -> Edit:
        return Edit(self._prefix + key.encode(), old.stamp if old else 0, [])

    def _edit(self, key: str, old: StoredT | None, new: StoredT | None) -> Edit:
        check = self.unchanged(key, old)
        return Edit(check.key, check.stamp, [(check.key, Record(new.stamp, 0, pack(new)) if new else None)])

    def apply(self, key: str, record: Record | None) -> None:
        self.changes += 1
        if record:
            self.rows[key] = self._decode(record.value)
        else:
            self.rows.pop(key, None)


DEFINITIONS = "definitions"

decode_writes = msgspec.msgpack.Decoder(Writes).decode


class SystemTables(Protocol):
    tables: dict[str, Table[Any]]
    polled_at: float


async def read_custody(instance: Instance) -> Custody:
    (record,) = await instance.read(layout.CATALOG, [CUSTODY_KEY], values=True)
    return msgspec.msgpack.decode(record.value, type=Custody) if record else UNOWNED


class Mirror:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.definitions = Table(self.commit, DEFINITIONS, Definition)
        self.custody = UNOWNED

        self.on_change: Callable[[int, Stored | None, Stored | None], None] = lambda position, old, new: None
        self.on_custody: Callable[[Custody], None] = lambda custody: None
        self.on_load: Callable[[int], None] = lambda position: None

        self.polled_at = -1.0
        """The mirror has everything that was committed before this moment."""
        self.written_at = 0.0
        self._system: SystemTables | None = None
        self._position: int | None = None
        self._reloads_asked = 0
        self._poll: asyncio.Task[None] | None = None
        self._writer = Writer(instance, layout.CATALOG)

    def feed(self, system: SystemTables | None) -> None:
        self._system = system
        if system:
            self.reload()

    def reload(self) -> None:
        """Makes the next refresh read the whole catalogue, since the log may not continue from the mirrored state."""
        self._reloads_asked += 1
        self._position, self.written_at = None, time.perf_counter()

    async def commit(self, *edits: Edit, unlogged: dict[bytes, Record | None] | None = None) -> None:
        """Commits all edits or raises Conflict. `unlogged` holds records that belong to no table."""
        writes = [write for edit in edits for write in edit.writes]
        checks = {edit.key: edit.stamp for edit in edits}
        try:
            await self._writer.commit(checks, dict(writes) | (unlogged or {}), pack(writes))
        finally:
            self.written_at = time.perf_counter()

    async def store_custody(self, custody: Custody, *edits: Edit) -> Custody:
        new = msgspec.structs.replace(custody, stamp=fresh_stamp())
        check = Edit(CUSTODY_KEY, custody.stamp, [])
        await self.commit(check, *edits, unlogged={CUSTODY_KEY: Record(new.stamp, 0, pack(new))})
        return new

    def is_current(self, since: float) -> bool:
        return self.polled_at >= since and self.polled_at >= self.written_at

    async def refresh(self, since: float | None = None) -> None:
        """Catches up with this process's own commits, and with all commits before `since` (by default, now)."""
        since = max(time.perf_counter() if since is None else since, self.written_at)
        while self.polled_at < since:
            if not self._poll or self._poll.done():
                self._poll = asyncio.create_task(self._catch_up())
                # Retrieve the exception here, because every waiter may have been cancelled.
                self._poll.add_done_callback(lambda poll: poll.cancelled() or poll.exception())
            await asyncio.shield(self._poll)

    async def _catch_up(self) -> None:
        started = time.perf_counter()
        while True:
            if (position := self._position) is None:
                await self._load()
                continue
            page = await self.instance.read_log(layout.CATALOG, position)
            # A former system instance deletes its tables, and those entries must not reach the system tables.
            is_same = not page.entries or await self._has_same_custody()
            if self._position is None or not is_same or not page.trimmed <= position <= page.head:
                self._position = None
                continue
            for self._position, entry in page.entries:
                self._apply(decode_writes(entry), self._position)
            if self._position >= page.head:
                self.polled_at = started
                if self._system and self.custody.is_system:
                    self._system.polled_at = started
                return

    async def _has_same_custody(self) -> bool:
        (record,) = await self.instance.read(layout.CATALOG, [CUSTODY_KEY], values=False)
        return stamp_of(record) == self.custody.stamp

    async def _load(self) -> None:
        """Scans the catalogue. A scan is no snapshot, so the log is then replayed from its head before the scan."""
        head = (await self.instance.read_log(layout.CATALOG, 0, limit=0)).head
        asked, custody = self._reloads_asked, await read_custody(self.instance)
        self.on_custody(custody)
        pages = self.instance.pages(layout.CATALOG, PREFIX, values=True)
        rows: Writes = [row async for page in pages for row in page]
        if await read_custody(self.instance) != custody or asked != self._reloads_asked:
            return
        self.custody = custody
        for table in self._tables().values():
            for key in list(table):
                table.apply(key, None)
        self._apply(rows, None)
        self._position = head
        self.on_load(head)

    def _tables(self) -> dict[str, Table[Any]]:
        system_tables = self._system.tables if self._system and self.custody.is_system else {}
        return {DEFINITIONS: self.definitions, **system_tables}

    def _apply(self, writes: Writes, position: int | None) -> None:
        tables = self._tables()
        for stored_key, record in writes:
            name, _, key = stored_key.removeprefix(PREFIX).decode().partition("/")
            if (table := tables.get(name)) is not None:
                old = table.get(key)
                table.apply(key, record)
                if position is not None:
                    self.on_change(position, old, table.get(key))
