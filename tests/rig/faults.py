"""The faults, and the seeded order in which they come."""

import asyncio
import os
import random
import signal
import time
from contextlib import closing, suppress
from typing import NamedTuple

import apsw

from ads.automation.election import TAKEOVER_SECONDS
from tests.rig.failovers import PROMOTIONS, RESTORES

HARMS = ("delay", "cut", "drop")
PROCESS_FAULTS = [f"{verb} {victim}" for verb in ("kill", "pause") for victim in ("node", "worker", "backend")]
NETWORK_FAULTS = [f"{harm} {side}" for harm in HARMS for side in ("client", "backend")]
COMMON_FAULTS = [*PROCESS_FAULTS, *NETWORK_FAULTS, "refuse delivery", "step forward", "step back"]
KINDS = [*COMMON_FAULTS, *PROMOTIONS, *RESTORES]
CLOCK_STEP_SECONDS = (1, 5, 30, 120)


class Cues(NamedTuple):
    """A fault waits for such bytes to pass, since one at a random moment mostly stops requests before their commit."""

    client: list[bytes]
    backend: list[bytes]

    also_for_processes: bool = False
    """Whether a node or a worker is also killed and paused as a cue passes on its way to a backend."""


class Faults:
    def __init__(self, gateway, receiver, backends, cues, plan):
        """`backends` has the Failovers of each store."""
        self._nodes, self._history, self._receiver = gateway.nodes, gateway.history, receiver
        self._backends, self._cues, self._plan = backends, cues, plan

    def _is_possible(self, kind, backend):
        store = backend.store
        if kind not in COMMON_FAULTS:
            return kind in backend.kinds(restores=True)
        if kind.endswith("worker"):
            return max(self._plan.workers) > 1
        if kind in NETWORK_FAULTS:
            return kind.endswith("client") or store.port
        if kind.endswith("backend") and backend.is_asynchronous:
            return store.plugin != "redis"  # Sentinel could fail over, and lose writes at a time not recorded.
        return not kind.endswith("backend") or store.servers or store.plugin == "sqlite"

    def _round(self):
        failovers = max((each.kinds(self._plan.restores) for each in self._backends), key=len)
        return self._plan.only or [*filter(self._open_to, COMMON_FAULTS), *failovers]

    def _open_to(self, kind):
        return [each for each in self._backends if self._is_possible(kind, each)]

    async def run(self):
        """A network fault may run on into the next fault, and a clock that was stepped may stay wrong for several."""
        chance, kinds = random.Random(self._plan.seed), []
        while len(kinds) < self._plan.faults:
            kinds += chance.sample(possible := self._round(), len(possible))
        del kinds[self._plan.faults :]
        async with asyncio.TaskGroup() as group:
            for kind, following in zip(kinds, [*kinds[1:], None], strict=False):
                fault = group.create_task(self._inject(kind, random.Random(chance.random())))
                if not (kind in NETWORK_FAULTS and following in PROCESS_FAULTS and chance.random() < 0.5):
                    await fault
                    await asyncio.sleep(chance.uniform(0.2, 0.7))
                if chance.random() < 0.4:
                    for node in self._nodes:
                        node.clock.set_offset(0)

    async def _inject(self, kind, chance):
        # After one timeout ADS begins to settle a commit, and after two it gives up.
        seconds = chance.uniform(0.2, 3) * self._plan.timeout
        if kind in ("pause node", "pause worker") and chance.random() < 0.2:
            seconds = TAKEOVER_SECONDS + 1  # So that a leader wakes to find another in its place.
        started, node = time.monotonic(), chance.choice(self._nodes)
        backend = chance.choice(self._open_to(kind) or self._backends)
        match kind.split():
            case ["kill", "node"]:
                await self._await_cue(node, chance)
                await self._kill([node])
            case ["pause", "node"]:
                await self._await_cue(node, chance)
                await _pause(node.ads.signal, seconds)
            case [verb, "worker"]:
                await self._harm_worker(verb, seconds, chance)
            case [verb, "backend"] if verb not in HARMS:
                await self._harm_backend(backend.store, verb, seconds)
            case ["refuse", "delivery"]:
                with self._receiver.refusing():
                    await asyncio.sleep(seconds)
            case ["step", way]:
                step = chance.choice(CLOCK_STEP_SECONDS) * (1 if way == "forward" else -1)
                for each in chance.choice(([node], self._nodes)):
                    each.clock.set_offset(each.clock.offset + step)
                await asyncio.sleep(seconds)
            case ["promote", how]:
                await backend.promote(how, seconds, chance)
            case ["restore", how]:
                await backend.restore(how, seconds, chance)
            case [harm, side]:
                proxy = node.front if side == "client" else node.backs[backend.store]
                share, cue = chance.choice((0.1, 0.4, 1, 1)), chance.choice(getattr(self._cues, side))
                async with proxy.harming(harm, share, 3 * self._plan.timeout, cue):
                    await asyncio.sleep(seconds)
        self._history.faults.append((kind, started, time.monotonic()))

    async def _await_cue(self, node, chance):
        if self._cues.also_for_processes and node.backs:
            proxy = chance.choice(list(node.backs.values()))
            await proxy.passing(chance.choice(self._cues.backend), 2 * self._plan.timeout)

    async def _kill(self, nodes):
        for node in nodes:
            node.kill()
        await asyncio.gather(*(node.start() for node in nodes))

    async def _harm_worker(self, verb, seconds, chance):
        node = self._nodes[self._plan.workers.index(max(self._plan.workers))]
        async with asyncio.timeout(60):
            while not (workers := await asyncio.to_thread(node.workers)):
                await asyncio.sleep(0.1)
        worker = workers[int(chance.random() * len(workers))]
        await self._await_cue(node, chance)
        with suppress(ProcessLookupError):
            if verb == "pause":
                await _pause(lambda number: os.kill(worker, number), seconds)
            else:
                os.kill(worker, signal.SIGKILL)
                await asyncio.sleep(seconds)

    async def _harm_backend(self, store, verb, seconds):
        if store.servers:
            await asyncio.to_thread(_hold, store.killed() if verb == "kill" else store.paused(), seconds)
        elif verb == "kill":
            await self._kill(self._nodes)  # SQLite lives in the nodes.
        else:
            await asyncio.to_thread(_lock, store.settings()["path"], seconds)


async def _pause(send, seconds):
    send(signal.SIGSTOP)
    try:
        await asyncio.sleep(seconds)
    finally:
        send(signal.SIGCONT)


def _hold(outage, seconds):
    with outage:
        time.sleep(seconds)


def _lock(path, seconds):
    with closing(apsw.Connection(path)) as connection:
        connection.set_busy_timeout(60_000)
        connection.execute("BEGIN IMMEDIATE")
        time.sleep(seconds)
