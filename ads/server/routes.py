"""Defines the routes. Each turns an HTTP request into a call on the node, and the node's reply into a response."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from aiohttp import hdrs, web
from multidict import istr

from ads.model import limits
from ads.model.errors import Error, Failure, Refusal
from ads.model.rights import Caller
from ads.protocol.parameters import Parameters
from ads.protocol.schemas import PUBLISHED, schema_text
from ads.runtime.resources import RequestContext
from ads.server.bodies import Bodies, pieces_of
from ads.server.connection import Connection
from ads.server.console import console_routes
from ads.server.responses import XML, XmlResponse, refusal_response
from ads.server.streams import UNCACHED, Stream
from ads.service.data_calls import next_stage
from ads.service.node import Node
from ads.service.replies import Reply, refuse

Request = web.BaseRequest
Response = web.StreamResponse
Handler = Callable[[Request], Awaitable[Response]]
TakeIn = Callable[[Caller, Parameters, AsyncIterator[bytes], str | None], Awaitable[Reply]]

POST, GET, GET_OR_HEAD = ("POST",), ("GET",), ("GET", "HEAD")
IDEMPOTENCY_KEY = istr("Idempotency-Key")
STATUS: dict[Error | None, int] = {
    None: 200,
    **dict.fromkeys((Error.UnknownOperation, Error.OperationNotSupported, Error.InvalidRequest), 400),
    Error.Unauthenticated: 401,
    Error.AccessDenied: 403,
    **dict.fromkeys((Error.DoesNotExist, Error.NoSuchDataspace), 404),
    **dict.fromkeys((Error.AlreadyExists, Error.NewerVersion, Error.TypeMismatch), 409),
    **dict.fromkeys((Error.SchemaViolation, Error.SchemaVersionConflict), 409),
    Error.CursorExpired: 410,
    Error.LimitExceeded: 413,
    Error.RateLimited: 429,
    Error.UnknownFatalError: 500,
    **dict.fromkeys((Error.Unavailable, Error.DeadlineExceeded), 503),
    Error.OutcomeUnknown: 504,
}


class Routes:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._bodies = Bodies(node.limits.request_read_seconds)
        self._routes: dict[str, tuple[tuple[str, ...], Handler]] = {
            "/v1/request": (POST, self._request),
            "/v1/admin": (POST, partial(self._call, "admin", self._admin)),
            "/v1/watch": (GET, partial(self._call, "watch", self._watch)),
            "/v1/backup": (GET, partial(self._call, "backup", self._backup)),
            "/v1/restore": (POST, partial(self._call, "restore", partial(self._upload, node.admin_calls.restore))),
            "/v1/package": (POST, partial(self._call, "package", partial(self._upload, node.admin_calls.upload))),
            "/metrics": (GET_OR_HEAD, partial(self._call, "metrics", self._metrics)),
            **{path: (GET_OR_HEAD, handler) for path, handler in console_routes().items()},
            "/healthz": (GET_OR_HEAD, _health),
            "/readyz": (GET_OR_HEAD, self._readiness),
            **{f"/xsd/{name}.xsd": (GET_OR_HEAD, partial(_schema, name)) for name in PUBLISHED},
        }

    def dispatch(self, request: Request) -> Awaitable[Response]:
        methods, handler = self._routes.get(request.raw_path) or self._routes.get(request.path) or ((), self._refuse)
        return handler(request) if request.method in methods else self._refuse(request, methods)

    async def _refuse(self, request: Request, methods: tuple[str, ...] = ()) -> Response:
        if request.method == "CONNECT":
            response = refusal_response(400, Failure(Error.InvalidRequest, "ADS is no proxy, and opens no tunnel"))
            response.force_close()
            return response
        if not methods:
            listed = ", ".join(path for path in self._routes if path.startswith(("/v1", "/xsd")) or "." not in path)
            return refusal_response(404, Failure(Error.DoesNotExist, f"the routes are {listed}"))
        response = refusal_response(405, Failure(Error.OperationNotSupported, f"use {methods[0]}"))
        response.headers["Allow"] = ", ".join(methods)
        return response

    async def _request(self, request: Request) -> Response:
        node, arrived, limit = self._node, time.monotonic(), self._node.limits.request_bytes
        connection = _connection(request)
        headers, content, caller = request.headers, request.content, None
        try:
            context = RequestContext(_token(request), arrived, connection.is_abandoned, connection.reservation)
            key = _idempotency_key(headers[IDEMPOTENCY_KEY]) if IDEMPOTENCY_KEY in headers else None
            # A small body arrives with its headers, and then needs no timer.
            if content.is_eof() and content.total_bytes <= limit and hdrs.CONTENT_ENCODING not in headers:
                reply = await node.request(context, content.read_nowait(), key)
            else:
                # The token is checked first, so that the body of an unknown caller is never read.
                caller = await node.identify(context.token)
                async with self._bodies.of(request, caller.name, limit) as body:
                    reply = await node.request(context, body, key)
                del body
        except Exception as error:
            reply = await refuse("request", error, caller=caller)
        response = self._response(request, reply, arrived)
        await next_stage()
        return response

    async def _call(
        self, route: str, handle: Callable[[Request, Caller], Awaitable[Reply | Response | Stream]], request: Request
    ) -> Response:
        """Identifies the caller of a route other than /v1/request, and turns an exception into a refusal."""
        node, arrived, caller = self._node, time.monotonic(), None
        connection = _connection(request)
        try:
            caller = await (node.identify_observer if route == "metrics" else node.identify)(_token(request))
            connection.reservation.service = caller.name
            answer = await handle(request, caller)
        except Exception as error:
            answer = await refuse(route, error, caller=caller)
        service = caller.name if caller else ""
        if isinstance(answer, Stream):
            self._record(request, Reply([], route, service=service), arrived)
            return await answer.send(request, connection)
        if isinstance(answer, Reply):
            answer.service = service
            return self._response(request, answer, arrived)
        return answer

    async def _admin(self, request: Request, caller: Caller) -> Reply:
        async with self._bodies.of(request, caller.name, limits.ADMIN_BODY_BYTES) as body:
            return await self._node.admin_calls.admin(_token(request), body, request.remote)

    async def _watch(self, request: Request, caller: Caller) -> Stream:
        connection = _connection(request)
        last_id = request.headers.get("Last-Event-ID", "")
        events = self._node.watch(_token(request), request.query.items(), last_id, connection.reservation)
        return Stream("text/event-stream", await anext(events), events, is_endless=True)

    async def _backup(self, request: Request, caller: Caller) -> Stream:
        pieces, act = self._node.admin_calls.backup(caller, request.query.items())
        first = await anext(pieces)
        self._node.audit.record(act, request.remote)
        return Stream("application/octet-stream", first, pieces, is_endless=False)

    async def _upload(self, take_in: TakeIn, request: Request, caller: Caller) -> Reply:
        body = pieces_of(request, self._node.limits.request_read_seconds)
        return await take_in(caller, request.query.items(), body, request.remote)

    async def _metrics(self, request: Request, caller: Caller) -> Response:
        text = await self._node.metrics(caller, request.query.getall("name[]", []))
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8", **UNCACHED})

    async def _readiness(self, request: Request) -> Response:
        try:
            await self._node.check_ready()
        except Refusal:
            return web.Response(status=503, text="the system instance is unavailable\n")
        return await _health(request)

    def _record(self, request: Request, reply: Reply, arrived: float) -> None:
        result = reply.error.name if reply.error else "partial" if reply.failures else "ok"
        labels = reply.dataspace, reply.service, reply.instance_id, reply.operation, result
        self._node.tally.count_request(labels, time.monotonic() - arrived - reply.waited, reply.waited)
        if reply.failures:
            self._node.tally.count_errors(labels, [reply.error] if reply.error else reply.inner_errors)
        if reply.act:
            self._node.audit.record(reply.act, request.remote)

    def _response(self, request: Request, reply: Reply, arrived: float) -> Response:
        self._record(request, reply, arrived)
        return XmlResponse(STATUS[reply.error], reply.pieces, reply.error, reply.failures, changed=reply.changed)


def _connection(request: Request) -> Connection:
    return request.protocol  # type: ignore[return-value]


def _token(request: Request) -> str:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() != "bearer" or not (token := token.strip()):
        raise Refusal(Error.Unauthenticated, "send the header Authorization: Bearer TOKEN")
    return token


def _idempotency_key(header: str) -> bytes:
    if not 0 < len(key := header.encode(errors="surrogateescape").strip()) <= limits.IDEMPOTENCY_KEY_BYTES:
        raise Refusal(Error.InvalidRequest, f"an Idempotency-Key holds 1 to {limits.IDEMPOTENCY_KEY_BYTES} bytes")
    return key


async def _health(request: Request) -> Response:
    return web.Response(text="ok\n")


async def _schema(name: str, request: Request) -> Response:
    return web.Response(body=schema_text(name), headers={"Content-Type": XML})
