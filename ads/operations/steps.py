"""Defines what the executor needs to know to run an operation."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec import Struct

from ads.catalog.policy import Reach
from ads.model.dataspaces import DATA_TYPES, Definition
from ads.model.errors import Failure
from ads.model.requests import Item, Operation, Range
from ads.model.results import Outcome
from ads.operations.rows import Table
from ads.query.selection import Selection
from ads.storage import layout
from ads.storage.transactions import Transaction
from plugdb import Record


class OperationType(Struct, frozen=True, kw_only=True):
    rights: int
    """The caller needs all of these in its data-crud."""

    content: Literal["keys", "values", "query"]
    """The operation's element holds items that have only keys, items with values, or a query."""

    event: Literal["add", "put", "set", "delete", "take", "get", ""]
    """Listeners hear of the operation as this event. "get" changes nothing, and the empty name is never logged."""

    on_item: "Callable[[Transaction, Step, Item, bytes, Record | None], Outcome] | None" = None
    """This gets an item, its stored key and its record, once the item's version and lease have been checked.

    The record has its value only if `reads_values_of` names the dataspace's type.
    """

    on_range: "Callable[[Any, Step, Range], Awaitable[None]] | None" = None
    """This gets the Execution and a range or a query, and adds the result to the Execution."""

    data_types: tuple[str, ...] = DATA_TYPES
    """In a dataspace of any other type the operation is refused."""

    reads_values_of: tuple[str, ...] = ()
    creates: bool = False
    """If true, `on_item` is also called for an absent item, with None for its record."""

    only_reads: bool = False
    """If true, the operation runs in the commit queue for reads, and so waits for no commit."""

    gives_values: bool = False
    """If true, its outcomes carry values, which must fit in the reply. If false, they report success and a version."""

    scans: bool = True
    """If true, the operation's ranges count as scans in the admission queue."""

    stores_own_reply: bool = False
    """If true, `on_range` handles the Idempotency-Key, so the operation may have one if it is alone in its request."""


class Step(Struct, gc=False):
    """Holds an operation of a request that is ready to run, or that has already failed."""

    index: int
    operation: Operation
    type: OperationType
    definition: Definition
    failure: Failure | None = None
    table: Table | None = None
    prefix: bytes = layout.ENTRIES
    selection: Selection | None = None
    needs_values: bool = False

    reach: Reach | None = None
    """If this is set, the caller's rights are narrow, and each item and range must be checked against it."""

    overheard: tuple[str, ...] = ()
    """Listeners want to hear when a key with one of these prefixes is read."""
