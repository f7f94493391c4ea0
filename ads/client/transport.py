"""Define what the client needs from an HTTP library."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, Protocol

from ads.client.nodes import Node

CONNECT_SECONDS = 5
CHECK_SECONDS = 2
"""A `check` is called this often until the reply begins. It ends the wait by raising Lost."""

Action = Callable[[], Coroutine[Any, Any, None]]
Body = bytes | Iterator[bytes] | None
"""A request without a body is a GET."""


class NotSent(Exception):
    """The request never left."""


class Untrusted(NotSent):
    """The server's certificate was refused, which no retry will change."""


class TunnelRefused(NotSent):
    """A proxy answered the request for a tunnel with this status."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the proxy refused a tunnel with HTTP status {status}")
        self.status = status


class Lost(Exception):
    """The request may have arrived, but no whole reply did."""


class Download(Protocol):
    status: int
    headers: Mapping[str, str]

    async def read(self) -> bytes:
        """Return the next chunk, or no bytes at the end."""

    def close(self) -> None: ...


class Transport(Protocol):
    """A connection is used again only after a whole reply, and only by the process that opened it."""

    blocks: bool

    async def request(
        self, node: Node, path: str, body: Body, headers: dict[str, str], seconds: float, check: Action | None
    ) -> tuple[int, Mapping[str, str], bytes]: ...

    async def download(
        self, node: Node, path: str, headers: dict[str, str], quiet_seconds: float, check: Action | None
    ) -> Download: ...

    async def sleep(self, seconds: float) -> None: ...

    def run_every(self, seconds: float, action: Action) -> Callable[[], Awaitable[None]]:
        """Run an action periodically in the background. The returned call stops it, after any run in progress."""

    async def close(self) -> None: ...
