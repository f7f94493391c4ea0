"""Tells an instance's leader which dataspaces have been written to, at a cost that does not grow with the idle ones.

The leader sees its own commits at once. For those of other processes it polls the heads of the logs, a fixed number
in each round. Where that takes more than one round, the other processes also announce what they have written to,
in a log of their own. An announcement is only a hint: if it is lost, the polling finds the write later.
"""

from collections import deque
from collections.abc import Collection
from contextlib import suppress

import msgspec

from ads.catalog.mirror import Mirror
from ads.model.errors import Refusal
from plugdb import MAX_KEYS, Commit, pack

SPACE = "activity"
POLLED_PER_ROUND = 64
ANNOUNCE_SECONDS = 0.2
TRIM_ENTRIES = 100

decode_spaces = msgspec.msgpack.Decoder(list[str]).decode


async def announce(home: Mirror, written: set[str]) -> None:
    if len(home.definitions) < POLLED_PER_ROUND:
        written.clear()
    while spaces := [written.pop() for _ in range(min(len(written), MAX_KEYS))]:
        with suppress(Refusal):
            await home.instance.commit(SPACE, Commit({}, {}, pack(spaces)))


class Activity:
    def __init__(self, home: Mirror) -> None:
        self._instance = home.instance
        self._unpolled: deque[str] = deque()
        self._position = self._untrimmed = 0

    async def poll(self, spaces: Collection[str]) -> tuple[dict[str, int], set[str]]:
        """Returns the heads of the next few logs, and the spaces that have been announced since the last call."""
        self._unpolled = self._unpolled or deque(spaces)
        some = [self._unpolled.popleft() for _ in range(min(len(self._unpolled), POLLED_PER_ROUND))]
        heads = await self._instance.log_heads([SPACE, *some])
        return heads, await self._read_announced() if heads.pop(SPACE) != self._position else set()

    async def _read_announced(self) -> set[str]:
        page = await self._instance.read_log(SPACE, self._position)
        self._position = page.entries[-1][0] if page.entries else page.head
        self._untrimmed += len(page.entries)
        if self._untrimmed >= TRIM_ENTRIES:
            await self._instance.trim_log(SPACE, self._position)
            self._untrimmed = 0
        return {space for _, entry in page.entries for space in decode_spaces(entry)}
