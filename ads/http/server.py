"""Serves a node on sockets that are already bound."""

import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ads.http.routes import Routes
from ads.http.streams import Streams
from ads.node import Node

BACKLOG = 2048
DRAIN_SECONDS = 10
IDLE_SECONDS = 120
"""Also the time that a client has for its headers."""


def _is_not_about_bad_http(record: logging.LogRecord) -> bool:
    """aiohttp would log the offending line, which may hold a token. The client has had its 400."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


logging.getLogger("aiohttp.server").addFilter(_is_not_about_bad_http)


class _Server(web.Server):
    """Ends a stream when its client leaves. aiohttp's own option for that would also cut writes short."""

    def __init__(self, node: Node) -> None:
        self.streams = Streams()
        dispatch = Routes(node, self.streams).dispatch
        super().__init__(dispatch, access_log=None, auto_decompress=False, keepalive_timeout=IDLE_SECONDS)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.streams.end(handler)


@asynccontextmanager
async def serving(node: Node, sockets: list[socket.socket], tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    """On the way out, requests that are under way get their replies."""
    server = _Server(node)
    runner = web.ServerRunner(server, shutdown_timeout=DRAIN_SECONDS)
    await runner.setup()
    try:
        for each in sockets:
            await web.SockSite(runner, each, ssl_context=tls, backlog=BACKLOG).start()
        yield
    finally:
        server.streams.end_all()
        await runner.cleanup()
