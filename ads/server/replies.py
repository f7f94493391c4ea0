"""Puts a reply into HTTP."""

from functools import lru_cache

from ads.model.errors import Error, Refusal
from ads.server.exchange import Exchange
from ads.service.replies import Reply, refuse

XML = "application/xml; charset=utf-8"

STATUS: dict[Error | None, int] = {
    None: 200,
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
HEADER_FOR: dict[Error | None, dict[str, str]] = {
    Error.Unauthenticated: {"WWW-Authenticate": "Bearer"},
    Error.Unavailable: {"Retry-After": "1"},
    Error.RateLimited: {"Retry-After": "1"},
}


def header_lines(headers: dict[str, str]) -> bytes:
    """For ADS's own constants, never for what a user sent."""
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


@lru_cache(maxsize=256)
def _headers(error: Error | None, changed: bool, failures: int) -> bytes:
    performative = "failure" if error else "inform-done" if changed else "inform-result"
    usual = {"Content-Type": XML, "FIPA-Performative": performative, "ADS-Failures": str(failures)}
    return header_lines(usual | HEADER_FOR.get(error, {}))


def send_reply(exchange: Exchange, reply: Reply) -> None:
    exchange.respond(STATUS[reply.error], _headers(reply.error, reply.changed, reply.failures), reply.body)


def send_refusal(exchange: Exchange, refusal: Refusal, status: int, further_headers: bytes = b"") -> None:
    """Of a request that reached no route."""
    exchange.respond(status, _headers(refusal.error, False, 1) + further_headers, refuse("request", refusal).body)
