"""Which record lives under which key. Changing any of this needs a new FORMAT and a migration."""

import hashlib
import secrets
import time
from collections.abc import Mapping

import msgspec

from plugdb import Record, pack

FORMAT = 1

CATALOG = "catalog"
"""The space in which an instance keeps its definitions, and the system instance its services and claims."""

FORMAT_KEY = b"format"
LEADER_KEY = b"leader"

# The keys of a dataspace's own space. Clients' keys only ever follow ENTRIES or a table's prefix.
GUARD = b"guard"
"""Its stamp is the oldest generation that may use the space. Every commit checks it, and `remove` deletes it first."""
KEPT_SECONDS = 0.25
"""At least so long lies between fencing a space that is replaced, and dropping it."""
FLOOR = b"floor"
"""Its stamp is at least the last version of every deleted item that has no tombstone."""
USAGE = b"usage"
"""In place of an expiry, it has the sum of the sizes in the ledger."""
RATE = b"rate"
"""In place of an expiry, it has the microsecond up to which the request quota is spent."""
ENTRIES = b"e/"
ROWS = b"r/"
TOMBSTONES = b"t/"
"""Followed by an item's key. The stamp is the version at which the item was deleted."""
LEDGER = b"l/"
"""Followed by an item's key. The value is its counted size, and how each of its index entries begins."""
INDEXES = b"n/"
"""Followed by the index's number, the head of a value, and the client's key."""
REPLIES = b"i/"
WRITERS = b"w/"
EXPIRIES = b"x/"
"""Followed by a time and a digest. The value is the key of the item or reply that expires then."""
DELIVERIES = b"deliveries"
"""How far each subscription has come."""
LOG = b""
"""What the log's entries are bound to in place of a key, if they are encrypted."""

ENCRYPTED = "x"
"""Ends the id of an encrypted dataspace, so that not even a node without its definition can write in the clear."""


def new_space(*, encrypted: bool, after: str = "") -> str:
    """Begins with the time, so that a dataspace's cursors go on growing when a new space takes over from `after`."""
    time_ms = max(now_ms(), int(after[:12] or "0", 16) + 1)
    return f"{time_ms:012x}{secrets.token_hex(6)}{ENCRYPTED * encrypted}"


def table_prefix(table: str | None) -> bytes:
    """Entries and documents are in no table."""
    return ROWS + table.encode() + b"/" if table else ENTRIES


def prefix_of(key: bytes) -> bytes:
    """What comes before the client's key."""
    return key[: key.index(b"/", len(ROWS)) + 1] if key.startswith(ROWS) else ENTRIES


def adds_data(writes: Mapping[bytes, Record | None]) -> bool:
    return any(record and key.startswith((ENTRIES, ROWS)) for key, record in writes.items())


def reply_key(service: str, idempotency_key: bytes) -> bytes:
    return REPLIES + hashlib.sha256(service.encode() + b"/" + idempotency_key).digest()


def split_item_key(key: bytes) -> tuple[str | None, str]:
    """The table and the client's key."""
    if key.startswith(ENTRIES):
        return None, key[len(ENTRIES) :].decode()
    table, _, rest = key[len(ROWS) :].decode().partition("/")
    return table, rest


def describe(key: bytes) -> str:
    """What is stored under the key, for a message."""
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
    """The first key after all that have the prefix."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1])


def now_ms() -> int:
    return time.time_ns() // 1_000_000


REPLY = "reply"
"""In place of an operation: a reply was stored. No listener hears of it, but a copy under way needs to."""


class Changes(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What one request, or one slice of a large one, changed."""

    service: str

    items: list[tuple[str, bytes, Record]]
    """The operation, the stored key and the new record; where nothing was written, only the version."""

    time_ms: int = 0
    """Given where a move has carried it over from an older entry."""


class Entry(msgspec.Struct, array_like=True, gc=False):
    time_ms: int
    changes: list[Changes]


class Dated(msgspec.Struct, array_like=True, gc=False):
    """An entry's beginning."""

    time_ms: int


class Named(msgspec.Struct, array_like=True, gc=False):
    """An item's beginning."""

    operation: msgspec.Raw
    key: bytes


class Names(msgspec.Struct, array_like=True, gc=False):
    service: str
    items: list[Named]


_decode_names = msgspec.msgpack.Decoder(tuple[int, list[Names]]).decode
decode_entry = msgspec.msgpack.Decoder(Entry).decode
decode_date = msgspec.msgpack.Decoder(Dated).decode


def encode_entry(time_ms: int, changes: list[Changes]) -> bytes | None:
    return pack(Entry(time_ms, changes)) if changes else None


def keys_in(entry: bytes) -> list[bytes]:
    """At half the cost of decoding all of it."""
    return [item.key for changes in _decode_names(entry)[1] for item in changes.items]
