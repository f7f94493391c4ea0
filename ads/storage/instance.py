"""Wraps a configured backend with a timeout and encryption, and turns its failures into the protocol's errors."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec.structs import replace

import plugdb
from ads.model.config import InstanceConfig
from ads.model.errors import Error, NoSpace, Refusal, StartError
from ads.model.limits import MIB
from ads.storage import layout
from ads.storage.receipts import Receipt, Receipts
from plugdb import Commit, LogPage, Page, Record
from plugdb.registry import find_plugin

if TYPE_CHECKING:
    from ads.storage.cipher import Cipher

log = logging.getLogger(__name__)
T = TypeVar("T")

READ_BYTES = 4 * MIB
SHORT_READ_BYTES = MIB
"""Reads for a reply have this budget, since many may be under way before their memory is counted."""
PAGE_ROWS = 1024
FLOOD_BYTES = MIB
"""A log that has grown by this much is checked without waiting for the next round of maintenance."""
COMPLAIN_EVERY_SECONDS = 10
CIPHERS_KEPT = 10_000

is_checking: ContextVar[bool] = ContextVar("is_checking", default=False)
"""This is true in the task that checks a store, whose calls must not wait for that check."""


class Checker(Protocol):
    """Makes sure that a store belongs to this installation, and still holds what it acknowledged."""

    async def wait_for_check(self) -> None: ...

    async def doubt(self, receipt: Receipt) -> None:
        """Returns once the store is found to hold the receipt's write, or its loss has been dealt with."""


class Instance:
    key_of: Callable[[str], bytes]
    """Returns an encrypted space's key. The holder of the definitions sets this function."""

    def __init__(self, config: InstanceConfig, data_dir: Path) -> None:
        self.id = config.id
        self.name = config.name
        self.adopt = config.adopt
        try:
            self.plugin = find_plugin(config.plugin)
            self._backend = self.plugin.configure(config.settings, data_dir)
        except plugdb.Misconfigured as error:
            raise StartError(f"database instance {self.id}: {error}") from error
        self.timeout: float = self._backend.settings.timeout
        self.max_log_bytes = self._backend.max_log_bytes
        self.reads_one_moment = self._backend.reads_one_moment
        self.backlog_bytes: int = self._backend.settings.backlog_bytes
        self.total_log_bytes: int = self._backend.settings.total_log_bytes or 4 * self.backlog_bytes
        self.on_logged: dict[str, Callable[[], None]] = {}
        self.appended: dict[str, int] = {}
        """Counts, by space, the bytes that this process has logged since the instance's leader last looked."""
        self.on_flood: Callable[[str], object] = lambda space: None
        self.is_open = False
        self.full_at = self.timed_out_at = 0.0
        self.receipts = Receipts()
        self.checker: Checker | None = None
        self.checked_restarts: int | None = None
        """The backend had restarted this often at the last check. While its count differs, calls wait for a new one."""
        self._quiet_until = 0.0
        self._cipher_of = lru_cache(CIPHERS_KEPT)(self._new_cipher)

    async def open(self) -> None:
        """Raises StartError where waiting will not help, and otherwise Unavailable."""
        try:
            # A first start may have tables to make, which takes longer than a request should.
            async with asyncio.timeout(self.timeout * 4):
                await self._backend.open()
                await self._store_format()
        except BaseException as error:
            await self._backend.close()
            if isinstance(error, plugdb.Misconfigured):
                raise StartError(f"database instance {self.id}: {error}") from error
            if isinstance(error, Exception):
                raise self._refusal(error, Error.Unavailable) from error
            raise
        self.is_open = True

    async def _store_format(self) -> None:
        key = layout.FORMAT_KEY
        while not (stored := (await self._backend.read(layout.CATALOG, [key], values=False, budget=1))[0]):
            try:
                await self._backend.commit(layout.CATALOG, Commit({key: 0}, {key: Record(layout.FORMAT)}))
            except plugdb.Conflict:
                continue
        if stored.stamp > layout.FORMAT:
            raise plugdb.Misconfigured(
                f"it holds data in format {stored.stamp}, but this ADS reads only up to {layout.FORMAT}; upgrade ADS"
            )

    async def mark_format(self) -> None:
        """Stores the format number again in a store that was emptied while it was open."""
        await self._call(self._store_format)

    async def close(self) -> None:
        self.receipts.close()
        if self.is_open:
            self.is_open = False
            await self._backend.close()

    @property
    def restarts(self) -> int:
        return self._backend.restarts

    async def promotions(self) -> frozenset[str]:
        return await self._call(self._backend.promotions)

    async def free_bytes(self) -> int | None:
        return await self._call(self._backend.free_bytes)

    async def doubt(self, receipt: Receipt) -> None:
        if self.checker and not is_checking.get():
            await self.checker.doubt(receipt)

    def check_key(self, space: str) -> None:
        """Raises Refusal if the space is encrypted and its master key is not available."""
        self._cipher_of(space)

    def _new_cipher(self, space: str) -> "Cipher | None":
        if not space.endswith(layout.ENCRYPTED):
            return None
        from ads.storage.cipher import Cipher

        return Cipher(self.key_of(space), space)

    async def read(
        self, space: str, keys: Sequence[bytes], *, values: bool, budget: int = READ_BYTES
    ) -> list[Record | None]:
        records = await self._call(lambda: self._backend.read(space, keys, values=values, budget=budget))
        if values and (cipher := self._cipher_of(space)):
            return [record and cipher.open_record(key, record) for key, record in zip(keys, records, strict=False)]
        return records

    async def stamps(self, space: str, *keys: bytes) -> dict[bytes, int]:
        records = await self.read(space, keys, values=False)
        return {key: record.stamp if record else 0 for key, record in zip(keys, records, strict=True)}

    async def admits(self, space: str, epoch: int) -> bool:
        """Says whether the space exists, and has not fenced the epoch out."""
        return 0 < (await self.stamps(space, layout.EPOCH))[layout.EPOCH] <= epoch

    async def scan(
        self,
        space: str,
        start: bytes,
        stop: bytes,
        *,
        reverse: bool,
        limit: int,
        values: bool,
        budget: int = READ_BYTES,
    ) -> Page:
        page = await self._call(
            lambda: self._backend.scan(space, start, stop, reverse=reverse, limit=limit, values=values, budget=budget)
        )
        if values and (cipher := self._cipher_of(space)):
            return Page([(key, cipher.open_record(key, record)) for key, record in page.rows], page.more)
        return page

    async def pages(self, space: str, prefix: bytes, *, values: bool) -> AsyncIterator[list[tuple[bytes, Record]]]:
        start, stop = prefix, layout.successor(prefix) if prefix else b"\xff"
        while True:
            page = await self.scan(space, start, stop, reverse=False, limit=PAGE_ROWS, values=values)
            if page.rows:
                yield page.rows
            if not page.more:
                return
            start = page.rows[-1][0] + b"\0"
            await asyncio.sleep(0)  # An embedded backend answers without yielding.

    async def commit(self, space: str, commit: Commit, adds_data: bool | None = None) -> None:
        """Raises plugdb.Conflict if a check fails. A full store refuses it only if it `adds_data`, by default items."""
        on_doubt = Error.OutcomeUnknown if commit.writes or commit.log else Error.Unavailable
        # A commit with nothing to encrypt needs no master key, so a dataspace can be removed or migrated without one.
        values = (record.value for key, record in commit.writes.items() if record and key not in layout.UNENCRYPTED)
        if (commit.log or any(value is not None for value in values)) and (cipher := self._cipher_of(space)):
            commit = cipher.seal_commit(commit)
        try:
            await self._call(lambda: self._backend.commit(space, commit), on_doubt)
        except NoSpace:
            if layout.adds_data(commit.writes) if adds_data is None else adds_data:
                raise
            await self._call(lambda: self._backend.commit(space, replace(commit, is_vital=True)), on_doubt)
        if commit.log:
            size = self.appended[space] = self.appended.get(space, 0) + len(commit.log)
            if size >= FLOOD_BYTES:
                self.on_flood(space)
            if tell := self.on_logged.get(space):
                tell()

    async def read_log(self, space: str, after: int, limit: int = PAGE_ROWS, budget: int = READ_BYTES) -> LogPage:
        known = self.receipts.of_log(space)
        page = await self.read_stored_log(space, after, limit, budget)
        if known and page.head < known.position:
            await self.doubt(known)
            page = await self.read_stored_log(space, after, limit, budget)
        if page.entries and not is_checking.get():
            self.receipts.note_log(space, *page.entries[-1])
        if page.entries and (cipher := self._cipher_of(space)):
            return LogPage(
                [(at, cipher.open(layout.LOG, entry)) for at, entry in page.entries], page.head, page.trimmed
            )
        return page

    async def read_stored_log(self, space: str, after: int, limit: int, budget: int) -> LogPage:
        """Returns the entries as the backend stores them, so those of an encrypted space are still encrypted."""
        return await self._call(lambda: self._backend.read_log(space, after, limit=limit, budget=budget))

    async def log_heads(self, spaces: Sequence[str]) -> dict[str, int]:
        known = self.receipts.of_logs()
        heads: list[int] = []
        while some := spaces[len(heads) : len(heads) + PAGE_ROWS]:
            heads += await self._call(partial(self._backend.log_heads, some))
        by_space = dict(zip(spaces, heads, strict=True))
        for receipt in known:
            if by_space.get(receipt.space, receipt.position) < receipt.position:
                await self.doubt(receipt)
        return by_space

    async def trim_log(self, space: str, through: int) -> None:
        await self._call(lambda: self._backend.trim_log(space, through))

    async def drop(self, space: str) -> None:
        self.receipts.forget(space)
        while not await self._call(lambda: self._backend.drop(space)):
            pass

    async def _call(self, call: Callable[[], Coroutine[Any, Any, T]], on_doubt: Error = Error.Unavailable) -> T:
        if not self.is_open:
            raise self.unavailable()
        if self._backend.restarts != self.checked_restarts:
            await self._wait_for_check()
        try:
            async with asyncio.timeout(self.timeout):
                result = await call()
        except plugdb.Conflict:
            raise
        except plugdb.Unavailable as error:
            raise self._refusal(error, Error.Unavailable) from error
        except Exception as error:
            raise self._refusal(error, on_doubt) from error
        if self._backend.restarts == self.checked_restarts or not self.checker or is_checking.get():
            return result
        # The answer came from a server that has not been checked. A read is simply made again after the check.
        if on_doubt is Error.Unavailable:
            return await self._call(call)
        try:
            await self._wait_for_check()
        except Refusal as refusal:
            raise self.in_doubt() from refusal
        return result

    async def _wait_for_check(self) -> None:
        if self.checker and not is_checking.get():
            await self.checker.wait_for_check()

    def in_doubt(self) -> Refusal:
        message = f"database instance {self.id} did not confirm the commit, which may have happened"
        return Refusal(Error.OutcomeUnknown, message)

    def unavailable(self) -> Refusal:
        return Refusal(Error.Unavailable, f"database instance {self.id} is unavailable; it is safe to retry")

    def _refusal(self, cause: Exception, error: Error) -> Refusal:
        """Logs the cause but keeps it out of the refusal, because it may name an address."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + COMPLAIN_EVERY_SECONDS
            expected = isinstance(cause, plugdb.BackendError | TimeoutError)
            reason = "no answer in time" if isinstance(cause, TimeoutError) else cause if expected else "a fault"
            fields = {"fields": {"backend": self.id}}
            log.warning("database instance %s failed: %s", self.id, reason, exc_info=not expected, extra=fields)
        if isinstance(cause, TimeoutError):
            self.timed_out_at = now
        if isinstance(cause, plugdb.Full):
            self.full_at = now
            return NoSpace(self.id)
        return self.unavailable() if error is Error.Unavailable else self.in_doubt()
