"""Requests that wait: `take`, and a `query` with `wait`. Their rights are checked again after every pause."""

import asyncio
import time
from contextlib import AbstractContextManager, suppress
from functools import partial
from weakref import WeakValueDictionary

from ads.catalog import policy
from ads.catalog.catalog import Catalog, Identities
from ads.catalog.feeds import Feeds
from ads.model.requests import Range
from ads.operations.candidates import Candidates
from ads.operations.context import Context
from ads.operations.job import Outdated
from ads.operations.search import Search
from ads.operations.stored_replies import ReplySlot, StoredReply
from ads.operations.table import Step
from ads.operations.take import AlreadyTaken, FindReply, ReplayTake, Take
from ads.operations.takers import Offer, Taker, Takers
from ads.query.selection import Selection
from ads.runtime.offload import offloader_of, with_checkpoints
from ads.runtime.tasks import cancel_all
from ads.storage import places
from ads.storage.feed import Feed

RECHECK_SECONDS = 0.5
REPLY_POLL_SECONDS = 3
"""How often a waiting `take` looks whether a request with its Idempotency-Key got a job in another process."""


class Waiting:
    def __init__(self, catalog: Catalog, identities: Identities, feeds: Feeds) -> None:
        self._catalog = catalog
        self._identities = identities
        self._feeds = feeds
        self._takers: dict[tuple[str, int], Takers] = {}
        self._keyed_takes: dict[tuple[str, bytes, bytes], asyncio.Future[None]] = {}
        self._testing: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def stop(self) -> None:
        await cancel_all(takers.task for takers in self._takers.values())

    async def recheck(self, context: Context) -> None:
        context.check_wanted()
        target, caller = context.target, await self._identities.identify(context.visit.token)
        current, _ = await policy.resolve(self._catalog, caller, target.definition.reference)
        if current.definition.revision != target.definition.revision:
            raise Outdated

    async def take(self, context: Context, step: Step, span: Range, selection: Selection, until: float) -> bytes | None:
        with self._wait(context):
            return await self._take_once(context, step, span, selection, until)

    def _wait(self, context: Context) -> AbstractContextManager[None]:
        """The request gives up its place among those that run, and counts among its service's that wait."""
        context.visit.step_aside()
        return self._feeds.waits.hold(context.service, context.visit.size)

    async def _take_once(
        self, context: Context, step: Step, span: Range, selection: Selection, until: float
    ) -> bytes | None:
        if not (slot := context.slot):
            return await self._take(context, step, span, selection, until)
        # A repeat waits for the first request, because it could not see the document that the first is being offered.
        request = context.target.definition.id, slot.key, slot.body_digest
        while first := self._keyed_takes.get(request):
            await asyncio.wait([first], timeout=RECHECK_SECONDS)
            await self.recheck(context)
        self._keyed_takes[request] = asyncio.get_running_loop().create_future()
        try:
            while (taken := await _replay(context, step, slot)) is None:
                with suppress(AlreadyTaken):
                    return await self._take(context, step, span, selection, until) or await _replay(context, step, slot)
            return taken
        finally:
            self._keyed_takes.pop(request).set_result(None)

    async def _take(
        self, context: Context, step: Step, span: Range, selection: Selection, until: float
    ) -> bytes | None:
        pattern = span.prefix, selection.query.where, selection.query.max_attempts
        new_candidates = partial(Candidates, context.target, step, span, selection)
        while True:
            takers, offered = self._takers_of(context), asyncio.get_running_loop().create_future()
            takers.join(Taker(context.visit.arrived, until, pattern, new_candidates, offered, context.service))
            is_spent = False
            try:
                if not (offer := await self._offer(context, offered)):
                    await context.target.check_guard()
                    return None
                taken = await context.target.lanes.writes.submit(Take(context, step, selection, offer[0]))
                is_spent = True
            finally:
                if not offered.cancel() and not offered.exception() and offered.result():
                    takers.settle(offered.result(), is_spent=is_spent)
            if taken:
                return taken

    async def _offer(self, context: Context, offered: asyncio.Future[Offer | None]) -> Offer | None:
        look_at = time.monotonic()
        while True:
            done, _ = await asyncio.wait([offered], timeout=RECHECK_SECONDS)
            await self.recheck(context)
            if done:
                return offered.result()
            if context.slot and time.monotonic() >= look_at:
                look_at = time.monotonic() + REPLY_POLL_SECONDS
                if await _stored_reply(context, context.slot):
                    raise AlreadyTaken

    def _takers_of(self, context: Context) -> Takers:
        key = context.target.definition.id, context.target.definition.generation
        if not (takers := self._takers.get(key)) or takers.task.done():
            self._takers = {each: takers for each, takers in self._takers.items() if not takers.task.done()}
            takers = self._takers[key] = Takers(self._feeds, context.target.dataspace)
        return takers

    async def log_head(self, context: Context) -> int:
        return (await self._feeds.marks(context.target.dataspace)).head

    async def for_match(self, context: Context, step: Step, span: Range, head: int, until: float) -> bool:
        """Whether an item that the query may match was written after the log's `head`, and before `until`."""
        search, place = Search(context.target, step, span, values=True), places.after_entry(head)
        # A change wakes all of a service's waiting queries, and they take turns to read and test it.
        turn = self._testing.setdefault((context.service, context.target.definition.id), asyncio.Lock())
        with self._wait(context), self._feeds.reading(context.target.dataspace, head) as feed:
            while (left := until - time.monotonic()) > 0:
                place = await feed.wait(place, step.prefix + span.prefix.encode(), min(left, RECHECK_SECONDS))
                is_found = False
                if place < feed.place:
                    async with turn:
                        is_found, place = await _look(context.service, step, search, feed, place)
                await self.recheck(context)
                if is_found:
                    return True
        return False


async def _look(service: str, step: Step, search: Search, feed: Feed, place: int) -> tuple[bool, int]:
    """Whether the changes after the place may hold a match, and the place after them."""
    await asyncio.sleep(0)
    stretch = await feed.read(place)
    if stretch.trimmed_to or not stretch.parts:
        return bool(stretch.trimmed_to), place

    def any_matches() -> bool:
        changes = with_checkpoints(item for part in stretch.parts for item in part.changes.items)
        return any(search.start <= key < search.stop and _matches(step, new.value) for _, key, new in changes)

    return await offloader_of(service).run(any_matches), stretch.parts[-1].place


async def _replay(context: Context, step: Step, slot: ReplySlot) -> bytes | None:
    stored = await _stored_reply(context, slot)
    return await context.target.lanes.writes.submit(ReplayTake(context, step, slot, stored)) if stored else None


async def _stored_reply(context: Context, slot: ReplySlot) -> StoredReply | None:
    return await context.target.lanes.reads.submit(FindReply(context, slot))


def _matches(step: Step, stored: object) -> bool:
    return stored is not None and step.selection is not None and step.selection.matches(stored)
