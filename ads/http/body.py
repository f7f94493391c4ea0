"""Reads a request's body within its limits of size and time."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import HttpVersion11, hdrs, web

from ads.model.errors import Error, Refusal


def body_at_hand(request: web.BaseRequest, limit: int) -> bytes | None:
    """A small body arrives with its headers, and then needs no timer."""
    content = request.content
    if not content.is_eof() or hdrs.CONTENT_ENCODING in request.headers:
        return None
    return _within(content.read_nowait(), limit)


async def read_body(request: web.BaseRequest, limit: int, seconds: float) -> bytes:
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise Refusal(Error.InvalidRequest, "the only Content-Encoding is gzip")
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    chunks = []
    size = 0
    try:
        async with asyncio.timeout(seconds), aclosing(pieces_of(request, None)) as pieces:
            async for chunk in pieces:
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    break
    except TimeoutError:
        raise Refusal(Error.LimitExceeded, f"the body did not arrive within {seconds:g} s") from None
    body = _within(b"".join(chunks), limit)
    return body if encoding == "identity" else await asyncio.to_thread(_gunzip, body, limit)


async def pieces_of(request: web.BaseRequest, quiet_seconds: float | None) -> AsyncGenerator[bytes, None]:
    """The body as it arrives, however long it is."""
    if request.version == HttpVersion11 and request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    while True:
        try:
            async with asyncio.timeout(quiet_seconds):
                chunk = await request.content.readany()
        except TimeoutError:
            raise Refusal(Error.LimitExceeded, f"no more of the body arrived for {quiet_seconds:g} s") from None
        except (web.RequestPayloadError, ConnectionError):
            raise Refusal(Error.InvalidRequest, "the body was cut short") from None
        if not chunk:
            return
        yield chunk


def _gunzip(body: bytes, limit: int) -> bytes:
    try:
        return _within(gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1), limit)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(Error.InvalidRequest, f"the body is not valid gzip: {error}") from None


def _within(body: bytes, limit: int) -> bytes:
    if len(body) > limit:
        raise _too_large(limit)
    return body


def _too_large(limit: int) -> Refusal:
    return Refusal(Error.LimitExceeded, f"the body holds at most {limit:,} bytes, after decompression")
