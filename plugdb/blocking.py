"""A base class for drivers that block. The plugin implements the contract as plain functions, which run in threads."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from plugdb.contract import Backend, Commit, LogPage, Page, Record, SettingsT

T = TypeVar("T")

THREADS = 8


class BlockingStore(Protocol):
    """These are `Backend`'s methods, called from many threads. A thread cannot be cancelled, so each must time out."""

    def close(self) -> None: ...

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]: ...

    def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page: ...

    def commit(self, space: str, commit: Commit) -> None: ...

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage: ...

    def log_heads(self, spaces: Sequence[str]) -> list[int]: ...

    def trim_log(self, space: str, through: int) -> None: ...

    def drop(self, space: str) -> bool: ...


class BlockingBackend(Backend[SettingsT], Generic[SettingsT]):
    def __init__(self, settings: SettingsT, data_dir: Path) -> None:
        super().__init__(settings, data_dir)
        # Each instance has its own threads, so that a hung server cannot use up those of another.
        self._threads = ThreadPoolExecutor(THREADS, type(self).__name__)
        self._is_open = False

    @abstractmethod
    def connect(self) -> BlockingStore:
        """Connect and prepare the store. `open` calls this in a thread."""

    def _run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, call)

    async def open(self) -> None:
        self._store = await self._run(self.connect)
        self._is_open = True

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            await self._run(self._store.close)

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        return await self._run(partial(self._store.read, space, keys, values=values, budget=budget))

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        return await self._run(
            partial(self._store.scan, space, start, stop, reverse=reverse, limit=limit, values=values, budget=budget)
        )

    async def commit(self, space: str, commit: Commit) -> None:
        await self._run(partial(self._store.commit, space, commit))

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        return await self._run(partial(self._store.read_log, space, after, limit=limit, budget=budget))

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        return await self._run(partial(self._store.log_heads, spaces))

    async def trim_log(self, space: str, through: int) -> None:
        await self._run(partial(self._store.trim_log, space, through))

    async def drop(self, space: str) -> bool:
        return await self._run(partial(self._store.drop, space))
