"""Reads a request's body within its limits of size, time and memory."""

import asyncio
import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from ads.model.errors import Error, Refusal
from ads.model.limits import MIB
from ads.runtime.tasks import joined
from ads.server.exchange import Exchange

LARGE_BYTES = MIB
LARGE_AT_ONCE = 4
"""Of one caller. The rest of its large bodies stay in the network meanwhile."""


def body_at_hand(exchange: Exchange, limit: int) -> bytes | None:
    """A small body arrives with its headers, and then needs no timer."""
    if not exchange.is_whole or exchange.unread > limit or b"content-encoding" in exchange.headers:
        return None
    return b"".join(exchange.chunks)


class Bodies:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(LARGE_AT_ONCE))

    @asynccontextmanager
    async def of(self, exchange: Exchange, caller: str, limit: int) -> AsyncIterator[bytes]:
        encoding = exchange.headers.get(b"content-encoding", b"identity").lower().strip()
        if encoding not in (b"identity", b"gzip", b"x-gzip"):
            raise Refusal(Error.InvalidRequest, "the only Content-Encoding is gzip")
        if int(exchange.headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        chunks: list[bytes] = []
        async with AsyncExitStack() as held:
            # Taken as a small one first, since neither chunks nor gzip say how much will come of them.
            for most in sorted({min(limit, LARGE_BYTES), limit}):
                if most > LARGE_BYTES:
                    await held.enter_async_context(self._turns[caller])
                if not await self._receive(exchange, chunks, most):
                    continue
                body = await joined(chunks)
                if encoding != b"identity":
                    body = await asyncio.to_thread(_gunzip, body, most)
                if len(body) <= most:
                    chunks.clear()
                    yield body
                    return
        raise _too_large(limit)

    async def _receive(self, exchange: Exchange, chunks: list[bytes], most: int) -> bool:
        """Whether that was all of it."""
        size = sum(map(len, chunks))
        try:
            async with asyncio.timeout(self._seconds):
                while size <= most and (chunk := await _next_piece(exchange)):
                    chunks.append(chunk)
                    size += len(chunk)
        except TimeoutError:
            raise Refusal(Error.LimitExceeded, f"the body did not arrive within {self._seconds:g} s") from None
        return size <= most


async def pieces_of(exchange: Exchange, quiet_seconds: float) -> AsyncGenerator[bytes, None]:
    """The body as it arrives, however long it is."""
    while True:
        try:
            async with asyncio.timeout(quiet_seconds):
                piece = await _next_piece(exchange)
        except TimeoutError:
            raise Refusal(Error.LimitExceeded, f"no more of the body arrived for {quiet_seconds:g} s") from None
        if not piece:
            return
        yield piece


async def _next_piece(exchange: Exchange) -> bytes:
    try:
        return await exchange.read()
    except ConnectionError:
        raise Refusal(Error.InvalidRequest, "the body was cut short") from None


def _gunzip(body: bytes, most: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(Error.InvalidRequest, f"the body is not valid gzip: {error}") from None


def _too_large(limit: int) -> Refusal:
    return Refusal(Error.LimitExceeded, f"the body holds at most {limit:,} bytes, after decompression")
