"""One run of the rig, from starting the nodes to the finished history."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

from tests.rig import clients
from tests.rig.admins import Admin, Warden
from tests.rig.cluster import INSTANCES, two_nodes
from tests.rig.ending import CATCH_UP_SECONDS, RECOVERY_SECONDS, Ending
from tests.rig.failovers import Failovers
from tests.rig.faults import Cues, Faults
from tests.rig.followers import Receiver, start_watchers
from tests.rig.gateway import Gateway
from tests.rig.history import DOCUMENTS, JOBS, PRIVATE, PUBLIC, ROWS, SPACES, History
from tests.rig.workload import Workload

CLIENTS_PER_NODE = {PUBLIC: 3, PRIVATE: 1, ROWS: 1, DOCUMENTS: 1}
VALUE_PREFIXES = [f"{space}-".encode() for space in SPACES if space != PRIVATE]


@dataclass
class Plan:
    faults: int
    seed: int
    moves: bool = False

    restores: bool = False
    """Whether the backend is also restarted from older copies."""

    only: tuple[str, ...] = ()
    """The kinds of fault to draw from, if not all that the store allows."""

    timeout: float = 0.5
    """The backend's setting, which the faults' lengths follow."""

    pause: float = 0.1
    """A client's mean pause between requests."""

    calm_seconds: float = 0.5
    """Before the first fault."""

    workers: tuple[int, int] = (1, 2)

    program: list[str] | None = None
    """In place of `ads`."""

    until: Callable[[History], bool] | None = None
    """If given, the clients go on after the faults until this holds, for at most RECOVERY_SECONDS."""

    settle_seconds: float = CATCH_UP_SECONDS
    """A run of transfers waits this long at its end for intents to go, and again for listeners to catch up."""


async def record(store, folder, plan):
    return await record_with(_drive, Gateway, [store], folder, plan)


async def record_with(drive, gateway_type, stores, folder, plan):
    seeds = random.Random(plan.seed)

    def chance():
        return random.Random(seeds.random())

    history = History()
    async with (
        Receiver(history).serving() as receiver,
        two_nodes(stores, folder, plan, history) as nodes,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
    ):
        try:
            await drive(gateway_type(session, nodes, history, 30), receiver, stores, plan, chance)
        except* (TimeoutError, AssertionError) as failures:  # The latter from a process that did not start.
            history.mishaps += [f"ADS did not come back into service: {each!r}" for each in failures.exceptions]
    for number, node in enumerate(nodes):
        (folder / f"node{number}.log").write_text(node.log)
        history.mishaps += [f"node {number} logged {line}" for line in node.log.splitlines() if "Traceback" in line]
        history.audited_rewinds += node.audited_rewinds()
    return history


async def _drive(gateway, receiver, stores, plan, chance):
    homes = dict.fromkeys(SPACES, INSTANCES[0])
    admin, workloads = Admin(gateway, chance()), {space: Workload(space) for space in SPACES}
    async with asyncio.TaskGroup() as group:
        async with asyncio.timeout(RECOVERY_SECONDS):
            identities = await admin.set_up(receiver, homes)
            watching = await start_watchers(group, gateway, identities.values(), chance)

        warden = Warden(Admin(gateway, chance()), receiver)
        jobs = [warden.run(), *_clients(gateway, warden, identities, workloads, chance, plan.pause)]
        if plan.moves:
            jobs.append(admin.keep_moving(SPACES, homes))

        writers = [(identities[space], workloads[space].new_receipt) for space in SPACES]
        backends = [Failovers(store, gateway, writers, warden) for store in stores]
        faults = Faults(gateway, receiver, backends, Cues(VALUE_PREFIXES, VALUE_PREFIXES), plan)
        await work_under(faults, jobs, group, gateway, plan)
        await Ending(admin, identities, workloads).run()
        await stop(watching)


async def work_under(faults, jobs, group, gateway, plan):
    """Runs the jobs while the faults last. Meanwhile the clients soon give up on a request, as real ones do."""
    patience, gateway.patience = gateway.patience, 5 * plan.timeout
    busy = list(map(group.create_task, jobs))
    await asyncio.sleep(plan.calm_seconds)
    await faults.run()
    if plan.until:
        await within(RECOVERY_SECONDS, lambda: plan.until(gateway.history))
    await stop(busy)
    gateway.patience = patience


async def within(seconds, condition):
    """Returns once the condition holds, or the time is up."""
    give_up = time.monotonic() + seconds
    while not condition() and time.monotonic() < give_up:
        await asyncio.sleep(0.1)


def _clients(gateway, warden, identities, workloads, chance, pause):
    def in_space(space):
        return identities[space], workloads[space], chance(), pause

    for node in (0, 1):
        yield clients.visit(gateway, node, warden, workloads[PUBLIC], chance(), pause)
        yield clients.take_jobs(gateway, node, *in_space(JOBS))
        for space, count in CLIENTS_PER_NODE.items():
            yield from (clients.work(gateway, node, *in_space(space)) for _ in range(count))
    yield from (clients.trespass(gateway, *in_space(space)) for space in (PUBLIC, PRIVATE))
    yield clients.add_jobs(gateway, *in_space(JOBS))
    yield clients.outlive(gateway, *in_space(JOBS))


async def stop(tasks):
    # Again and again, since aiohttp can turn a cancellation that meets its own timeout into that timeout.
    while tasks := [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=0.1)
