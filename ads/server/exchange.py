"""One HTTP request and its response."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from ads.model.limits import KIB

if TYPE_CHECKING:
    from ads.server.connection import Connection

BUFFER_BYTES = 256 * KIB
"""With more of a body than this unread, the client is made to wait."""
JOINED_BYTES = 64 * KIB
STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}


@lru_cache(maxsize=1)
def _date_header(second: int) -> bytes:
    return f"Date: {formatdate(second, usegmt=True)}\r\n".encode()


class Exchange:
    __slots__ = (
        "arrived",
        "chunks",
        "connection",
        "headers",
        "is_streaming",
        "is_whole",
        "method",
        "reader",
        "stays_open",
        "target",
        "unread",
    )

    def __init__(
        self, connection: "Connection", method: bytes, target: bytes, headers: dict[bytes, bytes], stays_open: bool
    ) -> None:
        self.connection = connection
        self.method = method
        self.target = target
        self.headers = headers
        """By their names in lower case."""
        self.stays_open = stays_open
        self.arrived = time.monotonic()
        self.chunks: list[bytes] = []
        self.unread = 0
        self.is_whole = self.is_streaming = False
        self.reader: asyncio.Future[None] | None = None

    @property
    def parameters(self) -> list[tuple[str, str]]:
        return parse_qsl(self.target.partition(b"?")[2].decode(errors="replace"), keep_blank_values=True)

    async def read(self) -> bytes:
        """What has come of the body since the last call; nothing at its end. Raises ConnectionError if it is cut."""
        while not self.chunks and not self.is_whole:
            if self.connection.is_broken:
                raise ConnectionError
            if self.headers.pop(b"expect", b"").lower() == b"100-continue":
                self.connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.reader = asyncio.get_running_loop().create_future()
            self.connection.transport.resume_reading()
            await self.reader
        data, self.chunks, self.unread = b"".join(self.chunks), [], 0
        return data

    def wake_reader(self) -> None:
        if self.reader and not self.reader.done():
            self.reader.set_result(None)

    def respond(self, status: int, headers: bytes, body: bytes) -> None:
        """`headers` are whole lines."""
        self.stays_open = self.stays_open and self.is_whole and not self.connection.server.is_stopping
        head = b"%s%s%sConnection: %s\r\nContent-Length: %d\r\n\r\n" % (
            STATUS_LINES[status],
            _date_header(int(time.time())),
            headers,
            b"keep-alive" if self.stays_open else b"close",
            len(body),
        )
        if self.method == b"HEAD":
            self.connection.write(head)
        elif len(body) < JOINED_BYTES:
            self.connection.write(head + body)
        else:
            self.connection.write(head)
            self.connection.write(body)

    async def stream(self, headers: bytes, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        """For as long as the client stays and reads. When it leaves, or the server stops, this is cancelled."""
        connection = self.connection
        self.stays_open, self.is_streaming = False, True
        # A proxy that speaks HTTP/1.0 knows no chunks, and takes the close for the end.
        is_chunked = connection.knows_chunks()
        framing = b"Transfer-Encoding: chunked\r\n" * is_chunked + b"Connection: close\r\n\r\n"
        connection.write(STATUS_LINES[200] + _date_header(int(time.time())) + headers + framing)
        async with aclosing(rest):
            try:
                piece: bytes | None = first
                while piece is not None and not connection.is_over():
                    connection.write(b"%x\r\n%s\r\n" % (len(piece), piece) if is_chunked else piece)
                    await connection.writable.wait()
                    piece = await anext(rest, None)
            finally:
                connection.write(b"0\r\n\r\n" * is_chunked)
