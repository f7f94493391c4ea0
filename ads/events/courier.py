"""Delivers one subscription's events to its service: in order, a batch at a time, until each is taken."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from ads.authorize import policy
from ads.commit import layout
from ads.events import places
from ads.events.feed import Feed
from ads.events.feeds import CATALOG_AGE_SECONDS, Feeds
from ads.events.interests import event_attributes, render_part, stored_prefix
from ads.events.progress import Progress
from ads.model.dataspaces import Definition, Interest
from ads.model.errors import Refusal
from ads.model.events import EventRenderer
from ads.model.services import Service
from ads.observe.tally import Tally
from ads.resolve.catalog import Catalog, Dataspace

log = logging.getLogger(__name__)

BATCH_BYTES = 900_000
"""Below the 1 MB that many receivers take by default. One request's events are never split, and may be more."""
FIRST_RETRY_SECONDS = 0.05
LAST_RETRY_SECONDS = 10
OUTAGE_PAUSE_SECONDS = 0.5

Post = Callable[[str, str, str, bytes], Awaitable[str | None]]
"""Takes the endpoint, the signing secret, the message id and the body. Gives the reason if it was not taken."""


class Outbox(Struct, frozen=True):
    """What all couriers of a process share."""

    catalog: Catalog
    feeds: Feeds
    renderer: EventRenderer
    post: Post
    tally: Tally


class Route(Struct, frozen=True):
    dataspace: Dataspace
    listener_id: str
    service: str
    subscription_id: str


class Courier:
    def __init__(
        self, outbox: Outbox, route: Route, feed: Feed, progress: Progress, on_progress: Callable[[], None]
    ) -> None:
        self._outbox = outbox
        self._route = route
        self._feed = feed
        self._progress = progress
        self._on_progress = on_progress
        self._failures = 0
        self._retry_through: int | None = None
        """Where the batch that failed ended, so that a retry is the same message."""

    async def run(self) -> None:
        while True:
            try:
                await self._step()
            except Exception as error:
                if not isinstance(error, Refusal):
                    log.exception("a delivery for listener %s failed unexpectedly", self._route.listener_id)
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)

    async def _step(self) -> None:
        progress, renderer = self._progress, self._outbox.renderer
        place = places.from_text(progress.place)
        definition, interest = await self._current()
        if not (progress.owes_gap and policy.may_hear(definition, self._route.service)):
            content, through = await self._collect(definition, interest, place)
            definition, _ = await self._current()
        else:
            content, through = renderer.render_gap(), place

        if not content:
            if through == place:
                through = await self._feed.wait(place, stored_prefix(interest, definition.data_type))
            progress.place = places.to_text(through)
            return
        if not policy.may_hear(definition, self._route.service):
            self._advance(through, owes_gap=True)
            return
        if progress.owes_gap and through != place:
            return  # The right has just come back, and the gap goes first.
        body = renderer.render_event(event_attributes(definition, through, self._route.listener_id), content)
        service = self._outbox.catalog.system.services.get(self._route.service)
        error = await self._post(service, body, f"{definition.log_id}/{place}/{through}")
        self._outbox.tally.count_delivery(definition.full_name, "failed" if error else "ok")
        if error:
            del body, content
            progress.last_error, progress.last_error_ms = error, layout.now_ms()
            self._retry_through = through
            self._on_progress()
            await self._back_off(definition, service)
        else:
            progress.last_success_ms = layout.now_ms()
            self._advance(through, owes_gap=False)

    def _advance(self, place: int, *, owes_gap: bool) -> None:
        self._progress.place, self._progress.owes_gap = places.to_text(place), owes_gap
        self._failures, self._retry_through = 0, None
        self._on_progress()

    async def _current(self) -> tuple[Definition, Interest]:
        """Under the lease, as for a request. If the subscription has gone, this waits to be cancelled."""
        catalog, route = self._outbox.catalog, self._route
        while True:
            if not catalog.lease.is_held():
                await catalog.lease.renew()
            found = await catalog.find(route.dataspace.definition.full_name)
            listener = found.definition.listeners.get(route.listener_id) if found else None
            subscription = listener.services.get(route.service) if listener else None
            is_here = found and found.definition.log_id == route.dataspace.definition.log_id
            if found and is_here and listener and subscription and subscription.id == route.subscription_id:
                return found.definition, listener.interest
            await asyncio.sleep(OUTAGE_PAUSE_SECONDS)

    async def _collect(self, definition: Definition, interest: Interest, place: int) -> tuple[bytes, int]:
        """The next batch's content, and the place after it."""
        chunks: list[bytes] = []
        size = 0
        while True:
            # What a retry finds must follow the backlog limit, not what happens to be in memory.
            stretch = await self._feed.read(place, from_log=self._failures > 0)
            if stretch.trimmed_to and not size:
                self._advance(stretch.trimmed_to, owes_gap=True)
                return b"", stretch.trimmed_to
            for part in stretch.parts:
                chunk = render_part(part, interest, definition, self._outbox.renderer)
                if size and (size + len(chunk) > BATCH_BYTES or place == self._retry_through):
                    return b"".join(chunks), place
                chunks.append(chunk)
                size, place = size + len(chunk), part.place
            if not size or not stretch.parts or size < stretch.size // 8:
                await asyncio.sleep(0)  # An embedded backend answers without yielding.
                return b"".join(chunks), place

    async def _post(self, service: Service | None, body: bytes, span: str) -> str | None:
        if not service or not service.endpoint:
            return "the service has no endpoint" if service else "the service is not registered"
        message_id = "msg_" + hashlib.sha256(f"{self._route.subscription_id}/{span}".encode()).hexdigest()[:32]
        return await self._outbox.post(service.endpoint, service.signing_secret, message_id, body)

    async def _back_off(self, definition: Definition, service: Service | None) -> None:
        """Cut short when an admin changes the service or the dataspace, since that may be the cure."""
        catalog = self._outbox.catalog
        pause = min(FIRST_RETRY_SECONDS * 2 ** min(self._failures, 16), LAST_RETRY_SECONDS)
        self._failures += 1
        until = time.monotonic() + pause * random.uniform(0.5, 1)
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 2 * CATALOG_AGE_SECONDS))
            if catalog.system.services.get(self._route.service) is not service:
                return
            if self._route.dataspace.home.definitions.get(definition.id) is not definition:
                return
