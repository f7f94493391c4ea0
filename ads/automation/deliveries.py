"""Runs the senders of one dataspace, and saves their progress."""

import asyncio
from contextlib import suppress

from ads.automation import progress
from ads.automation.sender import OUTAGE_PAUSE_SECONDS, Outbox, Route, Sender
from ads.catalog.catalog import Dataspace
from ads.model.errors import Refusal
from ads.runtime.tasks import cancel_all
from ads.storage.consumer import Feed
from ads.storage.log import Offset

SAVE_EVERY_SECONDS = 0.2


class Deliveries:
    def __init__(self, outbox: Outbox, dataspace: Dataspace) -> None:
        self._outbox = outbox
        self._dataspace = dataspace
        self.log_id = dataspace.definition.log_id
        self._progress: dict[str, progress.Progress] = {}
        self._senders: dict[str, Sender] = {}
        self._feed: Feed | None = None
        self._unsaved = asyncio.Event()
        self._saved_offset: Offset | None = None
        """No subscription's saved progress is before this offset."""
        self._saving = asyncio.Lock()
        self._task = asyncio.create_task(self._run())

    def follow(self, dataspace: Dataspace) -> None:
        is_same, self._dataspace = dataspace.definition is self._dataspace.definition, dataspace
        if self._feed and not is_same:
            self._match_senders(self._feed)
        for sender in self._senders.values():
            sender.follow_catalog()

    def _match_senders(self, feed: Feed) -> None:
        dataspace = self._dataspace
        self._progress = progress.for_subscriptions(dataspace.definition, self._progress)
        for key in self._senders.keys() - self._progress.keys():
            self._senders.pop(key).task.cancel()
        for listener_id, listener in dataspace.definition.listeners.items():
            for service, subscription in listener.services.items():
                if (key := subscription.id) not in self._senders and not subscription.is_paused:
                    route = Route(dataspace, listener_id, service, key)
                    self._senders[key] = Sender(self._outbox, route, feed, self._progress[key], self._unsaved.set)

    async def safe_to_trim(self) -> int:
        """Returns the log position up to which no subscription needs anything, even after a crash."""
        if not self._feed:
            return 0
        self._feed.wake_all()  # Waiting senders then advance past the changes that do not concern them.
        await asyncio.sleep(0)
        offset = min((Offset.parse(each.offset) for each in self._progress.values()), default=self._feed.offset)
        if offset != self._saved_offset:
            await self._save()
            self._saved_offset = offset
        return offset.last_whole_entry

    async def stop(self, *, save: bool) -> None:
        await cancel_all([self._task, *(sender.task for sender in self._senders.values())])
        if save and self._unsaved.is_set():
            with suppress(Refusal):
                await self._save()

    async def _run(self) -> None:
        instance, space = self._dataspace.home.instance, self._dataspace.definition.id
        while True:
            try:
                self._progress = await progress.load(self._dataspace)
                head = (await instance.log_heads([space]))[space]
                break
            except Refusal:
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
        with self._outbox.feeds.following(self._dataspace, head) as self._feed:
            self._match_senders(self._feed)
            while await self._unsaved.wait():
                with suppress(Refusal):
                    await self._save()
                await asyncio.sleep(SAVE_EVERY_SECONDS)

    async def _save(self) -> None:
        async with self._saving:
            self._unsaved.clear()
            try:
                await progress.save(self._dataspace.home.instance, self._dataspace.definition.id, self._progress)
            except BaseException:
                self._unsaved.set()
                raise
