"""The backend for Redis 7 or later: one server, a primary under Sentinel, or a Cluster.

Nearly every call is one Lua script.
"""

import struct
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from plugdb import (
    LONG_LOG_BYTES,
    Backend,
    Commit,
    Conflict,
    LogPage,
    Misconfigured,
    Page,
    Record,
    Unavailable,
    pack,
    unpack,
)
from plugdb.plugins.redis import scripts
from plugdb.plugins.redis.primary import Primary
from plugdb.plugins.redis.router import Router
from plugdb.plugins.redis.server import Command, RedisSettings
from plugdb.plugins.redis.topologies import slot_of

T = TypeVar("T")

HEADER = struct.Struct(">QQI")
"""A header holds the stamp, the expiry and the value's size."""
STAMP = struct.Struct(">Q")
"""Lua compares stamps as bytes, because its numbers are floats."""

WAIT_FACTOR = 0.8
"""A call stops waiting after this share of the timeout, so that it can give the cause before it is cancelled."""


def _list(items: Sequence[bytes]) -> tuple[bytes, bytes]:
    return pack(list(map(len, items))), b"".join(items)


def _records(headers: bytes, packed: list[bytes]) -> list[Record | None]:
    values = map(unpack, packed)
    return [
        Record(stamp, expires, next(values, None)) if stamp else None
        for stamp, expires, _ in HEADER.iter_unpack(headers)
    ]


class RedisBackend(Backend[RedisSettings]):
    settings_type = RedisSettings
    max_log_bytes = LONG_LOG_BYTES
    reads_one_moment = True

    def __init__(self, settings: RedisSettings, data_dir: Path) -> None:
        super().__init__(settings, data_dir)
        self._router: Router | None = None
        self._has_opened = False

    async def open(self) -> None:
        self._router = router = Router(self.settings, self._count_restart)
        deadline = time.monotonic() + 3 * self.settings.timeout
        await router.all_ready(deadline)
        layout_key = f"{self.settings.namespace}:layout"

        async def check_stored_layout(primary: Primary, deadline: float) -> None:
            if layout := await primary.server.ask("GET", layout_key):
                self.check_layout(int(layout))
            else:
                await primary.server.ask("EVAL", scripts.SET_LAYOUT, 1, layout_key, self.layout)

        await router.run(slot_of(layout_key), deadline, check_stored_layout)
        self._has_opened = True

    def _count_restart(self) -> None:
        self.restarts += self._has_opened

    async def close(self) -> None:
        if router := self._router:
            self._router = None
            await router.close()

    def _key(self, space: str, part: str) -> str:
        """The braces put all of a space on one node of a cluster."""
        return f"{self.settings.namespace}:{{{space}}}:{part}"

    def _keys(self, space: str) -> Command:
        """Return a space's keys as a script takes them, with their number first."""
        return len(scripts.PARTS), *[self._key(space, part) for part in scripts.PARTS]

    async def _route(self, call: Callable[[Router, float], Awaitable[T]]) -> T:
        """Run a call with the router and a deadline."""
        if not self._router:
            raise Unavailable("the Redis plugin is closed")
        try:
            return await call(self._router, time.monotonic() + WAIT_FACTOR * self.settings.timeout)
        except Misconfigured as error:
            # The server was fit when it was opened, and is used again as soon as it has been mended.
            raise Unavailable(str(error)) from error

    async def _on_primary(self, space: str, call: Callable[[Primary, float], Awaitable[T]]) -> T:
        return await self._route(lambda router, deadline: router.run(slot_of(space), deadline, call))

    async def _read(self, script: bytes, space: str, *arguments: bytes | str | int) -> Any:
        arguments = (*self._keys(space), *arguments)
        return await self._on_primary(space, lambda primary, deadline: primary.read(script, arguments, deadline))

    async def _write(self, script: bytes, space: str, *arguments: bytes | str | int) -> bool:
        arguments, restarts = (*self._keys(space), *arguments), self.restarts

        def write(primary: Primary, deadline: float) -> Awaitable[bool]:
            if self.restarts != restarts:
                # ADS must first have the chance to find out whether the server has gone back in time.
                raise Unavailable("Redis restarted or failed over before the write was sent")
            return primary.write(script, arguments, deadline)

        return await self._on_primary(space, write)

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        return _records(*await self._read(scripts.READ, space, budget if values else 0, *_list(keys)))

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        bounds = (b"(" + stop, b"[" + start, "REV") if reverse else (b"[" + start, b"(" + stop)
        keys, found = await self._read(
            scripts.SCAN, space, budget if values else 0, *bounds, "BYLEX", "LIMIT", 0, limit
        )
        rows = [(key, record) for key, record in zip(keys, _records(*found), strict=False) if record]
        return Page(rows, more=len(keys) == limit or len(rows) < len(keys))

    async def commit(self, space: str, commit: Commit) -> None:
        checks = commit.checks
        arguments: list[bytes] = [*_list(list(checks)), b"".join(map(STAMP.pack, checks.values()))]
        if commit.writes or commit.log is not None:
            puts = {key: record for key, record in commit.writes.items() if record}
            packed = [pack(record.value) for record in puts.values()]
            headers = [
                HEADER.pack(new.stamp, new.expires, len(value))
                for new, value in zip(puts.values(), packed, strict=True)
            ]
            arguments += (*_list(list(puts)), *_list(packed), b"".join(headers))
            arguments += _list([key for key in puts if not checks.get(key)])
            arguments += _list([key for key in commit.writes if key not in puts])
            if commit.log is not None:
                arguments.append(commit.log)
            passed = await self._write(scripts.VITAL_COMMIT if commit.is_vital else scripts.COMMIT, space, *arguments)
        else:
            passed = await self._read(scripts.VERIFY, space, *arguments)
        if not passed:
            raise Conflict

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        entries, head, trimmed = await self._read(scripts.READ_LOG, space, f"{after}-0", limit, budget)
        return LogPage([(int(position[:-2]), entry) for position, entry in entries], int(head), int(trimmed))

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        heads: dict[str, int] = {}

        async def ask(router: Router, deadline: float) -> None:
            async def ask_one(primary: Primary, deadline: float) -> None:
                own = [space for space in left if router.owner(slot_of(space)) is primary]
                found = await primary.log_heads([self._key(space, "marks") for space in own], deadline)
                heads.update(zip(own, found, strict=True))

            while left := [space for space in spaces if space not in heads]:
                await router.run(slot_of(left[0]), deadline, ask_one)

        await self._route(ask)
        return [heads[space] for space in spaces]

    async def trim_log(self, space: str, through: int) -> None:
        # A trim waits for no replica, because a failover would only bring back entries that nobody wants any more.
        await self._on_primary(space, lambda primary, _: primary.run(scripts.TRIM, (*self._keys(space), through)))

    async def drop(self, space: str) -> bool:
        await self._write(scripts.DROP, space)
        return True

    async def promotions(self) -> frozenset[str]:
        primaries = await self._route(Router.all_ready)
        return frozenset(primary.stream.id for primary in primaries if primary.stream.is_promoted)

    async def free_bytes(self) -> int | None:
        async def ask(router: Router, deadline: float) -> list[int | None]:
            return [await primary.free_bytes() for primary in await router.all_ready(deadline)]

        return min((free for free in await self._route(ask) if free is not None), default=None)
