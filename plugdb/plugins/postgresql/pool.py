"""The connections to one host. All lead to one incarnation of its server, and leave slots for other workers.

Connecting and checking run as tasks of their own with their own timeouts, so they finish however soon ADS
cancels the calls that asked for them.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from plugdb import BackendError
from plugdb.plugins.postgresql.sessions import (
    CONNECT_SECONDS,
    FAILURES,
    Host,
    NoFreeSlot,
    PostgreSQLSettings,
    Session,
    Status,
    configure,
    connect,
    refuse_transaction_pooler,
    translated,
)

CONNECTIONS = 8
CHECK_SECONDS = 2
IDLE_SECONDS = 10

SHRUNK_SECONDS = 3
"""The pool stays at half its size for this long after the host has refused it a further connection."""

SHORTEST_SLICE_SECONDS = 0.1
LONGEST_SLICE_SECONDS = 0.8
"""With no slot free, a worker gives up its connection after a slice of time, in case another worker has none.

The slice doubles for as long as the worker gets its slot straight back.
"""

RETRY_SECONDS = 0.05


class Pool:
    def __init__(
        self,
        host: Host,
        settings: PostgreSQLSettings,
        on_change: Callable[["Pool"], None],
        on_doubt: Callable[[str], None],
    ) -> None:
        self.host = host
        self.status: Status | None = None
        """This is the server's last answer, or None if it is out of reach."""
        self.failure: BackendError | None = None
        """This says why the last attempt to connect failed."""
        self._settings = settings
        self._on_change = on_change
        self._on_doubt = on_doubt
        self._sessions: set[Session] = set()
        self._idle: list[Session] = []
        self._waiters: deque[asyncio.Future[Session | None]] = deque()
        self._size = 1
        self._shrunk_until = 0.0
        self._paused_until = 0.0
        self._slice = SHORTEST_SLICE_SECONDS
        self._connect_seconds = 0.0
        self._needs_probe = False
        self._connecting: asyncio.Task[None] | None = None
        self._checking: asyncio.Task[None] | None = None

    def take_idle(self) -> Session | None:
        while self._idle:
            session = self._idle.pop()
            if not session.connection.is_closed():
                return session
            self._sessions.discard(session)
        return None

    async def acquire(self) -> Session | None:
        """Wait for a session. Return None if the host turned out to be down, or to be another server than before."""
        if session := self.take_idle():
            return session
        waiter: asyncio.Future[Session | None] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._grow()
        try:
            session = await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                with suppress(ValueError):
                    self._waiters.remove(waiter)
            elif session := waiter.result():
                self.release(session)
            raise
        return session if session in self._sessions else None

    def release(self, session: Session) -> None:
        session.used_at = now = time.monotonic()
        if session not in self._sessions or len(self._sessions) > self._size or session.connection.is_closed():
            self.discard(session)
        elif self.status and self.status.is_filled_by_ads and now > session.ready_at + self._slice:
            self._slice = min(2 * self._slice, LONGEST_SLICE_SECONDS)
            # The pause is long enough for a worker that is trying to connect to get there first.
            self._paused_until = now + RETRY_SECONDS + self._connect_seconds
            self.discard(session)
        else:
            self._offer(session)

    def discard(self, session: Session) -> None:
        session.close()
        self._sessions.discard(session)
        self._grow()

    def _offer(self, session: Session) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                return waiter.set_result(session)
        return self._idle.append(session)

    def disconnect(self) -> None:
        """End every session, which fails the calls under way, and give None to the calls that wait for one."""
        for session in self._sessions:
            session.close()
        self._sessions.clear()
        self._idle.clear()
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)

    async def close(self) -> None:
        self.disconnect()
        tasks = [task for task in (self._connecting, self._checking) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def check(self) -> asyncio.Task[None]:
        """Bring `status` up to date. Callers share the check that is under way."""
        if not self._checking or self._checking.done():
            self._checking = asyncio.create_task(self._check())
        return self._checking

    async def _check(self) -> None:
        self._close_idle(keep=1, unused_since=time.monotonic() - IDLE_SECONDS)
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                if session := await self.acquire():
                    try:
                        status = await session.inspect()
                    except BaseException:
                        self.discard(session)
                        raise
                    if session in self._sessions:
                        self._update_status(status)
                    self.release(session)
        except FAILURES:
            # The server may hang, and the host's name may lead to its successor. Only a new connection can tell.
            self._close_idle(keep=0, unused_since=time.monotonic())
            self._needs_probe = True
            self._grow()
            if self._connecting:
                await asyncio.wait([self._connecting], timeout=CONNECT_SECONDS)

    def _close_idle(self, keep: int, unused_since: float) -> None:
        while len(self._idle) > keep and self._idle[0].used_at <= unused_since:
            self.discard(self._idle.pop(0))

    def _needs_session(self) -> bool:
        return self._needs_probe or (bool(self._waiters) and len(self._sessions) < self._size)

    def _grow(self) -> None:
        if self._needs_session() and (not self._connecting or self._connecting.done()):
            self._connecting = asyncio.create_task(self._connect_while_needed())

    async def _connect_while_needed(self) -> None:
        while self._needs_session():
            self._needs_probe = False
            await asyncio.sleep(self._paused_until - time.monotonic())
            try:
                session, status = await self._open_session()
            except BackendError as error:
                self._note_failure(error)
                continue
            self.failure = None
            if not self._sessions and not status.is_standby:
                self._on_doubt("")  # With no session, the pool has heard none of the other workers' doubts.
            self._update_status(status, joining=session)
            self.release(session)

    async def _open_session(self) -> tuple[Session, Status]:
        began = time.monotonic()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                session = await connect(self.host)
                try:
                    if not self.status:
                        await refuse_transaction_pooler(session, self.host)
                    await configure(session, self._settings)
                    status = await session.inspect()
                    if not status.is_standby:
                        await session.listen(doubt_channel(self._settings), self._on_doubt)
                except BaseException:
                    session.close()
                    raise
        except FAILURES as error:
            raise translated(error) from error
        finally:
            self._connect_seconds = min(time.monotonic() - began, LONGEST_SLICE_SECONDS)
        session.ready_at = time.monotonic()
        return session, status

    def _update_status(self, status: Status, joining: Session | None = None) -> None:
        before, self.status = self.status, status
        if not before or before.incarnation != status.incarnation:
            self._shrunk_until = 0
            self.disconnect()
            self._on_change(self)
        if joining:
            self._sessions.add(joining)
        # Each worker takes at most half of what the others leave, so that one which comes later finds a slot.
        share = max(1, min(CONNECTIONS, (len(self._sessions) + status.free_slots) // 2))
        self._size = min(share, self._size) if time.monotonic() < self._shrunk_until else share
        self._close_idle(keep=self._size, unused_since=time.monotonic())
        self._grow()

    def _note_failure(self, error: BackendError) -> None:
        self.failure = error
        if self._sessions:
            self._size = max(1, len(self._sessions) // 2)
            self._shrunk_until = time.monotonic() + SHRUNK_SECONDS
        elif isinstance(error, NoFreeSlot):
            self._slice = SHORTEST_SLICE_SECONDS
            # An attempt takes up a slot until it is refused, so attempts that overlap can all fail.
            self._paused_until = time.monotonic() + random.uniform(0.2, 1) * (RETRY_SECONDS + 4 * self._connect_seconds)
        else:
            self.status = None
            self.disconnect()
            self._on_change(self)


def doubt_channel(settings: PostgreSQLSettings) -> str:
    return f"ads/{settings.namespace}"
