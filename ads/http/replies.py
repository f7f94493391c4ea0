"""Puts a reply into HTTP."""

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


def respond(reply: Reply) -> web.Response:
    performative = "failure" if reply.error else "inform-done" if reply.changed else "inform-result"
    headers = {
        "Content-Type": XML,
        "FIPA-Performative": performative,
        "ADS-Failures": str(reply.failures),
        "Server": "ADS",
    }
    if not reply.error:
        return web.Response(body=reply.body, headers=headers)
    if reply.error is Error.Unauthenticated:
        headers["WWW-Authenticate"] = "Bearer"
    return web.Response(body=reply.body, headers=headers, status=STATUS[reply.error])
