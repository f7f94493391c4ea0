"""Reads a request's body within its limits of size, time and memory."""

import asyncio
import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import HttpVersion11, web

from ads.model.errors import Error, Refusal
from ads.model.limits import MIB

LARGE_BYTES = MIB
JOIN_IN_THREAD_BYTES = 2 * MIB
"""A larger body is joined in a thread, because the join releases the GIL and then holds up nobody."""
LARGE_AT_ONCE = 4
"""This many large bodies of one caller are read at a time. Its others wait in the network."""


class Bodies:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._large: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(LARGE_AT_ONCE))

    @asynccontextmanager
    async def of(self, request: web.BaseRequest, caller: str, limit: int) -> AsyncIterator[bytes]:
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "x-gzip"):
            raise Refusal(Error.InvalidRequest, "the only Content-Encoding is gzip")
        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        chunks: list[bytes] = []
        _invite(request)
        async with AsyncExitStack() as held:
            # Each body is first read as a small one, since a chunked or gzipped body does not declare its size.
            for most in sorted({min(limit, LARGE_BYTES), limit}):
                if most > LARGE_BYTES:
                    await held.enter_async_context(self._large[caller])
                if not await self._receive(request, chunks, most):
                    continue
                is_long = sum(map(len, chunks)) > JOIN_IN_THREAD_BYTES
                body = await asyncio.to_thread(b"".join, chunks) if is_long else b"".join(chunks)
                if encoding != "identity":
                    body = await asyncio.to_thread(_gunzip, body, most)
                if len(body) <= most:
                    chunks.clear()
                    yield body
                    return
        raise _too_large(limit)

    async def _receive(self, request: web.BaseRequest, chunks: list[bytes], most: int) -> bool:
        """Appends to `chunks`, and returns whether the body ended within `most` bytes."""
        size = sum(map(len, chunks))
        try:
            async with asyncio.timeout(self._seconds):
                while size <= most and (chunk := await _next_piece(request)):
                    chunks.append(chunk)
                    size += len(chunk)
        except TimeoutError:
            raise Refusal(Error.LimitExceeded, f"the body did not arrive within {self._seconds:g} s") from None
        return size <= most


async def pieces_of(request: web.BaseRequest, quiet_seconds: float) -> AsyncGenerator[bytes, None]:
    """Yields the body as it arrives, with no limit on its size."""
    _invite(request)
    while True:
        try:
            async with asyncio.timeout(quiet_seconds):
                piece = await _next_piece(request)
        except TimeoutError:
            raise Refusal(Error.LimitExceeded, f"no more of the body arrived for {quiet_seconds:g} s") from None
        if not piece:
            return
        yield piece


async def _next_piece(request: web.BaseRequest) -> bytes:
    try:
        return await request.content.readany()
    except (OSError, web.RequestPayloadError):
        raise Refusal(Error.InvalidRequest, "the body was cut short") from None


def _invite(request: web.BaseRequest) -> None:
    """Sends `100 Continue` to a client that waits for it before sending its body."""
    is_asked = request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11
    if is_asked and request.transport and not request.content.is_eof() and not request.content.exception():
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _gunzip(body: bytes, most: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(Error.InvalidRequest, f"the body is not valid gzip: {error}") from None


def _too_large(limit: int) -> Refusal:
    return Refusal(Error.LimitExceeded, f"the body holds at most {limit:,} bytes, after decompression")
