"""Settles all that can be known about a request before any data is read."""

import secrets
import time

from msgspec import Struct

from ads.access import policy
from ads.engine.tables import Table
from ads.model.dataspaces import COLUMN, Definition
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Operation, Request
from ads.model.rights import Rights
from ads.storage import layout

RUNNABLE = frozenset(("add", "put", "set", "get", "delete"))


class Step(Struct, gc=False):
    """An operation that is ready to run, or that has already failed."""

    index: int
    operation: Operation
    failure: Failure | None = None
    table: Table | None = None
    prefix: bytes = layout.ENTRIES

    needs_values: bool = False
    """Whether it looks at stored values, or only at versions and expiry."""

    overheard: tuple[str, ...] = ()
    """For a `get`, the prefixes of the keys whose reading a listener wants to hear of."""


def plan(request: Request, definition: Definition, rights: Rights) -> list[Step]:
    for item_type in request.item_types:
        policy.check_type(item_type, definition)
    return [_step(index, operation, definition, rights) for index, operation in enumerate(request.operations)]


def _step(index: int, operation: Operation, definition: Definition, rights: Rights) -> Step:
    name, table = operation.name, operation.table
    if name not in RUNNABLE and name in policy.DATA_RIGHTS:
        message = f"a {definition.data_type} dataspace has no {name}"
        return Step(index, operation, Failure(Error.OperationNotSupported, message))
    if table is None and definition.data_type == COLUMN and name in RUNNABLE:
        raise Refusal(Error.InvalidRequest, f'{name} needs table="..." in a column dataspace', operation.line)
    if refused := policy.refuse_operation(rights, operation):
        return Step(index, operation, refused)
    if table is None:
        step = Step(index, operation, needs_values=name == "get" or operation.has_counter)
    elif table in definition.tables:
        columns = Table(definition, table)
        step = Step(index, operation, None, columns, columns.prefix, needs_values=name in ("get", "set"))
    else:
        message = f"dataspace {definition.name} has no table {table}"
        return Step(index, operation, Failure(Error.NoSuchTable, message))
    if definition.listeners and name == "get":
        interests = (listener.interest for listener in definition.listeners.values())
        step.overheard = tuple(
            each.prefix for each in interests if name in each.operations and each.table in (None, table)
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
