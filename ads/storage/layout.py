"""Defines the stored format: which record lives under which key, and what a log entry holds.

Changing any of it needs a new FORMAT, and a step in `ads/admin/installation/migration.py`.
"""

import hashlib
import secrets
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from ads.model.requests import Origin
from plugdb import Record, pack

FORMAT = 2

CATALOG = "catalog"
"""In this space an instance keeps its definitions, and the system instance its services and claims too."""
FORMAT_KEY = b"format"
"""Its stamp is the store's format. It has a value only while a migration to that format is unfinished."""
LEADER_KEY = b"leader/2"
"""The key names the format, so that a node of an older format cannot keep the others from becoming leader."""

# These are the keys of a dataspace's own space. A client's key only ever follows ENTRIES or a table's prefix.
EPOCH = b"epoch"
"""Its stamp is the oldest epoch that may use the space. Every commit checks it, and `remove` deletes it first."""
WATERMARK = b"floor"
"""Its stamp is at least the last version of every deleted item that no longer has a tombstone."""
USAGE = b"usage"
"""Its value is the sum of the sizes in the items' footprints."""
RATE = b"rate"
"""Its value is the microsecond up to which the quota of requests is spent."""
ENTRIES = b"e/"
ROWS = b"r/"
TOMBSTONES = b"t/"
"""An item's key follows. The stamp is the item's last version, and `expires` is when the item was deleted."""
FOOTPRINTS = b"l/"
"""An item's key follows. The value is the size that the item counts for, and how each of its index entries begins."""
INDEXES = b"n/"
"""The index's number, the encoded value and the client's key follow."""
REPLIES = b"i/"
WRITERS = b"w/"
EXPIRIES = b"x/"
"""A time and a digest follow. The value is the key of the item or reply that expires at that time."""
DELIVERIES = b"deliveries"
"""Its value says how far each subscription has been delivered."""
LOCKS = b"k/"
"""An item's or a reply's key follows. The stamp names the intent that holds it."""
UNSETTLED = b"u/"
INTENTS, DECISIONS = UNSETTLED + b"i", UNSETTLED + b"d"
"""The id of a commit across dataspaces follows. A decision's value lists the dataspaces that have its intents."""
PREPARED = b"prepared"
"""Its stamp changes whenever an intent is stored, so requests need not read locks while it stays the same."""
FENCE = b"fence"
"""Every deciding commit checks it, so changing its stamp calls off all those that are under way."""
WAITERS = b"waiters"
"""A process changes its stamp to ask the others for a pause between their intents."""
SYNCED = b"synced"
"""Writing it makes sure that what was read before has reached the replicas."""
LOG = b""
"""An encrypted log entry is bound to this instead of a key."""

UNENCRYPTED = (USAGE, RATE)
"""These counters tell nothing that the backend cannot see, and a migration must convert them without a master key."""
ENCRYPTED = "x"
"""This ends the id of an encrypted dataspace, so that not even a node without its definition can write in the clear."""
KEPT_SECONDS = 0.25
"""A space that has been replaced is dropped no sooner than this after it was fenced."""


SPACE_ID_BYTES = 32


def new_space(*, encrypted: bool, after: str = "") -> str:
    """Returns an id that begins with the time and sorts after `after`, so that a dataspace's cursors keep growing."""
    time_ms = max(now_ms(), int(after[:12] or "0", 16) + 1)
    return f"{time_ms:012x}{secrets.token_hex(6)}{ENCRYPTED * encrypted}"


def table_prefix(table: str | None) -> bytes:
    return ROWS + table.encode() + b"/" if table else ENTRIES


def prefix_of(key: bytes) -> bytes:
    return key[: key.index(b"/", len(ROWS)) + 1] if key.startswith(ROWS) else ENTRIES


def adds_data(writes: Mapping[bytes, Record | None]) -> bool:
    return any(record and key.startswith((ENTRIES, ROWS)) for key, record in writes.items())


def reply_key(service: str, idempotency_key: bytes) -> bytes:
    return REPLIES + hashlib.sha256(service.encode() + b"/" + idempotency_key).digest()


def split_item_key(key: bytes) -> tuple[str | None, str]:
    if key.startswith(ENTRIES):
        return None, key[len(ENTRIES) :].decode()
    table, _, rest = key[len(ROWS) :].decode().partition("/")
    return table, rest


def describe(key: bytes) -> str:
    if key.startswith((ENTRIES, ROWS)):
        table, client_key = split_item_key(key)
        return f'the value of key "{client_key}"' + (f" in table {table}" if table else "")
    if key.startswith(REPLIES):
        return "a reply that is stored under an Idempotency-Key"
    return "an entry of the change log" if key == LOG else "one of the dataspace's own records"


def expiries_before(time_ms: int) -> bytes:
    return EXPIRIES + time_ms.to_bytes(8)


def expiry_key(key: bytes, expires: int) -> bytes:
    return expiries_before(expires) + hashlib.blake2b(key, digest_size=12).digest()


def successor(prefix: bytes) -> bytes:
    """Returns the first key after all that have the prefix."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1])


def now_ms() -> int:
    return time.time_ns() // 1_000_000


ENTRY_MARGIN_BYTES = 256
"""Encrypting a log entry, or making one of a change set, adds less than this."""

REPLY = "reply"
"""This event says that a reply was stored. No listener hears of it, but a copy that is under way needs to."""
PREPARE = "prepare"
"""This event says that an intent was stored. It changes no item, and nobody hears of it."""


class LoggedRecord(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Holds a change's new record, which has no value if none was written. Its first fields are those of a Record."""

    stamp: int
    expires: int = 0
    value: Any = None

    previous: Record | None = None
    """With previous-values, this is the record that was replaced or removed. Its value may have been left out."""

    def as_stored(self) -> Record:
        return Record(self.stamp, self.expires, self.value)


Change = tuple[str, bytes, LoggedRecord]
"""A change is the event's name, the stored key and the new record."""


class Part(msgspec.Struct, array_like=True, gc=False):
    """Marks a change set as a part of a transaction across dataspaces."""

    batch: int
    """This is the id of the commit, which the transaction shares with the others of its batch."""

    spaces: list[str]
    """The transaction has a change set in each of these."""

    is_late: bool = False
    """If true, it was applied from an intent, some time after it took effect."""


class StoredChangeSet(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    service: str
    changes: list[Change]

    time_ms: int = 0
    """This is set only if a move has carried the change set over from an older entry."""

    origin: Origin | None = None
    part: Part | None = None


class LogEntry(msgspec.Struct, array_like=True, gc=False):
    """A commit appends one entry, with a change set for each of its transactions."""

    time_ms: int
    change_sets: list[StoredChangeSet]


# These read only the first fields of an array, which is quicker than decoding all of it.
class _EntryTime(msgspec.Struct, array_like=True, gc=False):
    time_ms: int


class _ChangedKey(msgspec.Struct, array_like=True, gc=False):
    event: msgspec.Raw
    key: bytes


class _ChangedKeys(msgspec.Struct, array_like=True, gc=False):
    service: str
    changes: list[_ChangedKey]


decode_entry = msgspec.msgpack.Decoder(LogEntry).decode
decode_entry_time = msgspec.msgpack.Decoder(_EntryTime).decode
_decode_keys = msgspec.msgpack.Decoder(tuple[int, list[_ChangedKeys]]).decode


def encode_entry(time_ms: int, change_sets: list[StoredChangeSet], most_bytes: int) -> bytes | None:
    return pack_within(LogEntry(time_ms, change_sets), change_sets, most_bytes) if change_sets else None


def with_previous(changes: list[Change]) -> list[tuple[LoggedRecord, Record]]:
    """Pairs new records with those that they replaced. Until it is logged, a change without one holds a Record."""
    return [(new, new.previous) for _, _, new in changes if type(new) is LoggedRecord and new.previous]


def pack_within(whole: object, change_sets: list[StoredChangeSet], most_bytes: int) -> bytes:
    """Packs what holds the change sets. If that is too long, they lose their largest previous values."""
    data = pack(whole)
    if (excess := len(data) - most_bytes + ENTRY_MARGIN_BYTES) <= 0:
        return data
    replaced = [(len(pack(old.value)), new, old) for each in change_sets for new, old in with_previous(each.changes)]
    for size, new, old in sorted(replaced, key=lambda each: -each[0]):
        if excess > 0:
            new.previous, excess = Record(old.stamp, old.expires), excess - size + 1
    return pack(whole)


def keys_in(entry: bytes) -> list[bytes]:
    return [change.key for change_set in _decode_keys(entry)[1] for change in change_set.changes]
