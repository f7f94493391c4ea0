"""Settles all that can be known about a request before any data is read."""

import secrets
import time

from msgspec import Struct

from ads.catalog import policy
from ads.model.dataspaces import COLUMN, DOCUMENT, ITEM_TAGS, KEY_VALUE, Definition
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Operation, Request
from ads.model.rights import Rights
from ads.operations.rows import Table
from ads.query.fields import Unfit
from ads.query.selection import Selection
from ads.runtime.offload import with_checkpoints
from ads.storage import layout

TYPES_WITH = {"query": (COLUMN, DOCUMENT), "take": (DOCUMENT,)}
FEW_OPERATIONS = 8


class Step(Struct, gc=False):
    """An operation that is ready to run, or that has already failed."""

    index: int
    operation: Operation
    tag: str
    failure: Failure | None = None
    table: Table | None = None
    prefix: bytes = layout.ENTRIES
    selection: Selection | None = None

    needs_values: bool = False
    """Whether it looks at stored values, or only at versions and expiry."""

    overheard: tuple[str, ...] = ()
    """For a read, the prefixes of the keys whose reading a listener wants to hear of."""


def plan(request: Request, definition: Definition, rights: Rights) -> list[Step]:
    for item_type in request.item_types:
        policy.check_type(item_type, definition)
    if len(request.operations) == 1:
        return [_step(0, request.operations[0], definition, rights, {})]
    tables: dict[str, Table] = {}
    operations = with_checkpoints(request.operations)
    return [_step(index, operation, definition, rights, tables) for index, operation in enumerate(operations)]


def may_take_long(request: Request) -> bool:
    """Whether planning it may."""
    operations = request.operations
    if len(operations) == 1:
        return operations[0].query is not None
    return len(operations) > FEW_OPERATIONS or any(operation.query for operation in operations)


def _step(index: int, operation: Operation, definition: Definition, rights: Rights, tables: dict[str, Table]) -> Step:
    name, table, data_type = operation.name, operation.table, definition.data_type
    step = Step(index, operation, ITEM_TAGS[data_type])
    if operation.query and data_type not in TYPES_WITH[name]:
        step.failure = Failure(Error.OperationNotSupported, f"a {data_type} dataspace has no {name}")
    elif table is None and data_type == COLUMN and name in policy.DATA_RIGHTS:
        raise Refusal(Error.InvalidRequest, f'{name} needs table="..." in a column dataspace', operation.line)
    elif refused := policy.refuse_operation(rights, operation):
        step.failure = refused
    elif table is not None and table not in definition.tables:
        step.failure = Failure(Error.NoSuchTable, f"dataspace {definition.name} has no table {table}")
    if step.failure:
        return step
    step.needs_values = name == "get" or operation.has_counter or (name == "set" and data_type != KEY_VALUE)
    if name == "delete" and data_type == DOCUMENT:
        items = (item for part in operation.parts if isinstance(part, list) for item in part)
        step.needs_values = any(item.lease_id for item in items)
    if table is not None:
        step.table = tables.get(table) or tables.setdefault(table, Table(definition, table))
        step.prefix = step.table.prefix
    if operation.query:
        try:
            step.selection = Selection(definition, table, operation.query)
        except Unfit as unfit:
            step.failure = Failure(Error.SchemaViolation, str(unfit))
        except Refusal as refusal:
            raise Refusal(refusal.error, refusal.message, operation.line) from None
    if definition.listeners and name in ("get", "query"):
        interests = (listener.interest for listener in definition.listeners.values())
        step.overheard = tuple(
            each.prefix for each in interests if "get" in each.operations and each.table in (None, table)
        )
    return step


class AutoKeys:
    """Suffixes of microseconds and this process's own random mark: unique, and in order of time."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(6)
        self._last = 0

    def complete(self, request: Request) -> None:
        for item in request.auto_keyed:
            self._last = max(self._last + 1, time.time_ns() // 1000)
            item.key += f"{self._last:014x}{self._mark}"
        request.auto_keyed = []
