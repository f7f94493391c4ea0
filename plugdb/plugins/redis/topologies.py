"""The three ways to learn which servers are primaries: from the URL, from Sentinels, and from a cluster's nodes."""

from binascii import crc_hqx
from functools import cache
from itertools import count
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio.connection import Connection

from plugdb import Misconfigured, Unavailable
from plugdb.plugins.redis.server import Address, Options, RedisSettings, address_in, moved_to, options_from, send

SLOTS = 16384


class SlotRange(NamedTuple):
    first: int
    last: int
    primary: Address


class Vote(NamedTuple):
    """One voter's account of the servers."""

    ranges: tuple[SlotRange, ...]
    nodes: frozenset[Address] = frozenset()


def slot_of(tag: str) -> int:
    """Return the cluster slot of a whole key, or of the hash tag that a key has in braces."""
    return crc_hqx(tag.encode(), 0) % SLOTS


@cache
def _tag_in(slot: int) -> str:
    return next(tag for tag in map(str, count()) if slot_of(tag) == slot)


class Topology:
    """A single server, for which nobody votes."""

    def __init__(self, settings: RedisSettings) -> None:
        self.settings = settings
        self.options = options_from(settings.url, "url")

    def first_ranges(self) -> tuple[SlotRange, ...]:
        return (SlotRange(0, SLOTS - 1, address_in(self.options)),)

    def primary_options(self, address: Address) -> Options:
        return self.options

    def key_prefix(self, first_slot: int) -> str:
        """Return a prefix that puts a key on the primary whose lowest slot is `first_slot`."""
        return self.settings.namespace

    def voters(self, nodes: frozenset[Address]) -> dict[Address, Options]:
        return {}

    async def ask(self, voter: Address, connection: Connection) -> Vote:
        raise NotImplementedError


class VotedTopology(Topology):
    def __init__(self, settings: RedisSettings) -> None:
        super().__init__(settings)
        if "path" in self.options:
            raise Misconfigured("with sentinels or cluster, the setting url must begin with redis:// or rediss://")

    def first_ranges(self) -> tuple[SlotRange, ...]:
        return ()

    def primary_options(self, address: Address) -> Options:
        return moved_to(self.options, address)


class Sentinels(VotedTopology):
    def __init__(self, settings: RedisSettings) -> None:
        super().__init__(settings)
        # The driver's parser would put the name in lower case.
        self._name = unquote(urlsplit(settings.url).netloc.rpartition("@")[2])
        listed = [{"port": 26379} | options_from(url, "sentinels") for url in settings.sentinels.split()]
        if not listed or any("path" in options for options in listed):
            raise Misconfigured("the setting sentinels must look like redis://one:26379 redis://two:26379")
        self._voters = {address_in(options): options | {"db": 0} for options in listed}

    def voters(self, nodes: frozenset[Address]) -> dict[Address, Options]:
        return self._voters

    async def ask(self, voter: Address, connection: Connection) -> Vote:
        name = "{}:{}".format(*voter)
        try:
            found = await send(connection, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)
        except exceptions.ResponseError as error:
            if "unknown command" in str(error):
                raise Misconfigured(f"{name} is in the setting sentinels, but is not a Sentinel") from error
            raise
        if not found:
            raise Misconfigured(
                f"the Sentinel at {name} does not know the primary's name; "
                "give the name from its `sentinel monitor` line as the host in url, as in redis://mymaster/0"
            )
        return Vote((SlotRange(0, SLOTS - 1, (found[0].decode(), int(found[1]))),))


class Cluster(VotedTopology):
    def __init__(self, settings: RedisSettings) -> None:
        super().__init__(settings)
        if self.options.get("db"):
            raise Misconfigured("a Redis Cluster has only the database 0; take the number out of the setting url")

    def key_prefix(self, first_slot: int) -> str:
        return f"{self.settings.namespace}:{{{_tag_in(first_slot)}}}"

    def voters(self, nodes: frozenset[Address]) -> dict[Address, Options]:
        return {address: moved_to(self.options, address) for address in nodes or [address_in(self.options)]}

    async def ask(self, voter: Address, connection: Connection) -> Vote:
        try:
            rows = await send(connection, "CLUSTER", "SLOTS")
        except exceptions.ResponseError as error:
            if "cluster support disabled" in str(error):
                raise Misconfigured(
                    "Cluster mode is not enabled on the server; take out the setting cluster"
                ) from error
            raise
        if not rows:
            raise Unavailable("the Redis Cluster has no slots yet; create it with redis-cli --cluster create")
        ranges, nodes = [], set()
        for first, last, *servers in rows:
            # A node that does not know its own address gives none.
            addresses = [(host.decode() if host else voter[0], port) for host, port, *_ in servers]
            ranges.append(SlotRange(first, last, addresses[0]))
            nodes.update(addresses)
        return Vote(tuple(sorted(ranges)), frozenset(nodes))


def topology_for(settings: RedisSettings) -> Topology:
    if settings.cluster and settings.sentinels:
        raise Misconfigured("give the setting cluster or the setting sentinels, not both")
    return (Cluster if settings.cluster else Sentinels if settings.sentinels else Topology)(settings)
