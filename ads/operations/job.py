"""The unit of work that a lane batches."""

import asyncio
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from ads.model.dataspaces import DOCUMENT, Definition
from ads.model.errors import Error, Refusal
from ads.model.requests import Visit
from ads.operations.ledger import Ledger
from ads.operations.overlay import Overlay

T = TypeVar("T")


class Outdated(Refusal):
    """The job was planned under a definition that no longer stands."""

    def __init__(self) -> None:
        super().__init__(Error.Unavailable, "the dataspace is being changed; it is safe to retry")


class NoRoom(Exception):
    """The job must wait for the next batch."""


class Job(ABC, Generic[T]):
    """Work on keys that are known beforehand. It may run more than once, so it changes only its overlay."""

    done: asyncio.Future[T]
    """Set by its lane."""

    give_up = 0.0
    """Set when it begins to lose conflicts."""

    whole_bytes = 0
    """If it cannot run in parts: how much it may read."""

    visit: Visit | None = None
    """Given where a request holds its place in the scheduler while it waits for the job."""

    def __init__(self, service: str, definition: Definition, deadline: float | None, ledger: Ledger | None) -> None:
        self.service = service
        self.generation = definition.generation
        self.version_floor = definition.version_floor
        self.deadline = deadline
        self.ledger = ledger
        self.may_be_costly = definition.data_type == DOCUMENT
        self.value_keys: list[bytes] = []
        self.stamp_keys: list[bytes] = []
        """Keys whose values it does not need."""
        self.new_keys: list[bytes] = []
        """Those of its keys that it may create."""
        self.written_keys: list[bytes] = []
        """Those of its keys that it may change. Needed only with a ledger."""

    @abstractmethod
    def run(self, overlay: Overlay, room: int, first: bool) -> T:
        """Raise NoRoom rather than pass `room` in weight or use a key that was not read, unless it is `first`."""

    def count_keys(self) -> int:
        return len(self.value_keys) + len(self.stamp_keys)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)
