"""Defines a parsed data request."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ads.model.counters import Counter
from ads.model.dataspaces import Reference
from ads.model.json_values import StoredDocument


class Comparison(Struct, frozen=True):
    operator: str
    field: str
    text: str

    is_json: bool = False
    """If true, the comparison comes from a `match`, so its text is JSON even for a column."""

    as_datetime: bool = False


class Junction(Struct, frozen=True):
    operator: str
    """The operator is "and", "or" or "not". "not" negates the conjunction of its parts."""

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
    """The size counts conditions, groups, aggregates, and the values in the arrays and objects that are compared."""


Scalar = str | bytes


NO_VERSION = -1
"""A `get` with this as its version is a condition that the item be absent."""


class Item(Struct, gc=False):
    key: str

    value: Any = None
    """An entry has text or bytes, and a document text. A row has a dict, in which None removes or picks a column."""

    version: int = 0

    ttl_ms: int | None = None
    """0 means that the item never expires, and None that the request does not say."""

    counters: dict[str, Counter] | None = None
    """They are keyed by column or field. An entry's one counter has the empty name."""

    lease_ms: int | None = None
    lease_id: str | None = None

    replaces: bool = False
    """If true, a `set` of a document holds its whole text instead of a merge patch."""

    is_auto_keyed: bool = False


class Range(Struct, frozen=True, gc=False):
    element: str
    prefix: str
    after: str | None
    before: str | None
    reverse: bool
    limit: int | None

    only: list[Item]
    """If this is not empty, no other keys match."""

    columns: dict[str, None]
    keys_only: bool = False


class Operation(Struct, gc=False):
    name: str
    table: str | None
    line: int | None

    parts: list[list[Item] | Range]
    """The parts are the operation's ranges, and the runs of single items between them."""

    has_counter: bool = False
    has_lease_id: bool = False

    query: Query | None = None
    """An operation that has a query has one part, which is a range."""

    waited_ms: int = 0
    """This is the sum of the request's waits, up to and including this operation's."""


class Origin(Struct, frozen=True, array_like=True, gc=False):
    """Holds what a request says about its cause. Its events carry it, and so the change log stores it."""

    conversation_id: str | None
    actor: str | None
    transaction_id: str | None = None

    @property
    def size(self) -> int:
        return size_of(self.conversation_id) + size_of(self.actor) + size_of(self.transaction_id)


class Request(Struct, gc=False):
    dataspace: Reference
    operations: list[Operation]

    item_types: set[str]

    auto_keyed: list[Item]
    """The keys of these items still lack their automatic suffix."""

    atomic: bool
    continue_on_failure: bool
    deadline_ms: int | None
    idempotency: "Idempotency | None"

    unchecked: list[tuple[Item, int | None]]
    """These documents, each with its line number, were too costly to check while the request was parsed."""

    origin: Origin | None = None
    query_size: int = 0

    wait_ms: int = 0
    has_ranges: bool = False

    parts: "Sequence[Request]" = ()
    """An ADS-transaction has these. It is then an atomic request with all their operations, under the first's name."""


class Idempotency(Struct, frozen=True, gc=False):
    key: bytes
    body_digest: bytes


def size_of(value: Scalar | dict[str, Scalar | None] | StoredDocument | None) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode())
    if isinstance(value, dict):
        try:
            return size_of("".join(value.values()))  # type: ignore[arg-type]
        except TypeError:  # Some columns are bytes or None.
            return sum(map(size_of, value.values()))
    if isinstance(value, list):
        return size_of(value[0])
    return len(value) if value else 0
