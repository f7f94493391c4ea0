"""Lets a process trust its copy of the catalogue for a moment, yet puts admin calls in force at once.

A process may use a copy that is up to LEASE_SECONDS old, but only while its presence record stands. An admin
call that finds other presences waits that long before it returns. It also marks them as doubted: a live
process then signs in again, and the record of a dead one is deleted, so a lone process never waits twice.
"""

import asyncio
import secrets
import time
from contextlib import suppress

from ads.model.errors import Refusal
from ads.resolve.records import Presence
from ads.resolve.system import System
from ads.tasks import best_effort
from plugdb import Conflict

LEASE_SECONDS = 0.1
CLOCK_DRIFT = 1.05
SIGN_IN_PAUSE_SECONDS = 1


class Lease:
    def __init__(self, system: System) -> None:
        self._system = system
        self._id = secrets.token_hex(8)
        self._revision: int | None = None
        self._signing_in: asyncio.Task[None] | None = None

    def _is_present(self) -> bool:
        presence = self._system.presences.rows.get(self._id)
        return presence is not None and presence.revision == self._revision

    def is_held(self) -> bool:
        return self._system.is_current(time.perf_counter() - LEASE_SECONDS) and self._is_present()

    async def renew(self) -> None:
        """Make the system instance's mirror current enough for a request that starts now."""
        await self._system.refresh()
        if not self._is_present() and (not self._signing_in or self._signing_in.done()):
            # Without a lease each request polls for itself, so none has to wait for this write.
            self._signing_in = asyncio.create_task(self._sign_in())

    async def _sign_in(self) -> None:
        presences = self._system.presences
        try:
            self._revision = (await presences.replace(self._id, presences.get(self._id), Presence())).revision
        except Conflict:
            pass
        except Refusal:
            await asyncio.sleep(SIGN_IN_PAUSE_SECONDS)

    async def wait_out(self) -> None:
        """Return once no other process can be using a copy from before this call."""
        presences = self._system.presences
        try:
            await self._system.refresh()
            others = {key: presence for key, presence in presences.items() if key != self._id}
            if not others:
                return
            doubted = await asyncio.gather(*(self._doubt(key, presence) for key, presence in others.items()))
        except Refusal:
            others, doubted = {}, []
        await asyncio.sleep(LEASE_SECONDS * CLOCK_DRIFT)
        for key, presence in zip(others, doubted, strict=True):
            if presence:
                with suppress(Conflict, Refusal):
                    await presences.delete(key, presence)

    async def _doubt(self, key: str, presence: Presence) -> Presence | None:
        if presence.doubted:
            return presence
        with suppress(Conflict):
            return await self._system.presences.replace(key, presence, Presence(doubted=True))
        return None

    async def release(self) -> None:
        """Spares the next admin call a wait. The process must have stopped serving."""
        with suppress(Conflict):
            async with best_effort(1):
                if self._signing_in:
                    await self._signing_in
                await self._system.refresh()
                if presence := self._system.presences.get(self._id):
                    await self._system.presences.delete(self._id, presence)
