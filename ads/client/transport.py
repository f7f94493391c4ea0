"""What the client needs of an HTTP library."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, Protocol

CONNECT_SECONDS = 5
CONNECTIONS = 100

Action = Callable[[], Coroutine[Any, Any, None]]


class NotSent(Exception):
    """The request never left."""


class Lost(Exception):
    """The request may have arrived, but no whole reply did."""


class Untrusted(Exception):
    """The server's certificate was refused, which no retry will change."""


class Download(Protocol):
    status: int

    async def read(self) -> bytes:
        """Whatever comes next; nothing at the end."""

    def close(self) -> None: ...


class Transport(Protocol):
    blocks: bool

    async def post(
        self, path: str, body: bytes | Iterator[bytes], headers: dict[str, str], seconds: float
    ) -> tuple[int, Mapping[str, str], bytes]: ...

    async def get(self, path: str, headers: dict[str, str], quiet_seconds: float) -> Download: ...

    async def sleep(self, seconds: float) -> None: ...

    def repeat(self, seconds: float, action: Action) -> Callable[[], Awaitable[None]]:
        """In the background. Gives a call that ends this, after any turn that is under way."""

    async def close(self) -> None: ...
