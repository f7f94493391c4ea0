"""Makes one attempt at transactions that share their reads and a commit."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ads.model.errors import Error, Refusal
from ads.model.requests import Origin
from ads.runtime.offload import offloader_of
from ads.runtime.resources import RequestContext
from ads.storage import layout
from ads.storage.intents import LOCKABLE
from ads.storage.participants import Participant
from ads.storage.transactions import BatchFull, Transaction, Unread
from ads.storage.two_phase import TwoPhaseCommit
from ads.storage.workspace import BATCH_BYTES, MOST_READ_KEYS, Access, Workspace

STALL_SECONDS = 0.05
"""Once a batch has waited this long for a service's costly transactions, that service's others wait for the next."""


class Queued(Access, eq=False):
    """Holds a transaction with its access to the queue's first dataspace. `further` has those to any others."""

    further: Sequence[Access]

    function: Callable[..., Any]
    """This takes a Transaction for each dataspace."""

    service: str
    origin: Origin | None
    context: RequestContext | None
    deadline: float | None
    rounds: int
    is_atomic: bool
    only_reads: bool
    may_be_costly: bool
    done: asyncio.Future[Any]
    give_up_at: float = 0
    needs_own_batch: bool = False
    times_blocked: int = 0

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self, *self.further

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class Blocked(Exception):
    """Some transactions have met locks. The batch must be made again without them."""

    def __init__(self, waiting: dict[tuple[Participant, int], list[Queued]]) -> None:
        self.waiting = waiting
        """The transactions are grouped by the intent that they wait for, and by where that is."""


class Large(Exception):
    """The batch would have to read more values than a first read gives."""


class Batch:
    """Its steps are `read`, `run`, `commit` and `answer`."""

    def __init__(
        self,
        participants: Sequence[Participant],
        queued: list[Queued],
        across: TwoPhaseCommit | None,
        *,
        may_be_large: bool = True,
    ) -> None:
        self._queued, self._across, self._may_be_large = queued, across, may_be_large
        self.workspaces = [Workspace(each, across.id if across else 0) for each in participants]
        self._first = self.workspaces[0]
        self._results: list[tuple[Queued, Any, Sequence[Transaction]]] = []
        self._must_validate = False
        self._now = 0
        self._stalled_at = 0.0
        self.costly_services: set[str] = set()

    async def read(self) -> None:
        if not self._across:
            await self._first.read(self._queued)
        else:
            by_workspace = zip(*(each.accesses for each in self._queued), strict=True)
            await asyncio.gather(*map(Workspace.read, self.workspaces, by_workspace))
            if not self._may_be_large and any(each.is_budget_spent for each in self.workspaces):
                raise Large
        for position, workspace in enumerate(self.workspaces):
            if workspace.locks:
                accesses = {each: each.accesses[position] for each in self._queued}
                self._check_locks(
                    workspace,
                    {each: [*it.stamp_keys, *it.value_keys, *it.derived_keys] for each, it in accesses.items()},
                )

    def _check_locks(self, workspace: Workspace, keys: dict[Queued, list[bytes]]) -> None:
        only_reads = not self._across and all(each.only_reads for each in self._queued)
        waiting = defaultdict(list)
        for each, own_keys in keys.items():
            if intent_id := workspace.blocker_of(own_keys, only_reads=only_reads):
                waiting[workspace.participant, intent_id].append(each)
        if waiting:
            raise Blocked(waiting)

    async def run(self, on_stall: Callable[[], None]) -> set[Queued]:
        """Returns the transactions that must wait for another batch. Calls `on_stall` before awaiting a costly one."""
        pending, deferred, round_number = self._queued, set[Queued](), 0
        while True:
            self._now, round_number = layout.now_ms(), round_number + 1
            asks: dict[Queued, Unread] = {}
            for each in pending:
                try:
                    self._keep(
                        each, *(await self._run_costly(each, on_stall) if each.may_be_costly else self._run_one(each))
                    )
                except Unread as unread:
                    asks[each] = unread.with_traceback(None)
                except BatchFull:
                    deferred.add(each)
                except Exception as error:
                    self._results.append((each, error, ()))
            if not asks or not (pending := await self._read_more(asks, deferred, round_number)):
                # Others overtook the first one while it read more, and they could starve it by doing so in every batch.
                self._queued[0].needs_own_batch = self._queued[0] in deferred
                return deferred

    def _run_one(self, queued: Queued) -> tuple[Sequence[Transaction], Any]:
        if not queued.further:
            return (transaction := self._first.begin(queued, self._now),), queued.function(transaction)
        transactions = [each.begin(it, self._now) for each, it in zip(self.workspaces, queued.accesses, strict=True)]
        return transactions, queued.function(*transactions)

    async def _run_costly(self, queued: Queued, on_stall: Callable[[], None]) -> tuple[Sequence[Transaction], Any]:
        has_had_its_time = (
            queued.service in self.costly_services and time.monotonic() > self._stalled_at + STALL_SECONDS
        )
        if has_had_its_time and queued is not self._queued[0]:
            raise BatchFull

        def before_wait() -> None:
            self._stalled_at = self._stalled_at or time.monotonic()
            self.costly_services.add(queued.service)
            on_stall()

        cost = queued.context.cost if queued.context else 0
        return await offloader_of(queued.service).run(partial(self._run_one, queued), cost, before_wait)

    def _keep(self, queued: Queued, transactions: Sequence[Transaction], result: Any) -> None:
        if queued.is_atomic:
            for workspace, transaction in zip(self.workspaces, transactions, strict=True):
                if transaction.weight > workspace.room != BATCH_BYTES:
                    raise BatchFull
            self._must_validate = True
        if not self._across:
            self._first.keep(queued, transactions[0], queued.service, queued.origin)
        else:
            shares = list(zip(self.workspaces, queued.accesses, transactions, strict=True))
            spaces = [workspace.participant.space for workspace, _, transaction in shares if transaction.changes]
            for workspace, access, transaction in shares:
                workspace.keep(access, transaction, queued.service, queued.origin, layout.Part(self._across.id, spaces))
        self._results.append((queued, result, transactions))

    async def _read_more(self, asks: dict[Queued, Unread], deferred: set[Queued], round_number: int) -> list[Queued]:
        """Returns the transactions that can run again. Once the budget is spent, only the first gets more values."""
        for workspace in self.workspaces:
            stamp_keys: list[bytes] = []
            value_keys: list[bytes] = []
            granted, room = {}, MOST_READ_KEYS - len(workspace.stored)
            for each, ask in list(asks.items()):
                if ask.records is not workspace.records:
                    continue
                count = sum([1 + key.startswith(LOCKABLE) for key in ask.keys if key not in workspace.stored])
                if round_number > each.rounds or (count > room and len(self._queued) == 1):
                    self._results.append((each, Refusal(Error.LimitExceeded, "the request reads too much at once"), ()))
                elif count > room or (ask.values and workspace.is_budget_spent and each is not self._queued[0]):
                    deferred.add(each)
                else:
                    (value_keys if ask.values else stamp_keys).extend(ask.keys)
                    granted[each], room = ask.keys, room - count
                    continue
                del asks[each]
            if granted:
                await workspace.read_more(stamp_keys, value_keys)
                if workspace.locks:
                    self._check_locks(workspace, granted)
        return list(asks)

    async def commit(self) -> None:
        """Raises Conflict if anything that was read has changed."""
        if self._across and self._must_validate:
            await self._across.commit(self.workspaces, self._now)
        elif self._must_validate or self._first.has_writes:
            await self._first.commit(self._now)

    def answer(self) -> None:
        for queued, result, _ in self._results:
            if isinstance(result, Exception):
                queued.fail(result)
            elif not queued.done.done():
                queued.done.set_result(result)

    def adding_data(self) -> list[Queued]:
        return [queued for queued, _, ran in self._results if any(layout.adds_data(each.writes) for each in ran)]

    def touching_changes_since(self, before: "Batch") -> list[Queued]:
        earlier = before.workspaces[0].stored
        changed = {key for key, record in self._first.stored.items() if earlier.get(key, record) != record}
        return [each for each in self._queued if not changed.isdisjoint((*each.value_keys, *each.stamp_keys))]
