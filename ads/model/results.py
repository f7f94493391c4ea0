"""The results that make up a data request's reply."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from ads.model.errors import Failure
from ads.model.requests import Group, Query, Range


class Outcome(Struct, gc=False):
    """What became of one item."""

    key: str
    version: int = 0
    value: Any = None
    expires: int = 0
    failure: Failure | None = None

    lease_id: str | None = None
    """Only the taker is told it."""


class OperationResult(Struct, array_like=True, gc=False):
    name: str
    table: str | None

    chunks: list[bytes]
    """Its items, already rendered."""

    failed_items: int = 0
    failure: Failure | None = None

    examined: int | None = None
    """This and `more` are a query's."""

    more: bool = False


class Renderer(Protocol):
    """The engine renders as it goes, so that it knows the reply's true size before it commits."""

    def render_items(self, outcomes: Sequence[Outcome], tag: str, *, written: bool) -> bytes: ...

    def render_group(self, query: Query, group: Group) -> bytes: ...

    def render_range(
        self, span: Range, chunks: list[bytes], *, more: bool = False, count: int | None = None
    ) -> list[bytes]: ...

    def render_failed_range(self, span: Range, failure: Failure, count: int | None = None) -> bytes: ...


# Two of the reasons for which a post fails. Both may be cured by a smaller batch.
TOO_LARGE = "the endpoint answered 413"
BROKE_OFF = "the endpoint closed the connection without an answer"


class EventGroup(Struct, gc=False):
    """Items that one operation changed."""

    operation: str
    tag: str
    table: str | None
    service: str | None
    time_ms: int
    outcomes: list[Outcome]


class EventRenderer(Protocol):
    def render_groups(self, groups: Sequence[EventGroup]) -> bytes: ...

    def render_event(self, attributes: dict[str, str | None], content: bytes) -> bytes: ...

    def render_gap(self) -> bytes: ...
