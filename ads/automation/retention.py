"""Measures one log and trims it to its retention, keeping longer what listeners still need, up to a limit."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from itertools import starmap
from typing import TypeVar

from msgspec import Struct

from ads.model.limits import KIB, MIB
from ads.runtime.pacing import paced
from ads.storage import layout
from ads.storage.instance import READ_BYTES, Instance
from ads.storage.layout import decode_entry_time

STEPS = 64
SMALLEST_STEP_BYTES = 4 * KIB
ENTRY_OVERHEAD_BYTES = 32


class Step(Struct, gc=False):
    """Covers the entries up to a position. Its times are monotonic, so a step of the system clock has no effect."""

    position: int
    size: int
    first_at: float
    last_at: float


class Retention:
    def __init__(self, instance: Instance, space: str, keep_seconds: float, keep_bytes: int) -> None:
        self._instance = instance
        self._space = space
        self._keep_seconds = keep_seconds
        self._keep_bytes = min(keep_bytes, instance.backlog_bytes)
        self._steps: deque[Step] = deque()
        self.size = 0
        self.measured = 0
        self._measured_at = float("-inf")
        """Every entry after `measured` was written after this time."""

    async def measure(self) -> bool:
        """Reads one more page of the log, and returns True if further pages follow."""
        began = time.monotonic()
        page = await self._instance.read_log(self._space, self.measured, budget=READ_BYTES // 2)
        if page.head < self.measured:  # The backend has gone back in time.
            self._steps, self.size, self.measured = deque(), 0, 0
            return True
        await paced(self._space, starmap(self._add, page.entries))
        self.measured = page.entries[-1][0] if page.entries else page.head
        if self.measured >= page.head:
            self._measured_at = began
        return self.measured < page.head

    def _add(self, position: int, entry: bytes) -> None:
        written_at, size = time.monotonic(), len(entry) + ENTRY_OVERHEAD_BYTES
        if self._space != layout.CATALOG:  # The catalogue's entries carry no time.
            age = max(0, layout.now_ms() - decode_entry_time(entry).time_ms) / 1000
            written_at = max(written_at - age, self._measured_at)
        if not self._steps or self._is_closed(self._steps[-1], written_at):
            self._steps.append(Step(position, 0, written_at, written_at))
        last = self._steps[-1]
        last.position, last.size, last.last_at = position, last.size + size, written_at
        self.size += size

    def _is_closed(self, step: Step, now: float) -> bool:
        if step.size >= min(self._keep_bytes // STEPS, max(self.size // 16, SMALLEST_STEP_BYTES), READ_BYTES):
            return True
        return now - step.first_at > self._keep_seconds / STEPS and len(self._steps) < 4 * STEPS

    @property
    def due_at(self) -> float:
        return self._due_at(self._steps[0], self.size) if self._steps else float("inf")

    def _due_at(self, step: Step, size: int) -> float:
        return 0 if size - step.size >= self._keep_bytes else step.last_at + self._keep_seconds

    async def trim(self, safe_to_trim: Callable[[], Awaitable[int]] | None, most_bytes: float) -> None:
        """`safe_to_trim` gives the position that the slowest listener has reached. `most_bytes` overrules it."""
        if self.size <= most_bytes and self.due_at > time.monotonic():
            return
        safe = await safe_to_trim() if safe_to_trim else self.measured
        while True:
            count, size, now = 0, self.size, time.monotonic()
            for step in self._steps:
                is_needed = step.position > safe and size - step.size < self._instance.backlog_bytes
                is_kept = size <= most_bytes and (is_needed or self._due_at(step, size) > now)
                if is_kept or self.size - size >= READ_BYTES:
                    break
                count, size = count + 1, size - step.size
            if not count:
                return
            await self._instance.trim_log(self._space, self._steps[count - 1].position)
            self.size = size
            for _ in range(count):
                self._steps.popleft()


log = logging.getLogger(__name__)
K = TypeVar("K")

LEAST_BYTES = MIB
"""Even a full store keeps this much log, so that consumers that keep up lose nothing."""
FULL_AFTER_REFUSAL_SECONDS = 1
COMPLAIN_EVERY_SECONDS = 60


class LogBudget:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.bytes = instance.total_log_bytes
        self.is_full = False
        self._quiet_until = 0.0

    @property
    def was_refused(self) -> bool:
        return 0 < self._instance.full_at > time.monotonic() - FULL_AFTER_REFUSAL_SECONDS

    async def update(self, log_bytes: int) -> None:
        """The logs get at most half of the room that everything else leaves in the store."""
        instance, free = self._instance, await self._instance.free_bytes()
        if free is None and self.was_refused:
            free = 0
        self.is_full = free is not None and (free <= 0 or self.was_refused)
        self.bytes = instance.total_log_bytes
        if free is not None:
            self.bytes = min(self.bytes, max((free + log_bytes) // 2, LEAST_BYTES))

    def shares(self, sizes: Mapping[str, int], owners: Mapping[str, str]) -> dict[str, int]:
        """Returns, by space, the size to which a log must shrink. One owner's dataspaces divide a single share."""
        by_owner: dict[str, dict[str, int]] = defaultdict(dict)
        for space, size in sizes.items():
            by_owner[owners.get(space, space)][space] = size
        totals = {owner: sum(spaces.values()) for owner, spaces in by_owner.items()}
        # Going a tenth below the budget avoids working this out again after every write.
        cuts = level(totals, self.bytes * 9 // 10)
        self._complain()
        return {space: size for owner, share in cuts.items() for space, size in level(by_owner[owner], share).items()}

    def _complain(self) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + COMPLAIN_EVERY_SECONDS
            cause = "total-log-bytes" if self.bytes == self._instance.total_log_bytes else "the room that is left"
            message = "database instance %s: the largest change logs are cut short, to fit %s (%d bytes)"
            log.warning(message, self._instance.id, cause, self.bytes, extra={"fields": {"backend": self._instance.id}})


def level(sizes: Mapping[K, int], total: int) -> dict[K, int]:
    """Cuts the largest sizes to one level, so that all fit the total. Returns only those that it cuts."""
    ascending = sorted(sizes, key=sizes.__getitem__)
    for at, key in enumerate(ascending):
        if sizes[key] > (share := total // (len(ascending) - at)):
            return dict.fromkeys(ascending[at:], share)
        total -= sizes[key]
    return {}
