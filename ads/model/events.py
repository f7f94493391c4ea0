"""What listeners and watchers are told."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from ads.model.results import Outcome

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
