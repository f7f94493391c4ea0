"""The entry that a commit appends to its dataspace's change log."""

import msgspec

from plugdb import Record, pack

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
