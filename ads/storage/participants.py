"""Waits for the intents in a dataspace, and settles those whose owner is gone. Any process may settle any intent.

The primary's decision record is the only truth: with it the intent commits. Without it, the settler first changes
the primary's fence, which every deciding commit checks, and so makes sure that the decision can never come.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from ads.model.errors import Error, Refusal
from ads.runtime.tasks import best_effort, cancel_all
from ads.storage import intents, layout
from ads.storage.instance import PAGE_ROWS, Instance
from ads.storage.intents import Address, Intent, decision_key, intent_key
from ads.storage.writer import Writer, fresh_stamp, stamp_of, until_committed
from plugdb import Commit, Conflict, Record

log = logging.getLogger(__name__)

HELP_SECONDS = 0.1
STALL_SECONDS = 3
"""A waiter applies a decided intent after HELP_SECONDS, and calls an undecided one off after this long."""
WAIT_SECONDS = 5
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.001, 0.05
QUIET_CHECK_SECONDS = 0.25
SHORTEST_YIELD_SECONDS, LONGEST_YIELD_SECONDS = 0.005, 0.25
REMEMBERED_INTENTS = 1000
LARGE_BATCHES = 2

Quiet = tuple[int, int]
"""With these stamps of the epoch and of PREPARED, a space is known to hold no intent."""


class Unsettled(Refusal):
    """An intent is in the way, and cannot be settled for now."""


def is_quiet(known: Quiet | None, epoch: Record | None, prepared: Record | None) -> bool:
    """`known` must be from before the read that this judges, or an intent may have been applied behind that read."""
    return prepared is None or known == (stamp_of(epoch), prepared.stamp)


class Participant:
    """Holds what one process knows of the commits across dataspaces that one space takes part in."""

    def __init__(self, peers: "Participants", instance: Instance, space: str) -> None:
        self.peers, self.instance, self.space = peers, instance, space
        self.address = Address(instance.id, space)
        self.writer = Writer(instance, space)

        self.quiet: Quiet | None = None
        self.may_have_locks = False
        self._quiet_check_due = 0.0

        self.brake_seconds = 0.0
        """Writers pause this long after each batch, so that a move can keep up with them."""
        self.yield_until = 0.0
        """Until then this process prepares nothing here, since something has been waiting for the locks to go."""
        self.commit_seconds = 0.0
        self._seen_waiters: int | None = None
        self._is_asking = False

        self.spent_decisions: list[bytes] = []
        """All intents of these decisions are applied, so the next decision deletes them."""
        self._settling: dict[int, asyncio.Task[None]] = {}
        self._first_seen: dict[int, float] = {}
        self._swept_decisions: set[bytes] = set()
        self._finishing: asyncio.Task[None] | None = None

    def note_locking(self, epoch: Record | None, prepared: Record | None) -> None:
        """Checks now and then whether the intents have all gone, so that requests can stop reading locks."""
        self.may_have_locks = not is_quiet(self.quiet, epoch, prepared)
        if self.may_have_locks and time.monotonic() >= self._quiet_check_due:
            self._quiet_check_due = math.inf
            self.peers.start(self._check_quiet((stamp_of(epoch), stamp_of(prepared))))

    async def _check_quiet(self, stamps: Quiet) -> None:
        """It takes a write, because a failover could take back a commit that applied an intent and is only visible."""
        try:
            if not await self._keys_under(layout.INTENTS):
                with suppress(Conflict):
                    await self._write_checked(layout.SYNCED, fresh_stamp(), {layout.PREPARED: stamps[1]})
                    self.quiet, self.may_have_locks = stamps, False
        finally:
            self._quiet_check_due = time.monotonic() + QUIET_CHECK_SECONDS

    async def _keys_under(self, prefix: bytes) -> list[bytes]:
        return [key async for rows in self.instance.pages(self.space, prefix, values=False) for key, _ in rows]

    async def writers_between(self, start: bytes, stop: bytes, is_wanted: Callable[[bytes], bool] = bool) -> set[int]:
        """Returns the intents that will write a wanted key of the range, if they commit."""
        found, start, stop = set[int](), layout.LOCKS + start, layout.LOCKS + stop
        while start < stop:
            page = await self.instance.scan(self.space, start, stop, reverse=False, limit=PAGE_ROWS, values=False)
            locks = (lock for key, lock in page.rows if is_wanted(key[len(layout.LOCKS) :]))
            found.update(map(intents.holder_of, filter(intents.is_for_writing, locks)))
            start = page.rows[-1][0] + b"\0" if page.more else stop
        return found

    async def ask_for_turn(self, *, also_here: bool = True) -> None:
        """Makes the processes that keep locking items here pause for a moment. It only helps a waiter to its turn."""
        if also_here:
            self._give_way()
        if not self._is_asking:
            self._is_asking, self._seen_waiters = True, fresh_stamp()
            try:
                with suppress(Conflict, Refusal):
                    await self._write_checked(layout.WAITERS, self._seen_waiters)
            finally:
                self._is_asking = False

    def note_waiters(self, waiters: Record | None) -> None:
        before, self._seen_waiters = self._seen_waiters, stamp_of(waiters)
        if before not in (None, self._seen_waiters) and not self._is_asking:
            self._give_way()

    def _give_way(self) -> None:
        """Leaves at least as long between two pauses as one lasts, so that waiters cannot stop the transactions."""
        seconds = min(max(3 * self.commit_seconds, SHORTEST_YIELD_SECONDS), LONGEST_YIELD_SECONDS)
        if (now := time.monotonic()) > self.yield_until + seconds:
            self.yield_until = now + seconds

    async def _write_checked(self, key: bytes, stamp: int, checks: Mapping[bytes, int] = {}) -> None:
        """Only checks if the space has been removed, so that nothing is left behind in it."""
        epoch = await self.instance.stamps(self.space, layout.EPOCH)
        writes: dict[bytes, Record | None] = {key: Record(stamp)} if epoch[layout.EPOCH] else {}
        try:
            await self.instance.commit(self.space, Commit({**epoch, **checks}, writes))
        except Refusal as refusal:
            # The waiter's own request has written nothing, whatever became of this commit.
            raise self.instance.unavailable() from refusal

    async def wait_for(self, intent_ids: Iterable[int]) -> None:
        """Returns once the intents are gone. Raises Unavailable if an instance that one of them needs is down."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                for task in list(map(self._settling_task, intent_ids)):
                    await asyncio.shield(task)
        except (TimeoutError, Refusal) as error:
            cause = f": {error.message.partition(';')[0]}" if isinstance(error, Refusal) else ""
            message = f"an item is held by a transaction that cannot be settled yet{cause}; it is safe to retry"
            raise Unsettled(Error.Unavailable, message) from error

    async def drain(self) -> None:
        """Returns once every intent that was stored before the call is gone."""
        await self.wait_for(map(intents.id_in, await self._keys_under(layout.INTENTS)))

    def _settling_task(self, intent_id: int) -> asyncio.Task[None]:
        if not (task := self._settling.get(intent_id)):
            task = self._settling[intent_id] = self.peers.start(self._settle(intent_id))
            task.add_done_callback(lambda _: self._settling.pop(intent_id))
        return task

    async def _settle(self, intent_id: int) -> None:
        if len(self._first_seen) > REMEMBERED_INTENTS:
            self._first_seen.clear()
        since, pause = self._first_seen.setdefault(intent_id, time.monotonic()), FIRST_POLL_SECONDS
        if own := self.peers.own_commits.get(intent_id):
            async with best_effort(since + STALL_SECONDS - time.monotonic()):
                await own.wait()
        while (await self.instance.stamps(self.space, key := intent_key(intent_id)))[key]:
            if (waited := time.monotonic() - since) > HELP_SECONDS:
                await self._try_to_settle(intent_id, may_abort=waited > STALL_SECONDS)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_POLL_SECONDS)
        self._first_seen.pop(intent_id, None)

    async def _try_to_settle(self, intent_id: int, *, may_abort: bool) -> None:
        await self.peers.learn_key(self.address)
        (record,) = await self.instance.read(self.space, [intent_key(intent_id)], values=True)
        if not record:
            return
        intent = intents.decode_intent(record.value)
        if intent.primary:
            commits = await self.peers.at(intent.primary).verdict(intent_id, may_abort=may_abort)
        else:
            commits = False if may_abort else None
        if commits is not None:
            await self.resolve(intent_id, intent, commits=commits)

    async def verdict(self, intent_id: int, *, may_abort: bool) -> bool | None:
        """Says, as the primary, whether an intent commits. Returns None if that is open and may stay so.

        Either verdict takes a write, because a replicated backend can show a commit that a failover would take back.
        """

        async def attempt() -> bool | None:
            decision = await self.instance.stamps(self.space, decision_key(intent_id))
            if not (commits := any(decision.values())) and not may_abort:
                return None
            await self._write_checked(layout.SYNCED if commits else layout.FENCE, fresh_stamp(), decision)
            return commits

        return await until_committed(attempt)

    async def resolve(self, intent_id: int, intent: Intent, *, commits: bool, epoch: int = 0) -> bool:
        """Applies or discards an intent. Returns False if it was gone already. Knowing the `epoch` saves a read."""
        key, stamp = intent_key(intent_id), intents.PREPARED if intent.primary else intents.RESERVED
        growth = min(intent.usage_growth, 0) if commits else -max(intent.usage_growth, 0)

        async def attempt() -> bool:
            nonlocal epoch
            checks, epoch = {key: stamp, layout.EPOCH: epoch}, 0
            if not checks[layout.EPOCH]:
                # A newer epoch does not stop it, since whoever raised the epoch waits for the older intents.
                checks = await self.instance.stamps(self.space, key, layout.EPOCH)
                if checks[key] != stamp or not checks[layout.EPOCH]:
                    return False
            writes = (intent.all_writes() if commits else {}) | intent.release(intent_id)
            if growth and (usage := (await self.instance.read(self.space, [layout.USAGE], values=True))[0]):
                checks[layout.USAGE], writes[layout.USAGE] = (
                    usage.stamp,
                    Record(usage.stamp + 1, 0, usage.value + growth),
                )
            change_sets = intent.change_sets if commits else []
            entry = layout.encode_entry(layout.now_ms(), change_sets, self.instance.max_log_bytes)
            await self.writer.commit(checks, writes, entry, adds_data=False)
            return True

        return await until_committed(attempt)

    async def finish_decisions(self, keys: list[bytes] | None = None) -> None:
        """Applies what the decisions here are still needed for, and deletes them. A space must do so before it goes."""
        keys = await self._keys_under(layout.DECISIONS) if keys is None else keys
        while keys:
            await self.peers.learn_key(self.address)
            records = await self.instance.read(self.space, keys[:PAGE_ROWS], values=True)
            for key, record in zip(keys, records, strict=False):
                for address in intents.decode_addresses(record.value) if record else ():
                    await self.peers.at(address).make_sure_of(intents.id_in(key))
            await self.instance.commit(self.space, Commit({}, dict.fromkeys(keys[: len(records)])))
            keys = keys[len(records) :]

    async def make_sure_of(self, intent_id: int) -> None:
        """Returns once a decided intent is applied for good."""
        key = intent_key(intent_id)

        async def attempt() -> None:
            epoch, stamp = (await self.instance.stamps(self.space, layout.EPOCH, key)).values()
            if epoch and stamp:
                await self._try_to_settle(intent_id, may_abort=False)
            if epoch:
                await self._write_checked(layout.SYNCED, fresh_stamp(), {key: 0})

        await until_committed(attempt)

    async def sweep(self) -> bool:
        """Begins to settle what no request has met. Returns False if there was nothing."""
        keys = await self._keys_under(layout.UNSETTLED)
        for key in keys:
            if key.startswith(layout.INTENTS):
                self._settling_task(intents.id_in(key))
        decisions = {key for key in keys if key.startswith(layout.DECISIONS)}
        left, self._swept_decisions = decisions & self._swept_decisions, decisions
        if left and (not self._finishing or self._finishing.done()):
            self._finishing = self.peers.start(self.finish_decisions(list(left)))
        return bool(keys)


class Participants:
    def __init__(self, instances: Iterable[Instance], refresh: Callable[[str], Awaitable[None]]) -> None:
        """`refresh` brings the definitions of the instance with the given id up to date."""
        self._instances, self._refresh = {each.id: each for each in instances}, refresh
        self._known: WeakValueDictionary[Address, Participant] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()

        self.large_batches = asyncio.Semaphore(LARGE_BATCHES)

        self.own_commits: dict[int, asyncio.Event] = {}
        """These intents belong to this process, which sets the event once it has done all that it can for them."""

    def of(self, instance: Instance, space: str) -> Participant:
        return self.at(Address(instance.id, space))

    def at(self, address: Address) -> Participant:
        if not (instance := self._instances.get(address.instance_id)):
            raise Refusal(Error.Unavailable, f"database instance {address.instance_id} is not in this node's config")
        return self._known.get(address) or self._known.setdefault(address, Participant(self, instance, address.space))

    async def learn_key(self, address: Address) -> None:
        """An encrypted space's key is in its definition, which this process may not have read yet."""
        if address.space.endswith(layout.ENCRYPTED):
            await self._refresh(address.instance_id)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._end)
        return task

    def _end(self, task: asyncio.Task[None]) -> None:
        """Logs unexpected failures only, since the next waiter or sweep tries again after an outage."""
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, Refusal):
            log.error("settling a transaction failed unexpectedly", exc_info=error)

    async def stop(self) -> None:
        async with best_effort(STALL_SECONDS):
            for own in list(self.own_commits.values()):
                await own.wait()
        await cancel_all(list(self._tasks))
