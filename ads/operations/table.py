"""The operations: what each does to an item, their table, and the planning of a request by that table.

To add one, give it a function and an entry here, and an element in `xsd/request.xsd` and `xsd/response.xsd`.
An operation that is not in the table is refused.
"""

from typing import Any

from msgspec.structs import replace

from ads.catalog import policy
from ads.model.counters import counted
from ads.model.dataspaces import COLUMN, DATA_TYPES, DOCUMENT, ITEM_KINDS, KEY_VALUE, Definition
from ads.model.errors import Error, Failure, Refusal
from ads.model.json_values import StoredDocument, lease_id_of, parts_of
from ads.model.limits import VALUE_BYTES
from ads.model.requests import Item, Operation, Request, size_of
from ads.model.results import Outcome
from ads.model.rights import C, D, R, Rights, U
from ads.operations import ranges, take
from ads.operations.items import PRESENT
from ads.operations.rows import Table
from ads.operations.steps import OperationType, Step
from ads.query.documents import count_field, merge_patch, violation
from ads.query.fields import Unfit
from ads.query.indexes import within_range
from ads.query.selection import Selection
from ads.runtime.offload import with_checkpoints
from ads.storage.transactions import Transaction
from plugdb import Record, pack

FULL = Failure(Error.QuotaExceeded, "this would take the dataspace past its max-bytes")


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
    totals = None
    if item.counters is not None:
        if isinstance(found := _counted(step, item, record), Failure):
            return Outcome(item.key, failure=found)
        item, totals = found
        if definition.data_type != KEY_VALUE:
            kept = record  # A counter changes one number, so even `put` leaves the rest of a row or document alone.
    value: Any = item.value
    if table is not None:
        value = table.write(value, kept.value if kept else {})
    elif definition.data_type == DOCUMENT:
        value = _document(item, kept.value if kept else None, definition, now)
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

    if item.ttl_ms is not None:
        expires = item.ttl_ms and now + item.ttl_ms
    elif kept is not None:
        expires = kept.expires
    else:
        expires = definition.default_ttl_ms and now + definition.default_ttl_ms
    old = transaction.get(key) if record is None else record  # An item that has expired may still be stored.
    version = transaction.first_version(key) if old is None else old.stamp + 1
    transaction.store(key, old, Record(version, expires, value), size, step.type.event)
    return Outcome(item.key, version, totals)


def _document(item: Item, patched: StoredDocument | None, definition: Definition, now: int) -> StoredDocument | Failure:
    text, attempts, lease_end = (item.value, 0, 0) if patched is None else parts_of(patched)
    # Renewing a lease must work even on a document from before the JSON Schema.
    if (is_whole := patched is None or item.replaces) or item.value != "{}":
        text = item.value if is_whole else merge_patch(text, item.value)
        rules = definition.schema and definition.schema.json_schema
        if rules and (failure := violation(rules, text)):
            return failure
    if item.lease_ms is not None:
        lease_end = item.lease_ms and now + item.lease_ms
    if lease_end and patched is not None and (lease_id := lease_id_of(patched, now)):
        return [text, attempts, lease_end, lease_id]
    return [text, attempts, lease_end] if attempts or lease_end else text


def _counted(step: Step, item: Item, record: Record | None) -> tuple[Item, Any] | Failure:
    """Returns an item that writes the results of the counters, and the new numbers for the reply."""
    assert item.counters
    if step.table:
        totals = step.table.count(item.counters, record.value if record else {})
        return totals if isinstance(totals, Failure) else (replace(item, value=item.value | totals), totals)
    ((field, counter),) = item.counters.items()
    if step.definition.data_type == DOCUMENT:
        found = count_field(parts_of(record.value)[0] if record else "{}", field, counter)
        return found if isinstance(found, Failure) else (replace(item, value=found[0], replaces=True), found[1])
    total = counted(record.value if record else "0", counter, "integer", "the value")
    return total if isinstance(total, Failure) else (replace(item, value=total), total)


OPERATIONS = {
    "add": OperationType(rights=C, content="values", event="add", on_item=add, creates=True),
    "put": OperationType(rights=C | U, content="values", event="put", on_item=write, creates=True),
    "set": OperationType(rights=U, content="values", event="set", on_item=update, reads_values_of=(COLUMN, DOCUMENT)),
    "get": OperationType(
        rights=R,
        content="keys",
        event="get",
        on_item=get,
        on_range=ranges.read,
        reads_values_of=DATA_TYPES,
        only_reads=True,
        gives_values=True,
    ),
    "delete": OperationType(rights=D, content="keys", event="delete", on_item=delete, on_range=ranges.delete),
    "query": OperationType(
        rights=R,
        content="query",
        event="get",
        on_range=ranges.query,
        data_types=(COLUMN, DOCUMENT),
        only_reads=True,
        gives_values=True,
    ),
    "take": OperationType(
        rights=R | D,
        content="query",
        event="take",
        on_range=take.take,
        data_types=(DOCUMENT,),
        gives_values=True,
        scans=False,  # The dispatcher searches for all takers at once.
        stores_own_reply=True,
    ),
}

UNKNOWN = OperationType(rights=0, content="keys", event="")
NO_SUCH_OPERATION = Failure(Error.UnknownOperation, f"the operations are {', '.join(OPERATIONS)}")


def plan(request: Request, definition: Definition, rights: Rights, tables: dict[str, Table]) -> list[Step]:
    """Makes every check that needs no data, and returns a step for each operation. `tables` is a cache."""
    for item_type in request.item_types:
        policy.check_type(item_type, definition)
    if len(request.operations) == 1:
        return [_step(0, request.operations[0], definition, rights, tables)]
    operations = with_checkpoints(request.operations)
    return [_step(index, operation, definition, rights, tables) for index, operation in enumerate(operations)]


def refuse_operation(rights: Rights, operation: Operation) -> Failure | None:
    kind = OPERATIONS.get(operation.name)
    return policy.refuse_operation(rights, operation, kind.rights) if kind else NO_SUCH_OPERATION


def _step(index: int, operation: Operation, definition: Definition, rights: Rights, tables: dict[str, Table]) -> Step:
    name, table, data_type = operation.name, operation.table, definition.data_type
    step = Step(index, operation, kind := OPERATIONS.get(name, UNKNOWN), definition)
    if data_type not in kind.data_types:
        step.failure = Failure(Error.OperationNotSupported, f"a {data_type} dataspace has no {name}")
    elif table is None and data_type == COLUMN and kind is not UNKNOWN:
        raise Refusal(Error.InvalidRequest, f'{name} needs table="..." in a column dataspace', operation.line)
    elif refused := refuse_operation(rights, operation):
        step.failure = refused
    elif table is not None and table not in definition.tables:
        step.failure = Failure(Error.NoSuchTable, f"dataspace {definition.name} has no table {table}")
    if step.failure:
        return step
    if rights.scopes:
        step.reach = policy.reach_of(rights, operation, kind.rights)
    step.needs_values = operation.has_counter or operation.has_lease_id or data_type in kind.reads_values_of
    if definition.previous_values and not kind.only_reads:
        step.needs_values = True
    if table is not None:
        step.table = tables.get(table) or tables.setdefault(table, Table(definition, table))
        step.prefix = step.table.prefix
    if operation.query:
        try:
            step.selection = Selection(definition, table, operation.query)
            if not policy.may_read_data(rights, table):
                step.selection.sources = within_range(step.selection.sources)
        except Unfit as unfit:
            step.failure = Failure(Error.SchemaViolation, str(unfit))
        except Refusal as refusal:
            raise Refusal(refusal.error, refusal.message, operation.line) from None
    if definition.listeners and kind.only_reads:
        interests = (listener.interest for listener in definition.listeners.values())
        step.overheard = tuple(
            each.prefix for each in interests if kind.event in each.operations and each.table in (None, table)
        )
    return step
