"""Measures one log and trims it to its retention, keeping longer what listeners still need, up to a limit."""

import time
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import starmap

from msgspec import Struct

from ads.commit import layout
from ads.commit.changes import decode_date
from ads.commit.instance import READ_BYTES, Instance
from ads.model.limits import KIB
from ads.pacing import paced

STEPS = 64
"""A log is measured, and trimmed, in about this many steps to the retention."""
SMALLEST_STEP_BYTES = 4 * KIB
ENTRY_OVERHEAD = 32
"""What a backend adds to each entry, roughly."""


class Step(Struct, gc=False):
    """Entries up to a position. Its times are on the monotonic clock, which a step of the system's does not move."""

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
        """The position up to which `size` counts."""
        self._measured_at = float("-inf")
        """No later entry is older than this."""

    async def measure(self) -> bool:
        """Reads one page further. Returns True if there is more."""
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
        written_at, size = time.monotonic(), len(entry) + ENTRY_OVERHEAD
        if self._space != layout.CATALOG:  # The catalogue's entries carry no time.
            age = max(0, layout.now_ms() - decode_date(entry).time_ms) / 1000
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
        """When there is something to trim, if no listener needs it."""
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
