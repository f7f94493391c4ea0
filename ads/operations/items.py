"""Runs operations on single items, as a transaction."""

from msgspec import Struct

from ads.catalog import policy
from ads.model.dataspaces import DOCUMENT
from ads.model.errors import Damaged, Error, Failure
from ads.model.json_values import lease_id_of
from ads.model.requests import NO_VERSION, Item
from ads.model.results import OperationResult, Outcome
from ads.operations.reply_limit import TOO_MUCH, ReplyLimit
from ads.operations.steps import Step
from ads.runtime.offload import is_time_short
from ads.storage import layout
from ads.storage.transactions import Transaction
from plugdb import Record

ABSENT = Failure(Error.DoesNotExist, "there is no item with this key")
PRESENT = Failure(Error.AlreadyExists, "an item with this key exists")
OTHER_VERSION = Failure(Error.NewerVersion, "the item is at another version")
LEASE_OVER = Failure(Error.NewerVersion, "this lease is over")

UNREAD = Record(0)
DENIED = b""
"""This stands in for the stored key of an item outside the caller's rights, so that nothing is read about it."""

Run = tuple[Step, list[Item]]
"""A run is the items that follow each other in one operation."""


class Done(Struct, gc=False):
    outcomes: list[Outcome]
    failed: int


class Slice:
    """Holds the runs that go into one transaction: a single item, a part of a large request, or an atomic request."""

    __slots__ = ("_keys", "_new_keys", "_runs", "_stops", "limit", "only_reads", "stamp_keys", "value_keys", "written")

    def __init__(self, runs: list[Run], limit: ReplyLimit | None, *, stops_at_failure: bool) -> None:
        self._runs, self.limit, self._stops = runs, limit, stops_at_failure
        self._keys: list[list[bytes]] = []
        self._new_keys: list[bytes] = []
        self.stamp_keys: list[bytes] = []
        self.value_keys: list[bytes] = []
        self.written: list[bytes] = []
        self.only_reads = True
        for step, items in runs:
            prefix = step.prefix
            self._keys.append(keys := [prefix + item.key.encode() for item in items])
            if reach := step.reach:
                pairs = zip(items, keys, strict=True)
                self._keys[-1] = [DENIED if policy.refuse_item(reach, item) else key for item, key in pairs]
                keys = [key for key in self._keys[-1] if key is not DENIED]
            (self.value_keys if step.needs_values else self.stamp_keys).extend(keys)
            if not step.type.only_reads:
                self.only_reads = False
                self.written += keys
                if step.type.creates:
                    self._new_keys += keys
            elif step.overheard:
                self.only_reads = False

    def run(self, transaction: Transaction, *, may_pause: bool = True) -> tuple[list[Done], ReplyLimit | None, bool]:
        """Runs items until the batch is full or a value has not been read.

        Returns the outcomes, the room that is left in the reply, and whether anything was written.
        With `may_pause`, costly documents also stop it when its time on the event loop is nearly used up.
        """
        records = transaction.records
        if self._new_keys and (absent := [key for key in self._new_keys if records.get(key, True) is None]):
            transaction.need([layout.WATERMARK, *[layout.TOMBSTONES + key for key in absent]])
        limit, found = self.limit and self.limit.copy(), []
        for (step, items), keys in zip(self._runs, self._keys, strict=True):
            done = _apply(transaction, step, items, keys, may_pause and step.definition.data_type == DOCUMENT)
            if limit:
                _count_in_reply(done, step, limit)
            if step.overheard:
                log_reads(transaction, step, done.outcomes)
            if done.outcomes or not items:
                found.append(done)
            if len(done.outcomes) < len(items) or (done.failed and self._stops):
                break
        if not found:
            transaction.check_room()
            transaction.need(self.value_keys, values=True)
        return found, limit, bool(transaction.writes)


def _apply(transaction: Transaction, step: Step, items: list[Item], keys: list[bytes], may_pause: bool) -> Done:
    kind, needs_values = step.type, step.needs_values
    records, writes, now, room = transaction.records, transaction.writes, transaction.now, transaction.room
    on_item, picked_from = kind.on_item, step.table if kind.gives_values else None
    assert on_item
    if (
        len(items) > 1
        and step.operation.name == "get"
        and not (step.table or writes or step.definition.wrapped_key)
        and room > transaction.weight
    ):
        plain = [
            Outcome(item.key, found.stamp, found.value)
            for item, found in zip(items, map(records.get, keys), strict=True)
            if found is not None and found.value is not None and not (found.expires or item.version)
        ]
        if len(plain) == len(items):  # Every item exists and needs no check, as is usual.
            return Done(plain, 0)
    outcomes, failed = [], 0
    for item, key in zip(items, keys, strict=True):
        if key is DENIED:
            assert step.reach
            outcomes.append(Outcome(item.key, failure=policy.refuse_item(step.reach, item)))
            failed += 1
            continue
        record = records.get(key, UNREAD)
        if transaction.weight >= room or (needs_values and record is not None and record.value is None):
            break
        if key in writes:
            record = writes[key]
        if record is not None and record.expires and record.expires <= now:
            record = None

        if picked_from and (unknown := picked_from.check_names(item.value)):
            outcome = Outcome(item.key, failure=unknown)
        elif item.version == NO_VERSION:
            outcome = Outcome(item.key) if record is None else Outcome(item.key, record.stamp, failure=PRESENT)
        elif record is None:
            is_absent = item.version or not kind.creates
            outcome = Outcome(item.key, failure=ABSENT) if is_absent else on_item(transaction, step, item, key, None)
        elif item.version and item.version != record.stamp:
            outcome = Outcome(item.key, record.stamp, failure=OTHER_VERSION)
        elif needs_values and type(record.value) is Damaged and _needs_own_value(step, item):
            outcome = Outcome(item.key, record.stamp, failure=record.value.failure)
        elif item.lease_id and item.lease_id != lease_id_of(record.value, now):
            outcome = Outcome(item.key, record.stamp, failure=LEASE_OVER)
        else:
            outcome = on_item(transaction, step, item, key, record)
        if outcome.failure is not None:
            failed += 1
        outcomes.append(outcome)
        if may_pause and is_time_short():
            break
    return Done(outcomes, failed)


def _needs_own_value(step: Step, item: Item) -> bool:
    """An operation reads the values of all its items if one of them needs its own."""
    return step.definition.data_type in step.type.reads_values_of or bool(item.counters or item.lease_id)


def _count_in_reply(done: Done, step: Step, limit: ReplyLimit) -> None:
    """Turns the values that do not fit in the reply into failures."""
    if not step.type.gives_values:
        limit.spend(done.outcomes, step)
    elif (count := limit.fit(done.outcomes, step)) < len(done.outcomes):
        rest = done.outcomes[count:]
        done.failed += sum(not each.failure for each in rest)
        done.outcomes[count:] = rest = [Outcome(each.key, failure=each.failure or TOO_MUCH) for each in rest]
        limit.spend(rest, step)


def log_reads(transaction: Transaction, step: Step, outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.version and not outcome.failure and outcome.key.startswith(step.overheard):
            transaction.log(step.type.event, step.prefix + outcome.key.encode(), outcome.version)


def empty_result(step: Step, failure: Failure | None = None) -> OperationResult:
    operation = step.operation
    return OperationResult(operation.name, operation.table, [], 0, failure, None, False, not step.type.gives_values)
