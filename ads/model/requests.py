"""A data request."""

from typing import Any

from msgspec import Struct

from ads.model.dataspaces import Reference
from ads.model.json_values import StoredDocument


class Comparison(Struct, frozen=True):
    operator: str
    field: str
    text: str

    is_json: bool = False
    """It comes from a `match`, so its text is JSON even for a column."""

    as_datetime: bool = False


class Junction(Struct, frozen=True):
    operator: str
    """and, or, or not, which denies that all of its parts hold."""

    parts: "tuple[Comparison | Junction, ...]"


Condition = Comparison | Junction


class Aggregate(Struct, frozen=True):
    function: str
    field: str | None


class Query(Struct, frozen=True):
    where: Junction
    group_by: list[str]
    aggregates: list[Aggregate]
    wait_ms: int
    lease_ms: int
    max_attempts: int | None

    size: int
    """Its conditions, groups and aggregates, and the values in the arrays and objects that it compares with."""


Scalar = str | bytes


class Counter(Struct, frozen=True, gc=False):
    by: int
    minimum: int | None
    maximum: int | None


class Item(Struct, gc=False):
    key: str

    value: Any = None
    """An entry's text or bytes, or a document's text. For a row, a dict by column, where None removes or picks it."""

    version: int = 0
    ttl_ms: int = 0
    counter: Counter | None = None
    lease_ms: int | None = None
    lease_id: str | None = None


class Range(Struct, frozen=True, gc=False):
    element: str
    prefix: str
    after: str | None
    before: str | None
    reverse: bool
    limit: int | None

    only: list[Item]
    """If not empty, no other keys match."""

    columns: dict[str, None]


class Operation(Struct, gc=False):
    name: str
    table: str | None
    line: int | None

    parts: list[list[Item] | Range]
    """Its ranges, and the runs of single items between them."""

    has_counter: bool = False
    has_lease_id: bool = False

    query: Query | None = None
    """An operation that has a query has one part, which is a range."""

    waited_ms: int = 0
    """This is the sum of the request's waits, up to this operation's own."""


class Request(Struct, gc=False):
    dataspace: Reference
    operations: list[Operation]

    item_types: set[str]
    """The data types that its items belong to."""

    auto_keyed: list[Item]
    """Those of its items whose keys still lack their automatic suffix."""

    atomic: bool
    continue_on_failure: bool
    deadline_ms: int | None
    idempotency: "Idempotency | None"

    unchecked: list[tuple[Item, int | None]]
    """The documents whose JSON was too costly to check while reading, with their lines."""

    query_size: int = 0
    """This is the sum of its queries' sizes."""

    wait_ms: int = 0
    has_ranges: bool = False


class Idempotency(Struct, frozen=True, gc=False):
    key: bytes
    body_digest: bytes


def size_of(value: Scalar | dict[str, Scalar | None] | StoredDocument | None) -> int:
    """The bytes that count towards the value limits."""
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode())
    if isinstance(value, dict):
        try:
            return size_of("".join(value.values()))  # type: ignore[arg-type]
        except TypeError:  # Not all of it is text.
            return sum(map(size_of, value.values()))
    if isinstance(value, list):
        return size_of(value[0])
    return len(value) if value else 0
