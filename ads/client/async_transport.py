"""This transport sends HTTP requests through aiohttp."""

import asyncio
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping

import aiohttp

from ads.client.forks import PerProcess, keep_from_children
from ads.client.nodes import Node
from ads.client.transport import (
    CHECK_SECONDS,
    CONNECT_SECONDS,
    Action,
    Body,
    Download,
    Lost,
    NotSent,
    TunnelRefused,
    Untrusted,
)

FAILURES = (aiohttp.ClientError, TimeoutError)
CHUNK_BYTES = 2**18


def _translated(error: Exception) -> Exception:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Untrusted(str(error))
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return TunnelRefused(error.status)
    unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return (NotSent if unsent else Lost)(str(error) or "no answer in time")


async def _as_async(chunks: Iterator[bytes | memoryview]) -> AsyncIterator[bytes | memoryview]:
    for chunk in chunks:
        yield chunk


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    keep_from_children(made.fileno())
    return made


class _Download:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except FAILURES as error:
            raise Lost(str(error)) from error

    def close(self) -> None:
        self._response.close()


class AsyncTransport:
    blocks = False

    def __init__(self, ca_file: str | None) -> None:
        self._ca_file = ca_file
        self._sessions: PerProcess[dict[asyncio.AbstractEventLoop, aiohttp.ClientSession]] = PerProcess(dict)

    async def _session(self) -> aiohttp.ClientSession:
        """Return this event loop's session. It has no connection limit, since watches could use one up."""
        sessions, loop = self._sessions.get(), asyncio.get_running_loop()
        if not (session := sessions.get(loop)):
            tls = ssl.create_default_context(cafile=self._ca_file) if self._ca_file else True
            connector = aiohttp.TCPConnector(limit=0, ssl=tls, socket_factory=_new_socket)
            session = sessions[loop] = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            await self._close_sessions(lambda each: each.is_closed())
        return session

    async def _close_sessions(self, is_done: Callable[[asyncio.AbstractEventLoop], bool]) -> None:
        sessions = self._sessions.get()
        for loop in filter(is_done, list(sessions)):
            if session := sessions.pop(loop, None):
                await session.close()

    async def request(
        self, node: Node, path: str, body: Body, headers: dict[str, str], seconds: float, check: Action | None
    ) -> tuple[int, Mapping[str, str], bytes]:
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        data: object = body
        unsent: deque[memoryview] = deque()
        if isinstance(body, bytes):
            if len(body) > CHUNK_BYTES:
                unsent.extend(memoryview(body)[at : at + CHUNK_BYTES] for at in range(0, len(body), CHUNK_BYTES))
                data = _as_async(unsent.popleft() for _ in range(len(unsent)))
                headers = headers | {"Content-Length": str(len(body))}
        elif body is not None:
            data, timeout = _as_async(body), aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=seconds)
        try:
            response = await self._send(node, path, data, headers, timeout, check)
        except Lost as error:
            if unsent:  # ADS acts only on a whole body.
                raise NotSent(str(error)) from error
            raise
        try:
            async with response:
                return response.status, response.headers, await response.read()
        except FAILURES as error:
            raise _translated(error) from error

    async def download(
        self, node: Node, path: str, headers: dict[str, str], quiet_seconds: float, check: Action | None
    ) -> Download:
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=quiet_seconds)
        return _Download(await self._send(node, path, None, headers, timeout, check))

    async def _send(
        self,
        node: Node,
        path: str,
        data: object,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
        check: Action | None,
    ) -> aiohttp.ClientResponse:
        """Send the request, and return once the reply's headers have arrived."""
        request = (await self._session()).request(
            "GET" if data is None else "POST",
            node.url + path,
            data=data,
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            proxy=node.proxy.url if node.proxy else None,
            proxy_headers=node.proxy.headers if node.proxy and node.is_tls else None,
        )
        try:
            return await (_while_checking(request, check) if check else request)
        except FAILURES as error:
            raise _translated(error) from error

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def run_every(self, seconds: float, action: Action) -> Callable[[], Awaitable[None]]:
        stopped = asyncio.get_running_loop().create_future()

        async def run() -> None:
            while not (await asyncio.wait([stopped], timeout=seconds))[0]:
                await action()

        async def stop() -> None:
            stopped.set_result(None)
            await task

        task = asyncio.create_task(run())
        return stop

    async def close(self) -> None:
        running = asyncio.get_running_loop()
        await self._close_sessions(lambda each: each is running or each.is_closed())


async def _while_checking(request: Awaitable[aiohttp.ClientResponse], check: Action) -> aiohttp.ClientResponse:
    """Await the request while health checks run beside it. A prompt reply starts no check."""
    loop, checks = asyncio.get_running_loop(), []

    async def keep_checking() -> None:
        try:
            while True:
                await check()
                await asyncio.sleep(CHECK_SECONDS)
        except Lost:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(CHECK_SECONDS, lambda: checks.append(loop.create_task(keep_checking())))
        try:
            return await request
        finally:
            timer.cancel()
            for task in checks:
                task.cancel()
