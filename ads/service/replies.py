"""What a call answers, apart from HTTP."""

import logging
import time

from msgspec import Struct

from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.observe.audit import Act
from ads.observe.tally import Tally
from ads.protocol.responses import render_refusal

log = logging.getLogger(__name__)

ADMIN_ROUTES = ("admin", "backup", "restore", "package")
AUDITED = (Error.Unauthenticated, Error.AccessDenied)


class Reply(Struct, gc=False):
    body: bytes
    failures: int = 0

    error: Error | None = None
    """The error on the root."""

    changed: bool = False
    """Whether it answers an admin change."""

    act: Act | None = None
    """For the audit record."""


def refuse(route: str, error: Exception, root: dict[str, str] | None = None, caller: Caller | None = None) -> Reply:
    if not isinstance(error, Refusal):
        log.error("a request failed unexpectedly", exc_info=error)
        error = Refusal(Error.UnknownFatalError, "the request failed unexpectedly; the service's log has the cause")
    body = render_refusal("ADS-admin" if route in ADMIN_ROUTES else "ADS-response", error.failure, root or {})
    audited = route in ADMIN_ROUTES or error.error in AUDITED
    return Reply(
        body, 1, error.error, act=Act(caller.name if caller else None, route, error.error.name) if audited else None
    )


def counted(tally: Tally, reply: Reply, operation: str, arrived: float, served_by: tuple[str, str] = ("", "")) -> Reply:
    result = reply.error.name if reply.error else "partial" if reply.failures else "ok"
    tally.count_request((*served_by, operation, result), time.monotonic() - arrived)
    return reply
