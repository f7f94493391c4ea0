"""The entry that a commit appends to its dataspace's change log."""

import msgspec

from plugdb import Record, pack


class Changes(msgspec.Struct, array_like=True, gc=False):
    """What one request, or one slice of a large one, changed."""

    service: str
    time_ms: int

    items: list[tuple[str, bytes, Record]]
    """The operation, the stored key and the new record; of a deleted item, only its last version."""


def encode_entry(changes: list[Changes]) -> bytes | None:
    return pack(changes) if changes else None
