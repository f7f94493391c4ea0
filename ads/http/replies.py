"""Puts a reply into HTTP."""

import time
from email.utils import formatdate
from functools import lru_cache

from aiohttp import web

from ads.model.errors import Error
from ads.node import Reply

XML = "application/xml; charset=utf-8"

STATUS = {
    Error.DoesNotExist: 404,
    Error.AlreadyExists: 409,
    Error.NoSuchDataspace: 404,
    Error.AccessDenied: 403,
    Error.TypeMismatch: 409,
    Error.UnknownOperation: 400,
    Error.OperationNotSupported: 400,
    Error.UnknownFatalError: 500,
    Error.InvalidRequest: 400,
    Error.Unauthenticated: 401,
    Error.SchemaViolation: 409,
    Error.LimitExceeded: 413,
    Error.Unavailable: 503,
    Error.OutcomeUnknown: 504,
    Error.SchemaVersionConflict: 409,
    Error.CursorExpired: 410,
    Error.DeadlineExceeded: 503,
    Error.RateLimited: 429,
}
HEADER_FOR: dict[Error | None, str] = {
    Error.Unauthenticated: "WWW-Authenticate: Bearer\r\n",
    Error.RateLimited: "Retry-After: 1\r\n",
}


class XmlResponse(web.StreamResponse):
    """Sends head and body in one write. Building a general response costs as much as running a small request."""

    def __init__(self, reply: Reply, status: int | None = None, extra_header: str = "") -> None:
        super().__init__(status=status or (STATUS[reply.error] if reply.error else 200))
        self._reply = reply
        self._extra_header = HEADER_FOR.get(reply.error, extra_header)
        self._stays_open = False

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: web.BaseRequest) -> None:
        reply = self._reply
        self._stays_open = request.keep_alive
        performative = "failure" if reply.error else "inform-done" if reply.changed else "inform-result"
        head = (
            f"HTTP/1.1 {self.status} {self.reason}\r\n"
            f"Date: {_date(int(time.time()))}\r\n"
            f"Connection: {'keep-alive' if self._stays_open else 'close'}\r\n"
            f"Content-Type: {XML}\r\n"
            f"Content-Length: {len(reply.body)}\r\n"
            f"FIPA-Performative: {performative}\r\n"
            f"ADS-Failures: {reply.failures}\r\n"
            f"{self._extra_header}\r\n"
        ).encode()
        await request.writer.write(head if request.method == "HEAD" else head + reply.body)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent everything."""


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)
