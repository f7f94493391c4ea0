"""Commits, retries after a conflict, and settles a commit whose reply was lost."""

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
TOKEN_LIFE_MS = 24 * 3_600_000


def fresh_stamp() -> int:
    return random.getrandbits(62) + 1


def stamp_of(record: Record | None) -> int:
    return record.stamp if record else 0


class Writer:
    """Commits to one space, one commit at a time.

    Each commit checks this writer's token and gives it a higher stamp. When a reply is lost, moving the token
    fences the commit out for good, and a token that has already moved shows whether it landed. A token that
    has moved down shows that the store has gone back in time.
    """

    def __init__(self, instance: Instance, space: str) -> None:
        self.instance = instance
        self.space = space
        self._key = layout.WRITERS + secrets.token_hex(8).encode()
        self._stamp: int | None = 0
        self.tokens_made = 0
        self._receipt: CommitReceipt | None = None
        self._lock = asyncio.Lock()

    async def commit(
        self,
        checks: dict[bytes, int],
        writes: dict[bytes, Record | None],
        log: bytes | None = None,
        *,
        adds_data: bool | None = None,
    ) -> None:
        """Raises Conflict if the commit did not land and must be computed again. It may modify both dicts."""
        if not writes and log is None:
            return await self.instance.commit(self.space, Commit(checks, writes))
        async with self._lock:
            before = await self._read_token() if self._stamp is None else self._stamp
            token = self._new_token()
            checks[self._key], writes[self._key] = before, token
            self._stamp = None
            try:
                await self.instance.commit(self.space, Commit(checks, writes, log), adds_data)
            except Conflict:
                # A driver that sent the commit twice would make it conflict with itself.
                with suppress(Refusal):
                    if (stamp := await self._read_token()) != token.stamp:
                        self._stamp = stamp
                        raise
                await self._settle(before, token)
            except Refusal as refusal:
                if refusal.error is not Error.OutcomeUnknown:
                    raise
                await self._settle(before, token)
            else:
                self._note(token)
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
                    fence = self._new_token()
                    has_landed[fence.stamp] = has_landed[stamp]
                    try:
                        if not await self._move_token(stamp, fence):
                            stamp = await self._read_token()
                        elif has_landed[stamp := fence.stamp]:
                            return
                        elif await self._would_still_show(after):
                            raise Conflict
                        else:
                            break
                    except Refusal:
                        await asyncio.sleep(SETTLE_PAUSE_SECONDS)
        raise self.instance.in_doubt()

    async def _move_token(self, stamp: int, token: Record) -> bool:
        self._stamp = None
        try:
            await self.instance.commit(self.space, Commit({self._key: stamp}, {self._key: token}))
        except Conflict:
            return False
        self._note(token)
        return True

    async def _would_still_show(self, token: Record) -> bool:
        """Says whether the token would still exist. It expires, or goes with its space, which loses its epoch first."""
        is_whole = self.space == layout.CATALOG or (await self.instance.stamps(self.space, layout.EPOCH))[layout.EPOCH]
        return bool(is_whole) and layout.now_ms() < token.expires

    async def _read_token(self) -> int:
        stamp = (await self.instance.stamps(self.space, self._key))[self._key]
        if self._receipt and stamp < self._receipt.stamp:
            await self.instance.doubt(self._receipt)
            self._receipt = None
        return stamp

    def _note(self, token: Record) -> None:
        self._stamp = token.stamp
        self._receipt = self.instance.receipts.note_commit(self.space, self._key, token.stamp, token.expires)

    def _new_token(self) -> Record:
        self.tokens_made += 1
        return Record(self.tokens_made, layout.now_ms() + TOKEN_LIFE_MS)


def too_contended() -> Refusal:
    return Refusal(Error.Unavailable, "other nodes keep changing the same records; it is safe to retry")


async def back_off(conflicts: int) -> None:
    """Does not delay the first retry, because the winner has just finished and so now is the best moment."""
    await asyncio.sleep(random.uniform(0, 0.002 * min(conflicts - 1, 10)))


async def until_committed(attempt: Callable[[], Awaitable[T]]) -> T:
    give_up = time.monotonic() + CONTENTION_SECONDS
    conflicts = 0
    while time.monotonic() < give_up:
        try:
            return await attempt()
        except Conflict:
            conflicts += 1
            await back_off(conflicts)
    raise too_contended()
