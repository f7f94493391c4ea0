"""Runs statements on the primary, and keeps a commit from being acknowledged or read before it is replicated.

PostgreSQL shows a commit that no synchronous standby has if the wait for the standby is cancelled, if the
waiting process is ended, or if the server restarts. Each sign of these is a *doubt*. After a doubt, no call is
served until a further real write has been replicated, which proves that all before it have been too. A worker
whose own commit is in doubt notifies the others, and they do the same.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import asyncpg

from plugdb import BackendError, Full, Misconfigured, OutcomeUnknown, Unavailable
from plugdb.plugins.postgresql.pool import Pool, doubt_channel
from plugdb.plugins.postgresql.primary import PrimaryFinder
from plugdb.plugins.postgresql.sessions import FAILURES, PostgreSQLSettings, Session, Status, translated

HAS_STANDBYS = "current_setting('synchronous_standby_names') <> ''"
# A transaction that only notifies writes no log, so it does not wait for a standby.
ANNOUNCE = f"SELECT pg_notify($1, $2) WHERE {HAS_STANDBYS}"
BARRIER = f"BEGIN READ WRITE; UPDATE layout SET version = version WHERE {HAS_STANDBYS}; COMMIT"

REFUSALS = (asyncpg.InsufficientResourcesError, asyncpg.ReadOnlySQLTransactionError)
NO_STANDBY = (
    "no synchronous standby has confirmed the latest commits; bring one back, or change synchronous_standby_names"
)

CALL_WAIT_FACTOR = 0.9
"""A call waits this share of `timeout` for a session. It then fails with the cause, before ADS cancels it."""

OPEN_WAIT_FACTOR = 3.5
"""`open` waits this many times `timeout`, because ADS gives it four times as long as a call."""


class Database:
    def __init__(
        self,
        settings: PostgreSQLSettings,
        data_dir: Path,
        prepare: Callable[[Session], Awaitable[None]],
        on_restart: Callable[[], None],
    ) -> None:
        """`prepare` makes or checks the tables. It runs again after a restart, which may be from an older copy."""
        self._settings = settings
        self._data_dir = data_dir
        self._prepare = prepare
        self._on_restart = on_restart
        self._id = secrets.token_hex(8)
        self._primary: PrimaryFinder
        self._is_open = False
        self._status: Status | None = None
        self._table_id: int | None = None
        self._prepared: object = None
        self._doubts = self._resolved_doubts = 0
        self._must_announce = False
        self._awaits_standby = False
        self._resolving: asyncio.Task[BackendError | None] | None = None

    async def open(self) -> None:
        self._primary = PrimaryFinder(self._settings, self._data_dir, self._on_chosen, self._on_doubt)
        self._is_open = True
        self._prepared = None
        self._doubts += 1
        pool, session = await self._wait_for_session(OPEN_WAIT_FACTOR)
        pool.release(session)

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            if self._resolving:
                self._resolving.cancel()
                await asyncio.wait([self._resolving])
            await self._primary.close()

    async def status(self) -> Status:
        await self.read("SELECT")
        assert self._status
        return self._status

    async def read(self, sql: str, *arguments: object) -> list[Any]:
        while True:
            rows = await self._run(sql, arguments, is_write=False)
            if self._doubts == self._resolved_doubts:
                return rows

    async def write(self, sql: str, *arguments: object) -> list[Any]:
        return await self._run(sql, arguments, is_write=True)

    async def _run(self, sql: str, arguments: tuple[object, ...], *, is_write: bool) -> list[Any]:
        pool = self._primary.pool
        if not (pool and self._doubts == self._resolved_doubts and (session := pool.take_idle())):
            try:
                pool, session = await self._wait_for_session(CALL_WAIT_FACTOR)
            except Misconfigured as error:
                raise Unavailable(str(error)) from error
        try:
            rows: list[Any] = await session.connection.fetch(sql, *arguments)
        except BaseException as error:
            pool.discard(session)
            in_doubt = is_write and not isinstance(error, REFUSALS)
            if in_doubt:
                self._doubt_own_commit()
            if not isinstance(error, FAILURES):
                raise
            failure = translated(error)
            kind = OutcomeUnknown if in_doubt else Full if isinstance(failure, Full) else Unavailable
            raise kind(str(failure)) from error
        if session.skipped_standby:
            pool.discard(session)
            self._doubt_own_commit()
            raise OutcomeUnknown("the wait for a synchronous standby was cancelled")
        pool.release(session)
        return rows

    async def _wait_for_session(self, wait_factor: float) -> tuple[Pool, Session]:
        try:
            async with asyncio.timeout(self._settings.timeout * wait_factor):
                while self._is_open:
                    if self._doubts != self._resolved_doubts:
                        await asyncio.wait([resolving := self._start_resolving()])
                        if not resolving.cancelled() and (failure := resolving.result()):
                            raise type(failure)(str(failure))
                        continue
                    pool, session = await self._primary.acquire()
                    if self._doubts == self._resolved_doubts:
                        return pool, session
                    pool.release(session)
        except TimeoutError:
            raise (Unavailable(NO_STANDBY) if self._awaits_standby else self._primary.problem()) from None
        raise Unavailable("the backend is closed")

    def _on_chosen(self, status: Status) -> None:
        before, self._status = self._status, status
        is_new_server = before and before.incarnation != status.incarnation
        if is_new_server or self._table_id not in (None, status.table_id):
            self._doubts += 1
            self._on_restart()
        self._table_id = status.table_id

    def _on_doubt(self, sender: str) -> None:
        if sender != self._id:
            self._doubts += 1

    def _doubt_own_commit(self) -> None:
        self._doubts += 1
        self._must_announce = True
        if self._is_open:
            self._start_resolving()

    def _start_resolving(self) -> asyncio.Task[BackendError | None]:
        if not self._resolving or self._resolving.done():
            self._resolving = asyncio.create_task(self._resolve_doubts())
        return self._resolving

    async def _resolve_doubts(self) -> BackendError | None:
        """Return a failure rather than raise it, because there may be no call left that awaits this task."""
        try:
            pool, session = await self._primary.acquire()
        except BackendError as failure:
            return failure
        try:
            await self._write_barrier(session)
        except BaseException as error:
            pool.discard(session)
            if isinstance(error, BackendError):
                return error
            if isinstance(error, FAILURES):
                return translated(error)
            raise
        session.ready_at = time.monotonic()  # Otherwise the pool's time slice could end before any call is served.
        pool.release(session)
        return None

    async def _write_barrier(self, session: Session) -> None:
        assert self._status
        doubts, incarnation = self._doubts, self._status.incarnation
        if self._prepared != incarnation:
            async with asyncio.timeout(self._settings.timeout * OPEN_WAIT_FACTOR):
                await self._prepare(session)
            self._prepared = incarnation
        try:
            async with asyncio.timeout(self._settings.timeout):
                if self._must_announce:
                    await session.connection.execute(ANNOUNCE, doubt_channel(self._settings), self._id)
                    self._must_announce = doubts != self._doubts
                self._awaits_standby = True
                await session.connection.execute(BARRIER)
        except (TimeoutError, asyncpg.QueryCanceledError) as error:
            raise Unavailable(NO_STANDBY) from error
        finally:
            self._awaits_standby = False
        if session.skipped_standby:
            raise Unavailable(NO_STANDBY)
        self._resolved_doubts = doubts
