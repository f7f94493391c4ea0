"""Tracks how many replicas a write must reach, and which of them have it. Nothing here does I/O.

A write must reach every replica that could be promoted. So ADS remembers the most replicas that a primary has had,
and does not lower that number when one goes missing. Only a promotion lowers it, by the one replica that it used up.
"""

import re

import msgspec
from msgspec.structs import replace

from plugdb.plugins.redis.checks import Info

REPLICA = re.compile(rb"ip=([^,]*),port=(\d+),state=online,offset=(\d+)")


class Term(msgspec.Struct, frozen=True):
    """One server's time as primary. It is stored in Redis, so all nodes share it and a promoted replica inherits it."""

    name: str = ""
    replicas: int = 0

    addresses: str = ""
    """This lists the replicas as `host:port`, with spaces between."""

    promoted_at: float = 0.0
    """ADS first saw at this time, by the server's own clock, that the server had been promoted."""

    replicated: str = ""
    """All replicas had reached this position before one went missing. What lies before it can still be read."""


def was_promoted(info: Info) -> bool:
    return bool(info["master_replid2"].strip("0"))


def server_time(info: Info) -> float:
    return int(info["server_time_usec"]) / 1e6


def replicas_in(replication: bytes | None) -> dict[str, int]:
    """Parse INFO's text into each replica's address and the offset that it has acknowledged.

    A replica that is still being sent its first copy is not counted, since that can take minutes.
    """
    found = REPLICA.findall(replication or b"")
    return {f"{host.decode()}:{int(port)}": int(offset) for host, port, offset in found if int(port)}


def next_term(known: Term | None, info: Info, addresses: list[str]) -> Term:
    """Bring the last known term up to date with what the primary says now."""
    name = f"{info['run_id']}:{info['master_replid2']}"
    term = known or Term(name)
    if term.name != name and was_promoted(info):
        term = Term(name, max(term.replicas - 1, 0), promoted_at=server_time(info))
    if len(addresses) >= term.replicas:
        term = replace(term, replicas=len(addresses), addresses=" ".join(sorted(addresses)))
    return replace(term, name=name)


class Stream:
    """A primary's replication stream under one replication id. A position in it is written `id:offset`."""

    def __init__(self, info: Info) -> None:
        self.id = info["master_replid"]
        self.is_promoted = was_promoted(info)
        self._start = max(int(info["second_repl_offset"]), 1)
        self._prefix = f"{self.id}:".encode()

        self.replicated = 0
        """Enough replicas are known to have reached this offset."""
        self.overdue = 0
        """The replicas failed to confirm the write at this offset. No other write is tried until they have it."""

    def offset_of(self, position: bytes | None) -> int:
        """Return a position's offset. A position under another id counts as older than all of this stream."""
        return int(position[len(self._prefix) :]) if position and position.startswith(self._prefix) else self._start

    def advance(self, offsets: list[int], wanted: int) -> None:
        if 0 < wanted <= len(offsets):
            self.replicated = max(self.replicated, sorted(offsets)[-wanted])
