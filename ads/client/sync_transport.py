"""HTTP through urllib3. These coroutines block, and never suspend."""

import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError

from ads.client.modes import finish
from ads.client.transport import CONNECT_SECONDS, CONNECTIONS, Action, Download, Lost, NotSent, Untrusted


def _translated(error: Exception) -> Exception:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Untrusted(str(error))
    return NotSent(str(error.__cause__ or error)) if isinstance(error, ConnectTimeoutError) else Lost(str(error))


class _Download:
    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response
        self._is_reading = self._is_closed = False
        self.status = response.status

    async def read(self) -> bytes:
        self._is_reading = True
        try:
            return self._response.read1(2**20) or b""
        except (HTTPError, OSError) as error:
            raise Lost(str(error)) from error
        finally:
            self._is_reading = False
            if self._is_closed:
                self._response.close()

    def close(self) -> None:
        """From any thread. One that is reading is woken, and does the closing itself."""
        self._is_closed = True
        with suppress(ValueError, RuntimeError, OSError):  # It has ended already.
            self._response.shutdown()
        if not self._is_reading:
            self._response.close()


class SyncTransport:
    blocks = True

    def __init__(self, url: str, ca_file: str | None) -> None:
        tls = {"ca_certs": ca_file} if url.startswith("https") else {}
        self._pool = urllib3.connection_from_url(url, maxsize=CONNECTIONS, retries=False, **tls)
        self._base = urllib3.util.parse_url(url).path or ""

    async def post(
        self, path: str, body: bytes | Iterator[bytes], headers: dict[str, str], seconds: float
    ) -> tuple[int, Mapping[str, str], bytes]:
        # The time for connecting also bounds each send.
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS if isinstance(body, bytes) else seconds, read=seconds)
        try:
            response = self._pool.urlopen("POST", self._base + path, body, headers, redirect=False, timeout=timeout)
        except HTTPError as error:
            raise _translated(error) from error
        return response.status, response.headers, response.data

    async def get(self, path: str, headers: dict[str, str], quiet_seconds: float) -> Download:
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=quiet_seconds)
        try:
            return _Download(
                self._pool.urlopen(
                    "GET", self._base + path, None, headers, redirect=False, timeout=timeout, preload_content=False
                )
            )
        except HTTPError as error:
            raise _translated(error) from error

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def repeat(self, seconds: float, action: Action) -> Callable[[], Awaitable[None]]:
        stopped = threading.Event()

        def run() -> None:
            while not stopped.wait(seconds):
                finish(action())

        async def stop() -> None:
            stopped.set()
            thread.join()

        (thread := threading.Thread(target=run, daemon=True)).start()
        return stop

    async def close(self) -> None:
        self._pool.close()
