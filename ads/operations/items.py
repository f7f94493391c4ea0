"""Runs operations on single items, as a transaction."""

from typing import Any

from msgspec import Struct

from ads.model.dataspaces import DOCUMENT, ITEM_KINDS, Definition
from ads.model.errors import Damaged, Error, Failure, Refusal
from ads.model.json_values import StoredDocument, lease_id_of, parts_of
from ads.model.limits import VALUE_BYTES
from ads.model.requests import Counter, Item, size_of
from ads.model.results import OperationResult, Outcome
from ads.model.spellings import IS_VALID
from ads.operations.reply_limit import TOO_MUCH, ReplyLimit
from ads.operations.steps import Step
from ads.query.documents import merge_patch, violation
from ads.runtime.offload import is_time_short
from ads.storage import layout
from ads.storage.transactions import Transaction
from plugdb import Record, pack

ABSENT = Failure(Error.DoesNotExist, "there is no item with this key")
PRESENT = Failure(Error.AlreadyExists, "an item with this key exists")
OTHER_VERSION = Failure(Error.NewerVersion, "the item is at another version")
LEASE_OVER = Failure(Error.NewerVersion, "this lease is over")
FULL = Failure(Error.QuotaExceeded, "this would take the dataspace past its max-bytes")

UNREAD = Record(0)
COUNTER_DIGITS = 1000

Run = tuple[Step, list[Item]]
"""A run is the items that follow each other in one operation."""


class Done(Struct, gc=False):
    outcomes: list[Outcome]
    failed: int


class Slice:
    """Holds the runs that go into one transaction: a single item, a part of a large request, or an atomic request."""

    __slots__ = ("_keys", "_limit", "_new_keys", "_runs", "_stops", "only_reads", "stamp_keys", "value_keys", "written")

    def __init__(self, runs: list[Run], limit: ReplyLimit | None, *, stops_at_failure: bool) -> None:
        self._runs, self._limit, self._stops = runs, limit, stops_at_failure
        self._keys: list[list[bytes]] = []
        self._new_keys: list[bytes] = []
        self.stamp_keys: list[bytes] = []
        self.value_keys: list[bytes] = []
        self.written: list[bytes] = []
        self.only_reads = True
        for step, items in runs:
            prefix = step.prefix
            self._keys.append(keys := [prefix + item.key.encode() for item in items])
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
        limit, found = self._limit and self._limit.copy(), []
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
        and on_item is get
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
        record = records.get(key, UNREAD)
        if transaction.weight >= room or (needs_values and record is not None and record.value is None):
            break
        if key in writes:
            record = writes[key]
        if record is not None and record.expires and record.expires <= now:
            record = None

        if picked_from and (unknown := picked_from.check_names(item.value)):
            outcome = Outcome(item.key, failure=unknown)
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
    return step.definition.data_type in step.type.reads_values_of or bool(item.counter or item.lease_id)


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
        if not outcome.failure and outcome.key.startswith(step.overheard):
            transaction.log(step.type.event, step.prefix + outcome.key.encode(), outcome.version)


def get(transaction: Transaction, step: Step, item: Item, key: bytes, record: Record | None) -> Outcome:
    assert record is not None
    value = step.table.read(record.value, item.value) if step.table else record.value
    return Outcome(item.key, record.stamp, value, record.expires)


def delete(transaction: Transaction, step: Step, item: Item, key: bytes, record: Record | None) -> Outcome:
    assert record is not None
    transaction.delete(step.type.event, key, record)
    return Outcome(item.key, record.stamp)


def add(transaction: Transaction, step: Step, item: Item, key: bytes, record: Record | None) -> Outcome:
    return write(transaction, step, item, key, None) if record is None else Outcome(item.key, failure=PRESENT)


def update(transaction: Transaction, step: Step, item: Item, key: bytes, record: Record | None) -> Outcome:
    return write(transaction, step, item, key, record, kept=record)


def write(
    transaction: Transaction, step: Step, item: Item, key: bytes, record: Record | None, kept: Record | None = None
) -> Outcome:
    """Writes the item. What it does not name, such as a column or the expiry, stays as it is in `kept`."""
    table, definition, now = step.table, step.definition, transaction.now
    value: Any = item.value
    if table is not None:
        value = table.write(value, kept.value if kept else {})
    elif definition.data_type == DOCUMENT:
        value = _document(item, kept.value if kept else None, definition, now)
    elif item.counter is not None:
        value = _count(record.value if record else "0", item.counter)
    if type(value) is str and value.isascii():  # This fast path saves a call.
        size = len(value)
    elif type(value) is Failure:
        return Outcome(item.key, failure=value)
    else:
        size = size_of(value) if table is None else len(pack(value))

    if size > VALUE_BYTES and size_of(value) > VALUE_BYTES:  # The names of a row's columns do not count.
        message = f"with this change a {ITEM_KINDS[definition.data_type]} would pass 4 MiB"
        raise Refusal(Error.LimitExceeded, message, step.operation.line)
    if definition.max_bytes:
        assert transaction.indexer
        if not transaction.indexer.has_room(transaction, key, len(key) - len(step.prefix) + size_of(value)):
            return Outcome(item.key, failure=FULL)

    if item.ttl_ms:
        expires = now + item.ttl_ms
    elif kept is not None:
        expires = kept.expires
    else:
        expires = definition.default_ttl_ms and now + definition.default_ttl_ms
    old = transaction.get(key) if record is None else record  # An item that has expired may still be stored.
    version = transaction.first_version(key) if old is None else old.stamp + 1
    transaction.store(key, old, Record(version, expires, value), size, step.type.event)
    return Outcome(item.key, version, None if item.counter is None else value)


def _document(item: Item, patched: StoredDocument | None, definition: Definition, now: int) -> StoredDocument | Failure:
    text, attempts, lease_end = (item.value, 0, 0) if patched is None else parts_of(patched)
    # Renewing a lease must work even on a document from before the JSON Schema.
    if patched is None or item.value != "{}":
        text = text if patched is None else merge_patch(text, item.value)
        rules = definition.schema and definition.schema.json_schema
        if rules and (failure := violation(rules, text)):
            return failure
    if item.lease_ms is not None:
        lease_end = item.lease_ms and now + item.lease_ms
    if lease_end and patched is not None and (lease_id := lease_id_of(patched, now)):
        return [text, attempts, lease_end, lease_id]
    return [text, attempts, lease_end] if attempts or lease_end else text


def _count(current: str | bytes, counter: Counter) -> str | Failure:
    if not isinstance(current, str) or len(current) > COUNTER_DIGITS or not IS_VALID["integer"](current):
        return Failure(Error.SchemaViolation, f"the value is not an integer of up to {COUNTER_DIGITS} digits")
    total = int(current) + counter.by
    if counter.minimum is not None and total < counter.minimum:
        return Failure(Error.SchemaViolation, f"the result would be below min, {counter.minimum}")
    if counter.maximum is not None and total > counter.maximum:
        return Failure(Error.SchemaViolation, f"the result would be above max, {counter.maximum}")
    if len(text := str(total)) > COUNTER_DIGITS:
        return Failure(Error.SchemaViolation, f"the result would pass {COUNTER_DIGITS} digits")
    return text


def empty_result(step: Step, failure: Failure | None = None) -> OperationResult:
    operation = step.operation
    return OperationResult(operation.name, operation.table, [], 0, failure, None, False, not step.type.gives_values)
