"""Inspects one primary, and runs scripts on it so that no failover can take back their results.

A primary that has been replaced may not know it yet. So ADS reads from one only under a short lease, which is
renewed while the Sentinels or the cluster name it, or its replicas still follow it. A promoted server is first
used once every lease on its predecessor has run out.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace
from redis import exceptions
from redis.asyncio.connection import Connection

from plugdb import BackendError, Misconfigured, OutcomeUnknown, Unavailable
from plugdb.plugins.redis import checks, scripts
from plugdb.plugins.redis.checks import Info
from plugdb.plugins.redis.server import (
    FAILURES,
    REFUSED,
    Command,
    Options,
    RedisSettings,
    Server,
    code_of,
    evaluate,
    moved_to,
    ping,
    send,
)
from plugdb.plugins.redis.terms import Stream, Term, next_term, replicas_in, server_time

T = TypeVar("T")

CONNECTIONS = 64
LEASE_SECONDS = 1.5
PROBE_SECONDS = 0.25


class Primary:
    stream: Stream
    """The first inspection sets this, before which `is_ready` is false."""

    def __init__(self, options: Options, settings: RedisSettings, on_restart: Callable[[], None]) -> None:
        self.server = Server(options, checks.check_durable if settings.durable else ping)
        self.key_prefix = settings.namespace
        """The keys that belong to this primary and to no space begin with this."""
        self.named_at = -LEASE_SECONDS
        """At this time, most of the Sentinels or of the cluster's nodes last named the server as a primary."""
        self.problem: BackendError | None = None
        self.inspected_at = 0.0
        self._settings = settings
        self._on_restart = on_restart
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._replid = ""
        self._term: Term | None = None
        self._stored: dict[str, str] = {}
        self._seen_replicas = 0
        """This counts the term's replicas, or more if a call has seen more since the last inspection."""
        self._lease = (0.0, 0.0)

    def is_ready(self) -> bool:
        return self._lease[0] <= time.monotonic() < self._lease[1]

    def revoke_lease(self) -> None:
        """Make calls wait for the next inspection."""
        self._lease = (0.0, 0.0)

    @property
    def _wanted(self) -> int:
        if self._settings.replicas is not None:
            return self._settings.replicas
        return self._seen_replicas if self._settings.durable else 0

    async def inspect(self) -> None:
        """Renew the lease, or else record the problem."""
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._settings.timeout):
                wait = await self.server.use(self._examine)
                confirmed_at = (
                    self.named_at if started - self.named_at < LEASE_SECONDS / 2 else await self._confirm_primary()
                )
            self._lease, self.problem = (time.monotonic() + wait, min(started, confirmed_at) + LEASE_SECONDS), None
        except (BackendError, TimeoutError) as error:
            self.revoke_lease()
            self.problem = error if isinstance(error, BackendError) else self.server.timeout_error()
            await self.server.drop_idle()
        self.inspected_at = started

    def why_not_ready(self) -> Unavailable:
        """Explain why the primary is not ready, although no inspection has failed."""
        if time.monotonic() < self._lease[0]:
            return Unavailable(f"Redis at {self.server.name} was just promoted, and will be used in a moment")
        return self.server.timeout_error()

    async def _examine(self, connection: Connection) -> float:
        """Check the server, and return the seconds for which a lease on the former primary may still last."""
        settings, name = self._settings, self.server.name
        info = await checks.read_info(connection, "server")
        checks.check_kind(info, settings, name)
        info |= await checks.read_info(connection, "replication")
        checks.check_primary(info, name)
        if info["master_replid"] != self._replid:
            self.revoke_lease()
            self._replid, self.stream = info["master_replid"], Stream(info)
            self._on_restart()
            await self.server.drop_idle()
        if settings.durable:
            await checks.check_durable(connection)
        await checks.check_permissions(connection, settings.namespace)
        age = server_time(info) - (await self._update_term(connection, info)).promoted_at
        return LEASE_SECONDS - age if 0 <= age < LEASE_SECONDS else 0

    async def _update_term(self, connection: Connection, info: Info) -> Term:
        key = f"{self.key_prefix}:term"
        # While the key's slot is on its way to another primary, the term that is in memory has to do.
        with suppress(exceptions.AskError):
            self._load_term(key, checks.pairs(await send(connection, "HGETALL", key)))
        seen_before = self._seen_replicas
        replicas = replicas_in(await send(connection, "EVAL", scripts.REPLICATION, 0, self._replid))
        term = next_term(self._term, info, list(replicas))
        self._seen_replicas = max(term.replicas, self._seen_replicas if self._seen_replicas > seen_before else 0)
        stream = self.stream
        stream.advance(list(replicas.values()), self._wanted)
        if term.replicated.startswith(stream.id):
            stream.replicated = max(stream.replicated, stream.offset_of(term.replicated.encode()))
        if len(replicas) < self._wanted and stream.replicated:
            term = replace(term, replicated=f"{stream.id}:{stream.replicated}")
        self._term = term
        fields = {name: str(value) for name, value in asdict(term).items()}
        if fields != self._stored:
            before = self._stored.get("name", ""), self._stored.get("replicas", "")
            # A server that refuses writes can still serve reads, and the next inspection tries again.
            with suppress(exceptions.ResponseError):
                items = (part for item in fields.items() for part in item)
                if await send(connection, "EVAL", scripts.SAVE_TERM, 1, key, *before, *items):
                    self._stored = fields
        return term

    def _load_term(self, key: str, stored: dict[str, str]) -> None:
        if stored == self._stored:
            # A call may have seen a replica that came and went between two inspections.
            self._term = self._term and replace(self._term, replicas=self._seen_replicas)
        elif not stored:
            self._on_restart()  # The data was flushed or replaced.
        else:
            try:
                self._term = msgspec.convert(stored, Term, strict=False)
            except msgspec.ValidationError as error:
                raise Misconfigured(f"mend the hash {key} in Redis at {self.server.name}: {error}") from error
        self._stored = stored

    async def _confirm_primary(self) -> float:
        """Confirm without a vote that the server is still the primary, and return the time at which that held."""
        started = time.monotonic()
        if not self._wanted:
            return started
        with suppress(Unavailable):
            await self.server.use(lambda connection: self._barrier(connection, self.stream, started + PROBE_SECONDS))
            return started
        if self._settings.sentinels or self._settings.cluster:
            if self.named_at > started - LEASE_SECONDS / 2:
                return self.named_at
            raise Unavailable(
                f"Redis at {self.server.name} may have been replaced: its replicas do not follow it, "
                "and no majority of the Sentinels or of the cluster names it"
            )
        await self.server.drop_idle()  # The URL may lead to another server by now.
        addresses = self._term.addresses.split() if self._term and "path" not in self.server.options else []
        for address, is_primary in zip(addresses, await asyncio.gather(*map(self._is_primary, addresses)), strict=True):
            if is_primary:
                raise Unavailable(
                    f"Redis at {self.server.name} has been replaced, as its replica {address} is now a primary; "
                    f"let the setting url lead there. {self._how_to_retire()}"
                )
        return started

    async def _is_primary(self, address: str) -> bool:
        host, _, port = address.rpartition(":")
        with suppress(BackendError, TimeoutError):
            async with (
                aclosing(Server(moved_to(self.server.options, (host, int(port))))) as replica,
                asyncio.timeout(PROBE_SECONDS),
            ):
                return b"role:master" in await replica.ask("INFO", "replication")
        return False

    async def _use(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async with self._connections:
            return await self.server.use(work)

    async def run(self, script: bytes, arguments: Command) -> Any:
        """Run a script whose effect a failover may undo."""
        return await self._use(lambda connection: evaluate(connection, script, *arguments, self.stream.id))

    async def free_bytes(self) -> int | None:
        info = await self._use(lambda connection: checks.read_info(connection, "memory"))
        used = int(info["used_memory"]) - int(info["mem_not_counted_for_evict"])
        return max(most - used, 0) if (most := int(info["maxmemory"])) else None

    async def read(self, script: bytes, arguments: Command, deadline: float) -> Any:
        """Run a reading script, and return its result once the replicas have all that it saw."""
        stream = self.stream

        async def work(connection: Connection) -> Any:
            result, written, replication = await evaluate(connection, script, *arguments, stream.id)
            if replication or self._wanted:
                await self._await_replicated(connection, stream, [written], replication, deadline)
            return result

        return await self._use(work)

    async def log_heads(self, keys: Sequence[str], deadline: float) -> list[int]:
        """Read the log heads from the spaces' metadata keys. One script could not, as they lie in different slots."""
        stream = self.stream

        async def work(connection: Connection) -> list[int]:
            commands: list[Command] = [("HMGET", key, "head", "written") for key in keys]
            commands.append(("EVAL", scripts.REPLICATION, 0, stream.id))
            await connection.send_packed_command(connection.pack_commands(commands), check_health=False)
            *metadata, replication = [await connection.read_response() for _ in commands]
            if replication or self._wanted:
                await self._await_replicated(connection, stream, (each[1] for each in metadata), replication, deadline)
            return [int(head or 0) for head, _ in metadata]

        return await self._use(work)

    async def write(self, script: bytes, arguments: Command, deadline: float) -> bool:
        """Run a writing script once, and say whether it wrote. If it did, the replicas have the write."""
        stream, may_have_written = self.stream, False

        async def work(connection: Connection) -> bool:
            nonlocal may_have_written
            may_have_written = True
            try:
                result, written, replication = await evaluate(
                    connection, script, *arguments, self._wanted, stream.overdue, stream.id
                )
            except FAILURES as error:
                may_have_written = code_of(error) not in REFUSED
                if code_of(error) == "ALONE":
                    raise self._too_few_replicas() from error
                raise
            if replication:
                self._note_replicas(stream, replication)
            if result and self._wanted:
                offset = stream.offset_of(written)
                try:
                    await self._wait(connection, deadline)
                except Unavailable:
                    stream.overdue = max(stream.overdue, offset)
                    raise
                stream.replicated = max(stream.replicated, offset)
            return bool(result)

        try:
            return await self._use(work)
        except BackendError as error:
            if may_have_written:
                raise OutcomeUnknown(str(error)) from error
            raise

    def _note_replicas(self, stream: Stream, replication: bytes | None) -> int:
        offsets = list(replicas_in(replication).values())
        self._seen_replicas = max(self._seen_replicas, len(offsets))
        stream.advance(offsets, self._wanted)
        return len(offsets)

    async def _await_replicated(
        self,
        connection: Connection,
        stream: Stream,
        positions: Iterable[bytes | None],
        replication: bytes | None,
        deadline: float,
    ) -> None:
        connected = self._note_replicas(stream, replication)
        if self._wanted and (offset := max(map(stream.offset_of, positions))) > stream.replicated:
            if connected < self._wanted or stream.replicated < stream.overdue:
                raise self._too_few_replicas()
            await self._barrier(connection, stream, deadline)
            stream.replicated = max(stream.replicated, offset)

    async def _barrier(self, connection: Connection, stream: Stream, deadline: float) -> None:
        """Return once the replicas have everything that was written before."""
        await send(connection, "EVAL", scripts.BARRIER, 1, f"{self.key_prefix}:barrier", stream.id)
        await self._wait(connection, deadline)

    async def _wait(self, connection: Connection, deadline: float) -> None:
        wanted, milliseconds = self._wanted, max(int((deadline - time.monotonic()) * 1000), 1)
        if await send(connection, "WAIT", wanted, milliseconds) < wanted:
            raise self._too_few_replicas()

    def _too_few_replicas(self) -> Unavailable:
        return Unavailable(
            f"Redis at {self.server.name} needs {self._wanted} of its replicas in step, or a failover could lose "
            f"writes; bring them back. {self._how_to_retire()}"
        )

    def _how_to_retire(self) -> str:
        if self._settings.replicas is not None:
            return "If a replica is gone for good, lower the setting replicas"
        return f"If a replica is gone for good, run this on the primary: HSET {self.key_prefix}:term replicas 0"
