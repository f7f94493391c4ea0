"""Streams a dataspace's changes as server-sent events."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress

from ads.automation.events import rendered, stored_prefix
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.feeds import Feeds
from ads.model.dataspaces import Definition, Interest, Reference
from ads.model.errors import Error, Refusal
from ads.protocol.responses import render_event
from ads.runtime.pacing import paced
from ads.runtime.resources import SMALL_REPLY_BYTES, Reservation
from ads.storage.consumer import Consumer
from ads.storage.log import ChangePage, Offset, cursor_expired

HEARTBEAT_SECONDS = 15
SEND_BYTES = SMALL_REPLY_BYTES
"""A watch renders about this much at a time, so a client that stops reading pins little more than one event."""


async def watch(
    catalog: Catalog,
    feeds: Feeds,
    token: str,
    reference: Reference,
    interest: Interest,
    cursor: str | None,
    reservation: Reservation,
) -> AsyncGenerator[bytes, None]:
    """Yields the events. A refusal after the first one just ends the stream, and reconnecting gives the reason."""

    async def admit(named: Reference) -> Dataspace:
        found, rights = await policy.resolve(catalog, await catalog.identify(token), named)
        policy.check_watch(rights, interest)
        return found

    service, dataspace = (await catalog.identify(token)).name, await admit(reference)
    definition = current = dataspace.definition
    dataspace.home.instance.check_key(definition.id)
    if interest.table is not None and interest.table not in definition.tables:
        raise Refusal(Error.DoesNotExist, f"dataspace {definition.name} has no table {interest.table}")
    bounds = await feeds.bounds(dataspace)
    start = Offset(bounds.head) if cursor is None else Offset.from_cursor(definition.log_id, cursor)
    if not Offset(bounds.trimmed) <= start <= Offset(bounds.head):
        raise cursor_expired()

    with feeds.waits.hold(service), feeds.following(dataspace, bounds.head) as feed, suppress(Refusal):
        yield _event(b"ready", definition, start)
        consumer, heartbeat_due = feed.consumer(start), time.monotonic() + HEARTBEAT_SECONDS
        while True:
            start, page = consumer.offset, await consumer.read()
            current = dataspace.home.definitions.get(definition.id) or current
            batch = _Batch(consumer, reservation)
            if page.change_sets:
                await paced(service, batch.fill(start, page, interest, current))
            is_gap, page = page.is_gap, ChangePage([], start, start)  # This frees the page before any wait.
            if batch.needed_bytes:
                await reservation.wait_to_grow(batch.needed_bytes)
                continue
            current = (await admit(definition.reference)).definition
            if is_gap or current.log_id != definition.log_id:
                return
            if not batch.events and time.monotonic() >= heartbeat_due:
                batch.events.append(_event(b"heartbeat", current, consumer.offset))
            if batch.events:
                batch.events = [b"".join(batch.events)]
                yield batch.events.pop()
                heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
            if reservation.size:
                reservation.resize(0)
            if consumer.is_behind:
                await asyncio.sleep(0 if consumer.offset > start else 0.05)
            else:
                left = max(0.001, heartbeat_due - time.monotonic())
                await consumer.wait(stored_prefix(interest, definition.data_type), left)


class _Batch:
    def __init__(self, consumer: Consumer, reservation: Reservation) -> None:
        self._consumer, self._reservation = consumer, reservation
        self.events: list[bytes] = []
        self.needed_bytes = 0

    def fill(self, start: Offset, page: ChangePage, interest: Interest, definition: Definition) -> Iterator[None]:
        """Takes one change set in each step, and leaves the consumer after the last one that it took."""
        self._consumer.offset, size = start, 0
        for change_set in page.change_sets:
            content = rendered(change_set, interest, definition)
            if size and size + len(content) > SEND_BYTES:
                return
            if (size := size + len(content)) > SEND_BYTES:
                try:
                    self._reservation.grow(size)
                except Refusal:
                    self.needed_bytes = size
                    return
            if content:
                self.events.append(_event(b"change", definition, change_set.end, content))
            self._consumer.offset = change_set.end
            yield


def _event(name: bytes, definition: Definition, offset: Offset, content: bytes = b"") -> bytes:
    cursor = offset.as_cursor(definition.log_id)
    return b"event: %s\nid: %s\ndata: %s\n\n" % (name, cursor.encode(), render_event(definition, cursor, content))
