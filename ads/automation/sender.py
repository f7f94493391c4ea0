"""Delivers one subscription's events to its service: in order, a batch at a time, until each is taken."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from msgspec import Struct, field

from ads.automation.batches import Batch, Batcher
from ads.automation.events import stored_prefix
from ads.automation.post_limiter import PostLimiter
from ads.automation.progress import Progress
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.feeds import Feeds
from ads.model.dataspaces import Definition, Interest
from ads.model.errors import Refusal
from ads.model.services import Service
from ads.observe.tally import Tally
from ads.protocol.responses import GAP, render_event
from ads.runtime.pacing import paced
from ads.storage import layout
from ads.storage.consumer import Feed
from ads.storage.log import Offset

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.05
LAST_RETRY_SECONDS = 10
OUTAGE_PAUSE_SECONDS = 0.5
SAVE_SAME_ERROR_SECONDS = 60

TOO_LARGE = "the endpoint answered 413"
BROKE_OFF = "the endpoint closed the connection without an answer"

Post = Callable[[str, Sequence[str], str, bytes], Awaitable[str | None]]
"""A post takes the endpoint, signing secrets, message id and body. It returns the reason if it failed."""


class Outbox(Struct, frozen=True):
    catalog: Catalog
    feeds: Feeds
    post: Post
    tally: Tally
    post_limiter: PostLimiter = field(default_factory=PostLimiter)


class Route(Struct, frozen=True):
    dataspace: Dataspace
    listener_id: str
    service: str
    subscription_id: str


class Sender:
    def __init__(
        self, outbox: Outbox, route: Route, feed: Feed, progress: Progress, on_progress: Callable[[], None]
    ) -> None:
        self._outbox = outbox
        self._route = route
        self._consumer = feed.consumer(Offset.parse(progress.offset))
        self._progress = progress
        self._on_progress = on_progress
        self._batcher = Batcher()
        self._failures = 0
        self._failing_since = self._error_due = 0.0
        self._tried_with: tuple[Service | None, Definition | None] = None, None
        self._is_changed = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def follow_catalog(self) -> None:
        """Ends the pause after a failure if the service or the dataspace has changed, since that may be the cure."""
        service, definition = self._tried_with
        if not self._failures or not definition:
            return
        if self._outbox.catalog.system.services.get(self._route.service) != service:
            self._is_changed.set()
            self._outbox.post_limiter.release(self._route.service)
        elif self._route.dataspace.home.definitions.get(definition.id) is not definition:
            self._is_changed.set()

    async def _run(self) -> None:
        while True:
            try:
                async with self._outbox.post_limiter.slot(self._route.service):
                    pause = await self._step()
                if pause:
                    await pause
            except Exception as error:
                if not isinstance(error, Refusal):
                    log.exception("a delivery for listener %s failed unexpectedly", self._route.listener_id)
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)

    async def _step(self) -> Awaitable[None] | None:
        """Posts the next batch, if there is one. Returns what to wait for before the next step."""
        progress, name = self._progress, self._route.service
        offset = Offset.parse(progress.offset)
        definition, interest = await self._current()
        if is_gap := progress.owes_gap and policy.may_hear(definition, name, interest):
            batch = Batch(offset, offset, [GAP])
        else:
            batch = await self._collect(definition, interest, offset)
            definition, _ = await self._current()

        if not batch.chunks:
            progress.offset = str(batch.through)
            return self._await_change(offset, definition, interest) if batch.through == offset else None
        if not policy.may_hear(definition, name, interest):
            self._advance(batch.through, owes_gap=True)
            self._batcher = Batcher()
            return None
        if progress.owes_gap and not is_gap:
            return None  # The right has just come back, and the gap goes first.
        progress.offset = str(batch.start)
        if not (error := await self._post(batch, definition)):
            if self._failures:
                self._outbox.post_limiter.note_recovery(name)
            progress.last_success_ms = layout.now_ms()
            self._batcher.note_taken(batch)
            self._advance(batch.through, owes_gap=False)
            return None
        self._note_error(error)
        # Some servers refuse a large body by closing the connection, before their 413 can be read.
        may_be_too_large = error == BROKE_OFF and self._failures > 1 and len(batch.chunks) > 1
        if (error == TOO_LARGE or may_be_too_large) and not is_gap and self._batcher.shrink(batch, interest):
            return self._outbox.post_limiter.await_retry(name, time.monotonic(), batch.size)
        self._batcher.note_failed(batch)
        return self._back_off(batch.size)

    async def _await_change(self, offset: Offset, definition: Definition, interest: Interest) -> None:
        self._consumer.offset = offset
        await self._consumer.wait(stored_prefix(interest, definition.data_type))
        self._progress.offset = str(self._consumer.offset)

    def _advance(self, offset: Offset, *, owes_gap: bool) -> None:
        self._progress.offset, self._progress.owes_gap = str(offset), owes_gap
        self._failures, self._error_due = 0, 0.0
        self._on_progress()

    def _note_error(self, error: str) -> None:
        if error != self._progress.last_error or time.monotonic() >= self._error_due:
            self._error_due = time.monotonic() + SAVE_SAME_ERROR_SECONDS
            self._on_progress()
        self._progress.last_error, self._progress.last_error_ms = error, layout.now_ms()

    async def _current(self) -> tuple[Definition, Interest]:
        """Reads the definition under the lease, as a request does. Waits to be cancelled if unsubscribed."""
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

    async def _collect(self, definition: Definition, interest: Interest, offset: Offset) -> Batch:
        batch = Batch(offset, offset)
        while True:
            # A retry reads from the log, so that it follows the backlog limit and not what happens to be in memory.
            self._consumer.offset = batch.through
            page = await self._consumer.read(from_log=self._failures > 0)
            if page.is_gap and not batch.size:
                self._progress.offset, self._progress.owes_gap = str(page.end), True
                self._on_progress()
                return Batch(page.end, page.end)
            await paced(self._route.service, self._batcher.fill(batch, page.change_sets, interest, definition))
            if batch.is_full or not batch.size or not page.change_sets or batch.size < page.size // 8:
                return batch

    async def _post(self, batch: Batch, definition: Definition) -> str | None:
        outbox, route = self._outbox, self._route
        service = outbox.catalog.system.services.get(route.service)
        self._tried_with = service, definition
        if not service or not service.endpoint:
            error: str | None = "the service has no endpoint" if service else "the service is not registered"
        else:
            cursor = batch.through.as_cursor(definition.log_id)
            body = render_event(definition, cursor, b"".join(batch.chunks), route.listener_id, more=batch.has_more)
            span = f"{route.subscription_id}/{definition.log_id}/{batch.start}/{batch.through}"
            piece = f"/{batch.items.start}/{batch.items.stop}/{batch.size}" if batch.items else ""
            message_id = "msg_" + hashlib.sha256((span + piece).encode()).hexdigest()[:32]
            error = await outbox.post(service.endpoint, service.secrets_at(layout.now_ms()), message_id, body)
        outbox.tally.count_delivery(definition.full_name, "failed" if error else "ok")
        return error

    async def _back_off(self, size: int) -> None:
        pause = min(FIRST_RETRY_SECONDS * 2 ** min(self._failures, 16), LAST_RETRY_SECONDS)
        self._failing_since = self._failing_since if self._failures else time.monotonic()
        self._failures += 1
        self._is_changed.clear()
        self.follow_catalog()
        with suppress(TimeoutError):
            async with asyncio.timeout(pause * random.uniform(0.5, 1)):
                await self._is_changed.wait()
        if self._outbox.catalog.system.services.get(self._route.service) == self._tried_with[0]:
            await self._outbox.post_limiter.await_retry(self._route.service, self._failing_since, size)
