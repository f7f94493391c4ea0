"""Which record lives under which key. Changing any of this needs a new FORMAT and a migration."""

import hashlib
import time

FORMAT = 1

CATALOG = "catalog"
"""The space in which an instance keeps its definitions, and the system instance its services and claims."""

FORMAT_KEY = b"format"
LEADER_KEY = b"leader"

# The keys of a dataspace's own space. Clients' keys only ever follow ENTRIES or a table's prefix.
GUARD = b"guard"
"""Its stamp is the definition's generation. Every commit checks it, and `remove` deletes it first."""
FLOOR = b"floor"
"""Its stamp is at least the last version of every deleted item that has no tombstone."""
TIDIED = b"tidied"
"""Its stamp is the last generation whose dropped rows and columns are all gone."""
ENTRIES = b"e/"
ROWS = b"r/"
TOMBSTONES = b"t/"
"""Followed by an item's key. The stamp is the version at which the item was deleted."""
REPLIES = b"i/"
WRITERS = b"w/"
EXPIRIES = b"x/"
"""Followed by a time and a digest. The value is the key of the item or reply that expires then."""
DELIVERIES = b"deliveries"
"""How far each subscription has come."""


def table_prefix(table: str) -> bytes:
    return ROWS + table.encode() + b"/"


def reply_key(service: str, idempotency_key: bytes) -> bytes:
    return REPLIES + hashlib.sha256(service.encode() + b"/" + idempotency_key).digest()


def split_item_key(key: bytes) -> tuple[str | None, str]:
    """The table and the client's key."""
    if key.startswith(ENTRIES):
        return None, key[len(ENTRIES) :].decode()
    table, _, rest = key[len(ROWS) :].decode().partition("/")
    return table, rest


def expiries_before(time_ms: int) -> bytes:
    return EXPIRIES + time_ms.to_bytes(8)


def expiry_key(key: bytes, expires: int) -> bytes:
    return expiries_before(expires) + hashlib.blake2b(key, digest_size=12).digest()


def successor(prefix: bytes) -> bytes:
    """The first key after all that have the prefix. UTF-8 never ends in 0xFF, so nothing carries."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def now_ms() -> int:
    return time.time_ns() // 1_000_000
