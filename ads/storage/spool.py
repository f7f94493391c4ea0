"""Keeps what a long read has seen in a temporary file, so that its memory does not grow with the dataspace."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from ads.model.errors import Error, Refusal
from ads.model.limits import MIB

MEMORY_BYTES = MIB
SERVICE_BYTES = 2048 * MIB

Extent = tuple[int, int]
"""An extent is a position in the file and a length."""

_used: Counter[str] = Counter()


class Spool:
    def __init__(self, file: IO[bytes], service: str, *, is_secret: bool) -> None:
        self._file, self._service = file, service
        self.size = 0
        self._cipher = None
        if is_secret:
            from ads.storage.cipher import Cipher

            self._cipher = Cipher(os.urandom(32), "")

    def add(self, data: bytes) -> Extent:
        data = self._cipher.seal(b"", data) if self._cipher else data
        if _used[self._service] + len(data) > SERVICE_BYTES:
            message = f"a service's reads of changing data keep at most {SERVICE_BYTES // MIB:,} MiB; read less at once"
            raise Refusal(Error.LimitExceeded, message)
        try:
            self._file.seek(start := self.size)
            self._file.write(data)
        except OSError as error:
            raise Refusal(Error.Unavailable, f"this node cannot write a temporary file: {error.strerror}") from None
        self.size += len(data)
        _used[self._service] += len(data)
        return start, len(data)

    def get(self, extent: Extent) -> bytes:
        self._file.seek(extent[0])
        data = self._file.read(extent[1])
        return self._cipher.open(b"", data) if self._cipher else data


@contextmanager
def spooling(service: str, *, is_secret: bool) -> Iterator[Spool]:
    with SpooledTemporaryFile(MEMORY_BYTES) as file:
        spool = Spool(file, service, is_secret=is_secret)
        try:
            yield spool
        finally:
            _used[service] -= spool.size
