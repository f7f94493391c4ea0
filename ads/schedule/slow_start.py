"""Spreads out a crowd of waiting requests that arrives at one moment, such as a fleet of workers that starts up.

Only growth is slowed. A service whose waiting requests come and go in steady numbers is never held back.
"""

import asyncio
from time import monotonic

from msgspec import Struct

FREE_REQUESTS = 8
SECONDS_PER_REQUEST = 0.001
PAUSE_SECONDS = 0.2
"""Lets the server accept the rest of the crowd first, since other callers' new connections queue behind it."""
WINDOW_SECONDS = 10


class _Crowd(Struct):
    open: int = 0

    peak: int = 0
    """The most that were open in this window."""

    allowed: int = FREE_REQUESTS
    """So many may be open without a pause. It is a little above the last window's peak."""

    window_end: float = 0
    due: float = 0


class SlowStart:
    def __init__(self) -> None:
        self._crowds: dict[str, _Crowd] = {}

    async def enter(self, service: str) -> None:
        """Call `leave` afterwards, even if this is cancelled."""
        crowd, now = self._crowds.get(service) or self._crowds.setdefault(service, _Crowd()), monotonic()
        if now > crowd.window_end:
            recent = crowd.peak if now < crowd.window_end + WINDOW_SECONDS else crowd.open
            crowd.peak, crowd.allowed, crowd.window_end = crowd.open, recent + FREE_REQUESTS, now + WINDOW_SECONDS
        crowd.open += 1
        crowd.peak = max(crowd.peak, crowd.open)
        if crowd.open > crowd.allowed:
            crowd.allowed, crowd.due = crowd.open, max(crowd.due + SECONDS_PER_REQUEST, now + PAUSE_SECONDS)
            await asyncio.sleep(crowd.due - now)

    def leave(self, service: str) -> None:
        self._crowds[service].open -= 1
