"""Runs transactions on a dataspace, or on a set of dataspaces, many to a commit."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from ads.model.dataspaces import DOCUMENT, Definition
from ads.model.errors import Error, NoSpace, Refusal, too_late
from ads.model.requests import Origin
from ads.runtime.offload import offloader_of
from ads.runtime.resources import RequestContext
from ads.storage.batches import STALL_SECONDS, Batch, Blocked, Large, Queued
from ads.storage.participants import Participant
from ads.storage.transactions import Indexing
from ads.storage.two_phase import TooLarge, TwoPhaseCommit
from ads.storage.workspace import BATCH_KEYS, Access
from ads.storage.writer import CONTENTION_SECONDS, back_off, too_contended
from plugdb import Conflict

T = TypeVar("T")

ROUNDS = 16
"""By default a transaction may ask for more keys this often."""
GATHER_PASSES = 4
CROSS_BATCH_KEYS = 500
"""A batch across dataspaces is smaller, since it locks every item that it reads."""


class Arrivals:
    """Counts the requests that will reach a commit queue within a few passes of the event loop."""

    count = 0


class CommitQueue:
    """Serves its transactions a batch at a time. No transaction joins a batch that has begun to read."""

    def __init__(self, *participants: Participant, arrivals: Arrivals | None = None) -> None:
        self._participants, self._is_across = participants, len(participants) > 1
        self._arrivals = arrivals or Arrivals()
        self._loop = asyncio.get_running_loop()  # Each lookup of the loop makes a system call.
        self._queue: deque[Queued] = deque()
        self._runner: asyncio.Task[None] | None = None
        self._is_stalled = False

    def run(
        self,
        function: Callable[..., T],
        definition: Definition,
        service: str = "",
        *,
        origin: Origin | None = None,
        stamp_keys: Sequence[bytes] = (),
        value_keys: Sequence[bytes] = (),
        indexer: Indexing | None = None,
        written_keys: Iterable[bytes] = (),
        further: Sequence[Access] = (),
        context: RequestContext | None = None,
        deadline: float | None = None,
        rounds: int = ROUNDS,
        is_atomic: bool = False,
        only_reads: bool = False,
    ) -> asyncio.Future[T]:
        """Returns a future that gets the function's result once its writes are committed.

        `stamp_keys` and `value_keys` are read before it first runs, which spares it asking for them. With an `indexer`,
        `written_keys` are the items that it may change. If it `is_atomic`, it may exceed its room, and what it has read
        is checked even if it writes nothing. It fails if it has not begun by the `deadline`.

        All that is about the queue's first dataspace. `further` says the same for the others, and needs `is_atomic`.
        """
        if self._is_stalled and context:
            _step_aside(service, context)
        derived_keys = indexer.keys_for(written_keys) if indexer else ()
        has_documents = definition.data_type == DOCUMENT
        if further:
            has_documents |= any(each.definition.data_type == DOCUMENT for each in further)
        done: asyncio.Future[T] = self._loop.create_future()
        self._queue.append(
            Queued(
                *(definition, stamp_keys, value_keys, indexer, derived_keys, further, function, service, origin),
                *(context, deadline, rounds, is_atomic, only_reads, has_documents and not only_reads, done),
            )
        )
        self._runner = self._runner or self._loop.create_task(self._serve_all())
        return done

    async def _serve_all(self) -> None:
        try:
            while queued := await self._next_batch():
                is_braked = not queued[0].only_reads
                try:
                    await (self._serve_across if self._is_across else self._serve)(queued)
                except Exception as error:
                    for each in queued:
                        each.fail(error)
                    # Behind a hung backend, each further batch would sit out a timeout of its own.
                    while self._queue and isinstance(error, Refusal):
                        self._queue.popleft().fail(self._outage(error))
                brake_seconds = is_braked and max([each.brake_seconds for each in self._participants])
                if self._queue or brake_seconds:
                    await asyncio.sleep(brake_seconds)  # An embedded backend reads without yielding.
        finally:
            self._runner, self._is_stalled = None, False

    def _outage(self, cause: Refusal) -> Refusal:
        if not self._is_across:
            return self._participants[0].instance.unavailable()
        if cause.error is Error.Unavailable:
            return Refusal(cause.error, cause.message)
        return Refusal(Error.Unavailable, "one of the dataspaces' instances is unavailable; it is safe to retry")

    async def _next_batch(self) -> list[Queued]:
        if self._is_across and self._queue:
            await self._give_way()
        for _ in range(GATHER_PASSES):  # Waiting for requests that are about to arrive is quicker than another commit.
            if not (self._queue and self._arrivals.count):
                break
            await asyncio.sleep(0)
        queue, taken, room = self._queue, list[Queued](), CROSS_BATCH_KEYS if self._is_across else BATCH_KEYS
        while queue:
            count = len((each := queue[0]).stamp_keys) + len(each.value_keys)
            if each.further:
                count += sum([len(it.stamp_keys) + len(it.value_keys) for it in each.further])
            if count > room and taken:
                break
            queue.popleft()
            if each.deadline is not None and time.monotonic() >= each.deadline:
                each.fail(too_late())
            elif each.needs_own_batch and not taken:
                return [each]
            else:
                each.deadline, room = None, room - count
                taken.append(each)
        return taken

    async def _give_way(self) -> None:
        if (seconds := max([each.yield_until for each in self._participants]) - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def _serve(self, queued: list[Queued]) -> None:
        """Answers each transaction, or moves it from `queued` back to the queue."""
        conflicts, lost = 0, None
        while queued:
            batch = Batch(self._participants, queued, None)
            try:
                if await self._attempt(batch, queued, lost):
                    return
                lost = None
            except Conflict:
                conflicts += 1
                lost = batch if conflicts > 1 else None
                await back_off(conflicts)

    async def _serve_across(self, queued: list[Queued]) -> None:
        # The requests were admitted for one instance, and must not use up its capacity while another is slow.
        timer = self._loop.call_later(STALL_SECONDS, self._stall, queued)
        try:
            if not await self._attempts_across(queued, may_be_large=False):
                # Each set of dataspaces has a queue, so one caller could otherwise fill the memory from many at once.
                async with self._participants[0].peers.large_batches:
                    await self._attempts_across(queued, may_be_large=True)
        finally:
            timer.cancel()
            self._is_stalled = False

    async def _attempts_across(self, queued: list[Queued], *, may_be_large: bool) -> bool:
        """Returns False if the batch turns out to be large, and may not be."""
        conflicts, lost = 0, None
        while queued:
            across, is_alone = TwoPhaseCommit(self._participants), len(queued) == 1
            batch = Batch(self._participants, queued, across, may_be_large=may_be_large)
            try:
                if lost:
                    await across.reserve(lost.workspaces)
                if await self._attempt(batch, queued, None):
                    break
                lost = None
            except Large:
                return False
            except Conflict:
                conflicts += 1
                lost = batch if conflicts > 1 and all(each.stored for each in batch.workspaces) else None
                self._fail_hopeless(queued, queued)
            except TooLarge:
                self._split(queued, was_alone=is_alone)
            except Refusal as refusal:
                for each in queued:  # Discarding the intents may take long, and the callers need not wait for that.
                    each.fail(refusal)
                raise
            finally:
                await across.finish()
            await back_off(conflicts or 1)
            await self._give_way()
        return True

    async def _attempt(self, batch: Batch, queued: list[Queued], lost: Batch | None) -> bool:
        """Returns False if some transactions have left `queued`, and the rest need another attempt."""
        try:
            await batch.read()
            if lost and self._set_aside(queued, batch.touching_changes_since(lost) or list(queued)):
                return False
            if deferred := await batch.run(partial(self._stall, queued)):
                self._put_back(queued, deferred)
            if costly := batch.costly_services:
                self._queue = deque(sorted(self._queue, key=lambda each: each.service in costly))
            elif not self._is_across:
                self._is_stalled = False
            await batch.commit()
        except Blocked as blocked:
            for (participant, intent_id), waiting in blocked.waiting.items():
                participant.peers.start(self._resume_after(participant, intent_id, waiting))
            leaving = {each for waiting in blocked.waiting.values() for each in waiting}
            queued[:] = [each for each in queued if each not in leaving]
            return False
        except NoSpace as no_space:
            _fail_only(queued, batch.adding_data(), no_space)
            return False
        batch.answer()
        return True

    async def _resume_after(self, participant: Participant, intent_id: int, waiting: list[Queued]) -> None:
        """Keeps transactions out of the queue while an intent is in their way, so that they delay no others."""
        self._fail_hopeless(waiting, waiting)
        for each in list(waiting):
            each.times_blocked += 1
            try:
                if each.context:
                    _step_aside(each.service, each.context)
            except Refusal as refusal:
                _fail_only(waiting, [each], refusal)
        try:
            if any(each.times_blocked > 1 for each in waiting):
                await participant.ask_for_turn(also_here=not self._is_across)
            await participant.wait_for([intent_id])
        except Exception as error:
            for each in waiting:
                each.fail(error)
        else:
            self._queue.extendleft(reversed(waiting))
            self._runner = self._runner or self._loop.create_task(self._serve_all())

    def _split(self, queued: list[Queued], *, was_alone: bool) -> None:
        if was_alone:
            message = "with its locks, the transaction's part in one dataspace is too large for one commit"
            return _fail_only(queued, [], Refusal(Error.LimitExceeded, message))
        for each in queued:
            each.needs_own_batch = True
        return self._put_back(queued, set(queued))

    def _stall(self, queued: list[Queued]) -> None:
        """Requests that wait behind a slow transaction must not keep other dataspaces' requests from starting."""
        if not self._is_stalled:
            self._is_stalled = True
            for each in (*queued, *self._queue):
                if each.context:
                    offloader_of(each.service).set_aside(each.context)

    def _put_back(self, queued: list[Queued], leaving: set[Queued]) -> None:
        self._queue.extendleft(each for each in reversed(queued) if each in leaving)
        queued[:] = [each for each in queued if each not in leaving]

    def _set_aside(self, queued: list[Queued], contended: list[Queued]) -> bool:
        """Keeps transactions whose keys another node is changing from delaying the rest. Says if any left `queued`."""
        if self._fail_hopeless(queued, contended):
            return True
        if len(contended) < len(queued) or self._queue:
            self._put_back(queued, set(contended))
            return True
        return False

    def _fail_hopeless(self, queued: list[Queued], contended: list[Queued]) -> bool:
        now = time.monotonic()
        for each in contended:
            each.give_up_at = each.give_up_at or now + CONTENTION_SECONDS
        if hopeless := [each for each in contended if now > each.give_up_at]:
            _fail_only(queued, hopeless, too_contended())
        return bool(hopeless)


def _step_aside(service: str, context: RequestContext) -> None:
    offloader = offloader_of(service)
    offloader.check_room(context)
    offloader.set_aside(context)


def _fail_only(queued: list[Queued], culprits: list[Queued], refusal: Refusal) -> None:
    """Fails the culprits and removes them from `queued`, so that the rest can run again. With none, it fails all."""
    for each in culprits or list(queued):
        queued.remove(each)
        each.fail(refusal)
