"""Trims one log to its retention, keeping longer what listeners still need, up to the backlog limit."""

from collections import deque
from collections.abc import Awaitable, Callable

from msgspec import Struct

from ads.commit import layout
from ads.commit.changes import decode_date
from ads.commit.instance import READ_BYTES, Instance
from ads.execute.turns import next_turn
from ads.model.limits import Limits

STEPS = 64
"""The log is measured, and trimmed, in this many steps to the retention."""


class Step(Struct, gc=False):
    position: int
    size: int
    first_ms: int
    last_ms: int


class Retention:
    def __init__(self, instance: Instance, space: str, limits: Limits) -> None:
        self._instance = instance
        self._space = space
        self._keep_ms = round(limits.log_retention_seconds * 1000)
        self._keep_bytes = min(limits.log_retention_bytes, instance.backlog_bytes)
        self._steps: deque[Step] = deque()
        self._size = 0
        self._measured = 0

    async def measure(self, head: int) -> None:
        step_bytes = min(self._keep_bytes // STEPS, READ_BYTES)
        while self._measured < head:
            page = await self._instance.read_log(self._space, self._measured, budget=READ_BYTES // 2)
            for position, entry in page.entries:
                time_ms, last = decode_date(entry).time_ms, self._steps[-1] if self._steps else None
                if not last or last.size >= step_bytes or time_ms - last.first_ms > self._keep_ms // STEPS:
                    self._steps.append(last := Step(position, 0, time_ms, time_ms))
                last.position, last.size, last.last_ms = position, last.size + len(entry), time_ms
                self._size += len(entry)
            self._measured = page.entries[-1][0] if page.entries else head
            await next_turn()

    def is_due(self) -> bool:
        return bool(self._steps) and self._is_beyond_retention(self._steps[0], self._size)

    def _is_beyond_retention(self, step: Step, size: int) -> bool:
        return size - step.size >= self._keep_bytes or step.last_ms < layout.now_ms() - self._keep_ms

    async def trim(self, safe_to_trim: Callable[[], Awaitable[int]] | None) -> None:
        """`safe_to_trim` gives the position that the slowest listener has reached."""
        safe = await safe_to_trim() if safe_to_trim else self._measured
        while True:
            count, size = 0, self._size
            for step in self._steps:
                needed = step.position > safe and size - step.size < self._instance.backlog_bytes
                if needed or not self._is_beyond_retention(step, size) or self._size - size >= READ_BYTES:
                    break
                count, size = count + 1, size - step.size
            if not count:
                return
            await self._instance.trim_log(self._space, self._steps[count - 1].position)
            self._size = size
            for _ in range(count):
                self._steps.popleft()
