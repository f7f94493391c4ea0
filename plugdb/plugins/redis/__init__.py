"""Redis 7 or later, standalone or Cluster. Nearly every call is one Lua script on one space's keys.

`heads` and `values` are hashes by key, `order` is a sorted set of the keys with equal scores, `log` is a
stream, and `marks` holds the log's head and trim mark.
"""

import asyncio
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from plugdb import (
    Backend,
    Commit,
    Conflict,
    Full,
    LogPage,
    Misconfigured,
    OutcomeUnknown,
    Page,
    Record,
    Settings,
    Unavailable,
    pack,
    unpack,
)

CONNECTIONS = 64
PARTS = ("heads", "values", "order", "log", "marks")
HEAD = struct.Struct(">QQI")
"""Stamp, expiry and the value's size. Lua compares stamps as bytes, since its numbers are floats."""
STAMP = struct.Struct(">Q")

# The first line of each script has Redis refuse it up front, not halfway, when memory is full.
READING = "#!lua flags=no-writes\n"
WRITING = "#!lua\n"
FREEING = "#!lua flags=allow-oom\n"

# A list travels as two arguments, its lengths and its joined bytes, because the driver is slow per argument.
HELPERS = """
local heads, values, order, log, marks = unpack(KEYS)
local ABSENT = string.rep('\\0', 20)
local function list(at)
  local items, joined, from = cmsgpack.unpack(ARGV[at]), ARGV[at + 1], 1
  for i = 1, #items do
    local size = items[i]
    items[i] = string.sub(joined, from, from + size - 1)
    from = from + size
  end
  return items
end
local function call(command, key, items)
  local all = {}
  for from = 1, #items, 4000 do  -- unpack fails near 8,000 values
    local some = redis.call(command, key, unpack(items, from, math.min(from + 3999, #items)))
    if type(some) == 'table' then for i = 1, #some do all[from + i - 1] = some[i] end end
  end
  return all
end
"""
FETCH = """
local found, budget, wanted = call('HMGET', heads, keys), tonumber(ARGV[1]), {}
local count = #keys
for i = 1, #keys do
  if not found[i] then found[i] = ABSENT elseif budget > 0 then
    wanted[#wanted + 1] = keys[i]
    budget = budget - struct.unpack('>I4', found[i], 17)
    if budget <= 0 then count = i break end
  end
end
local records = {table.concat(found, '', 1, count), call('HMGET', values, wanted)}
"""
READ = f"{READING}{HELPERS} local keys = list(2) {FETCH} return records"
SCAN = f"{READING}{HELPERS} local keys = redis.call('ZRANGE', order, unpack(ARGV, 2)) {FETCH} return {{keys, records}}"
CHECK = """
local found = call('HMGET', heads, list(1))
for i = 1, #found do
  if string.sub(found[i] or ABSENT, 1, 8) ~= string.sub(ARGV[3], i * 8 - 7, i * 8) then return 0 end
end
"""
VERIFY = f"{READING}{HELPERS}{CHECK} return 1"
APPLY = f"""{HELPERS}{CHECK}
local keys, packed, new_heads, new_values, scored = list(4), list(6), {{}}, {{}}, {{}}
for i = 1, #keys do
  new_heads[2 * i - 1], new_heads[2 * i] = keys[i], string.sub(ARGV[8], i * 20 - 19, i * 20)
  new_values[2 * i - 1], new_values[2 * i] = keys[i], packed[i]
end
for i, key in ipairs(list(9)) do scored[2 * i - 1], scored[2 * i] = '0', key end
call('HSET', heads, new_heads) call('HSET', values, new_values) call('ZADD', order, scored)
local deleted = list(11)
call('HDEL', heads, deleted) call('HDEL', values, deleted) call('ZREM', order, deleted)
if ARGV[13] then
  redis.call('XADD', log, string.format('%d-0', redis.call('HINCRBY', marks, 'head', 1)), 'entry', ARGV[13])
end
return 1
"""
COMMIT, VITAL_COMMIT = WRITING + APPLY, FREEING + APPLY
READ_LOG = f"""{READING}{HELPERS}
local entries, after, budget = {{}}, ARGV[1], tonumber(ARGV[3])
while #entries < tonumber(ARGV[2]) and budget > 0 do
  local next = redis.call('XRANGE', log, '(' .. after, '+', 'COUNT', 1)[1]
  if not next then break end
  after, budget = next[1], budget - #next[2][2]
  entries[#entries + 1] = {{after, next[2][2]}}
end
return {{entries, redis.call('HGET', marks, 'head') or 0, redis.call('HGET', marks, 'trimmed') or 0}}
"""
TRIM = f"""{FREEING}{HELPERS}
if redis.call('EXISTS', marks) == 1 and tonumber(ARGV[1]) > tonumber(redis.call('HGET', marks, 'trimmed') or 0) then
  redis.call('HSET', marks, 'trimmed', ARGV[1])
  redis.call('XTRIM', log, 'MINID', ARGV[1] .. '-1')
end
"""
DROP = f"{FREEING}redis.call('UNLINK', unpack(KEYS))"

FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
REFUSALS = (exceptions.ReadOnlyError, exceptions.ClusterDownError)


class RedisSettings(Settings, frozen=True, kw_only=True):
    url: str
    cluster: bool = False
    durable: bool = True
    backlog_bytes: Annotated[int, Meta(gt=0)] = 64 * 2**20


def _list(items: Sequence[bytes]) -> tuple[bytes, bytes]:
    return pack(list(map(len, items))), b"".join(items)


def _records(heads: bytes, packed: list[bytes]) -> list[Record | None]:
    values = map(unpack, packed)
    return [
        Record(stamp, expires, next(values, None)) if stamp else None for stamp, expires, _ in HEAD.iter_unpack(heads)
    ]


class RedisBackend(Backend[RedisSettings]):
    settings_type = RedisSettings

    def __init__(self, settings: RedisSettings, data_dir: Path) -> None:
        super().__init__(settings, data_dir)
        self._client: Any = None
        self._connections = asyncio.Semaphore(CONNECTIONS)  # The driver's pool fails rather than waits.

    async def open(self) -> None:
        try:
            self._client = (RedisCluster if self.settings.cluster else Redis).from_url(
                self.settings.url,
                retry=Retry(NoBackoff(), 0),  # The default would run a script again after a lost reply.
                protocol=2,
                max_connections=2 * CONNECTIONS,
                socket_timeout=None,
                socket_connect_timeout=self.settings.timeout,
            )
        except (ValueError, TypeError, exceptions.RedisClusterException) as error:
            raise Misconfigured("the setting url must look like redis://host:6379/0") from error
        try:
            await self._check_servers()
            marker = f"{self.settings.namespace}:layout"
            if not (layout := await self._client.get(marker)):
                await self._client.set(marker, layout := self.layout, nx=True)
            self.check_layout(int(layout))
        except FAILURES as error:
            cause = error.__cause__ or error
            if isinstance(cause, exceptions.AuthenticationError) or "Cluster mode is not enabled" in str(error):
                raise Misconfigured(str(cause)) from error
            raise Unavailable(str(error)) from error

    async def _check_servers(self) -> None:
        client = self._client
        if self.settings.cluster:
            await client.initialize()
        for node in client.get_nodes() if self.settings.cluster else [None]:
            target = {"target_nodes": node} if node else {}
            about = await client.info("server", **target)
            if int(str(about["redis_version"]).partition(".")[0]) < 7:
                raise Misconfigured(f"Redis {about['redis_version']} is too old; ADS needs 7.0 or later")
            if about.get("redis_mode") == "cluster" and not self.settings.cluster:
                raise Misconfigured("the server is part of a Redis Cluster; give the setting cluster the value true")
            if self.settings.durable:
                await self._check_durable(target)

    async def _check_durable(self, target: dict[str, Any]) -> None:
        risk = "or accept lost writes with the setting durable = false"
        try:
            config = await self._client.config_get("*append*", "maxmemory-policy", **target)
        except exceptions.ResponseError as error:
            raise Misconfigured(f"cannot check that Redis is durable: allow CONFIG GET, {risk}") from error
        wanted = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
        # The volatile policies evict only keys with a time to live, and ADS sets none.
        if config["maxmemory-policy"].startswith("allkeys"):
            wanted["maxmemory-policy"] = "noeviction"
        if changes := [f"{name} {value}" for name, value in wanted.items() if config[name] != value]:
            raise Misconfigured(f"Redis could lose acknowledged writes: set {', '.join(changes)} in it, {risk}")

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.aclose()

    def _key(self, space: str, part: str) -> str:
        """The braces put all of a space on one node of a cluster."""
        return f"{self.settings.namespace}:{{{space}}}:{part}"

    async def _run(self, script: str, space: str, *arguments: bytes | str | int) -> Any:
        keys = [self._key(space, part) for part in PARTS]
        try:
            async with self._connections:
                return await self._client.execute_command("EVAL", script, len(keys), *keys, *arguments)
        except FAILURES as error:
            if isinstance(error, exceptions.OutOfMemoryError):
                raise Full(str(error)) from error
            in_doubt = script.endswith(APPLY) and not isinstance(error, REFUSALS)
            raise (OutcomeUnknown if in_doubt else Unavailable)(str(error)) from error

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        return _records(*await self._run(READ, space, budget if values else 0, *_list(keys)))

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        bounds = (b"(" + stop, b"[" + start, "REV") if reverse else (b"[" + start, b"(" + stop)
        keys, found = await self._run(SCAN, space, budget if values else 0, *bounds, "BYLEX", "LIMIT", 0, limit)
        rows = [(key, record) for key, record in zip(keys, _records(*found), strict=False) if record]
        return Page(rows, more=len(keys) == limit or len(rows) < len(keys))

    async def commit(self, space: str, commit: Commit) -> None:
        checks = commit.checks
        arguments: list[bytes] = [*_list(list(checks)), b"".join(map(STAMP.pack, checks.values()))]
        if writing := bool(commit.writes) or commit.log is not None:
            puts = {key: record for key, record in commit.writes.items() if record}
            packed = [pack(record.value) for record in puts.values()]
            heads = [
                HEAD.pack(new.stamp, new.expires, len(value)) for new, value in zip(puts.values(), packed, strict=True)
            ]
            arguments += (*_list(list(puts)), *_list(packed), b"".join(heads))
            arguments += _list([key for key in puts if not checks.get(key)])
            arguments += _list([key for key in commit.writes if key not in puts])
            if commit.log is not None:
                arguments.append(commit.log)
        script = VERIFY if not writing else VITAL_COMMIT if commit.is_vital else COMMIT
        if not await self._run(script, space, *arguments):
            raise Conflict

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        entries, head, trimmed = await self._run(READ_LOG, space, f"{after}-0", limit, budget)
        return LogPage([(int(position[:-2]), entry) for position, entry in entries], int(head), int(trimmed))

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        pipeline = self._client.pipeline(transaction=False)
        for space in spaces:
            pipeline.hget(self._key(space, "marks"), "head")
        try:
            async with self._connections:
                return [int(head or 0) for head in await pipeline.execute()]
        except FAILURES as error:
            raise Unavailable(str(error)) from error

    async def trim_log(self, space: str, through: int) -> None:
        await self._run(TRIM, space, through)

    async def drop(self, space: str) -> bool:
        await self._run(DROP, space)
        return True
