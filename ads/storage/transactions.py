"""Runs transactions on a dataspace, many to a commit.

A transaction is a function that takes a Transaction, reads records from it and writes records to it. If it uses a
key that has not been read, it is stopped, the key is read, and it runs again. It also runs again after a conflict,
so it must change nothing else. The commit checks every record that was read, which makes transactions serializable.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from ads.model.dataspaces import DOCUMENT, Definition
from ads.model.errors import Damaged, Error, NoSpace, Refusal, too_late
from ads.model.limits import MIB
from ads.model.requests import Origin
from ads.runtime.offload import offloader_of
from ads.runtime.resources import RequestContext
from ads.storage import layout
from ads.storage.instance import READ_BYTES, SHORT_READ_BYTES, Instance
from ads.storage.layout import Change, LoggedRecord, StoredChangeSet, encode_entry
from ads.storage.writer import CONTENTION_SECONDS, Writer, back_off, stamp_of, too_contended
from plugdb import MAX_KEYS, Conflict, Record, pack

T = TypeVar("T")
Records = dict[bytes, Record | None]

BATCH_BYTES = MIB
"""Room is checked before each item, so a commit with the largest item on top still fits the backend contract."""
MOST_READ_KEYS = MAX_KEYS - 10
BATCH_KEYS = MOST_READ_KEYS // 3
"""A batch takes at most this many items, since it may also read the tombstone and the footprint of each."""
RECORD_OVERHEAD = 64
"""A record, its tombstone and its change in the log take about this much beyond their keys and values."""
ROUNDS = 16
"""By default a transaction may ask for more keys this often."""
GATHER_PASSES = 4
STALL_SECONDS = 0.05
"""Once a batch has waited this long for a service's costly transactions, that service's others wait for the next."""


class Outdated(Refusal):
    """The transaction was planned under a definition that is no longer current."""

    def __init__(self) -> None:
        super().__init__(Error.Unavailable, "the dataspace is being changed; it is safe to retry")


class BatchFull(Exception):
    """The transaction must wait for the next batch."""


class Unread(Exception):
    """The transaction must run again once these keys have been read."""

    def __init__(self, keys: list[bytes], *, values: bool) -> None:
        self.keys, self.values = keys, values


class Indexing(Protocol):
    """Keeps the records that are derived from items in step with them. `ads/query/indexer.py` implements it."""

    def keys_for(self, keys: Iterable[bytes]) -> list[bytes]: ...

    def has_room(self, transaction: "Transaction", key: bytes, size: int) -> bool: ...

    def update(self, transaction: "Transaction", key: bytes, new: Record | None) -> None: ...


class Transaction:
    """Shows the batch's records with one transaction's writes on top. The batch gets them only if it succeeds."""

    __slots__ = (
        "changes",
        "indexer",
        "keeps_previous",
        "now",
        "previous_weight",
        "records",
        "room",
        "weight",
        "writes",
    )

    def __init__(self, records: Records, now: int, room: int, indexer: Indexing | None, keeps_previous: bool) -> None:
        self.records, self.now, self.indexer = records, now, indexer
        self.keeps_previous = keeps_previous
        """If true, changes are logged with the record that they replace, which must have been read with its value."""
        self.writes: Records = {}
        self.changes: list[Change] = []
        self.weight = 0
        """This is an upper bound on the bytes that the writes add to the commit, and the changes to its log entry."""
        self.previous_weight = 0
        """This much of the weight is previous values, which only the log entry holds."""
        self.room = room
        """A transaction that can do a part of its work stops once its weight has reached this."""

    def need(self, keys: Iterable[bytes], *, values: bool = False) -> None:
        """Asks for many keys at once, where `get` would ask for them one by one."""
        if unread := list(filterfalse(self.has_value if values else self.records.__contains__, keys)):
            raise Unread(unread, values=values)

    def has_value(self, key: bytes) -> bool:
        """Says whether the key was read with its value. This relies on no such record having None as its value."""
        return key in self.records and ((record := self.records[key]) is None or record.value is not None)

    def get(self, key: bytes) -> Record | None:
        try:
            return self.writes[key] if key in self.writes else self.records[key]
        except KeyError:
            raise Unread([key], values=False) from None

    def check_room(self) -> None:
        if self.room <= 0:
            raise BatchFull

    def first_version(self, key: bytes) -> int:
        """Returns a version for an absent item that is above every one that it ever had."""
        return max(stamp_of(self.get(layout.TOMBSTONES + key)), stamp_of(self.get(layout.WATERMARK))) + 1

    def store(self, key: bytes, old: Record | None, new: Record | None, size: int, event: str | None = None) -> None:
        """Writes a record whose value has about `size` bytes, with its index entries and its entry for expiry.

        The caller raises the version and checks the quota. Without an `event`, the change is not logged.
        """
        self.writes[key] = new
        self.weight += 2 * len(key) + size + RECORD_OVERHEAD
        if self.indexer is not None:
            self.indexer.update(self, key, new)
        before, after = 0 if old is None else old.expires, 0 if new is None else new.expires
        if event is not None and new is not None:
            assert new.value is not None, "the record was read without its value"
            if before and old and before <= self.now:
                self.log("expire", key, old.stamp, old)
                old = None
            logged: Any = new  # A Record packs as a LoggedRecord that has no previous one, which saves a copy.
            if self.keeps_previous and old:
                logged = LoggedRecord(new.stamp, new.expires, new.value, self._previous(old))
            self.changes.append((event, key, logged))
        if before != after:
            if before:
                self.writes[layout.expiry_key(key, before)] = None
            if after:
                self.writes[layout.expiry_key(key, after)] = Record(after, 0, key)
            self.weight += len(key) + 2 * RECORD_OVERHEAD

    def delete(self, event: str, key: bytes, old: Record) -> None:
        self.store(key, old, None, 0)
        self.writes[layout.TOMBSTONES + key] = Record(old.stamp, self.now)
        self.log(event, key, old.stamp, old)

    def log(self, event: str, key: bytes, version: int, removed: Record | None = None) -> None:
        previous = self._previous(removed) if self.keeps_previous and removed else None
        self.changes.append((event, key, LoggedRecord(version, 0, None, previous)))
        self.weight += 2 * len(key) + RECORD_OVERHEAD

    def _previous(self, old: Record) -> Record:
        assert old.value is not None, "the record was read without its value"
        previous = Record(old.stamp, old.expires) if type(old.value) is Damaged else old
        self.weight += (size := len(pack(previous)))
        self.previous_weight += size
        return previous

    def roll_back(self) -> None:
        self.writes, self.changes, self.weight, self.previous_weight = {}, [], 0, 0


class _Queued(Struct, eq=False):
    function: Callable[[Transaction], Any]
    definition: Definition
    service: str
    origin: Origin | None
    stamp_keys: Sequence[bytes]
    value_keys: Sequence[bytes]
    indexer: Indexing | None
    derived_keys: Sequence[bytes]
    context: RequestContext | None
    deadline: float | None
    rounds: int
    is_atomic: bool
    may_be_costly: bool
    done: asyncio.Future[Any]
    give_up_at: float = 0
    needs_own_batch: bool = False

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class Batch:
    """Makes one attempt at transactions that share their reads and a commit: `read`, `run`, `commit`, `answer`."""

    def __init__(self, writer: Writer, queued: list[_Queued]) -> None:
        self._writer, self._queued = writer, queued
        self.stored: Records = {}
        """`stored` has the records as read, for the commit's checks. `_records` has them as transactions see them."""
        self._records: Records = {}
        self._writes: Records = {}
        self._change_sets: list[StoredChangeSet] = []
        self._results: list[tuple[_Queued, Any, Records]] = []
        self._room = BATCH_BYTES
        self._must_validate = self._is_budget_spent = False
        self._now = 0
        self._stalled_at = 0.0
        self.costly_services: set[str] = set()

    async def read(self) -> None:
        stamp_keys: list[bytes] = []
        value_keys: list[bytes] = []
        for each in self._queued:
            stamp_keys += each.stamp_keys
            value_keys += each.derived_keys
            value_keys += each.value_keys
        self.stored = await self._fetch(stamp_keys, value_keys, SHORT_READ_BYTES)
        self._show(self.stored)

    async def _fetch(self, stamp_keys: list[bytes], value_keys: list[bytes], budget: int) -> Records:
        """Reads all the stamps, and the values as far as the budget goes."""
        instance, space, began = self._writer.instance, self._writer.space, time.monotonic()
        found: Records = {}
        if stamp_keys or not value_keys:
            keys = [layout.EPOCH, *dict.fromkeys(stamp_keys)]
            found.update(zip(keys, await instance.read(space, keys, values=False), strict=True))
        if value_keys:
            keys = [layout.EPOCH, *dict.fromkeys(value_keys)]
            records = await instance.read(space, keys, values=True, budget=budget)
            found.update(zip(keys, records, strict=False))
            self._is_budget_spent |= len(records) < len(keys)
        # A read is no snapshot, so a slow one may have seen the epoch before a move, and a key after the drop.
        if time.monotonic() - began > layout.KEPT_SECONDS / 2:
            (found[layout.EPOCH],) = await instance.read(space, [layout.EPOCH], values=False)
        return found

    def _show(self, found: Records) -> None:
        """Raises the versions that transactions see to `min_version`. The commit still checks the stored stamps."""
        self._records.update(found)
        if least := max([each.definition.min_version for each in self._queued]):
            for key, record in found.items():
                if key == layout.WATERMARK:
                    self._records[key] = Record(max(least, stamp_of(record)))
                elif record and record.stamp < least and key.startswith((layout.ENTRIES, layout.ROWS)):
                    self._records[key] = Record(least, record.expires, record.value)

    async def run(self, on_stall: Callable[[], None]) -> set[_Queued]:
        """Returns the transactions that must wait for another batch. Calls `on_stall` before awaiting a costly one."""
        pending, deferred, round_number = self._queued, set[_Queued](), 0
        while True:
            self._now, round_number = layout.now_ms(), round_number + 1
            asks: dict[_Queued, tuple[list[bytes], bool]] = {}
            epoch = stamp_of(self._records[layout.EPOCH])
            for each in pending:
                try:
                    if not 0 < epoch <= each.definition.epoch:
                        raise Outdated
                    ran = await self._run_costly(each, on_stall) if each.may_be_costly else self._run_one(each)
                    epoch = self._keep(each, *ran, epoch)
                except Unread as unread:
                    asks[each] = unread.keys, unread.values
                except BatchFull:
                    deferred.add(each)
                except Exception as error:
                    self._results.append((each, error, {}))
            if not asks or not (pending := await self._read_more(asks, deferred, round_number)):
                # Others overtook the first one while it read more, and they could starve it by doing so in every batch.
                self._queued[0].needs_own_batch = self._queued[0] in deferred
                return deferred

    def _run_one(self, queued: _Queued) -> tuple[Transaction, Any]:
        transaction = Transaction(
            self._records, self._now, self._room, queued.indexer, queued.definition.previous_values
        )
        if queued.derived_keys:
            transaction.need(queued.derived_keys, values=True)
        return transaction, queued.function(transaction)

    async def _run_costly(self, queued: _Queued, on_stall: Callable[[], None]) -> tuple[Transaction, Any]:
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

    def _keep(self, queued: _Queued, transaction: Transaction, result: Any, epoch: int) -> int:
        """Adds a transaction's writes to the batch, and returns the space's epoch after them."""
        if queued.is_atomic:
            if transaction.weight > self._room != BATCH_BYTES:
                raise BatchFull
            self._must_validate = True
        if writes := transaction.writes:
            if epoch < queued.definition.epoch:
                writes[layout.EPOCH] = Record(epoch := queued.definition.epoch)
            self._records.update(writes)
            self._writes.update(writes)
        if transaction.changes:
            self._change_sets.append(StoredChangeSet(queued.service, transaction.changes, 0, queued.origin))
            if queued.origin:
                self._room -= queued.origin.size
        self._room -= transaction.weight
        self._results.append((queued, result, writes))
        return epoch

    async def _read_more(
        self, asks: dict[_Queued, tuple[list[bytes], bool]], deferred: set[_Queued], round_number: int
    ) -> list[_Queued]:
        """Returns the transactions that can run again. Once the budget is spent, only the first gets more values."""
        stamp_keys: list[bytes] = []
        value_keys: list[bytes] = []
        granted, room = [], MOST_READ_KEYS - len(self.stored)
        for each, (keys, values) in asks.items():
            count = sum([key not in self.stored for key in keys]) if values else len(keys)
            if round_number > each.rounds or (count > room and len(self._queued) == 1):
                self._results.append((each, Refusal(Error.LimitExceeded, "the request reads too much at once"), {}))
            elif count > room or (values and self._is_budget_spent and each is not self._queued[0]):
                deferred.add(each)
            else:
                (value_keys if values else stamp_keys).extend(keys)
                granted.append(each)
                room -= count
        if granted:
            found = await self._fetch(stamp_keys, value_keys, READ_BYTES)
            if any(stamp_of(found[key]) != stamp_of(self.stored[key]) for key in found.keys() & self.stored.keys()):
                raise Conflict
            self.stored.update(found)
            self._show({key: record for key, record in found.items() if key not in self._writes})
        return granted

    async def commit(self) -> None:
        """Raises Conflict if anything that was read has changed."""
        if self._writes or self._change_sets or self._must_validate:
            checks = {key: 0 if record is None else record.stamp for key, record in self.stored.items()}
            entry = encode_entry(self._now, self._change_sets, self._writer.instance.max_log_bytes)
            await self._writer.commit(checks, self._writes, entry)

    def answer(self) -> None:
        for queued, result, _ in self._results:
            if isinstance(result, Exception):
                queued.fail(result)
            elif not queued.done.done():
                queued.done.set_result(result)

    def adding_data(self) -> list[_Queued]:
        return [queued for queued, _, writes in self._results if layout.adds_data(writes)]

    def touching_changes_since(self, before: "Batch") -> list[_Queued]:
        changed = {key for key, record in self.stored.items() if before.stored.get(key, record) != record}
        return [each for each in self._queued if not changed.isdisjoint((*each.value_keys, *each.stamp_keys))]


class Arrivals:
    """Counts the requests that will reach a commit queue within a few passes of the event loop."""

    count = 0


class CommitQueue:
    """Serves a dataspace's transactions a batch at a time. No transaction joins a batch that has begun to read."""

    def __init__(self, instance: Instance, space: str, arrivals: Arrivals | None = None) -> None:
        self._arrivals = arrivals or Arrivals()
        self._writer = Writer(instance, space)
        self._loop = asyncio.get_running_loop()  # Each lookup of the loop makes a system call.
        self._queue: deque[_Queued] = deque()
        self._runner: asyncio.Task[None] | None = None
        self._is_stalled = False
        self.brake_seconds = 0.0
        """The queue pauses this long after each batch, so that a move can keep up with it."""

    def run(
        self,
        function: Callable[[Transaction], T],
        definition: Definition,
        service: str = "",
        *,
        origin: Origin | None = None,
        stamp_keys: Sequence[bytes] = (),
        value_keys: Sequence[bytes] = (),
        indexer: Indexing | None = None,
        written_keys: Iterable[bytes] = (),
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
        """
        if self._is_stalled and context:
            offloader = offloader_of(service)
            offloader.check_room(context)
            offloader.set_aside(context)
        derived_keys = indexer.keys_for(written_keys) if indexer else ()
        may_be_costly = definition.data_type == DOCUMENT and not only_reads
        done: asyncio.Future[T] = self._loop.create_future()
        self._queue.append(
            _Queued(
                *(function, definition, service, origin, stamp_keys, value_keys, indexer, derived_keys),
                *(context, deadline, rounds, is_atomic, may_be_costly, done),
            )
        )
        self._runner = self._runner or self._loop.create_task(self._serve_all())
        return done

    async def _serve_all(self) -> None:
        try:
            while queued := await self._next_batch():
                try:
                    await self._serve(queued)
                except Exception as error:
                    for each in queued:
                        each.fail(error)
                    # Behind a hung backend, each further batch would sit out a timeout of its own.
                    while self._queue and isinstance(error, Refusal):
                        self._queue.popleft().fail(self._writer.instance.unavailable())
                if self._queue or self.brake_seconds:
                    await asyncio.sleep(self.brake_seconds)  # An embedded backend reads without yielding.
        finally:
            self._runner, self._is_stalled = None, False

    async def _next_batch(self) -> list[_Queued]:
        for _ in range(GATHER_PASSES):  # Waiting for requests that are about to arrive is quicker than another commit.
            if not (self._queue and self._arrivals.count):
                break
            await asyncio.sleep(0)
        queue, taken, room = self._queue, list[_Queued](), BATCH_KEYS
        while queue and ((count := len(queue[0].stamp_keys) + len(queue[0].value_keys)) <= room or not taken):
            each = queue.popleft()
            if each.deadline is not None and time.monotonic() >= each.deadline:
                each.fail(too_late())
            elif each.needs_own_batch and not taken:
                return [each]
            else:
                each.deadline, room = None, room - count
                taken.append(each)
        return taken

    async def _serve(self, queued: list[_Queued]) -> None:
        """Answers each transaction, or moves it from `queued` back to the queue."""
        conflicts, lost = 0, None
        while queued:
            batch = Batch(self._writer, queued)
            await batch.read()
            if lost and self._set_aside(queued, batch.touching_changes_since(lost) or list(queued)):
                lost = None
                continue
            try:
                if deferred := await batch.run(partial(self._stall, queued)):
                    self._put_back(queued, deferred)
                if costly := batch.costly_services:
                    self._queue = deque(sorted(self._queue, key=lambda each: each.service in costly))
                else:
                    self._is_stalled = False
                await batch.commit()
            except Conflict:
                conflicts += 1
                lost = batch if conflicts > 1 else None
                await back_off(conflicts)
            except NoSpace as no_space:
                _fail_only(queued, batch.adding_data(), no_space)
            else:
                return batch.answer()
        return None

    def _stall(self, queued: list[_Queued]) -> None:
        """Requests that wait behind a costly transaction must not keep other dataspaces' requests from starting."""
        if not self._is_stalled:
            self._is_stalled = True
            for each in (*queued, *self._queue):
                if each.context:
                    offloader_of(each.service).set_aside(each.context)

    def _put_back(self, queued: list[_Queued], leaving: set[_Queued]) -> None:
        self._queue.extendleft(each for each in reversed(queued) if each in leaving)
        queued[:] = [each for each in queued if each not in leaving]

    def _set_aside(self, queued: list[_Queued], contended: list[_Queued]) -> bool:
        """Keeps transactions whose keys another node is changing from delaying the rest. Says if any left `queued`."""
        now = time.monotonic()
        for each in contended:
            each.give_up_at = each.give_up_at or now + CONTENTION_SECONDS
        if hopeless := [each for each in contended if now > each.give_up_at]:
            _fail_only(queued, hopeless, too_contended())
            return True
        if len(contended) < len(queued) or self._queue:
            self._put_back(queued, set(contended))
            return True
        return False


def _fail_only(queued: list[_Queued], culprits: list[_Queued], refusal: Refusal) -> None:
    """Fails the culprits and removes them from `queued`, so that the rest can run again. With none, it fails all."""
    for each in culprits or list(queued):
        queued.remove(each)
        each.fail(refusal)
