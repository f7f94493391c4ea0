"""One kind of the catalogue's records, by key, and the edits that change them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import msgspec

from ads.commit.writer import fresh_stamp
from ads.model.dataspaces import Stored
from plugdb import Record, pack
from plugdb.contract import MAX_COMMIT_BYTES, MAX_KEYS

StoredT = TypeVar("StoredT", bound=Stored)

PREFIX = b"c/"
Writes = list[tuple[bytes, Record | None]]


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

    def revisions(self) -> dict[str, int]:
        return {key: row.revision for key, row in self.rows.items()}

    async def replace(self, key: str, old: StoredT | None, new: StoredT) -> StoredT:
        """Raises Conflict unless `old` is what is stored. Returns `new` as it is stored."""
        new = msgspec.structs.replace(new, revision=fresh_stamp())
        await self._commit(self._edit(key, old, new))
        return new

    async def delete(self, key: str, old: StoredT) -> None:
        await self._commit(self._edit(key, old, None))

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
