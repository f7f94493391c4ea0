"""HTTP through aiohttp."""

import asyncio
import io
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import cached_property

import aiohttp

from ads.client.transport import CONNECT_SECONDS, Action, Download, Lost, NotSent, Untrusted

FAILURES = (aiohttp.ClientError, TimeoutError)
STREAMED_BYTES = 2**20


def _translated(error: Exception) -> Exception:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Untrusted(str(error))
    unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return (NotSent if unsent else Lost)(str(error) or "no answer in time")


async def _in_turn(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


class _Download:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except FAILURES as error:
            raise Lost(str(error)) from error

    def close(self) -> None:
        self._response.close()


class AsyncTransport:
    blocks = False

    def __init__(self, url: str, ca_file: str | None) -> None:
        self._url = url
        self._tls = ssl.create_default_context(cafile=ca_file) if ca_file else None

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made at the first call, which is inside the loop. Unlimited, or watches could use up the connections."""
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls or True)
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def post(
        self, path: str, body: bytes | Iterator[bytes], headers: dict[str, str], seconds: float
    ) -> tuple[int, Mapping[str, str], bytes]:
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        data: object = body
        if not isinstance(body, bytes):
            data, timeout = _in_turn(body), aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=seconds)
        elif len(body) >= STREAMED_BYTES:
            data = io.BytesIO(body)
        try:
            async with self._session.post(
                self._url + path, data=data, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                return response.status, response.headers, await response.read()
        except FAILURES as error:
            raise _translated(error) from error

    async def get(self, path: str, headers: dict[str, str], quiet_seconds: float) -> Download:
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=quiet_seconds)
        try:
            return _Download(
                await self._session.get(self._url + path, headers=headers, timeout=timeout, allow_redirects=False)
            )
        except FAILURES as error:
            raise _translated(error) from error

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def repeat(self, seconds: float, action: Action) -> Callable[[], Awaitable[None]]:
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
        if session := self.__dict__.pop("_session", None):
            await session.close()
