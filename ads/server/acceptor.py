"""Accepts connections for as long as the process has room for them, and drains them when it stops."""

import asyncio
import heapq
import logging
import socket
import ssl
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from operator import attrgetter

from ads.runtime.resources import ReplyMemory
from ads.runtime.tasks import cancel_all
from ads.server.connection import Connection, HttpServer
from ads.server.routes import Routes
from ads.service.node import Node

if sys.platform != "win32":
    import resource

log = logging.getLogger(__name__)

MOST_FILES = 65_536
"""The soft limit of open files is raised no further than this, since each connection also takes memory."""
MACOS_FILES = 10_240
"""macOS reports no hard limit, but may refuse a soft limit above this."""
LEAST_RESERVE = 128
BACKLOG = 2048
ACCEPTS_AT_ONCE = 32
SETTLING_PASSES = 4
"""Opening or closing a connection takes about this many passes of the loop, and until then the count is wrong."""
COMPLAIN_EVERY_SECONDS = 10
CHECK_SECONDS = 0.5
DRAIN_SECONDS = 10
HEAD_SECONDS = 10


def raise_file_limit() -> None:
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (MACOS_FILES, MOST_FILES):
            if 0 <= soft < (allowed := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)):
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def most_connections() -> int:
    """A quarter of the limit of open files is kept for backends, files and posts to listeners."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] if sys.platform != "win32" else -1
    files = files if files > 0 else MOST_FILES
    return max(files - max(files // 4, LEAST_RESERVE), files // 4)


class Acceptor:
    def __init__(self, node: Node) -> None:
        self.loop = asyncio.get_running_loop()
        head_seconds = min(HEAD_SECONDS, node.limits.request_read_seconds)
        self._server = HttpServer(Routes(node).dispatch, ReplyMemory(node.limits), head_seconds)
        self.connections = self._server.open
        self._most_connections = most_connections()
        self._opening: dict[asyncio.Task[None], None] = {}
        """These tasks set up accepted connections, oldest first. A TLS handshake can make that take long."""
        self._quiet_until = 0.0

    async def accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Replaces the loop's own server, which accepts until no descriptor is left and then resets silently."""
        while True:
            try:
                await self._accept_some(listener, tls)
            except OSError as error:
                self._complain(f"cannot accept a connection: {error.strerror}")
                self._make_room()
                await asyncio.sleep(0.01)

    async def _accept_some(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        with suppress(BlockingIOError, ConnectionAbortedError):
            accepted, _ = await self.loop.sock_accept(listener)
            if is_full := self._count() >= self._most_connections:
                self._complain(f"all {self._most_connections:,} connections are in use")
            self._open(accepted, tls, is_refused=is_full and not self._make_room())
            for _ in range(min(ACCEPTS_AT_ONCE, self._most_connections - self._count())):
                self._open(listener.accept()[0], tls, is_refused=False)
        # Far from the limit, accepting goes on at once, so that nobody waits long behind a burst of connections.
        is_near_limit = self._count() + 2 * ACCEPTS_AT_ONCE > self._most_connections
        for _ in range(SETTLING_PASSES if is_near_limit else 1):
            await asyncio.sleep(0)

    def _count(self) -> int:
        return len(self.connections) + len(self._opening)

    def _open(self, accepted: socket.socket, tls: ssl.SSLContext | None, *, is_refused: bool) -> None:
        async def set_up() -> None:
            with suppress(OSError):
                await self.loop.connect_accepted_socket(
                    lambda: Connection(self._server, is_refused=is_refused),
                    accepted,
                    ssl=tls,
                    ssl_handshake_timeout=HEAD_SECONDS if tls else None,
                )

        self._opening[task := self.loop.create_task(set_up())] = None
        task.add_done_callback(self._opening.pop)

    def _make_room(self) -> bool:
        """Closes stalled handshakes, or else the longest idle connections. Returns whether there is room now."""
        count = max(self._most_connections // 16, 1)
        if len(self._opening) > count + ACCEPTS_AT_ONCE:
            for task in list(self._opening)[:count]:
                task.cancel()
            return True
        idle = heapq.nsmallest(count, (each for each in self.connections if each.is_idle), key=attrgetter("since"))
        for connection in idle:
            connection.close_as_full()
        return self._count() - len(idle) < self._most_connections

    def _complain(self, problem: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + COMPLAIN_EVERY_SECONDS
            log.warning(
                "%s, so idle ones are closed and new ones may be refused; raise the limit of open files", problem
            )

    def _check_times(self) -> None:
        now = time.monotonic()
        # Small replies have no reservations, but those that wait for clients who do not read can still add up.
        is_short = sum(each.unsent_bytes for each in self.connections) > self._server.memory.limit // 4
        for connection in list(self.connections):
            connection.check_time(now, is_memory_short=is_short)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            self._check_times()

    async def drain(self) -> None:
        self._server.is_stopping, give_up = True, time.monotonic() + DRAIN_SECONDS
        for connection in self.connections:
            if connection.end_stream:
                connection.end_stream()
        while self.connections and time.monotonic() < give_up:
            self._check_times()
            await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.abort()
        await cancel_all(self._opening)
        await self._server.shutdown(0.1)


@asynccontextmanager
async def serving(node: Node, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    """Serves while the block runs. When it ends, the requests that are under way still get their replies."""
    server = Acceptor(node)
    listener.setblocking(False)
    listener.listen(BACKLOG)
    accepting = asyncio.create_task(server.accept(listener, tls))
    clock = asyncio.create_task(server.keep_time())
    try:
        yield
    finally:
        await cancel_all([accepting])
        listener.close()
        clock.cancel()
        await server.drain()
