"""Events, from a webhook's body or a watch."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic

from msgspec import Struct

from ads.client import errors
from ads.client.batches import Target
from ads.client.items import Types, read_item
from ads.client.modes import Closable, Mode, Stream
from ads.client.session import NOTHING_HAPPENED, parse, pauses, with_query
from ads.client.transport import Download, Lost

QUIET_SECONDS = 45
"""Three missed heartbeats."""
WITHOUT_VALUES = ("delete", "expire", "get")


class Change(Struct, gc=False):
    operation: str
    key: str

    value: Any
    """None for delete, expire and get."""

    version: int
    expires: datetime | None
    table: str | None
    service: str | None
    time: datetime


class Event(Struct):
    dataspace: str
    owner: str | None
    listener_id: str | None
    cursor: str
    changes: list[Change]

    gap: bool
    """Events before this one were lost, so read the data afresh."""


def parse_event(data: bytes, types: Types | None = None) -> Event:
    root = parse(data)
    changes = []
    for operation in root:
        name = str(operation.tag)
        if name != "gap":
            about = operation.get("table"), operation.get("service"), datetime.fromisoformat(operation.attrib["time"])
            items = (read_item(element, types, written=name in WITHOUT_VALUES) for element in operation)
            changes += [Change(name, item.key, item.value, item.version, item.expires, *about) for item in items]
    names = root.attrib["dataspace"], root.get("owner"), root.get("listener-id")
    return Event(*names, root.attrib["cursor"], changes, root.find("gap") is not None)


def parse_webhook(body: bytes, headers: Mapping[str, str], secret: str) -> Event:
    """Raises Unauthenticated unless ADS signed this very body with the secret in the last five minutes."""
    from standardwebhooks import Webhook, WebhookVerificationError

    try:
        Webhook(secret).verify(body, dict(headers), json_parse=False)
    except WebhookVerificationError as error:
        raise errors.Unauthenticated(f"the webhook is not from ADS: {error}") from error
    return parse_event(body)


class Watch(Stream[Mode, Event], Closable[Mode], Generic[Mode]):
    """Gives an event for each request that changed something, and reconnects by itself until it is closed."""

    def __init__(self, target: Target, prefix: str, after: str | None) -> None:
        super().__init__(target.session.transport.blocks, self._next_change)
        self._target = target
        self._prefix = prefix
        self._download: Download | None = None
        self._is_closed = False
        self._whole: deque[bytes] = deque()
        self._partial: list[bytes] = []

        self.cursor = after
        """A later watch that starts after this misses nothing that this one has not given out."""

    async def _connect(self) -> None:
        given = self._target.naming | {"key": self._prefix, "table": self._target.table or None, "after": self.cursor}
        self._whole, self._partial = deque(), []
        self._download = await self._target.session.download(with_query("/v1/watch", given), QUIET_SECONDS)
        try:
            await self._next_event(self._download)
        except Lost as cause:
            self._disconnect()
            raise self._target.session.unreachable(cause) from cause

    async def _next_change(self) -> list[Event]:
        waits = pauses(longest=5)
        while not self._is_closed:
            try:
                if not self._download:
                    await self._connect()
                elif (event := await self._next_event(self._download)).changes:
                    return [event]
            except (Lost, *NOTHING_HAPPENED):
                self._disconnect()
                await self._target.session.transport.sleep(next(waits))
        self._disconnect()
        return []

    async def _next_event(self, download: Download) -> Event:
        while not self._whole:
            if not (chunk := await download.read()):
                raise Lost("the stream ended")
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, self._partial = b"".join([*self._partial, end]), []
                if line.startswith(b"data: "):
                    self._whole.append(line[6:])
            self._partial.append(rest)
        event = parse_event(self._whole.popleft(), self._target.types)
        self.cursor = event.cursor
        return event

    def _disconnect(self) -> None:
        if download := self._download:
            self._download = None
            download.close()

    async def _close(self) -> None:
        self._is_closed = True
        self._disconnect()
