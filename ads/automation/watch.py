"""Watch streams, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress

from ads.automation.events import event_attributes, render_part, stored_prefix
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace, Identities
from ads.catalog.feeds import Feeds
from ads.model.dataspaces import Definition, Interest, Reference
from ads.model.errors import Error, Refusal
from ads.model.results import EventRenderer
from ads.runtime.pacing import paced
from ads.storage import places
from ads.storage.log import Part

HEARTBEAT_SECONDS = 15


class Watches:
    def __init__(self, catalog: Catalog, identities: Identities, feeds: Feeds, renderer: EventRenderer) -> None:
        self._catalog = catalog
        self._identities = identities
        self._feeds = feeds
        self._renderer = renderer

    async def stream(
        self, token: str, reference: Reference, interest: Interest, cursor: str | None
    ) -> AsyncGenerator[bytes, None]:
        """Once it has begun, whatever goes wrong just ends it: reconnecting then gives the reason."""
        service = (await self._identities.identify(token)).name
        dataspace = await self._admit(token, reference)
        definition = dataspace.definition
        dataspace.home.instance.check_key(definition.id)
        if interest.table is not None and interest.table not in definition.tables:
            raise Refusal(Error.DoesNotExist, f"dataspace {definition.name} has no table {interest.table}")
        marks = await self._feeds.marks(dataspace)
        head = places.after_entry(marks.head)
        place = head if cursor is None else places.from_cursor(definition.log_id, cursor)
        if not places.after_entry(marks.trimmed) <= place <= head:
            raise places.expired()

        prefix = stored_prefix(interest, definition.data_type)
        with self._feeds.waits.hold(service), self._feeds.reading(dataspace, marks.head) as feed, suppress(Refusal):
            yield self._event(b"ready", definition, place)
            heartbeat_due, current = time.monotonic() + HEARTBEAT_SECONDS, definition
            while True:
                stretch = await feed.read(place)
                current = dataspace.home.definitions.get(definition.id) or current
                changes = self._changes(stretch.parts, interest, current)
                events = list(filter(None, await paced(service, changes))) if stretch.parts else []
                current = (await self._admit(token, definition.reference)).definition
                if stretch.trimmed_to or current.log_id != definition.log_id:
                    return
                progressed = bool(stretch.parts)
                place = stretch.parts[-1].place if progressed else place
                del stretch, changes  # A client that stops reading should pin only what it is being sent.
                if not events and time.monotonic() >= heartbeat_due:
                    events = [self._event(b"heartbeat", current, place)]
                if events:
                    yield b"".join(events)
                    heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
                if place < feed.place:
                    await asyncio.sleep(0 if progressed else 0.05)
                else:
                    place = await feed.wait(place, prefix, max(0.001, heartbeat_due - time.monotonic()))

    def _changes(self, parts: list[Part], interest: Interest, definition: Definition) -> Iterator[bytes]:
        """An event for each part, or nothing for one that is of no interest."""
        for part in parts:
            content = render_part(part, interest, definition, self._renderer)
            yield content and self._event(b"change", definition, part.place, content)

    async def _admit(self, token: str, reference: Reference) -> Dataspace:
        caller = await self._identities.identify(token)
        dataspace, rights = await policy.resolve(self._catalog, caller, reference)
        policy.check_watch(rights)
        return dataspace

    def _event(self, name: bytes, definition: Definition, place: int, content: bytes = b"") -> bytes:
        data = self._renderer.render_event(event_attributes(definition, place), content)
        return b"event: %s\nid: %s\ndata: %s\n\n" % (name, places.to_cursor(definition.log_id, place).encode(), data)
