"""Read events from a webhook's body or from a watch."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic

from lxml.etree import _Element as Element
from msgspec import Struct

from ads.client import errors
from ads.client.batches import Target
from ads.client.forks import PerProcess
from ads.client.items import Item, Types, read_item
from ads.client.modes import Closable, Mode, Stream
from ads.client.nodes import Node
from ads.client.replies import parse
from ads.client.session import NO_EFFECT_ERRORS, backoff_delays, with_query
from ads.client.transport import Download, Lost
from ads.client.values import plain_attributes

QUIET_SECONDS = 45
"""A watch reconnects after three missed heartbeats."""
FAILOVER_QUIET_SECONDS = 18
"""One missed heartbeat is enough if there is another node to fail over to."""
WITHOUT_VALUES = ("delete", "expire", "get")


class Change(Struct, gc=False):
    operation: str
    key: str

    value: Any
    """The value is None for delete, expire and get."""

    version: int
    expires: datetime | None
    table: str | None
    service: str | None
    time: datetime
    conversation_id: str | None = None
    actor: str | None = None

    previous: Item[Any] | None = None
    """With previous-values, this is the item that was replaced or removed. Its value is None if it was omitted."""

    transaction: str | None = None
    """The changes of one ADS-transaction have the same id in every dataspace."""


class Event(Struct):
    dataspace: str
    owner: str | None
    listener_id: str | None
    cursor: str
    changes: list[Change]

    gap: bool
    """If this is true, earlier events were lost, so read the data afresh."""

    @property
    def transaction(self) -> str | None:
        """Return the transaction id that all of the changes share, if they share one."""
        ids = {change.transaction for change in self.changes}
        return ids.pop() if len(ids) == 1 else None


def parse_event(data: bytes, types: Types | None = None) -> Event:
    root = parse(data)
    changes = []
    for operation in root:
        name = str(operation.tag)
        if name != "gap":
            when = operation.get("table"), operation.get("service"), datetime.fromisoformat(operation.attrib["time"])
            origin = operation.get("conversation-id"), operation.get("actor")
            for element in operation:
                previous = _take_previous(element, types) if len(element) else None
                item = read_item(element, types, written=name in WITHOUT_VALUES)
                what = name, item.key, item.value, item.version, item.expires
                changes.append(Change(*what, *when, *origin, previous, operation.get("transaction")))
    names = root.attrib["dataspace"], root.get("owner"), root.get("listener-id")
    return Event(*names, root.attrib["cursor"], changes, root.find("gap") is not None)


def _take_previous(item: Element, types: Types | None) -> Item[Any] | None:
    """Remove the `previous` element from its item, and read it as an item of the same kind and key."""
    if (previous := item[-1]).tag != "previous":
        return None
    item.remove(previous)
    values = dict(previous.items())
    previous.attrib.clear()
    previous.attrib.update({"key": item.attrib["key"], **values})  # The reader expects the key first.
    previous.tag = item.tag
    found = read_item(previous, types, written="omitted" in values)
    return Item(found.key, found.value, found.version, found.expires)


def parse_webhook(body: bytes, headers: Mapping[str, str], secret: str) -> Event:
    """Return the event. Raise Unauthenticated unless ADS signed this body with the secret in the last five minutes."""
    from standardwebhooks import Webhook, WebhookVerificationError

    try:
        Webhook(secret).verify(body, dict(headers), json_parse=False)
    except WebhookVerificationError as error:
        raise errors.Unauthenticated(f"the webhook is not from ADS: {error}") from error
    return parse_event(body)


class _Connection:
    """This holds one process's stream of events, while one is open."""

    def __init__(self) -> None:
        self.open: tuple[Node, Download] | None = None
        self._complete: deque[bytes] = deque()
        self._partial: list[bytes] = []

    def begin(self, node: Node, download: Download) -> None:
        self.open, self._complete, self._partial = (node, download), deque(), []

    async def next_data(self, download: Download) -> bytes:
        while not self._complete:
            if not (chunk := await download.read()):
                raise Lost("the stream ended")
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, self._partial = b"".join([*self._partial, end]), []
                if line.startswith(b"data: "):
                    self._complete.append(line[6:])
            self._partial.append(rest)
        return self._complete.popleft()

    def close(self) -> None:
        if opened := self.open:
            self.open = None
            opened[1].close()


class Watch(Stream[Mode, Event], Closable[Mode], Generic[Mode]):
    """A watch yields an event for each request that changed something, and reconnects until it is closed."""

    def __init__(self, target: Target, prefix: str, after: str | None) -> None:
        super().__init__(target.session.transport.blocks, self._next_change)
        self._target = target
        self._prefix = prefix
        self._connection = PerProcess(_Connection)
        self._is_closed = False

        self.cursor = after
        """A new watch that starts after this cursor gets every event that this one has not yielded yet."""

    async def _start(self) -> None:
        """Return once the service has said that it is ready."""
        connection = self._connection.get()
        try:
            self._ready.extend(await self._read(connection, retry=True))
        except BaseException:
            connection.close()
            raise

    async def _next_change(self) -> list[Event]:
        connection, delays = self._connection.get(), backoff_delays(longest=5)
        while not self._is_closed:
            try:
                if events := await self._read(connection, retry=False):
                    return events
            except NO_EFFECT_ERRORS:
                connection.close()
                await self._target.session.transport.sleep(next(delays))
            except BaseException:
                # An interrupt may have come between reading bytes and keeping them; the cursor is still right.
                if self._blocks:
                    connection.close()
                raise
        connection.close()
        return []

    async def _read(self, connection: _Connection, *, retry: bool) -> list[Event]:
        """Read the next event. Return an empty list if it only advances the cursor."""
        session = self._target.session
        if not (opened := connection.open):
            filters = {"key": self._prefix, "table": self._target.table or None, "after": self.cursor}
            path = with_query("/v1/watch", self._target.selector | plain_attributes(filters))
            quiet_seconds = FAILOVER_QUIET_SECONDS if session.nodes[1:] else QUIET_SECONDS
            connection.begin(*(opened := await session.open_stream(path, quiet_seconds, retry=retry)))
        node, download = opened
        if self._is_closed:
            return []
        try:
            event = parse_event(await connection.next_data(download), self._target.types)
        except Lost as cause:
            if self._is_closed:
                return []
            node.note_failure()
            raise session.unreachable(cause, node=node) from cause
        self.cursor = event.cursor
        return [event] if event.changes or event.gap else []

    async def _close(self) -> None:
        self._is_closed = True
        self._connection.get().close()
