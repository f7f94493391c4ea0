"""The one place that commits, retries after a conflict, and settles a commit whose reply was lost."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ads.model.errors import Error, Refusal
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.receipts import CommitReceipt
from plugdb import Commit, Conflict, Record

T = TypeVar("T")

CONTENTION_SECONDS = 30
SETTLE_PAUSE_SECONDS = 0.05
MARK_LIFE_MS = 24 * 3_600_000


def fresh_stamp() -> int:
    return random.getrandbits(62) + 1


def stamp_of(record: Record | None) -> int:
    return record.stamp if record else 0


class Writer:
    """Commits to one space, one commit at a time.

    Each commit checks this writer's mark and gives it a higher stamp. When a reply is lost, moving the mark
    fences the commit out for good, and a mark that has already moved shows whether it landed. A mark that
    has moved down shows that the store has gone back in time.
    """

    def __init__(self, instance: Instance, space: str) -> None:
        self.instance = instance
        self.space = space
        self._key = layout.WRITERS + secrets.token_hex(8).encode()
        self._stamp: int | None = 0
        self._marks_made = 0
        self._receipt: CommitReceipt | None = None
        self._turn = asyncio.Lock()

    async def commit(
        self, checks: dict[bytes, int], writes: dict[bytes, Record | None], log: bytes | None = None
    ) -> None:
        """Raises Conflict if it did not land and should be worked out afresh. Takes over both dicts."""
        if not writes and log is None:
            return await self.instance.commit(self.space, Commit(checks, writes))
        async with self._turn:
            before = await self._read_mark() if self._stamp is None else self._stamp
            mark = self._new_mark()
            checks[self._key], writes[self._key] = before, mark
            self._stamp = None
            try:
                await self.instance.commit(self.space, Commit(checks, writes, log))
            except Conflict:
                # A driver that sent the commit twice would make it conflict with itself.
                if (stamp := await self._read_mark()) != mark.stamp:
                    self._stamp = stamp
                    raise
                await self._settle(before, mark)
            except Refusal as refusal:
                if refusal.error is not Error.OutcomeUnknown:
                    raise
                await self._settle(before, mark)
            else:
                self._note(mark)
            return None

    async def _settle(self, before: int, after: Record) -> None:
        """Returns if the commit landed, and raises Conflict if it never will.

        Either verdict needs a write that succeeds. A read is not enough, because a replicated backend can
        show a commit that its replicas do not have yet, and that a failover would take back.
        """
        has_landed = {before: False, after.stamp: True}
        stamp = before
        with suppress(TimeoutError):
            async with asyncio.timeout(self.instance.timeout):
                while stamp in has_landed:
                    fence = self._new_mark()
                    has_landed[fence.stamp] = has_landed[stamp]
                    try:
                        if not await self._move_mark(stamp, fence):
                            stamp = await self._read_mark()
                        elif has_landed[stamp := fence.stamp]:
                            return
                        elif await self._would_still_show(after):
                            raise Conflict
                        else:
                            break
                    except Refusal:
                        await asyncio.sleep(SETTLE_PAUSE_SECONDS)
        raise self.instance.in_doubt()

    async def _move_mark(self, stamp: int, mark: Record) -> bool:
        self._stamp = None
        try:
            await self.instance.commit(self.space, Commit({self._key: stamp}, {self._key: mark}))
        except Conflict:
            return False
        self._note(mark)
        return True

    async def _would_still_show(self, mark: Record) -> bool:
        """A mark goes when it expires, and with its space. That loses its guard before anything else."""
        is_whole = self.space == layout.CATALOG or (await self.instance.stamps(self.space, layout.GUARD))[layout.GUARD]
        return bool(is_whole) and layout.now_ms() < mark.expires

    async def _read_mark(self) -> int:
        stamp = (await self.instance.stamps(self.space, self._key))[self._key]
        if self._receipt and stamp < self._receipt.stamp:
            await self.instance.doubt(self._receipt)
            self._receipt = None
        return stamp

    def _note(self, mark: Record) -> None:
        self._stamp = mark.stamp
        self._receipt = self.instance.evidence.note_commit(self.space, self._key, mark.stamp, mark.expires)

    def _new_mark(self) -> Record:
        self._marks_made += 1
        return Record(self._marks_made, layout.now_ms() + MARK_LIFE_MS)


def too_contended() -> Refusal:
    return Refusal(Error.Unavailable, "other nodes keep changing the same records; it is safe to retry")


async def back_off(conflicts: int) -> None:
    """The first retry is immediate: the winner has just finished, so now is the best moment."""
    await asyncio.sleep(random.uniform(0, 0.002 * min(conflicts - 1, 10)))


async def until_committed(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat a read-then-commit for as long as it conflicts."""
    give_up = time.monotonic() + CONTENTION_SECONDS
    conflicts = 0
    while time.monotonic() < give_up:
        try:
            return await attempt()
        except Conflict:
            conflicts += 1
            await back_off(conflicts)
    raise too_contended()
