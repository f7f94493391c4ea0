"""Serves a node on a socket that is already bound."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ads.http.connection import Connection
from ads.http.routes import Routes
from ads.node import Node
from ads.tasks import cancel_all

BACKLOG = 2048
DRAIN_SECONDS = 10
HEAD_SECONDS = 10


class Server:
    """What the connections share. One timer looks at all of them, so that a request needs none."""

    def __init__(self, node: Node) -> None:
        self.loop = asyncio.get_running_loop()
        self.dispatch = Routes(node).dispatch
        self.head_seconds = min(HEAD_SECONDS, node.limits.request_read_seconds)
        self.connections: set[Connection] = set()
        self.is_stopping = False

    def _check_times(self) -> None:
        now = time.monotonic()
        for connection in list(self.connections):
            connection.check_time(now)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._check_times()

    async def drain(self) -> None:
        self.is_stopping, give_up = True, time.monotonic() + DRAIN_SECONDS
        for connection in self.connections:
            connection.end_stream()
        while self.connections and time.monotonic() < give_up:
            self._check_times()
            await asyncio.sleep(0.01)
        tasks = [connection.task for connection in self.connections]
        for connection in list(self.connections):
            connection.transport.abort()
        await cancel_all(tasks)


@asynccontextmanager
async def serving(node: Node, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    """On the way out, requests that are under way get their replies."""
    server = Server(node)
    accepting = await server.loop.create_server(lambda: Connection(server), sock=listener, ssl=tls, backlog=BACKLOG)
    clock = asyncio.create_task(server.keep_time())
    try:
        yield
    finally:
        accepting.close()
        clock.cancel()
        await server.drain()
