"""Remembers what a store has acknowledged, so that this node can tell when the store has gone back in time.

A store that goes back loses its newest commits, so only the newest receipts are needed. They are kept in a
fixed number of slots, in memory and in a file that the workers share and that outlives them.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from ads.storage import layout

SPACE_SLOTS = 128
SLOT_BYTES = 256
CHECKSUM_BYTES = 4
SAMPLE_BYTES = 4096


class Receipt(msgspec.Struct, array_like=True, frozen=True, gc=False):
    era: int
    """The store was in this era at the time. A new era begins each time that a loss is dealt with."""

    space: str


class CommitReceipt(Receipt, frozen=True, gc=False, tag=1):
    """A commit gave a writer token this stamp. Only that writer changes its token, and only upwards."""

    key: bytes
    stamp: int
    expires: int


class LogReceipt(Receipt, frozen=True, gc=False, tag=2):
    position: int
    checksum: int


class EraReceipt(Receipt, frozen=True, gc=False, tag=3):
    """The store reached this era."""


# Receipts are JSON because a log position may be too large for MessagePack.
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(CommitReceipt | LogReceipt | EraReceipt).decode
_KINDS: dict[type[Receipt], int] = {CommitReceipt: 0, LogReceipt: 1, EraReceipt: 2}


def checksum_of(entry: bytes) -> int:
    """Samples only the start of an entry, where its time and its first change tell it from any other."""
    return zlib.crc32(entry[:SAMPLE_BYTES], len(entry))


def _slot(kind: type[Receipt], space: str) -> int:
    """The catalogue has slots of its own, since revocations depend on noticing what it has lost."""
    number = 0 if space == layout.CATALOG else 1 + zlib.crc32(space.encode()) % SPACE_SLOTS
    return number * len(_KINDS) + _KINDS[kind]


class Receipts:
    def __init__(self) -> None:
        self.era = 0
        self.newest_commit: CommitReceipt | None = None
        self._slots: dict[int, Receipt] = {}
        self._file: int | None = None

    def keep_in(self, path: Path) -> None:
        self.close()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.era = max((each.era for each in self._stored()), default=0)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._slots, self.newest_commit, self._file = {}, None, None

    def begin_era(self, era: int) -> None:
        """Receipts of earlier eras no longer count."""
        self.era = era
        self._keep(EraReceipt(era, layout.CATALOG))

    def note_commit(self, space: str, key: bytes, stamp: int, expires: int) -> CommitReceipt:
        receipt = self.newest_commit = CommitReceipt(self.era, space, key, stamp, expires)
        self._keep(receipt)
        return receipt

    def note_log(self, space: str, position: int, entry: bytes) -> None:
        if not (known := self.of_log(space)) or known.position < position:
            self._keep(LogReceipt(self.era, space, position, checksum_of(entry)))

    def of_log(self, space: str) -> LogReceipt | None:
        known = self._slots.get(_slot(LogReceipt, space))
        return known if isinstance(known, LogReceipt) and known.space == space and known.era == self.era else None

    def of_logs(self) -> list[LogReceipt]:
        return [each for each in self._slots.values() if isinstance(each, LogReceipt) and each.era == self.era]

    def forget(self, space: str) -> None:
        self._slots = {slot: each for slot, each in self._slots.items() if each.space != space}
        if self.newest_commit and self.newest_commit.space == space:
            self.newest_commit = None

    def receipts(self) -> set[Receipt]:
        return {each for each in (*self._slots.values(), *self._stored()) if each.era >= self.era}

    def _keep(self, receipt: Receipt) -> None:
        """The file is not synced. After a power loss it holds older receipts, which are still true."""
        slot = _slot(type(receipt), receipt.space)
        self._slots[slot] = receipt
        if self._file is not None:
            data = _encode(receipt)
            with suppress(OSError):  # A full disk must not fail a commit that has landed.
                os.pwrite(self._file, bytes([len(data)]) + data + _checksum(data), slot * SLOT_BYTES)

    def _stored(self) -> list[Receipt]:
        size = (1 + SPACE_SLOTS) * len(_KINDS) * SLOT_BYTES
        content = b"" if self._file is None else os.pread(self._file, size, 0)
        found = []
        for start in range(0, len(content), SLOT_BYTES):
            end = start + 1 + content[start]
            if (data := content[start + 1 : end]) and content[end : end + CHECKSUM_BYTES] == _checksum(data):
                found.append(_decode(data))
        return found


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES)
