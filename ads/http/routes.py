"""The routes. aiohttp's low-level server calls them directly, since a dict is all the routing they need."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from aiohttp import hdrs, web

from ads.http import console
from ads.http.body import body_at_hand, pieces_of, read_body
from ads.http.replies import XML, XmlResponse
from ads.http.streams import Streams
from ads.model import limits
from ads.model.errors import Error, Refusal
from ads.model.requests import Visit
from ads.model.rights import Caller
from ads.node import Node, Reply, refuse
from ads.protocol.parameters import Parameters
from ads.protocol.schemas import PUBLISHED, schema_text

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
TakeIn = Callable[[Caller, Parameters, AsyncIterator[bytes]], Awaitable[Reply]]

POST = ("POST",)
GET = ("GET", "HEAD")
PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"


class Routes:
    def __init__(self, node: Node, streams: Streams) -> None:
        self._node = node
        self._streams = streams
        self._routes: dict[str, tuple[tuple[str, ...], Handler]] = {
            "/v1/request": (POST, self._request),
            "/v1/admin": (POST, self._admin),
            "/v1/watch": (("GET",), self._watch),
            "/v1/backup": (("GET",), self._backup),
            "/v1/restore": (POST, partial(self._upload, "restore", node.restore)),
            "/v1/package": (POST, partial(self._upload, "package", node.upload)),
            "/metrics": (GET, self._metrics),
            **{path: (GET, handler) for path, handler in console.handlers().items()},
            "/healthz": (GET, self._health),
            "/readyz": (GET, self._readiness),
            **{f"/xsd/{name}.xsd": (GET, partial(self._schema, name)) for name in PUBLISHED},
        }

    def dispatch(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        methods, handler = self._routes.get(request.path) or ((), self._unknown)
        return handler(request) if request.method in methods or not methods else self._wrong_method(methods)

    async def _request(self, request: web.BaseRequest) -> web.StreamResponse:
        arrived = time.monotonic()
        try:
            token, body = await self._receive(request, self._node.limits.request_bytes)
            key = _idempotency_key(request)
        except Exception as error:
            return self._refuse(request, "request", error, arrived)
        visit = Visit(token, arrived, lambda: request.transport is None or self._streams.is_stopping)
        return self._respond(request, await self._node.request(visit, body, key))

    async def _admin(self, request: web.BaseRequest) -> web.StreamResponse:
        arrived = time.monotonic()
        try:
            token, body = await self._receive(request, limits.ADMIN_BODY_BYTES)
        except Exception as error:
            return self._refuse(request, "admin", error, arrived)
        return self._respond(request, await self._node.admin(token, body))

    async def _watch(self, request: web.BaseRequest) -> web.StreamResponse:
        arrived, caller = time.monotonic(), None
        try:
            caller = await self._node.identify(token := _token(request))
            events = self._node.watch(token, request.query.items(), request.headers.get("Last-Event-ID"))
            ready = await anext(events)
        except Exception as error:
            return self._refuse(request, "watch", error, arrived, caller)
        self._node.counted(Reply(ready), "watch", arrived)
        return await self._streams.send(request, "text/event-stream", ready, events)

    async def _backup(self, request: web.BaseRequest) -> web.StreamResponse:
        arrived, caller = time.monotonic(), None
        try:
            caller = await self._node.identify(_token(request))
            pieces, act = self._node.backup(caller, request.query.items())
            first = await anext(pieces)
        except Exception as error:
            return self._refuse(request, "backup", error, arrived, caller)
        self._node.audit.record(act, request.remote)
        self._node.counted(Reply(first), "backup", arrived)
        return await self._streams.send(request, "application/octet-stream", first, pieces)

    async def _upload(self, route: str, take_in: TakeIn, request: web.BaseRequest) -> web.StreamResponse:
        arrived, caller = time.monotonic(), None
        try:
            caller = await self._node.identify(_token(request))
            body = pieces_of(request, self._node.limits.request_read_seconds)
            reply = await take_in(caller, request.query.items(), body)
        except Exception as error:
            return self._refuse(request, route, error, arrived, caller)
        return self._respond(request, self._node.counted(reply, route, arrived))

    async def _metrics(self, request: web.BaseRequest) -> web.StreamResponse:
        arrived, caller = time.monotonic(), None
        try:
            caller = await self._node.identify_observer(_token(request))
            text = await self._node.metrics(caller, request.query.getall("name[]", []))
        except Exception as error:
            return self._refuse(request, "metrics", error, arrived, caller)
        return web.Response(body=text, headers={hdrs.CONTENT_TYPE: PROMETHEUS, hdrs.CACHE_CONTROL: "no-store"})

    def _refuse(
        self, request: web.BaseRequest, route: str, error: Exception, arrived: float, caller: Caller | None = None
    ) -> web.StreamResponse:
        return self._respond(request, self._node.counted(refuse(route, error, caller=caller), route, arrived))

    def _respond(self, request: web.BaseRequest, reply: Reply) -> web.StreamResponse:
        if reply.act:
            self._node.audit.record(reply.act, request.remote)
        return XmlResponse(reply)

    async def _receive(self, request: web.BaseRequest, limit: int) -> tuple[str, bytes]:
        token = _token(request)
        if (body := body_at_hand(request, limit)) is None:
            await self._node.identify(token)  # A stranger's body is not worth waiting for.
            body = await read_body(request, limit, self._node.limits.request_read_seconds)
        return token, body

    async def _health(self, request: web.BaseRequest) -> web.StreamResponse:
        return web.Response(text="ok\n")

    async def _readiness(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            await self._node.check_ready()
        except Refusal:
            return web.Response(text="the system instance is unavailable\n", status=503)
        return web.Response(text="ok\n")

    async def _schema(self, name: str, request: web.BaseRequest) -> web.StreamResponse:
        return web.Response(body=schema_text(name), headers={hdrs.CONTENT_TYPE: XML})

    async def _unknown(self, request: web.BaseRequest) -> web.StreamResponse:
        routes = [path for path in self._routes if path.startswith(("/v1", "/xsd")) or "." not in path[1:]]
        return XmlResponse(refuse("request", Refusal(Error.DoesNotExist, f"the routes are {', '.join(routes)}")))

    async def _wrong_method(self, methods: tuple[str, ...]) -> web.StreamResponse:
        reply = refuse("request", Refusal(Error.OperationNotSupported, f"use {methods[0]}"))
        return XmlResponse(reply, 405, f"Allow: {', '.join(methods)}\r\n")


def _token(request: web.BaseRequest) -> str:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() != "bearer" or not (token := token.strip()):
        raise Refusal(Error.Unauthenticated, "send the header Authorization: Bearer TOKEN")
    return token


def _idempotency_key(request: web.BaseRequest) -> bytes | None:
    if (text := request.headers.get("Idempotency-Key")) is None:
        return None
    key = text.encode(errors="surrogateescape")
    if not 0 < len(key) <= limits.IDEMPOTENCY_KEY_BYTES:
        raise Refusal(Error.InvalidRequest, f"an Idempotency-Key holds 1 to {limits.IDEMPOTENCY_KEY_BYTES} bytes")
    return key
