"""Wakes the readers of the logs a few at a time, so that thousands of them never run in one pass of the loop."""

import asyncio
from collections.abc import Iterable
from itertools import islice

AT_ONCE = 32

Waiter = asyncio.Future[int]


class Wakeups:
    def __init__(self) -> None:
        self._due: dict[str, dict[Waiter, int]] = {}
        """By space, the waiters and the place that each is to be given."""
        self._is_running = False

    def add(self, space: str, waiters: Iterable[Waiter], place: int) -> None:
        due = self._due.setdefault(space, {})
        for waiter in waiters:
            due.setdefault(waiter, place)
        if not self._is_running:
            self._wake_some()

    def _wake_some(self) -> None:
        """The spaces take turns."""
        room = AT_ONCE
        while self._due and room > 0:
            due = self._due.pop(space := next(iter(self._due)))
            for waiter in list(islice(due, room)):
                place, room = due.pop(waiter), room - 1
                if not waiter.done():
                    waiter.set_result(place)
            if due:
                self._due[space] = due
        self._is_running = room < AT_ONCE
        if self._is_running:
            asyncio.get_running_loop().call_soon(self._wake_some)
