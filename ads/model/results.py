"""Defines the results of data requests, and the events for listeners and watchers. The protocol layer renders them."""

from typing import Any

from msgspec import Struct

from ads.model.errors import Error, Failure
from ads.model.requests import Origin


class Outcome(Struct, array_like=True, omit_defaults=True, gc=False):
    key: str
    version: int = 0
    value: Any = None
    expires: int = 0
    failure: Failure | None = None

    lease_id: str | None = None
    """Only the taker is told the id of its lease."""


class RangeResult(Struct, tag=True, gc=False):
    element: str
    prefix: str
    pages: list[list[Outcome]] = []
    more: bool = False
    deleted: int | None = None
    failure: Failure | None = None


Figure = tuple[str, str | None, Any]
"""A figure is "by" or an aggregate function, its field, and its value as text or bytes, or None if it has none."""


class Groups(Struct, tag=True, gc=False):
    figures: list[list[Figure]]


Part = list[Outcome] | RangeResult | Groups | bytes
"""A part is bytes only in a reply that store format 1 kept under an Idempotency-Key, which was already rendered."""


class OperationResult(Struct, array_like=True, omit_defaults=True, gc=False):
    """Results are stored under Idempotency-Keys, so a new field must come last and have a default."""

    name: str
    table: str | None
    parts: list[Part]
    failed_items: int = 0
    failure: Failure | None = None

    examined: int | None = None
    """Only a query sets `examined` and `more`."""

    more: bool = False

    reports_success: bool = False
    """If true, the outcomes report success instead of the items' values."""


def errors_in(results: list[OperationResult]) -> set[Error]:
    """Returns the errors on the operations and items, apart from NotExecuted, which only follows from another."""
    failures = [result.failure for result in results]
    for part in (part for result in results if result.failed_items for part in result.parts):
        if isinstance(part, RangeResult):
            failures += [part.failure, *(each.failure for page in part.pages for each in page)]
        elif isinstance(part, list):
            failures += [each.failure for each in part]
    return {failure.error for failure in failures if failure} - {Error.NotExecuted}


class EventGroup(Struct, gc=False):
    operation: str
    table: str | None
    service: str | None
    origin: Origin | None
    time_ms: int
    outcomes: list[Outcome]

    previous: list[Outcome | None]
    """This has what each outcome replaced or removed. One without a value was damaged, or too large to be logged."""
