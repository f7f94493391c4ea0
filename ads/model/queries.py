"""What a `query` or a `take` asks for."""

from msgspec import Struct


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


class Group(Struct, gc=False):
    """As text, in the order of the query's fields and aggregates. None stands for no value."""

    by: list[str | bytes | None]
    results: list[str | None]
