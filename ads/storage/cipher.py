"""Encrypts all that an encrypted dataspace stores, and binds each value to the dataspace and to its own key."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from ads.model.errors import Damaged
from ads.storage import layout
from plugdb import Commit, Record, pack, unpack

NONCE_BYTES = 12
FAIL_ALONE = (layout.ENTRIES, layout.ROWS, layout.REPLIES, layout.FOOTPRINTS, layout.EXPIRIES)


class Cipher:
    """Uses GCM-SIV, because one key may encrypt more values than plain GCM allows with random nonces."""

    def __init__(self, key: bytes, space: str) -> None:
        self._aead = AESGCMSIV(key)
        self._space = space.encode() + b"/"

    def seal(self, key: bytes, data: bytes) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._aead.encrypt(nonce, data, self._space + key)

    def open(self, key: bytes, sealed: bytes) -> bytes:
        try:
            return self._aead.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], self._space + key)
        except (InvalidTag, TypeError, ValueError, KeyError):
            raise Damaged(layout.describe(key)) from None

    def seal_commit(self, commit: Commit) -> Commit:
        writes = {
            key: Record(record.stamp, record.expires, self.seal(key, pack(record.value)))
            if record and record.value is not None and key not in layout.UNENCRYPTED
            else record
            for key, record in commit.writes.items()
        }
        return Commit(commit.checks, writes, commit.log and self.seal(layout.LOG, commit.log))

    def open_record(self, key: bytes, record: Record) -> Record:
        """A damaged record under FAIL_ALONE gets the error as its value, so that those read with it stay usable."""
        if record.value is None or key in layout.UNENCRYPTED:
            return record
        try:
            return Record(record.stamp, record.expires, unpack(self.open(key, record.value)))
        except Damaged as damage:
            if not key.startswith(FAIL_ALONE):
                raise
            return Record(record.stamp, record.expires, damage.with_traceback(None))
