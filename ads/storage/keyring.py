"""Wraps and unwraps the dataspaces' keys with the master keys."""

import os
from collections.abc import Sequence
from contextlib import suppress

from ads.model.errors import Error, Refusal

VARIABLE = "ADS_MASTER_KEY"
KEY_BYTES = 32


class Keyring:
    """Imports `cryptography` only when it is used, since the import takes a tenth of the start-up time."""

    def __init__(self, master_keys: Sequence[bytes]) -> None:
        """Takes the master keys newest first."""
        self._master_keys = master_keys

    def new_wrapped_key(self) -> bytes:
        if not self._master_keys:
            raise Refusal(Error.OperationNotSupported, f"an encrypted dataspace needs ${VARIABLE}, which is not set")
        return self.wrap(os.urandom(KEY_BYTES))

    def wrap(self, key: bytes) -> bytes:
        """The same key and master key always give the same bytes."""
        from cryptography.hazmat.primitives.keywrap import aes_key_wrap

        return aes_key_wrap(self._master_keys[0], key)

    def unwrap(self, wrapped: bytes, name: str) -> bytes:
        from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap

        for master_key in self._master_keys:
            with suppress(InvalidUnwrap):
                return aes_key_unwrap(master_key, wrapped)
        cause = "does not hold its master key" if self._master_keys else "is not set"
        raise Refusal(Error.Unavailable, f"dataspace {name} is encrypted, and ${VARIABLE} {cause}")
