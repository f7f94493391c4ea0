"""Lists the operations, and plans a request with them. An operation that is not listed is refused.

To add an operation, give it an entry here and an element in `xsd/request.xsd` and `xsd/response.xsd`.
"""

from ads.catalog import policy
from ads.model.dataspaces import COLUMN, DATA_TYPES, DOCUMENT, Definition
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Operation, Request
from ads.model.rights import C, D, R, Rights, U
from ads.operations import items, ranges, take
from ads.operations.rows import Table
from ads.operations.steps import OperationType, Step
from ads.query.fields import Unfit
from ads.query.selection import Selection
from ads.runtime.offload import with_checkpoints

OPERATIONS = {
    "add": OperationType(rights=C, content="values", event="add", on_item=items.add, creates=True),
    "put": OperationType(rights=C | U, content="values", event="put", on_item=items.write, creates=True),
    "set": OperationType(
        rights=U, content="values", event="set", on_item=items.update, reads_values_of=(COLUMN, DOCUMENT)
    ),
    "get": OperationType(
        rights=R,
        content="keys",
        event="get",
        on_item=items.get,
        on_range=ranges.read,
        reads_values_of=DATA_TYPES,
        only_reads=True,
        gives_values=True,
    ),
    "delete": OperationType(rights=D, content="keys", event="delete", on_item=items.delete, on_range=ranges.delete),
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


def plan(request: Request, definition: Definition, rights: Rights) -> list[Step]:
    """Makes every check that needs no data, and returns a step for each operation."""
    for item_type in request.item_types:
        policy.check_type(item_type, definition)
    if len(request.operations) == 1:
        return [_step(0, request.operations[0], definition, rights, {})]
    tables: dict[str, Table] = {}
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
    step.needs_values = operation.has_counter or operation.has_lease_id or data_type in kind.reads_values_of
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
    if definition.listeners and kind.only_reads:
        interests = (listener.interest for listener in definition.listeners.values())
        step.overheard = tuple(
            each.prefix for each in interests if kind.event in each.operations and each.table in (None, table)
        )
    return step
