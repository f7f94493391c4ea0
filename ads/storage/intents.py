"""Defines what a commit across dataspaces stores while it is under way. `two_phase.py` has its steps."""

import random

import msgspec
from msgspec import Struct

from ads.storage import layout
from ads.storage.layout import StoredChangeSet
from plugdb import Record

RESERVED, PREPARED = 1, 2
"""An intent's record has one of these as its stamp. A reserved intent holds locks, but no writes yet."""
LOCKABLE = (layout.ENTRIES, layout.ROWS, layout.REPLIES, layout.USAGE)
"""Every other record is derived from these. Only a reserved intent locks the usage, since that stops all writes."""


class Address(Struct, frozen=True, array_like=True):
    instance_id: str
    space: str


class Intent(Struct, array_like=True):
    """Holds one dataspace's share of a commit until that is decided."""

    locked: list[bytes]

    primary: Address | None = None
    """This dataspace holds the decision. A reserved intent has none, since it cannot commit."""

    change_sets: list[StoredChangeSet] = []
    logged_keys: list[bytes] = []
    """These keys get the record of their last change, so that no value is stored twice. `writes` has the others."""
    writes: dict[bytes, Record | None] = {}

    usage_growth: int = 0
    """Growth is counted when the intent is stored, and shrinking when it commits, so the quota is never passed."""

    def hold(self, writes: dict[bytes, Record | None]) -> None:
        logged = self._logged()
        for key, record in writes.items():
            if record and (last := logged.get(key)) and last.value is record.value and last.stamp == record.stamp:
                self.logged_keys.append(key)
            else:
                self.writes[key] = record

    def all_writes(self) -> dict[bytes, Record | None]:
        logged = self._logged()
        return {key: Record((it := logged[key]).stamp, it.expires, it.value) for key in self.logged_keys} | self.writes

    def _logged(self) -> dict[bytes, layout.LoggedRecord]:
        return {key: new for each in self.change_sets for _, key, new in each.changes if new.value is not None}

    def release(self, intent_id: int) -> dict[bytes, Record | None]:
        return dict.fromkeys([intent_key(intent_id), *[layout.LOCKS + key for key in self.locked]])


decode_intent = msgspec.msgpack.Decoder(Intent).decode
decode_addresses = msgspec.msgpack.Decoder(list[Address]).decode


def new_intent_id() -> int:
    return random.getrandbits(61) + 1


def intent_key(intent_id: int) -> bytes:
    return layout.INTENTS + intent_id.to_bytes(8)


def decision_key(intent_id: int) -> bytes:
    return layout.DECISIONS + intent_id.to_bytes(8)


def id_in(key: bytes) -> int:
    return int.from_bytes(key[-8:])


def lock(intent_id: int, *, writes: bool) -> Record:
    """Both facts are in the stamp, so that a commit's check notices when a lock for reading becomes one for writing."""
    return Record(2 * intent_id + writes)


def holder_of(lock: Record) -> int:
    return lock.stamp // 2


def is_for_writing(lock: Record) -> bool:
    return lock.stamp % 2 == 1
