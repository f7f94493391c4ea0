"""The faults that replace the backend: by a replica, or by an older copy of itself."""

import asyncio
import shutil
import time

from plugdb.plugins.redis.primary import LEASE_SECONDS
from tests.rig.history import Rewind
from tests.support.replicated_postgresql import AsynchronousPostgreSQL, SynchronousPostgreSQL
from tests.support.replicated_redis import RedisClusterWithReplicas, RedisSentinel
from tests.support.stores import STORES

PROMOTIONS = ["promote killed", "promote frozen", "promote lagging"]
RESTORES = ["restore running", "restore stopped"]
SERVING_SECONDS = 60

REPLICATION_SECONDS = 0.5
"""An asynchronous replica that is not held back is taken to be no further behind than this."""


class AsynchronousRedisSentinel(RedisSentinel):
    def settings(self, port=None):
        return super().settings(port) | {"replicas": "0"}


SYNCHRONOUS = {
    "postgresql-sync": SynchronousPostgreSQL,
    "redis-sentinel": RedisSentinel,
    "redis-cluster-replicas": RedisClusterWithReplicas,
}
ASYNCHRONOUS = {"postgresql-async": AsynchronousPostgreSQL, "redis-sentinel-async": AsynchronousRedisSentinel}
RIG_STORES = STORES | SYNCHRONOUS | ASYNCHRONOUS


class Failovers:
    def __init__(self, store, gateway, writers, warden=None):
        """`writers` pairs an identity with a maker of writes for each space. Only a rewind needs the `warden`."""
        self.store, self._gateway, self._writers, self._warden = store, gateway, writers, warden
        self._history = gateway.history
        self.is_asynchronous = type(store) in ASYNCHRONOUS.values()

    def kinds(self, restores):
        """Its share of one round of faults, which makes about a third."""
        if self.is_asynchronous:
            return ["promote lagging"] * 6
        if type(self.store) in SYNCHRONOUS.values():
            return PROMOTIONS * 2
        if restores:
            return ["restore running"] * 5 * bool(self.store.servers) + ["restore stopped"]
        return []

    async def promote(self, how, seconds, chance):
        primary = chance.choice(await asyncio.to_thread(self.store.primaries))
        if self.is_asynchronous:
            await self._promote_with_loss(primary, seconds, chance)
        else:
            if how == "lagging":
                await self._hold_back_replicas(primary, seconds, chance)
            await self._fail_over(primary, freeze=how == "frozen" or (how == "lagging" and chance.random() < 0.5))
            await self._write_everywhere()
        if primary.process.returncode is None:
            # A frozen primary wakes with its old connections, and still takes itself for the primary.
            await asyncio.to_thread(self.store.wake)
            await asyncio.sleep(seconds)
        await asyncio.to_thread(self.store.rejoin)
        if self.store.plugin == "redis" and not self.is_asynchronous:
            # The manual promises that every process counts a new replica only once its lease has been renewed.
            await asyncio.sleep(LEASE_SECONDS)

    async def _hold_back_replicas(self, primary, seconds, chance):
        await asyncio.to_thread(self.store.cut_replication)
        await asyncio.sleep(seconds)
        if self.store.plugin == "postgresql" and chance.random() < 0.5:
            # A restart makes the commits visible that were waiting for the standby.
            await asyncio.to_thread(primary.kill)
            await asyncio.to_thread(primary.launch().wait_until_ready)
            await asyncio.sleep(seconds)

    async def _fail_over(self, primary, freeze):
        which = {"primary": primary} if self.store.plugin == "redis" else {}
        await asyncio.to_thread(self.store.fail_over, freeze, **which)
        self._history.promotions.append(time.monotonic())
        if which:  # A cluster's other primaries need their replicas again.
            await asyncio.to_thread(self.store.mend_replication)

    async def _promote_with_loss(self, primary, seconds, chance):
        async with self._warden.waiting():
            await asyncio.sleep(REPLICATION_SECONDS)
            start = time.monotonic() - REPLICATION_SECONDS
            await asyncio.to_thread(self.store.cut_replication)
            await self._make_something_to_lose(seconds, chance)
            await asyncio.to_thread(primary.kill)
            self._history.rewinds.append(Rewind(start, time.monotonic()))
            await self._fail_over(primary, freeze=False)
            await self._show_what_is_left()

    async def restore(self, how, seconds, chance):
        """With the nodes "running" or "stopped" meanwhile."""
        stopped = self._gateway.nodes if how == "stopped" else ()
        async with self._warden.waiting():
            start = time.monotonic()
            copy = await asyncio.to_thread(self.store.take_copy)
            await self._make_something_to_lose(seconds, chance)
            await asyncio.gather(*(node.stop() for node in stopped))
            await asyncio.to_thread(self.store.kill)
            self._history.rewinds.append(Rewind(start, time.monotonic()))
            await asyncio.to_thread(self.store.go_back_to, copy)
            await asyncio.gather(*(node.start() for node in stopped))
            await self._show_what_is_left()
        await asyncio.to_thread(shutil.rmtree if copy.is_dir() else type(copy).unlink, copy)

    async def _make_something_to_lose(self, seconds, chance):
        await asyncio.sleep(seconds / 2)
        await self._write_everywhere()
        async with asyncio.timeout(SERVING_SECONDS):
            await self._warden.banish(chance.choice(("right", "token")))

    async def _show_what_is_left(self):
        """Gives the banished guest time to try again, and the watchers time to start afresh."""
        await self._write_everywhere()
        await asyncio.sleep(0.5)

    async def _write_everywhere(self):
        """Returns once each node has acknowledged a write to each dataspace."""

        def write(node, identity, make_write):
            return self._gateway.insist(identity, make_write, lambda: node)

        async with asyncio.timeout(SERVING_SECONDS):
            await asyncio.gather(*(write(node, *each) for node in (0, 1) for each in self._writers))
