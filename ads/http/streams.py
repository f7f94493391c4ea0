"""Sends server-sent events or a backup, for as long as the client stays and reads."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import web

HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
STALLED_SECONDS = 60


class Streams:
    def __init__(self) -> None:
        self._deadlines: dict[web.RequestHandler, asyncio.Timeout] = {}
        self.is_stopping = False

    async def send(
        self, request: web.BaseRequest, content_type: str, first: bytes, rest: AsyncGenerator[bytes, None]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": content_type, **HEADERS})
        response.force_close()
        with suppress(TimeoutError, ConnectionError):
            async with aclosing(rest), asyncio.timeout(0 if self.is_stopping else None) as deadline:
                self._deadlines[request.protocol] = deadline
                try:
                    await response.prepare(request)
                    await response.write(first)
                    async for piece in rest:
                        async with asyncio.timeout(STALLED_SECONDS):
                            await response.write(piece)
                    async with asyncio.timeout(STALLED_SECONDS):
                        await response.write_eof()
                        while request.transport and request.transport.get_write_buffer_size():
                            await asyncio.sleep(0.01)
                finally:
                    self._deadlines.pop(request.protocol, None)
        # Closing would wait for a client that does not read to take what is buffered.
        if request.transport and request.transport.get_write_buffer_size():
            request.transport.abort()
        return response

    def end(self, connection: web.RequestHandler) -> None:
        if (deadline := self._deadlines.pop(connection, None)) and not deadline.expired():
            deadline.reschedule(0)

    def end_all(self) -> None:
        self.is_stopping = True
        for connection in list(self._deadlines):
            self.end(connection)
