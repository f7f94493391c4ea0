"""The connections to one server: their settings, their pool, and the translation of their errors.

The driver's own clients are not used. They choose a connection for each command, while WAIT must follow its write
on the same one, and they look for a new primary only after errors that a cancelled call never sees.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha1
from typing import Annotated, Any, TypeVar

from msgspec import Meta
from redis import exceptions
from redis.asyncio.connection import Connection, parse_url

from plugdb import BackendError, Full, Misconfigured, Settings, Unavailable

T = TypeVar("T")
Address = tuple[str, int]
Command = Sequence[bytes | str | int]
Options = dict[str, Any]

CONNECT_BACKOFF_SECONDS = 1
FIXED_OPTIONS = {
    "protocol": 2,
    "decode_responses": False,
    "driver_info": None,
    "socket_timeout": None,
    "socket_connect_timeout": None,
}


class RedisSettings(Settings, frozen=True, kw_only=True):
    url: str
    cluster: bool = False

    sentinels: str = ""
    """This lists the Sentinels' URLs, with spaces between. The host in `url` is then their name for the primary."""

    durable: bool = True

    replicas: Annotated[int, Meta(ge=0)] | None = None
    """This many replicas must have a write before it is acknowledged. None stands for as many as ADS has seen."""

    backlog_bytes: Annotated[int, Meta(gt=0)] = 64 * 2**20


FAILURES = (exceptions.RedisError, OSError)

ADVICE = {
    "BUSY": "another client's script is running; wait for it, or end it with SCRIPT KILL",
    "CLUSTERDOWN": "some slots have no primary, or this node cannot reach most of the others",
    "LOADING": "ADS goes on once Redis has loaded its data",
    "MISCONF": "Redis takes no writes while it cannot write to its disk; see its log",
    "NOAUTH": "give the password in the URL, as in redis://user:password@host",
    "NOPERM": "grant the Redis user this command, and the keys that begin with the namespace",
    "NOREPLICAS": "fewer replicas are in step than min-replicas-to-write asks for; bring them back or lower it",
    "WRONGPASS": "correct the user or the password in the URL",
}
REROUTED = {"MOVED", "ASK", "TRYAGAIN", "CHANGED", "READONLY", "MASTERDOWN"}
"""These codes mean that the keys are now served elsewhere, or are on their way."""
REFUSED = {*ADVICE, *REROUTED, "OOM", "ALONE"}
"""With these codes, a script is refused before it writes anything."""


class Rerouted(Unavailable):
    """Nothing was done, and the call may succeed once ADS has looked at the servers again."""


def code_of(error: Exception) -> str | None:
    return getattr(error, "status_code", None)


def explain(error: Exception, address: str) -> BackendError:
    """Turn a driver's error into the contract's, with its cause and fix. The command must have written nothing."""
    code = code_of(error) or ""
    text = str(error).rstrip(".") or "no answer in time"
    if code in REFUSED and not text.startswith(code):
        text = f"{code} {text}"
    text = f"Redis at {address}: {text}"
    if isinstance(error, exceptions.MaxClientsReachedError):
        return Unavailable(f"{text}; raise maxclients in Redis")
    if code == "OOM":
        return Full(text)
    if code in REROUTED:
        return Rerouted(text)
    if code in ADVICE:
        text = f"{text}; {ADVICE[code]}"
    needs_operator = code == "NOPERM" or isinstance(error, exceptions.AuthenticationError)
    return (Misconfigured if needs_operator else Unavailable)(text)


def options_from(url: str, setting: str) -> Options:
    try:
        options: Options = {"connection_class": Connection, **parse_url(url), **FIXED_OPTIONS}
        options.pop("max_connections", None)
        _new_connection(options)
    except (ValueError, TypeError, exceptions.RedisError) as error:
        raise Misconfigured(f"the setting {setting} must look like redis://host:6379/0") from error
    return options


def address_in(options: Options) -> Address:
    return options.get("host", "localhost"), options.get("port", 6379)


def moved_to(options: Options, address: Address) -> Options:
    return options | {"host": address[0], "port": address[1]}


def _new_connection(options: Options) -> Any:
    arguments = dict(options)
    return arguments.pop("connection_class")(**arguments)


async def send(connection: Connection, *command: bytes | str | int) -> Any:
    await connection.send_packed_command(connection.pack_command(*command), check_health=False)
    return await connection.read_response()


async def evaluate(connection: Connection, script: bytes, *arguments: bytes | str | int) -> Any:
    """Send the script's digest, and its text only if the server does not have it."""
    try:
        return await send(connection, b"EVALSHA", _digest(script), *arguments)
    except exceptions.NoScriptError:
        return await send(connection, b"EVAL", script, *arguments)


@cache
def _digest(script: bytes) -> bytes:
    return sha1(script, usedforsecurity=False).hexdigest().encode()


async def ping(connection: Connection) -> None:
    with suppress(exceptions.NoPermissionError):
        await send(connection, "PING")


class Server:
    def __init__(self, options: Options, on_connect: Callable[[Connection], Awaitable[None]] = ping) -> None:
        """`on_connect` runs on each new connection. It must read a reply, which is how a full server refuses."""
        self.options = options
        self.name: str = options.get("path") or "{}:{}".format(*address_in(options))
        self._on_connect = on_connect
        self._idle: list[Connection] = []
        self._calls: set[asyncio.Timeout] = set()
        self._lent = 0
        self._returned = asyncio.Event()
        self._backoff_until = 0.0
        self._is_closed = False

    async def use(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Run `work` on a connection. The driver's errors become the contract's, as if nothing had been written."""
        try:
            async with asyncio.timeout(0 if self._is_closed else None) as call:
                self._calls.add(call)
                try:
                    return await self._lend(work)
                finally:
                    self._calls.discard(call)
        except FAILURES as error:
            raise explain(error, self.name) from error

    async def ask(self, *command: bytes | str | int) -> Any:
        return await self.use(lambda connection: send(connection, *command))

    async def _lend(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        connection = await self._take()
        self._lent += 1
        try:
            result = await work(connection)
        except BaseException:
            # Replies may be left unread on it, or it may lead to a server that is no longer the primary.
            await connection.disconnect(nowait=True)
            raise
        finally:
            self._lent -= 1
            self._returned.set()
        self._idle.append(connection)
        return result

    async def _take(self) -> Connection:
        """Take an idle connection or open one. If the server accepts no more clients, wait for one that is in use."""
        while True:
            while self._idle:
                connection = self._idle.pop()
                with suppress(*FAILURES):
                    if not await connection.can_read():
                        return connection
                await connection.disconnect(nowait=True)
            if self._lent and time.monotonic() < self._backoff_until:
                self._returned.clear()
                await self._returned.wait()
                continue
            try:
                return await self._connect()
            except exceptions.ConnectionError:
                if not self._lent and not self._idle:
                    raise
                self._backoff_until = time.monotonic() + CONNECT_BACKOFF_SECONDS

    async def _connect(self) -> Connection:
        connection: Connection = _new_connection(self.options)
        try:
            await connection.connect()  # type: ignore[no-untyped-call]
            await self._on_connect(connection)
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return connection

    def timeout_error(self) -> Unavailable:
        return Unavailable(f"Redis at {self.name} gave no answer in time")

    async def drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def aclose(self) -> None:
        """Close the connections and end the calls under way, which may be waiting for a server that hangs."""
        self._is_closed = True
        for call in self._calls:
            if not call.expired():
                call.reschedule(0)
        while self._calls:
            await asyncio.sleep(0)
        await self.drop_idle()
