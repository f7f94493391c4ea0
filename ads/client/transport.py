"""What the client needs of an HTTP library."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, Protocol

from ads.client.nodes import Node

CONNECT_SECONDS = 5
CHECK_SECONDS = 2
"""How often a `check` is called while no reply has begun. It ends the wait by raising Lost."""

Action = Callable[[], Coroutine[Any, Any, None]]
Body = bytes | Iterator[bytes] | None
"""A request with none is a GET."""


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
        """Whatever comes next; nothing at the end."""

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
        """In the background. Gives a call that ends this, after any turn that is under way."""

    async def close(self) -> None: ...
