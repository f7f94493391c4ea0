"""What the client needs of an HTTP library."""

from collections.abc import Mapping
from typing import Protocol

CONNECT_SECONDS = 5
CONNECTIONS = 100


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
        self, path: str, body: bytes, headers: dict[str, str], seconds: float
    ) -> tuple[int, Mapping[str, str], bytes]: ...

    async def get(self, path: str, headers: dict[str, str], quiet_seconds: float) -> Download: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None: ...
