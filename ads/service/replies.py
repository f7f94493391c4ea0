"""Defines the reply to a call, apart from HTTP."""

import logging
from collections.abc import Collection

from msgspec import Struct

from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.observe.audit import Act
from ads.protocol.responses import render_refusal
from ads.protocol.schemas import Invalid
from ads.runtime.offload import offloader_of

log = logging.getLogger(__name__)

ADMIN_ROUTES = ("admin", "backup", "restore", "package")
AUDITED = (Error.Unauthenticated, Error.AccessDenied)


class Reply(Struct, gc=False):
    pieces: list[bytes]

    operation: str
    """The metrics count the call under this, the dataspace's full name, its instance's id and the caller's name."""

    dataspace: str = ""
    instance_id: str = ""
    service: str = ""
    failures: int = 0

    inner_errors: Collection[Error] = ()
    """These are the errors on the reply's operations and items."""

    waited: float = 0
    """The request spent so many seconds waiting for a match, as it had asked to."""

    error: Error | None = None
    """This is the error on the reply's root element."""

    changed: bool = False

    act: Act | None = None


async def refuse(
    route: str, error: Exception, root: dict[str, str] | None = None, caller: Caller | None = None
) -> Reply:
    """Builds the reply to a failed call. It echoes `root`, the attributes of the request's root element."""
    if isinstance(error, Invalid) and caller:
        error = await offloader_of(caller.name).run_in_thread(error.explained)
    if not isinstance(error, Refusal):
        log.error("a request failed unexpectedly", exc_info=error)
        error = Refusal(Error.UnknownFatalError, "the request failed unexpectedly; the service's log has the cause")
    body = render_refusal("ADS-admin" if route in ADMIN_ROUTES else "ADS-response", error.failure, root or {})
    is_audited = route in ADMIN_ROUTES or error.error in AUDITED
    act = Act(caller.name if caller else None, route, error.error.name) if is_audited else None
    return Reply([body], route, service=caller.name if caller else "", failures=1, error=error.error, act=act)
