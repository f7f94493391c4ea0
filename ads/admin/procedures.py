"""Runs changes that take several commits, so that a crash between any two leaves nothing half done.

A procedure first stores a record that says it is under way, and one of its commits decides it. Before that commit
anyone may roll it back, and after it anyone may roll it forward. Its owner does so if it can. If the record stays
unchanged for `stalled_seconds`, or `decided_seconds` once it is decided, the leader of its instance does so instead.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress

from ads.automation.election import FailureDetector
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Mirror
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.runtime.tasks import best_effort
from plugdb import Conflict

ROUND_SECONDS = 0.25
HEARTBEAT_SECONDS = 0.5


class Unfinished(Refusal):
    def __init__(self, what: str, cause: Refusal) -> None:
        super().__init__(
            Error.OutcomeUnknown, f"the {what} is decided, and ADS will finish it, but for now: {cause.message}"
        )


class Procedure(ABC):
    """Each run of a procedure has a key. Rolling back or forward must be safe to repeat, on any node."""

    stalled_seconds: float = 15
    decided_seconds: float = 0
    """The leader waits `stalled_seconds` for the owner of an undecided run, and this long for that of a decided one."""
    roll_back_seconds: float = 2

    def __init__(self, catalog: Catalog, home: Mirror | None = None) -> None:
        self.catalog, self.system, self.home = catalog, catalog.system, home or catalog.system.home
        self._detector = FailureDetector()
        self._found: dict[str, int] = {}
        self._found_at = -1

    @abstractmethod
    def under_way(self) -> Mapping[str, int]:
        """Returns, by key, the stamps of the records that the leader of `home` is responsible for."""

    def is_decided(self, key: str) -> bool:
        return True

    async def roll_back(self, key: str) -> None:  # noqa: B027
        """Undoes a run, unless it turns out to be decided."""

    @abstractmethod
    async def roll_forward(self, key: str) -> None: ...

    @asynccontextmanager
    async def running(
        self, key: str, what: str, heartbeat: Callable[[], Awaitable[object]] | None = None
    ) -> AsyncIterator[None]:
        """Wraps the owner's steps up to and including the decision. `heartbeat` shows that the owner is alive."""
        beating = asyncio.create_task(_beat(heartbeat)) if heartbeat else None
        try:
            try:
                yield
            finally:
                if beating:
                    beating.cancel()
        except BaseException:
            with suppress(Conflict):
                async with best_effort(self.roll_back_seconds):
                    await self.roll_back(key)
            raise
        try:
            await self.roll_forward(key)
        except Refusal as refusal:
            raise Unfinished(what, refusal) from refusal

    async def settle(self, key: str) -> None:
        with suppress(Conflict):
            await (self.roll_forward if self.is_decided(key) else self.roll_back)(key)

    async def recover(self) -> float:
        """Settles stalled runs, as a duty of the leader. A run that an outage holds up does not hold up the others."""
        for key, still in self._detector.seconds(self.under_way()).items():
            if still >= (self.decided_seconds if self.is_decided(key) else self.stalled_seconds):
                with suppress(Refusal):
                    await self.settle(key)
        return ROUND_SECONDS

    def definitions(self, is_wanted: Callable[[Definition], bool]) -> dict[str, int]:
        if self._found_at != (changes := self.home.definitions.changes):
            self._found = {key: each.stamp for key, each in self.home.definitions.items() if is_wanted(each)}
            self._found_at = changes
        return self._found


async def _beat(heartbeat: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        with suppress(Refusal, Conflict):
            await heartbeat()
