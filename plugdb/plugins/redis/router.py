"""Keeps track of the primaries, and takes each call to the right one.

Every server is polled by a task of its own, apart from any call. So one that hangs holds up no other, and is given
up however soon its calls are cancelled.
"""

import asyncio
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from plugdb import BackendError, Misconfigured, Unavailable
from plugdb.plugins.redis.primary import LEASE_SECONDS, Primary
from plugdb.plugins.redis.server import Address, Options, RedisSettings, Rerouted, Server
from plugdb.plugins.redis.topologies import SLOTS, SlotRange, Vote, topology_for

T = TypeVar("T")

POLL_SECONDS = 0.5
FAST_POLL_SECONDS = 0.05
"""Polls come this often while a call waits for one."""
RECHECK_SECONDS = 0.005


class Voter:
    """A Sentinel or a node of a cluster, with the outcome of the last poll that has ended."""

    def __init__(self, options: Options) -> None:
        self.server = Server(options)
        self.asked_at = 0.0
        self.vote: Vote | None = None
        self.problem: BackendError | None = None


class Router:
    def __init__(self, settings: RedisSettings, on_restart: Callable[[], None]) -> None:
        self._settings = settings
        self._on_restart = on_restart
        self._topology = topology_for(settings)
        self._voters: dict[Address, Voter] = {}
        self._ranges: tuple[SlotRange, ...] = ()
        self._primaries: dict[Address, Primary] = {}
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._poll_now = asyncio.Event()
        self._set_voters(frozenset())
        self._set_ranges(self._topology.first_ranges())
        self._start(self, self._poll_for_ever)

    async def close(self) -> None:
        servers = [voter.server for voter in self._voters.values()]
        servers += [primary.server for primary in self._primaries.values()]
        for owner, task in self._tasks.items():
            if not isinstance(owner, Server):
                task.cancel()
        await asyncio.wait([*self._tasks.values(), *(asyncio.create_task(server.aclose()) for server in servers)])

    def _start(self, owner: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run the work in the background, unless its owner's previous task is still running."""
        if owner not in self._tasks:
            self._tasks[owner] = asyncio.create_task(work())
            self._tasks[owner].add_done_callback(lambda _: self._tasks.pop(owner))

    async def _poll_for_ever(self) -> None:
        while True:
            self._poll_now.clear()
            for address, voter in self._voters.items():
                self._start(voter, partial(self._poll, address, voter))
            for primary in self._primaries.values():
                self._start(primary, primary.inspect)
            await asyncio.sleep(FAST_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS - FAST_POLL_SECONDS):
                    await self._poll_now.wait()

    async def _poll(self, address: Address, voter: Voter) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._settings.timeout):
                voter.vote, voter.problem = await voter.server.use(partial(self._topology.ask, address)), None
        except BackendError as error:
            voter.vote, voter.problem = None, error
        except TimeoutError:
            voter.vote, voter.problem = None, voter.server.timeout_error()
        voter.asked_at = started
        self._count_votes(started - LEASE_SECONDS)

    def _count_votes(self, since: float) -> None:
        votes = [(each.asked_at, each.vote) for each in self._voters.values() if each.vote and each.asked_at > since]
        if not votes:
            # Every node may have a new address by now, and then only the URL leads to the cluster.
            self._set_voters(frozenset(), keep=True)
            return
        counts = Counter(vote.ranges for _, vote in votes)
        ranges = max(counts, key=lambda each: (counts[each], each == self._ranges))
        agreeing = sorted((each for each in votes if each[1].ranges == ranges), key=lambda each: -each[0])
        majority = len(self._voters) // 2 + 1
        is_decided = len(agreeing) >= majority
        # A minority that was cut off must not shrink the electorate until it is a majority.
        self._set_voters(agreeing[0][1].nodes, keep=not is_decided)
        self._set_ranges(ranges)
        if len(agreeing) >= (majority := len(self._voters) // 2 + 1):
            for primary in self._primaries.values():
                primary.named_at = max(primary.named_at, agreeing[majority - 1][0])

    def _set_voters(self, nodes: frozenset[Address], keep: bool = False) -> None:
        wanted = self._topology.voters(nodes)
        for address in () if keep else self._voters.keys() - wanted:
            self._disconnect(self._voters.pop(address))
        for address in wanted.keys() - self._voters:
            self._voters[address] = Voter(wanted[address])
            self._poll_now.set()

    def _set_ranges(self, ranges: tuple[SlotRange, ...]) -> None:
        self._ranges = ranges
        first_slots = {each.primary: each.first for each in reversed(ranges)}
        for address in self._primaries.keys() - first_slots:
            self._primaries[address].revoke_lease()
            self._disconnect(self._primaries.pop(address))
        for address, slot in first_slots.items():
            if address not in self._primaries:
                options = self._topology.primary_options(address)
                self._primaries[address] = Primary(options, self._settings, self._on_restart)
                self._poll_now.set()
            self._primaries[address].key_prefix = self._topology.key_prefix(slot)

    def _disconnect(self, member: Voter | Primary) -> None:
        self._start(member.server, member.server.aclose)

    def owner(self, slot: int) -> Primary | None:
        index = bisect_right(self._ranges, (slot, SLOTS)) - 1
        if index < 0 or slot > self._ranges[index].last:
            return None
        return self._primaries[self._ranges[index].primary]

    async def ready(self, slot: int, deadline: float) -> Primary:
        """Wait for the slot's primary to have a lease, and fail once a poll that began after this call has failed."""
        started = time.monotonic()
        while not ((primary := self.owner(slot)) and primary.is_ready()):
            is_late = time.monotonic() >= deadline
            if primary:
                if is_late or (primary.problem and primary.inspected_at >= started):
                    raise _copy_of(primary.problem or primary.why_not_ready())
            elif is_late or all(voter.asked_at >= started for voter in self._voters.values()):
                raise self._no_primary(slot)
            self._poll_now.set()
            await asyncio.sleep(RECHECK_SECONDS)
        return primary

    def _no_primary(self, slot: int) -> BackendError:
        if self._ranges:
            return Unavailable(f"no node of the Redis Cluster serves slot {slot}; see redis-cli --cluster check")
        problems = [voter.problem or voter.server.timeout_error() for voter in self._voters.values()]
        kind = Misconfigured if all(isinstance(each, Misconfigured) for each in problems) else Unavailable
        return kind("; ".join(dict.fromkeys(map(str, problems))))

    async def all_ready(self, deadline: float) -> list[Primary]:
        await self.ready(0, deadline)
        return list({await self.ready(each.first, deadline) for each in self._ranges})

    async def run(self, slot: int, deadline: float, call: Callable[[Primary, float], Awaitable[T]]) -> T:
        """Run the call, and repeat it for as long as a server refuses it because the slot has another primary."""
        while True:
            primary = await self.ready(slot, deadline)
            try:
                return await call(primary, deadline)
            except Rerouted:
                if time.monotonic() >= deadline:
                    raise
                primary.revoke_lease()


def _copy_of(error: BackendError) -> BackendError:
    """Copy an exception, because one that is raised again and again collects every traceback."""
    return type(error)(str(error))
