"""An in-memory copy of one instance's catalogue, kept current by following its log."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from ads.model.commands import Service
from ads.model.dataspaces import Definition, Stored
from ads.model.deployments import Deployment, Loose, Package, Rollout
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.keyring import Keyring
from ads.storage.writer import Writer, fresh_stamp
from plugdb import Record, pack
from plugdb.contract import MAX_COMMIT_BYTES, MAX_KEYS

StoredT = TypeVar("StoredT", bound=Stored)

PREFIX = b"c/"
ROLLOUT_KEY = "current"
Writes = list[tuple[bytes, Record | None]]
decode_writes = msgspec.msgpack.Decoder(Writes).decode


class Claim(Stored, frozen=True, kw_only=True):
    """Gives a name to one dataspace."""

    dataspace_id: str
    instance_id: str
    name: str
    owner: str | None
    data_type: str


class Configured(Stored, frozen=True, kw_only=True):
    """The config file has been applied to this dataspace, so its absence means that an admin removed it."""

    dataspace_id: str


class Handover(Stored, frozen=True, kw_only=True):
    """A move or a restore under way. Its owner keeps rewriting it; deleting it before it is decided calls it off."""

    instance_ids: frozenset[str] = frozenset()
    """Where its copies are staged."""

    moves: str | None = None
    items_copied: int = 0
    is_decided: bool = False


class Retired(Stored, frozen=True, kw_only=True):
    """By its id, a dataspace that a copy has replaced. It must never be revived."""

    instance_id: str


class Presence(Stored, frozen=True, kw_only=True):
    """A process that may hold a lease."""

    doubted: bool = False


class Edit(msgspec.Struct, frozen=True):
    """A part of a commit, which holds only if the key still has this revision."""

    key: bytes
    revision: int
    writes: Writes


def in_commits(groups: Iterable[list[Edit]]) -> list[list[Edit]]:
    """As few as every backend has room for. No group is split."""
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
    def __init__(self, mirror: "Mirror", name: str, kind: type[StoredT]) -> None:
        self._mirror = mirror
        self._prefix = PREFIX + name.encode() + b"/"
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self.rows: dict[str, StoredT] = {}
        self.changes = 0

    def __getitem__(self, key: str) -> StoredT:
        return self.rows[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    async def replace(self, key: str, old: StoredT | None, new: StoredT) -> StoredT:
        """Raises Conflict unless `old` is what is stored. Returns `new` as it is stored."""
        new = msgspec.structs.replace(new, revision=fresh_stamp())
        await self._mirror.commit(self._edit(key, old, new))
        return new

    async def delete(self, key: str, old: StoredT) -> None:
        await self._mirror.commit(self._edit(key, old, None))

    def edit(self, key: str, old: StoredT | None, new: StoredT | None) -> Edit:
        """For a commit of several records. None stands for an absent one."""
        return self._edit(key, old, new and msgspec.structs.replace(new, revision=fresh_stamp()))

    def unchanged(self, key: str, old: StoredT | None) -> Edit:
        return Edit(self._prefix + key.encode(), old.revision if old else 0, [])

    def _edit(self, key: str, old: StoredT | None, new: StoredT | None) -> Edit:
        check = self.unchanged(key, old)
        return Edit(check.key, check.revision, [(check.key, Record(new.revision, 0, pack(new)) if new else None)])

    def apply(self, key: str, record: Record | None) -> None:
        self.changes += 1
        if record:
            self.rows[key] = self._decode(record.value)
        else:
            self.rows.pop(key, None)


class Mirror:
    """Every instance has definitions, by id. The other tables are used in the system instance alone."""

    def __init__(self, instance: Instance, keyring: Keyring) -> None:
        self.instance = instance
        self._keyring = keyring
        instance.key_of = self._key_of
        self._tables: dict[str, Table[Any]] = {}
        self.definitions = self._table("definitions", Definition)
        self.claims = self._table("claims", Claim)
        self.configured = self._table("configured", Configured)
        self.handovers = self._table("handovers", Handover)
        self.retired = self._table("retired", Retired)
        self.services = self._table("services", Service)
        self.presences = self._table("presences", Presence)
        self.packages = self._table("packages", Package)
        self.loose = self._table("loose", Loose)
        self.deployments = self._table("deployments", Deployment)
        self.rollouts = self._table("rollouts", Rollout)

        self.polled_at = -1.0
        """All that was committed before this moment is here."""
        self._written_at = 0.0
        self._position: int | None = None
        self._poll: asyncio.Task[None] | None = None
        self._writer = Writer(instance, layout.CATALOG)

    def _table(self, name: str, kind: type[StoredT]) -> Table[StoredT]:
        table = self._tables[name] = Table(self, name, kind)
        return table

    def _key_of(self, space: str) -> bytes:
        if not (definition := self.definitions.get(space)):
            raise self.instance.unavailable()
        return self._keyring.unwrap(definition.wrapped_key, definition.name)

    @property
    def rollout(self) -> Rollout:
        """Its record is never deleted, so its revision shows whether any rollout has come between."""
        return self.rollouts.get(ROLLOUT_KEY) or Rollout()

    async def commit(self, *edits: Edit) -> None:
        """All, or Conflict."""
        writes = [write for edit in edits for write in edit.writes]
        try:
            await self._writer.commit({edit.key: edit.revision for edit in edits}, dict(writes), pack(writes))
        finally:
            self._written_at = time.perf_counter()

    def is_current(self, since: float) -> bool:
        return self.polled_at >= since and self.polled_at >= self._written_at

    async def refresh(self, since: float | None = None) -> None:
        """Catch up with this process's own commits, and with all from before a moment (by default, now)."""
        since = max(time.perf_counter() if since is None else since, self._written_at)
        while self.polled_at < since:
            if not self._poll or self._poll.done():
                self._poll = asyncio.create_task(self._catch_up())
                self._poll.add_done_callback(lambda poll: poll.cancelled() or poll.exception())  # All may have left.
            await asyncio.shield(self._poll)

    async def _catch_up(self) -> None:
        started = time.perf_counter()
        while True:
            if self._position is None:
                await self._load()
                continue
            page = await self.instance.read_log(layout.CATALOG, self._position)
            if not page.trimmed <= self._position <= page.head:
                self._position = None
                continue
            for self._position, entry in page.entries:
                self._apply(decode_writes(entry))
            if self._position >= page.head:
                self.polled_at = started
                return

    async def _load(self) -> None:
        """A scan is no snapshot, so the log is replayed from where it stood before."""
        head = (await self.instance.read_log(layout.CATALOG, 0, limit=0)).head
        pages = self.instance.pages(layout.CATALOG, PREFIX, values=True)
        rows: Writes = [row async for page in pages for row in page]
        for table in self._tables.values():
            for key in list(table):
                table.apply(key, None)
        self._apply(rows)
        self._position = head

    def _apply(self, writes: Writes) -> None:
        for stored_key, record in writes:
            _, table, key = stored_key.decode().split("/", 2)
            self._tables[table].apply(key, record)
