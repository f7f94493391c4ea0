"""The faults, and the seeded order in which they come."""

import asyncio
import os
import random
import signal
import time
from contextlib import closing, suppress

import apsw

from ads.automation.election import TAKEOVER_SECONDS
from tests.rig.failovers import PROMOTIONS, RESTORES
from tests.rig.history import PRIVATE, SPACES

HARMS = ("delay", "cut", "drop")
PROCESS_FAULTS = [f"{verb} {victim}" for verb in ("kill", "pause") for victim in ("node", "worker", "backend")]
NETWORK_FAULTS = [f"{harm} {side}" for harm in HARMS for side in ("client", "backend")]
COMMON_FAULTS = [*PROCESS_FAULTS, *NETWORK_FAULTS, "refuse delivery", "step forward", "step back"]
KINDS = [*COMMON_FAULTS, *PROMOTIONS, *RESTORES]
CLOCK_STEP_SECONDS = (1, 5, 30, 120)
WRITES = [f"{space}-".encode() for space in SPACES if space != PRIVATE]
"""How values begin. Harm that starts at a random moment mostly stops requests before they reach their commit."""


class Faults:
    def __init__(self, store, nodes, receiver, failovers, history, plan):
        self._failovers = failovers
        self._store, self._nodes, self._receiver, self._history, self._plan = store, nodes, receiver, history, plan

    def _is_possible(self, kind):
        if kind.endswith("worker"):
            return max(self._plan.workers) > 1
        if kind in NETWORK_FAULTS:
            return kind.endswith("client") or self._store.port
        if kind.endswith("backend") and self._failovers.is_asynchronous:
            return self._store.plugin != "redis"  # Sentinel could fail over, and lose writes at a time not recorded.
        return not kind.endswith("backend") or self._store.servers or self._store.plugin == "sqlite"

    def _round(self):
        failovers = self._failovers.kinds(self._plan.restores)
        return self._plan.only or [*filter(self._is_possible, COMMON_FAULTS), *failovers]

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
        match kind.split():
            case ["kill", "node"]:
                await self._kill([node])
            case ["pause", "node"]:
                await _pause(node.ads.signal, seconds)
            case [verb, "worker"]:
                await self._harm_worker(verb, seconds, chance)
            case [verb, "backend"] if verb not in HARMS:
                await self._harm_backend(verb, seconds)
            case ["refuse", "delivery"]:
                with self._receiver.refusing():
                    await asyncio.sleep(seconds)
            case ["step", way]:
                step = chance.choice(CLOCK_STEP_SECONDS) * (1 if way == "forward" else -1)
                for each in chance.choice(([node], self._nodes)):
                    each.clock.set_offset(each.clock.offset + step)
                await asyncio.sleep(seconds)
            case ["promote", how]:
                await self._failovers.promote(how, seconds, chance)
            case ["restore", how]:
                await self._failovers.restore(how, seconds, chance)
            case [harm, side]:
                proxy = node.front if side == "client" else node.back
                share, cue = chance.choice((0.1, 0.4, 1, 1)), chance.choice(WRITES)
                async with proxy.harming(harm, share, 3 * self._plan.timeout, cue):
                    await asyncio.sleep(seconds)
        self._history.faults.append((kind, started, time.monotonic()))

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
        with suppress(ProcessLookupError):
            if verb == "pause":
                await _pause(lambda number: os.kill(worker, number), seconds)
            else:
                os.kill(worker, signal.SIGKILL)
                await asyncio.sleep(seconds)

    async def _harm_backend(self, verb, seconds):
        if self._store.servers:
            await asyncio.to_thread(_hold, self._store.killed() if verb == "kill" else self._store.paused(), seconds)
        elif verb == "kill":
            await self._kill(self._nodes)  # SQLite lives in the nodes.
        else:
            await asyncio.to_thread(_lock, self._store.settings()["path"], seconds)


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
