"""Writes and reads the frames of a backup file, and checks that it is complete. docs/backup.md has the format."""

import hashlib
import struct
import zlib

from msgspec import Struct

from ads.model.errors import Error, Refusal
from ads.model.limits import MIB

VERSION = 1
MAGIC = b"ADS backup "
FIRST_LINE_BYTES = 20
FRAME_PREFIX = struct.Struct(">cII")
"""A frame begins with its kind, and its payload's length and CRC-32."""
PAYLOAD_BYTES = 32 * MIB
NUMBER_BYTES = 4
"""A frame of a dataspace's data begins with that dataspace's number."""

HEADER, SERVICE, DEFINITION, ITEMS, CHANGES, WATERMARK, FAILURE, END = (bytes([kind]) for kind in b"HSDICFXE")
PACKAGE, CHUNK, DEPLOYMENT = (bytes([kind]) for kind in b"PKY")

Frame = tuple[bytes, bytes]


class Header(Struct):
    began_ms: int

    installation: str | None = None
    """Backups that version 0.1 wrote lack this field."""


def damaged(cause: str) -> Refusal:
    return Refusal(Error.InvalidRequest, f"the backup cannot be used: {cause}")


class FrameWriter:
    def __init__(self) -> None:
        self._first_line = MAGIC + b"%d\n" % VERSION
        self._digest = hashlib.sha256(self._first_line)

    def frame(self, kind: bytes, payload: bytes) -> bytes:
        data = FRAME_PREFIX.pack(kind, len(payload), zlib.crc32(payload)) + payload
        self._digest.update(data)
        first_line, self._first_line = self._first_line, b""
        return first_line + data

    def end(self) -> bytes:
        return self.frame(END, self._digest.digest())


class FrameReader:
    """`feed` returns each frame once it has been checked, but only `close` confirms that none is missing."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._digest = hashlib.sha256()
        self._offset = 0
        self._has_ended = False

    def feed(self, data: bytes) -> list[Frame]:
        self._buffer += data
        if not self._offset and len(self._buffer) >= FIRST_LINE_BYTES:
            self._read_first_line()
        frames = []
        while self._offset and self._buffer and (frame := self._next_frame()):
            frames.append(frame)
        return frames

    def close(self) -> None:
        if not self._offset:
            self._read_first_line()
        if not self._has_ended:
            raise damaged(f"it is cut short after {self._offset + len(self._buffer):,} bytes")

    def _read_first_line(self) -> None:
        line, newline, _ = bytes(self._buffer[:FIRST_LINE_BYTES]).partition(b"\n")
        version = line.removeprefix(MAGIC)
        if not (line.startswith(MAGIC) and newline and version.isdigit()):
            hint = "; unpack it first" if line.startswith((b"\x1f\x8b", b"PK")) else ""
            raise damaged(f"it does not begin as an ADS backup does{hint}" if self._buffer else "it is empty")
        if int(version) != VERSION:
            raise damaged(f"it is in format {int(version)}, but this ADS reads only up to {VERSION}; upgrade ADS")
        self._consume(len(line) + 1)

    def _next_frame(self) -> Frame | None:
        if self._has_ended:
            raise damaged(f"something follows its end, at byte {self._offset:,}")
        if len(self._buffer) < FRAME_PREFIX.size:
            return None
        kind, length, checksum = FRAME_PREFIX.unpack_from(self._buffer)
        if len(self._buffer) < FRAME_PREFIX.size + length <= FRAME_PREFIX.size + PAYLOAD_BYTES:
            return None
        payload = bytes(self._buffer[FRAME_PREFIX.size : FRAME_PREFIX.size + length])
        if length > PAYLOAD_BYTES or zlib.crc32(payload) != checksum:
            raise damaged(f"the frame at byte {self._offset:,} is damaged")
        if kind == FAILURE:
            raise Refusal(Error.Unavailable, f"the backup broke off: {payload.decode(errors='replace')}")
        if kind == END and payload != self._digest.digest():
            raise damaged("its digest does not match its content")
        self._has_ended = kind == END
        self._consume(FRAME_PREFIX.size + length)
        return kind, payload

    def _consume(self, length: int) -> None:
        self._digest.update(self._buffer[:length])
        del self._buffer[:length]
        self._offset += length
