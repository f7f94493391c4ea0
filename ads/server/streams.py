"""Sends a watch or a backup, no faster than its client takes it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import web

from ads.model.errors import Refusal
from ads.server.connection import Connection

UNCACHED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
RESET_DELAY_SECONDS = 1
"""A reset discards what is still on its way, so a failed backup's last frame gets this long to reach the client."""


class Stream:
    """Sends a reply of unknown length. A watch `is_endless`, so it may end cleanly between any two pieces."""

    def __init__(self, content_type: str, first: bytes, rest: AsyncGenerator[bytes, None], *, is_endless: bool) -> None:
        self._response = web.StreamResponse(headers={"Content-Type": content_type, **UNCACHED})
        self._response.force_close()
        self._first, self._rest, self._is_endless = first, rest, is_endless
        self._is_in_piece = True

    async def send(self, request: web.BaseRequest, connection: Connection) -> web.StreamResponse:
        is_whole = False
        try:
            async with aclosing(self._rest), asyncio.timeout(None) as ending:
                await self._response.prepare(request)
                connection.reset_on_close(not connection.writer.chunked)  # Without chunks, a close means "complete".
                if self._is_endless:
                    connection.end_stream = lambda: None if ending.expired() else ending.reschedule(0)
                    connection.on_half_close = lambda: self._probe(connection)
                piece: bytes | None = self._first
                while piece is not None and not connection.is_abandoned():
                    self._is_in_piece = True
                    await connection.writer.write_in_bits(piece)
                    self._is_in_piece, piece = False, None
                    piece = await anext(self._rest, None)
                is_whole = piece is None
        except Refusal:
            if not connection.writer.chunked:
                await asyncio.sleep(RESET_DELAY_SECONDS)
        except (ConnectionError, TimeoutError):
            pass
        finally:
            connection.end_stream = connection.on_half_close = None
            connection.reservation.resize(0)
            if is_whole or (self._is_endless and not self._is_in_piece):
                connection.reset_on_close(False)
            elif connection.writer.chunked:
                connection.force_close()
            else:
                connection.abort()
        return self._response

    def _probe(self, connection: Connection) -> None:
        """Sends an empty comment between two events. A client that has left answers it with a reset."""
        if connection.transport and not self._is_in_piece:
            connection.transport.write(b"3\r\n:\n\n\r\n" if connection.writer.chunked else b":\n\n")
