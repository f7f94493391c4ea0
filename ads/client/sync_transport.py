"""This transport sends HTTP requests through urllib3. Its coroutines block, and never suspend.

urllib3's pools are left out, because a fork or a KeyboardInterrupt can leave their locks held.
"""

import re
import ssl
import threading
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.exceptions import HTTPError
from urllib3.util import parse_url, wait_for_read

from ads.client.forks import PerProcess, keep_from_children
from ads.client.modes import run_blocking
from ads.client.nodes import Node, address_of
from ads.client.transport import (
    CHECK_SECONDS,
    CONNECT_SECONDS,
    Action,
    Body,
    Download,
    Lost,
    NotSent,
    TunnelRefused,
    Untrusted,
)

FAILURES = (HTTPError, HTTPException, OSError)
IDLE_CONNECTIONS = 100
"""At most this many idle connections are kept for each node."""


class _Download:
    def __init__(self, connection: HTTPConnection, response: BaseHTTPResponse) -> None:
        self._connection, self._response = connection, response
        self._is_reading = self._is_closed = False
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    async def read(self) -> bytes:
        self._is_reading = True
        try:
            return b"" if self._is_closed else self._response.read1(2**20) or b""
        except FAILURES as error:
            raise Lost(str(error)) from error
        finally:
            self._is_reading = False
            if self._is_closed:
                self._release()

    def close(self) -> None:
        """Close from any thread. A thread that is reading is woken, and closes the connection itself."""
        self._is_closed = True
        with suppress(ValueError, RuntimeError, OSError):  # The response may have ended already.
            self._response.shutdown()
        if not self._is_reading:
            self._release()

    def _release(self) -> None:
        self._response.close()
        self._connection.close()


class _IdleConnections(deque[HTTPConnection]):
    def take(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while not (connection := self.pop()).is_connected:
                connection.close()
            return connection
        return None

    def close(self) -> None:
        with suppress(IndexError):  # Another thread may take the last one.
            while self:
                self.pop().close()

    __del__ = close


def _no_connections() -> defaultdict[str, _IdleConnections]:
    return defaultdict(_IdleConnections)


class SyncTransport:
    blocks = True

    def __init__(self, ca_file: str | None) -> None:
        self._ca_file = ca_file
        self._idle = PerProcess(_no_connections)

    async def request(
        self, node: Node, path: str, body: Body, headers: dict[str, str], seconds: float, check: Action | None
    ) -> tuple[int, Mapping[str, str], bytes]:
        idle = self._idle.get()[node.url]
        connect = self._connect_for_checks if check and node.is_tls else self._connect
        connection = idle.take() or connect(node, seconds)
        response = _exchange(connection, node, path, body, headers, seconds, check, preload=True)
        if len(idle) < IDLE_CONNECTIONS:
            idle.append(connection)
        else:
            connection.close()
        return response.status, response.headers, response.data

    async def download(
        self, node: Node, path: str, headers: dict[str, str], quiet_seconds: float, check: Action | None
    ) -> Download:
        connection = self._connect(node, quiet_seconds)
        response = _exchange(connection, node, path, None, headers, quiet_seconds, check, preload=False)
        return _Download(connection, response)

    def _connect_for_checks(self, node: Node, seconds: float) -> HTTPConnection:
        """Connect and make a first request, or the session tickets that TLS sends would look like an awaited reply."""
        connection = self._connect(node, seconds)
        try:
            _exchange(connection, node, "/healthz", None, {}, min(seconds, CONNECT_SECONDS), None, preload=True)
        except Lost as error:
            raise NotSent(str(error)) from error
        return self._connect(node, seconds) if connection.is_closed else connection

    def _connect(self, node: Node, seconds: float) -> HTTPConnection:
        first_hop = urlsplit(node.proxy.url) if node.proxy else node.split_url
        host, port = address_of(first_hop)
        connection: HTTPConnection
        if node.is_tls or first_hop.scheme == "https":
            connection = HTTPSConnection(host, port, ca_certs=self._ca_file)
        else:
            connection = HTTPConnection(host, port)
        if node.proxy and node.is_tls:
            connection.proxy, connection.proxy_config = parse_url(node.proxy.url), ProxyConfig(None, False, None, None)
            connection.set_tunnel(*address_of(node.split_url), node.proxy.headers, first_hop.scheme)
        connection.timeout = min(seconds, CONNECT_SECONDS)
        try:
            connection.connect()
        except FAILURES as error:
            connection.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise Untrusted(str(error)) from error
            if refused := re.match(r"Tunnel connection failed: (\d+)", str(error)):
                raise TunnelRefused(int(refused[1])) from error
            raise NotSent(str(error.__cause__ or error)) from error
        keep_from_children(connection.sock.fileno())
        return connection

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def run_every(self, seconds: float, action: Action) -> Callable[[], Awaitable[None]]:
        stopped = threading.Event()

        def run() -> None:
            while not stopped.wait(seconds):
                run_blocking(action())

        async def stop() -> None:
            stopped.set()
            thread.join()

        (thread := threading.Thread(target=run, daemon=True)).start()
        return stop

    async def close(self) -> None:
        for idle in list(self._idle.get().values()):
            idle.close()


def _exchange(
    connection: HTTPConnection,
    node: Node,
    path: str,
    body: Body,
    headers: dict[str, str],
    seconds: float,
    check: Action | None,
    *,
    preload: bool,
) -> BaseHTTPResponse:
    """Send a request and get its reply. Any interruption closes the connection, since more of the reply may come."""
    target = (node.url if node.proxy and not node.is_tls else node.split_url.path) + path
    is_sent = False
    try:
        # A node that hangs stops reading, so where another could serve, sending gets little time.
        connection.timeout = min(seconds, CONNECT_SECONDS) if check else seconds
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):  # A refusal may have come early.
            connection.request("GET" if body is None else "POST", target, body, headers, preload_content=preload)
            is_sent = True
        if check and is_sent:
            _wait_for_reply(connection, seconds, check)
        connection.timeout = seconds
        response = connection.getresponse()
    except BaseException as error:
        connection.close()
        if isinstance(error, FAILURES):
            # ADS acts only on a complete request, except for an upload, which it reads as it arrives.
            raise (Lost if is_sent or isinstance(body, Iterator) else NotSent)(str(error)) from error
        raise
    if preload and not is_sent:
        connection.close()
    return response


def _wait_for_reply(connection: HTTPConnection, seconds: float, check: Action) -> None:
    deadline = time.monotonic() + seconds
    while not wait_for_read(connection.sock, max(0, min(CHECK_SECONDS, deadline - time.monotonic()))):
        if time.monotonic() >= deadline:
            raise Lost("timed out")
        run_blocking(check())
