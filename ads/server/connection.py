"""One HTTP/1.1 connection: feeds httptools, and runs its requests one after another."""

import asyncio
import logging
import time
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB
from ads.server.exchange import BUFFER_BYTES, Exchange
from ads.server.replies import send_refusal

if TYPE_CHECKING:
    from ads.server.acceptor import Server

log = logging.getLogger(__name__)

HEAD_BYTES = 64 * KIB
PIPELINED = 16
"""So many requests are read ahead, since a connection that is not read does not show that its client has left."""
IDLE_SECONDS = 120
STALLED_SECONDS = 60
"""How long a client may leave what it is sent unread."""
LINGER_SECONDS = 10
"""Closing on a client that is still sending would reset the connection, and lose it the reply."""


class Connection(asyncio.Protocol):
    def __init__(self, server: "Server", *, is_refused: bool) -> None:
        self._is_refused = is_refused
        self.server = server
        self.is_broken = False
        """Nothing more will be read."""
        self.writable = asyncio.Event()
        self.writable.set()
        self.task: asyncio.Task[None] | None = None
        self._is_answering = False
        self._next_request: asyncio.Future[None] | None = None
        self._parser = HttpRequestParser(self)
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._incoming: Exchange | None = None
        self._exchanges: deque[Exchange] = deque()
        """The first is the one that is being answered."""
        self._is_lingering = self._is_at_eof = False
        self._stalled_at = self._unsent = 0.0
        self.since = time.monotonic()
        """When it began to idle, to linger, or to receive a head."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.address: str | None = (transport.get_extra_info("peername") or [None])[0]
        self.server.connections.add(self)
        if self._is_refused:
            self._refuse_as_full()

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self._break()
        self.writable.set()
        self.end_stream()
        if self._next_request and not self._is_answering:
            self._next_request.cancel()
        del self._parser  # It refers back to this, and the collector runs rarely.

    def eof_received(self) -> bool:
        """A client that has only stopped sending still gets its replies. TLS cannot stay half open."""
        self._is_at_eof = True
        self._break()
        self.end_stream()
        return bool(self._exchanges) and self.transport.can_write_eof()

    def is_over(self) -> bool:
        return self.is_broken or self.server.is_stopping

    def knows_chunks(self) -> bool:
        return self.is_broken or self._parser.get_http_version() != "1.0"

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()
        self._start_next()

    def data_received(self, data: bytes) -> None:
        if self._is_lingering or self.is_broken:
            return None
        if not self._target and not data.strip(b"\r\n"):  # Some clients send a line break after a body.
            return None
        waiting = self._head_bytes
        self._head_bytes += len(data)
        try:
            while True:
                try:
                    self._parser.feed_data(data)
                    break
                except HttpParserUpgrade as upgrade:
                    data = self._without_upgrade() + data[upgrade.args[0] :]
        except HttpParserError as error:
            return self._refuse(400, Error.InvalidRequest, f"this is not an HTTP/1.1 request for ADS: {error}")
        if self._head_bytes > HEAD_BYTES:
            return self._refuse(431, Error.LimitExceeded, "a request's headers hold at most 64 KiB")
        if self._head_bytes and not waiting:
            self.since = time.monotonic()
        if (self._incoming and self._incoming.unread > BUFFER_BYTES) or self._is_far_ahead():
            self.transport.pause_reading()
        return self._start_next()

    def _is_far_ahead(self) -> bool:
        if (count := len(self._exchanges)) < 2:
            return False
        return count > PIPELINED or sum(each.unread for each in islice(self._exchanges, 1, None)) > BUFFER_BYTES

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        parser, self._head_bytes = self._parser, 0
        self._incoming = Exchange(self, parser.get_method(), self._target, self._headers, parser.should_keep_alive())
        self._exchanges.append(self._incoming)
        self._headers = {}

    def on_body(self, piece: bytes) -> None:
        if exchange := self._incoming:
            exchange.chunks.append(piece)
            exchange.unread += len(piece)
            self._head_bytes = 0
            if exchange.reader:
                exchange.wake_reader()

    def on_message_complete(self) -> None:
        if exchange := self._incoming:
            exchange.is_whole = True
            if exchange.reader:
                exchange.wake_reader()
        self._incoming, self._target, self._head_bytes = None, b"", 0
        self._headers.clear()  # Of trailers.

    def _without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 by default. The parser stops at such a head, so it gets it again without."""
        offered = self._exchanges.pop()
        if not offered.headers.pop(b"upgrade", None) or offered.method == b"CONNECT":
            raise HttpParserError("it asks for a tunnel")
        lines = [b"%s %s HTTP/1.1" % (offered.method, offered.target), *map(b": ".join, offered.headers.items())]
        self._parser = HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])

    def _start_next(self) -> None:
        if self._exchanges and not self._is_answering and self.writable.is_set():
            self._is_answering = True
            if self._next_request:
                self._next_request.set_result(None)
            else:
                self.task = self.server.loop.create_task(self._answer_all())

    async def _answer_all(self) -> None:
        """One task for the connection costs less than one for each request."""
        while True:
            exchange = self._exchanges[0]
            try:
                await self.server.dispatch(exchange)
            except Exception:
                log.exception("a response failed unexpectedly")
                exchange.stays_open = False
            finally:
                self._is_answering, self.since = False, time.monotonic()
                self._exchanges.popleft()
                is_done = self.is_broken and (not self._exchanges or self.transport.is_closing())
                if is_last := is_done or not exchange.stays_open:
                    self._close(linger=not exchange.is_whole or self.transport.can_write_eof())
            if is_last:
                return
            del exchange  # With its body, which an idle connection should not hold on to.
            self._next_request = self.server.loop.create_future()
            if not self.is_broken and not self._is_far_ahead():
                self.transport.resume_reading()
            self._start_next()
            await self._next_request

    def _refuse(self, status: int, error: Error, message: str) -> None:
        """A request that is under way still gets its own answer."""
        self._break()
        if self._exchanges:
            return self._start_next()
        send_refusal(Exchange(self, b"", b"", {}, False), Refusal(error, message), status)
        return self._close(linger=True)

    def _break(self) -> None:
        self.is_broken = True
        if self._incoming:
            self._incoming.wake_reader()

    def _close(self, *, linger: bool) -> None:
        self._exchanges.clear()
        self._incoming = None
        if not linger or self._is_at_eof or self.server.is_stopping:
            self.transport.close()
        elif not self.transport.is_closing():
            self._is_lingering, self.since = True, time.monotonic()
            self.transport.resume_reading()
            if self.transport.can_write_eof():
                self.transport.write_eof()

    @property
    def is_idle(self) -> bool:
        """Whether closing it loses no request or reply."""
        return not (self._exchanges or self.transport.is_closing() or self.transport.get_write_buffer_size())

    def _refuse_as_full(self) -> None:
        self._refuse(503, Error.Unavailable, "this node has no room for more connections; it is safe to retry")

    def close_as_full(self) -> None:
        """A request may be on its way, and then finds the refusal in place of a reset."""
        if not self._is_lingering:
            self._refuse_as_full()
        self.transport.close()
        self.server.loop.call_later(0.01, self.transport.abort)  # With TLS, closing waits for the client.

    def end_stream(self) -> None:
        if self.task and self._is_answering and self._exchanges[0].is_streaming:
            self.task.cancel()

    def check_time(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent < self._unsent or not self._unsent:
            self._stalled_at = now
        self._unsent, waited = unsent, now - self.since
        patience = 1 if self.server.is_stopping else STALLED_SECONDS
        if now - self._stalled_at > patience:
            self.transport.abort()
        elif self._is_lingering:
            if unsent:
                self.since = now
            elif waited > LINGER_SECONDS or self.server.is_stopping:
                self.transport.abort()
        elif self._exchanges or unsent:
            return
        elif self._head_bytes and waited > self.server.head_seconds:
            self._refuse(408, Error.LimitExceeded, f"the headers did not arrive within {self.server.head_seconds:g} s")
        elif waited > IDLE_SECONDS or self.server.is_stopping:
            self.transport.close()
