"""The routes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from httptools import HttpParserInvalidURLError, parse_url

from ads.model import limits
from ads.model.errors import Error, Refusal
from ads.model.requests import Visit
from ads.model.rights import Caller
from ads.protocol.parameters import Parameters
from ads.protocol.trees import PUBLISHED, schema_text
from ads.server import console
from ads.server.bodies import Bodies, body_at_hand, pieces_of
from ads.server.exchange import Exchange
from ads.server.replies import XML, header_lines, send_refusal, send_reply
from ads.service.node import Node
from ads.service.replies import Reply, counted, refuse

Handler = Callable[[Exchange], Awaitable[None]]
TakeIn = Callable[[Caller, Parameters, AsyncIterator[bytes], str | None], Awaitable[Reply]]

POST = (b"POST",)
GET = (b"GET", b"HEAD")
UNCACHED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
TEXT = header_lines({"Content-Type": "text/plain; charset=utf-8"})
PROMETHEUS = header_lines({"Content-Type": "text/plain; version=0.0.4; charset=utf-8", **UNCACHED})
EVENTS = header_lines({"Content-Type": "text/event-stream", **UNCACHED})
FILE = header_lines({"Content-Type": "application/octet-stream", **UNCACHED})


class Routes:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._bodies = Bodies(node.limits.request_read_seconds)
        routes: dict[str, tuple[tuple[bytes, ...], Handler]] = {
            "/v1/request": (POST, self._request),
            "/v1/admin": (POST, self._admin),
            "/v1/watch": (GET[:1], self._watch),
            "/v1/backup": (GET[:1], self._backup),
            "/v1/restore": (POST, partial(self._upload, "restore", node.admin_calls.restore)),
            "/v1/package": (POST, partial(self._upload, "package", node.admin_calls.upload)),
            "/metrics": (GET, self._metrics),
            **{path: (GET, handler) for path, handler in console.handlers().items()},
            "/healthz": (GET, self._health),
            "/readyz": (GET, self._readiness),
            **{f"/xsd/{name}.xsd": (GET, partial(self._schema, name)) for name in PUBLISHED},
        }
        self._routes = {path.encode(): route for path, route in routes.items()}
        self._listed = ", ".join(path for path in routes if path.startswith(("/v1", "/xsd")) or "." not in path)

    def dispatch(self, exchange: Exchange) -> Awaitable[None]:
        methods, handler = self._routes.get(exchange.target) or self._routes.get(_path(exchange)) or ((), self._unknown)
        return handler(exchange) if exchange.method in methods or not methods else self._wrong_method(exchange, methods)

    async def _request(self, exchange: Exchange) -> None:
        node, limit = self._node, self._node.limits.request_bytes
        try:
            visit, key = (
                Visit(_token(exchange), exchange.arrived, exchange.connection.is_over),
                _idempotency_key(exchange),
            )
            if (body := body_at_hand(exchange, limit)) is not None:
                reply = await node.request(visit, body, key)
            else:
                # A stranger's body is not worth waiting for.
                async with self._bodies.of(exchange, (await node.identify(visit.token)).name, limit) as body:
                    reply = await node.request(visit, body, key)
        except Exception as error:
            return self._refuse(exchange, "request", error)
        return self._respond(exchange, reply)

    async def _admin(self, exchange: Exchange) -> None:
        try:
            caller = await self._node.identify(token := _token(exchange))
            async with self._bodies.of(exchange, caller.name, limits.ADMIN_BODY_BYTES) as body:
                reply = await self._node.admin_calls.admin(token, body, exchange.connection.address)
        except Exception as error:
            return self._refuse(exchange, "admin", error)
        return self._respond(exchange, reply)

    async def _watch(self, exchange: Exchange) -> None:
        caller, last_id = None, exchange.headers.get(b"last-event-id", b"").decode(errors="replace").strip()
        try:
            caller = await self._node.identify(token := _token(exchange))
            events = self._node.watch(token, exchange.parameters, last_id)
            ready = await anext(events)
        except Exception as error:
            return self._refuse(exchange, "watch", error, caller)
        counted(self._node.tally, Reply(ready), "watch", exchange.arrived)
        return await exchange.stream(EVENTS, ready, events)

    async def _backup(self, exchange: Exchange) -> None:
        caller = None
        try:
            caller = await self._node.identify(_token(exchange))
            pieces, act = self._node.admin_calls.backup(caller, exchange.parameters)
            first = await anext(pieces)
        except Exception as error:
            return self._refuse(exchange, "backup", error, caller)
        self._node.audit.record(act, exchange.connection.address)
        counted(self._node.tally, Reply(first), "backup", exchange.arrived)
        return await exchange.stream(FILE, first, pieces)

    async def _upload(self, route: str, take_in: TakeIn, exchange: Exchange) -> None:
        caller = None
        try:
            caller = await self._node.identify(_token(exchange))
            body = pieces_of(exchange, self._node.limits.request_read_seconds)
            reply = await take_in(caller, exchange.parameters, body, exchange.connection.address)
        except Exception as error:
            return self._refuse(exchange, route, error, caller)
        return self._respond(exchange, counted(self._node.tally, reply, route, exchange.arrived))

    async def _metrics(self, exchange: Exchange) -> None:
        caller = None
        try:
            caller = await self._node.identify_observer(_token(exchange))
            text = await self._node.metrics(caller, [value for name, value in exchange.parameters if name == "name[]"])
        except Exception as error:
            return self._refuse(exchange, "metrics", error, caller)
        return exchange.respond(200, PROMETHEUS, text)

    def _refuse(self, exchange: Exchange, route: str, error: Exception, caller: Caller | None = None) -> None:
        self._respond(exchange, counted(self._node.tally, refuse(route, error, caller=caller), route, exchange.arrived))

    def _respond(self, exchange: Exchange, reply: Reply) -> None:
        if reply.act:
            self._node.audit.record(reply.act, exchange.connection.address)
        send_reply(exchange, reply)

    async def _health(self, exchange: Exchange) -> None:
        exchange.respond(200, TEXT, b"ok\n")

    async def _readiness(self, exchange: Exchange) -> None:
        try:
            await self._node.check_ready()
        except Refusal:
            return exchange.respond(503, TEXT, b"the system instance is unavailable\n")
        return exchange.respond(200, TEXT, b"ok\n")

    async def _schema(self, name: str, exchange: Exchange) -> None:
        exchange.respond(200, header_lines({"Content-Type": XML}), schema_text(name))

    async def _unknown(self, exchange: Exchange) -> None:
        send_refusal(exchange, Refusal(Error.DoesNotExist, f"the routes are {self._listed}"), 404)

    async def _wrong_method(self, exchange: Exchange, methods: tuple[bytes, ...]) -> None:
        refusal = Refusal(Error.OperationNotSupported, f"use {methods[0].decode()}")
        send_refusal(exchange, refusal, 405, b"Allow: %s\r\n" % b", ".join(methods))


def _path(exchange: Exchange) -> bytes:
    try:
        return parse_url(exchange.target).path
    except HttpParserInvalidURLError:
        return b""


def _token(exchange: Exchange) -> str:
    scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not (token := token.strip()):
        raise Refusal(Error.Unauthenticated, "send the header Authorization: Bearer TOKEN")
    return token.decode(errors="surrogateescape")


def _idempotency_key(exchange: Exchange) -> bytes | None:
    if (key := exchange.headers.get(b"idempotency-key")) is None:
        return None
    if not 0 < len(key := key.strip()) <= limits.IDEMPOTENCY_KEY_BYTES:
        raise Refusal(Error.InvalidRequest, f"an Idempotency-Key holds 1 to {limits.IDEMPOTENCY_KEY_BYTES} bytes")
    return key
