"""Keeps the feeds that have consumers. This process's own commits wake them; polling finds those of other nodes."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import Mirror
from ads.model.errors import Error, Refusal
from ads.runtime.resources import Allowance
from ads.runtime.tasks import cancel_all
from ads.storage.consumer import Feed, Wakeups
from ads.storage.log import Offset
from plugdb import LogPage

BUSY_POLL_SECONDS = 0.01
QUIET_POLL_SECONDS = 0.1
POLL_SECONDS_PER_FEED = 0.001
BUSY_FOR_SECONDS = 5
CATALOG_AGE_SECONDS = 0.25
"""A waiting consumer learns of an admin change this soon. Before it sends anything, it checks under the lease."""


class Feeds:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.waits = Allowance(catalog.limits.service_waits, "watches and waiting requests", Error.LimitExceeded)
        self._wakeups = Wakeups()
        self._feeds: dict[Mirror, dict[str, Feed]] = {home: {} for home in catalog.mirrors.values()}
        self._pollers: dict[Mirror, asyncio.Task[None]] = {}
        self._bounds: WeakValueDictionary[str, asyncio.Task[LogPage]] = WeakValueDictionary()

    async def bounds(self, dataspace: Dataspace) -> LogPage:
        """Returns the log's head and trim position. Callers share a read, but never one that has already begun."""
        space = dataspace.definition.id
        if earlier := self._bounds.get(space):
            await asyncio.wait([earlier])
        if not (read := self._bounds.get(space)) or read is earlier:
            read = self._bounds[space] = asyncio.create_task(dataspace.home.instance.read_log(space, 0, limit=0))
        return await asyncio.shield(read)

    @contextmanager
    def following(self, dataspace: Dataspace, log_head: int) -> Iterator[Feed]:
        home, space = dataspace.home, dataspace.definition.id
        feeds, log_id = self._feeds[home], dataspace.definition.log_id
        feed = shared = feeds.get(space)
        if not feed or feed.log_id != log_id:
            feed = Feed(home.instance, dataspace.definition, Offset(log_head), self._wakeups)
            # Consumers from before the backend went back in time are about to leave, and must not move the new feed.
            if not shared or shared.log_id < log_id:
                feeds[space], home.instance.on_logged[space] = feed, feed.hint
                if shared:
                    shared.wake_all()
            feed.hint()
        if home not in self._pollers or self._pollers[home].done():
            self._pollers[home] = asyncio.create_task(self._poll(home, feeds))
        feed.users += 1
        try:
            yield feed
        finally:
            feed.users -= 1
            if not feed.users and feeds.get(space) is feed:
                del feeds[space], home.instance.on_logged[space]

    async def stop(self) -> None:
        await cancel_all(self._pollers.values())

    async def _poll(self, home: Mirror, feeds: dict[str, Feed]) -> None:
        """Polls busy logs, which another node wrote to lately, often. The rest are polled less as they multiply."""
        busy: dict[str, float] = {}
        changes, all_due = -1, 0.0
        while feeds:
            await asyncio.sleep(BUSY_POLL_SECONDS if busy else QUIET_POLL_SECONDS)
            now = time.monotonic()
            busy = {space: until for space, until in busy.items() if until > now}
            spaces = list(busy)
            if now >= all_due:
                spaces = [space for space, feed in feeds.items() if feed.is_awaited]
                all_due = now + len(spaces) * POLL_SECONDS_PER_FEED + 5 * BUSY_POLL_SECONDS
                for feed in feeds.values():
                    if 0 < feed.grew_at < now - BUSY_FOR_SECONDS:
                        feed.forget_recent()
            with suppress(Refusal):
                for space, head in (await home.instance.log_heads(spaces)).items():
                    if space in feeds and feeds[space].is_awaited and feeds[space].offset < Offset(head):
                        busy[space] = now + BUSY_FOR_SECONDS
                        feeds[space].hint()
                await self._catalog.catch_up(home, CATALOG_AGE_SECONDS)
            if changes != (changes := self._catalog.changes(home)):
                self._wake_affected(home, feeds)

    def _wake_affected(self, home: Mirror, feeds: dict[str, Feed]) -> None:
        system = self._catalog.system
        for space, feed in feeds.items():
            definition = home.definitions.get(space)
            state = system.services.changes, definition, definition and system.claims.get(definition.full_name)
            if state != feed.catalog_state:
                feed.catalog_state = state
                feed.wake_all()
