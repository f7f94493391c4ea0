"""Extends aiohttp's connection handler with limits, timeouts and support for clients that half-close."""

import asyncio
import logging
import re
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage
from aiohttp.http_exceptions import LineTooLong

from ads.model.errors import Error, Failure
from ads.model.limits import KIB
from ads.protocol.responses import render_refusal
from ads.runtime.resources import ReplyMemory, Reservation
from ads.server.responses import STATUS_LINES, Writer, refusal_response, reply_headers

log = logging.getLogger(__name__)

HEAD_BYTES = 64 * KIB
HEAD_TOO_LARGE = Failure(Error.LimitExceeded, "a request's headers hold at most 64 KiB")
NO_ROOM = Failure(Error.Unavailable, "this node has no room for more connections; it is safe to retry")
IDLE_SECONDS = 120
STALLED_SECONDS = 60
"""A client that reads nothing of its reply for this long loses its connection."""
IN_THE_WAY_SECONDS = 2
"""A client that reads nothing gets only this long while others need the memory that its reply takes."""
LINGER_SECONDS = 10
"""Input is discarded for this long before a close, since unread input causes a reset that can destroy the reply."""
EMPTY_LINE = re.compile(rb"\A\r?\n|\n\r\n")


class HttpServer(web.Server):
    def __init__(self, handler: Any, memory: ReplyMemory, head_seconds: float) -> None:
        super().__init__(handler, request_factory=_new_request)
        self.memory, self.head_seconds = memory, head_seconds
        self.open: set[Connection] = set()
        self.is_stopping = False


def _new_request(
    message: RawRequestMessage, body: StreamReader, connection: Any, writer: Any, task: Any
) -> web.BaseRequest:
    connection.begin(body)
    return web.BaseRequest(message, body, connection, connection.writer, task, writer.loop)


class Connection(web.RequestHandler):
    """Serves one client. A shared timer calls `check_time` on all connections, so a request needs no timer."""

    def __init__(self, server: HttpServer, *, is_refused: bool) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            access_log=None,  # type: ignore[arg-type]
            logger=log,
            max_line_size=HEAD_BYTES,
            max_field_size=HEAD_BYTES,
            max_headers=HEAD_BYTES // 4,
            lingering_time=0,
            read_bufsize=128 * KIB,
            auto_decompress=False,  # The routes bound what a body may unpack to.
        )
        self._server, self._is_refused = server, is_refused
        self.reservation = Reservation(server.memory)
        self.on_half_close: Callable[[], object] | None = None
        self.end_stream: Callable[[], object] | None = None
        """A watch sets these two callbacks, because it never ends by itself and may not write for a long time."""
        self.since = time.monotonic()
        """This is when the connection began to idle, to linger, or to receive a request's headers."""
        self._body: StreamReader | None = None
        self._head_bytes = self._body_left = 0
        self._last_bytes: bytes | None = b""
        self._unfed = b""
        self._is_answering = self._is_at_eof = self._is_lingering = self._has_paused = False
        self._stalled_at = self._unsent = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert self.transport
        self._socket_transport = self.transport  # aiohttp drops `transport` on close, before it is flushed.
        self._socket = transport.get_extra_info("socket")
        self._closed = self._loop.create_future()
        self._server.open.add(self)
        if self._is_refused:
            self._refuse(503, NO_ROOM)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._server.open.discard(self)
        self._closed.set_result(None)
        if self.end_stream:
            self.end_stream()

    def data_received(self, data: bytes) -> None:
        """Feeds the parser one request at a time once an Upgrade header may have been seen.

        Java's client offers HTTP/2 by default, and aiohttp drops whatever follows such an offer in the same feed.
        """
        if self._is_lingering:
            return None
        if self._last_bytes is not None and (self._last_bytes + data).find(b"pgrade") < 0:
            self._last_bytes = data[-5:] if len(data) > 5 else self._last_bytes[-5:] + data
            return self._feed(data)
        if not data:  # aiohttp passes no data to resume a paused parser.
            self._feed(data)
        self._last_bytes, rest, most_queued = None, memoryview(self._unfed + data), self._max_msg_queue_size
        while rest and len(self._messages) < most_queued and not (self._reading_paused or self._is_lingering):
            end = self._body_left or (match.end() if (match := EMPTY_LINE.search(rest)) else len(rest))
            count, self._body_left = self._request_count, max(self._body_left - len(rest), 0)
            self._feed(bytes(rest[:end]))
            if self._request_count != count and isinstance(message := self._messages[-1][0], RawRequestMessage):
                body, length = self._unfinished_body(), int(message.headers.get("Content-Length", 0))
                self._body_left = length - body.total_bytes if body and length else 0
            rest = rest[end:]
        self._unfed = bytes(rest)  # A paused parser would join these requests up again.
        return None

    def _feed(self, data: bytes) -> None:
        count, body = self._request_count, self._unfinished_body()
        super().data_received(data)
        if self._request_count != count:
            self._head_bytes = 0
            if body and not body.is_eof():  # The new message is the parser's error for a broken chunk.
                body.set_exception(ConnectionResetError())
        elif not body and not self._upgraded and (self._head_bytes or data.strip(b"\r\n")):
            # A line break begins no request, since some clients send one after a body.
            self.since = self.since if self._head_bytes else time.monotonic()
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES:
                self._refuse(431, HEAD_TOO_LARGE)

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """Skips needless runs of the parser, since aiohttp calls this twice for each body even without a pause."""
        if self._has_paused:
            super().resume_reading(resume_parser)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Keeps the connection open for the replies that are due, except over TLS, which cannot stay half open."""
        self._is_at_eof = True
        if body := self._unfinished_body():
            body.set_exception(ConnectionResetError())
        if self._is_lingering or not self._has_requests or not self._socket_transport.can_write_eof():
            return False
        if self._is_answering:
            (self.on_half_close or self._probe)()
        return True

    def _unfinished_body(self) -> StreamReader | None:
        body = self._messages[-1][1] if self._messages else self._body
        return None if body is None or body.is_eof() else body

    def _probe(self) -> None:
        """Sends the reply's next byte early, at doubling intervals. A client that has left answers with a reset."""
        writer, now = self.writer, time.monotonic()
        if not writer.output_size and now >= writer.probe_at and (byte := b"HTTP/1.1"[writer.begun :][:1]):
            writer.begun, writer.probe_at = writer.begun + 1, now + 2**writer.begun / 2
            self._socket_transport.write(byte)

    def is_abandoned(self) -> bool:
        if not (transport := self.transport) or transport.is_closing():
            return True
        # While pipelined requests have paused reading, a close goes unseen, so that case needs a probe too.
        if self._is_at_eof or (self._messages and (self._buffer_paused or self._reading_paused)):
            if self._is_answering:
                self._probe()
            if self._socket.fileno() < 0 or self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                transport.abort()
                return True
        return self._server.is_stopping

    def begin(self, body: StreamReader) -> None:
        self._is_answering, self._body = True, body
        self.writer = Writer(self, self._loop)
        self.writer.reservation = self.reservation
        if self._is_at_eof:
            self._probe()

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        is_last = (
            self._server.is_stopping
            or not request.content.is_eof()
            or (self._is_at_eof and not (self._messages or self._message_tail))
        )
        if is_last:
            resp.force_close()
        try:
            _, is_reset = await super().finish_response(request, resp, start_time)
        finally:
            if self.reservation.size:
                self.reservation.resize(0)
        self._is_answering, self.since = False, time.monotonic()
        if not is_reset and not resp.keep_alive:
            if resp.content_length is None and not (self.writer.chunked or self._socket_transport.can_write_eof()):
                self._socket_transport.close()  # Over TLS, nothing but the close can end a stream that has no chunks.
            self._linger()
            await asyncio.shield(self._closed)
        return resp, is_reset

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        if isinstance(exc, LineTooLong):
            return refusal_response(431, HEAD_TOO_LARGE)
        cause = (message or "").partition("\n")[0].rstrip(":")  # The further lines quote the request.
        return refusal_response(400, Failure(Error.InvalidRequest, f"this is not an HTTP/1.1 request for ADS: {cause}"))

    def reset_on_close(self, is_on: bool) -> None:
        """While this is on, the client sees a reset however the socket is closed, even if the process is killed."""
        if self._socket.fileno() >= 0:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_on, 0))

    def _refuse(self, status: int, failure: Failure) -> None:
        """Sends a refusal and closes. If requests are under way, it sends none and closes after their replies."""
        if self._has_requests:
            self._is_at_eof = True
            self._socket_transport.pause_reading()
            return self.close()
        body = render_refusal("ADS-response", failure, {})
        headers = {
            **reply_headers(failure.error, 1, False, int(time.time())),
            "Connection": "close",
            "Content-Length": str(len(body)),
        }
        lines = [STATUS_LINES[status], *map(": ".join, headers.items()), "", ""]
        self._socket_transport.write("\r\n".join(lines).encode() + body)
        return self._linger()

    def _linger(self) -> None:
        transport = self._socket_transport
        if self._is_at_eof or self._server.is_stopping:
            transport.close()
        elif not transport.is_closing():
            self._is_lingering, self.since = True, time.monotonic()
            transport.resume_reading()
            if transport.can_write_eof():
                transport.write_eof()

    @property
    def _has_requests(self) -> bool:
        return self._is_answering or (bool(self._messages) and not self._is_lingering)

    @property
    def unsent_bytes(self) -> int:
        return self._socket_transport.get_write_buffer_size()

    @property
    def is_idle(self) -> bool:
        """Returns whether the connection can be closed without losing a request or a reply."""
        return not (self._has_requests or self._socket_transport.is_closing() or self.unsent_bytes)

    def close_as_full(self) -> None:
        """Closes to make room. A request that is already on its way then gets a refusal rather than a reset."""
        if not self._is_lingering:
            self._refuse(503, NO_ROOM)
        self._socket_transport.close()
        self._loop.call_later(0.01, self.abort)  # With TLS, closing waits for the client.

    def abort(self) -> None:
        if self in self._server.open and self.unsent_bytes:
            self.reset_on_close(True)
        self._socket_transport.abort()

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    def check_time(self, now: float, *, is_memory_short: bool) -> None:
        unsent, is_stopping = self.unsent_bytes, self._server.is_stopping
        if not unsent or unsent < self._unsent or not self._unsent:
            self._stalled_at = now
        self._unsent, waited = unsent, now - self.since
        is_in_the_way = unsent and (is_memory_short or self.reservation.is_in_the_way)
        if now - self._stalled_at > (1 if is_stopping else IN_THE_WAY_SECONDS if is_in_the_way else STALLED_SECONDS):
            self.abort()
        elif self._is_lingering:
            if unsent:
                self.since = now
            elif waited > LINGER_SECONDS or is_stopping:
                self.abort()
        elif self._has_requests or unsent:
            self.is_abandoned()
        elif self._head_bytes and waited > (seconds := self._server.head_seconds):
            self._refuse(408, Failure(Error.LimitExceeded, f"the headers did not arrive within {seconds:g} s"))
        elif is_stopping or self._is_at_eof:
            self._socket_transport.close()
