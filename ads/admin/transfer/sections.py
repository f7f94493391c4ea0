"""The frames that hold one dataspace's data. Those of an encrypted one are sealed under its key."""

from ads.commit.keyring import Keyring
from ads.model.backup_frames import NUMBER_BYTES
from ads.model.dataspaces import Definition


class Section:
    def __init__(self, number: int, definition: Definition, keyring: Keyring) -> None:
        self._lead = number.to_bytes(NUMBER_BYTES)
        self._frames = 0
        self._cipher = None
        if definition.wrapped_key:
            from ads.commit.cipher import Cipher

            self._cipher = Cipher(keyring.unwrap(definition.wrapped_key, definition.name), f"backup/{definition.id}")

    def wrap(self, kind: bytes, content: bytes) -> bytes:
        return self._lead + (self._cipher.seal(self._place(kind), content) if self._cipher else content)

    def unwrap(self, kind: bytes, payload: bytes) -> bytes:
        content = payload[NUMBER_BYTES:]
        return self._cipher.open(self._place(kind), content) if self._cipher else content

    def _place(self, kind: bytes) -> bytes:
        self._frames += 1
        return b"%s%d" % (kind, self._frames)


def number_in(payload: bytes) -> int:
    return int.from_bytes(payload[:NUMBER_BYTES])
