"""Runs `take`, which waits for the dispatcher to offer a document and leases it. Also replays a repeated `take`."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TypeVar

from ads.model.errors import Damaged, Refusal
from ads.model.json_values import lease_id_of, parts_of
from ads.model.limits import KIB
from ads.model.requests import Range, size_of
from ads.model.results import OperationResult, Outcome, Part
from ads.operations.candidates import Candidates, free_at
from ads.operations.dispatcher import Offer, Taker
from ads.operations.executor import RECHECK_SECONDS, Execution
from ads.operations.idempotency import ReplySlot, StoredReply
from ads.operations.reply_limit import TOO_MUCH
from ads.operations.steps import Step
from ads.query.moments import is_undisturbed_by_intents
from ads.query.search import Search
from ads.query.selection import Selection
from ads.storage.participants import WAIT_SECONDS, Unsettled
from ads.storage.transactions import Transaction
from plugdb import Record

T = TypeVar("T")

STORED_DOCUMENT_BYTES = 64 * KIB
"""A larger document is not copied into the stored reply, since a commit could not always hold it twice."""
PASS_OVER_SECONDS = 2
"""A job that an unsettled transaction holds is not offered for so long, so that the takers get the others."""
REPLY_POLL_SECONDS = 3
"""A waiting `take` checks this often whether a request with its Idempotency-Key got a job in another process."""


class AlreadyTaken(Exception):
    """Another request with the same Idempotency-Key has leased a document."""


async def take(execution: Execution, step: Step, key_range: Range) -> None:
    assert step.selection
    taking, slot = Take(execution, step, key_range, step.selection), execution.slot
    with execution.waiting():
        taken = await (taking.once(slot) if slot else taking.lease_next())
    if slot:
        slot.count()
    if taken:
        execution.has_written, limit = True, execution.limit.copy()
        limit.spend(taken if isinstance(taken, list) else [], step)
        execution.use(limit, may_refuse=False)
        execution.add(step, taken)


class Take:
    def __init__(self, execution: Execution, step: Step, key_range: Range, selection: Selection) -> None:
        self._execution, self._step, self._key_range, self._selection = execution, step, key_range, selection
        self._target, self._slot = execution.target, execution.slot

    async def once(self, slot: ReplySlot) -> Part | None:
        """A repeat waits for the first request, because it could not see the document that the first is offered."""
        request = self._target.definition.id, slot.key, slot.body_digest
        lock = self._execution.engine.locks.setdefault(request, asyncio.Lock())
        with self._timing_wait():
            while not await _acquired(lock):
                await self._execution.check_again()
        try:
            while (taken := await self._replay(slot)) is None:
                with suppress(AlreadyTaken):
                    return await self.lease_next() or await self._replay(slot)
            return taken
        finally:
            lock.release()

    async def lease_next(self) -> list[Outcome] | None:
        execution, query, dataspace = self._execution, self._selection.query, self._target.dataspace
        new_search = partial(
            Search, dataspace, self._step.prefix, self._key_range, self._selection.sources, values=True
        )
        new_candidates, until = partial(Candidates, new_search, self._selection), execution.end_of_wait(self._step)
        pattern = self._key_range.prefix, query.where, query.max_attempts
        participant, has_waited = self._target.queues.participant, False
        quiet, give_up = participant.quiet, max(until, time.monotonic()) + PASS_OVER_SECONDS + WAIT_SECONDS
        while True:
            dispatcher, offered = execution.engine.dispatchers.of(dataspace), asyncio.get_running_loop().create_future()
            dispatcher.join(
                Taker(execution.context.arrived, until, pattern, new_candidates, offered, execution.service)
            )
            is_spent, withheld_seconds, offer = False, 0, None
            try:
                with self._timing_wait():
                    offer = await self._offer(offered)
                if not offer:
                    if await is_undisturbed_by_intents(participant, dataspace.definition.epoch, quiet) or has_waited:
                        return None
                    # A transaction that was decided before this call may be about to add a job.
                    search, has_waited = new_search(), True
                    await participant.wait_for(await participant.writers_between(search.start, search.stop))
                    continue
                taken = await self._commit(partial(self._lease, offer[0]), offer[0])
                is_spent = True
            except Unsettled:
                if not offer or time.monotonic() > give_up:
                    raise
                taken, withheld_seconds = None, PASS_OVER_SECONDS
            finally:
                if not offered.cancel() and not offered.exception() and offered.result():
                    settle = partial(dispatcher.settle, offered.result(), is_spent=is_spent)
                    if withheld_seconds:
                        asyncio.get_running_loop().call_later(withheld_seconds, settle)
                    else:
                        settle()
            if taken:
                return taken

    def _timing_wait(self) -> AbstractContextManager[None]:
        return self._execution.context.timing_wait() if self._selection.query.wait_ms else nullcontext()

    async def _offer(self, offered: asyncio.Future[Offer | None]) -> Offer | None:
        look_at = time.monotonic()
        while True:
            done, _ = await asyncio.wait([offered], timeout=RECHECK_SECONDS)
            await self._execution.check_again()
            if done:
                return offered.result()
            if self._slot and time.monotonic() >= look_at:
                look_at = time.monotonic() + REPLY_POLL_SECONDS
                if await self._stored_reply(self._slot):
                    raise AlreadyTaken

    def _commit(self, function: Callable[[Transaction], T], *keys: bytes) -> asyncio.Future[T]:
        """A lease changes neither a size nor a field, so these transactions need no indexer."""
        target, value_keys = self._target, [self._slot.key, *keys] if self._slot else keys
        service, origin = self._execution.service, self._execution.request.origin
        return target.queues.writes.run(function, target.definition, service, origin=origin, value_keys=value_keys)

    def _lease(self, key: bytes, transaction: Transaction) -> list[Outcome] | None:
        slot, now = self._slot, transaction.now
        if slot and slot.find(transaction):
            raise AlreadyTaken
        transaction.check_room()
        transaction.need([key], values=True)
        old = transaction.get(key)
        when = None if old and type(old.value) is Damaged else free_at(self._selection, old)
        if not old or 0 < old.expires <= now or when is None or when > now:
            return None
        text, attempts, _ = parts_of(old.value)
        # The id is random, so that it stays unique even where versions and attempts have gone back.
        lease_id, size = secrets.token_hex(16), size_of(text)
        new = Record(old.stamp + 1, old.expires, [text, attempts + 1, now + self._selection.query.lease_ms, lease_id])
        taken = self._outcome(key, new, lease_id)
        if slot:
            is_copied = size <= STORED_DOCUMENT_BYTES and slot.budget.has_room_for_an_hour()
            slot.store(
                transaction, [OperationResult("take", None, [taken])] if is_copied else None, [], (key, lease_id)
            )
        transaction.store(key, old, new, size, self._step.type.event)
        return taken

    async def _stored_reply(self, slot: ReplySlot) -> StoredReply | None:
        queue, definition = self._target.queues.reads, self._target.definition
        if stored := await queue.run(slot.find, definition, value_keys=[slot.key], only_reads=True):
            slot.check_body(stored)
        return stored

    async def _replay(self, slot: ReplySlot) -> Part | None:
        """Returns the document that the first request leased, or None if no reply is stored.

        If the reply holds no copy, it returns the current document, or no document once the lease is over.
        """
        if not (first := await self._stored_reply(slot)):
            return None

        def replay(transaction: Transaction) -> Part | None:
            transaction.check_room()
            if not (stored := slot.find(transaction)) or not stored.lease or stored.lease != first.lease:
                return None
            slot.confirm(transaction)
            if results := stored.unpacked():
                return results[0].parts[0]
            (key, lease_id), now = stored.lease, transaction.now
            transaction.need([key], values=True)
            if (record := transaction.get(key)) and type(record.value) is Damaged:
                raise record.value
            if not record or 0 < record.expires <= now or lease_id_of(record.value, now) != lease_id:
                return []
            return self._outcome(key, record, lease_id)

        return await self._commit(replay)

    def _outcome(self, key: bytes, record: Record, lease_id: str) -> list[Outcome]:
        taken = [
            Outcome(key[len(self._step.prefix) :].decode(), record.stamp, record.value, record.expires, None, lease_id)
        ]
        if not self._execution.limit.copy().fit(taken, self._step):
            raise Refusal(TOO_MUCH.error, TOO_MUCH.message)
        return taken


async def _acquired(lock: asyncio.Lock) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(RECHECK_SECONDS):
            return await lock.acquire()
    return False
