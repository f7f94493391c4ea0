"""Which record lives under which key. Changing any of this needs a new FORMAT and a migration."""

import hashlib
import secrets
import time
from collections.abc import Mapping

from plugdb import Record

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
