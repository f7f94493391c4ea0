"""Puts a reply into an HTTP response."""

import time
from collections.abc import Coroutine
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.http import StreamWriter
from multidict import CIMultiDict

from ads.model.errors import Error, Failure
from ads.protocol.responses import render_refusal
from ads.runtime.resources import SMALL_REPLY_BYTES, Reservation

XML = "application/xml; charset=utf-8"
WRITE_BYTES = 2 * SMALL_REPLY_BYTES
JOINED_BYTES = 2**16
"""Copying a longer body behind the headers costs more than sending them apart."""
STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}" for status in HTTPStatus}


class Writer(StreamWriter):
    reservation: Reservation
    probe_at = 0.0
    begun = 0
    """This many bytes of the status line have been sent early, as probes of whether the client has left."""

    def write_headers(self, status_line: str, headers: CIMultiDict[str]) -> Coroutine[Any, Any, None]:
        """Always names HTTP/1.1, as RFC 9110 asks. aiohttp would answer an HTTP/1.0 request with that version."""
        return StreamWriter.write_headers(self, "HTTP/1.1"[self.begun :] + status_line[8:], headers)

    async def write_in_bits(self, piece: bytes) -> None:
        """Splits a large write, since the transport would buffer all of it that the client has not read."""
        for start in range(0, len(piece), WRITE_BYTES):
            await self.write(memoryview(piece)[start : start + WRITE_BYTES])


class XmlResponse(web.StreamResponse):
    """Sends a reply that is already rendered. aiohttp's own response makes a small request a tenth slower."""

    keep_alive = True

    def __init__(
        self, status: int, pieces: list[bytes], error: Error | None, failures: int, *, changed: bool = False
    ) -> None:
        super().__init__(status=status, headers=reply_headers(error, failures, changed, int(time.time())))
        self._pieces = pieces

    def force_close(self) -> None:
        self.keep_alive = False

    async def prepare(self, request: web.BaseRequest) -> Writer:
        writer: Writer = request.writer  # type: ignore[assignment]
        headers, pieces, self._pieces = self.headers, self._pieces, []
        headers[hdrs.CONTENT_LENGTH] = str(left := sum(map(len, pieces)))
        self.keep_alive = self.keep_alive and request.keep_alive
        if not self.keep_alive or request.version < HttpVersion11:
            headers[hdrs.CONNECTION] = "keep-alive" if self.keep_alive else "close"
        await writer.write_headers(STATUS_LINES[self.status], headers)
        if request.method == "HEAD":
            pieces = []
        elif left > WRITE_BYTES:
            pieces.reverse()
            while pieces:  # Each piece and its reserved memory are released once it is sent.
                writer.reservation.resize(left)
                left -= len(pieces[-1])
                await writer.write_in_bits(pieces.pop())
        elif left > JOINED_BYTES:
            writer.send_headers()
        await writer.write_eof(b"".join(pieces))
        return writer

    async def write_eof(self, data: bytes = b"") -> None:
        """Does nothing, because `prepare` has sent the whole reply."""


@lru_cache(256)
def reply_headers(error: Error | None, failures: int, changed: bool, second: int) -> CIMultiDict[str]:
    performative = "failure" if error else "inform-done" if changed else "inform-result"
    headers = CIMultiDict({"Date": formatdate(second, usegmt=True), "Content-Type": XML})
    headers.update({"FIPA-Performative": performative, "ADS-Failures": str(failures)})
    if error is Error.Unauthenticated:
        headers["WWW-Authenticate"] = "Bearer"
    elif error in (Error.Unavailable, Error.RateLimited):
        headers["Retry-After"] = "1"
    return headers


def refusal_response(status: int, failure: Failure) -> XmlResponse:
    return XmlResponse(status, [render_refusal("ADS-response", failure, {})], failure.error, 1)
