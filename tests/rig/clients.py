"""The services that read and write while the faults run."""

import asyncio

from tests.rig.dataspaces import DATASPACES
from tests.rig.history import JOB, PRIVATE, Step

MOST_ATTEMPTS = 4
PAUSE_AFTER_FAILURE_SECONDS = 0.05
LEASE_SECONDS = 1
LONGEST_TTL_SECONDS = 1.5


async def _send_and_repeat(gateway, node, identity, request, chance):
    """Repeats an idempotent request that failed, and now and then one that did not, unless a take found nothing."""
    call = await gateway.send(node, identity, request)
    for _ in range(MOST_ATTEMPTS - 1 if request.idempotent else 0):
        if call.error or (chance.random() < 0.2 and call.steps[0].key != JOB):
            call = await gateway.send(chance.randrange(2), identity, request)
    return call


async def work(gateway, node, identity, workload, chance, pause):
    """Stays with one node, so that a hung one does not soon hold every client."""
    settled = []
    while True:
        request = workload.draw(chance)
        call = await _send_and_repeat(gateway, node, identity, request, chance)
        workload.learn(call)
        if request.idempotent and not call.error:
            settled.append(request)
        elif settled and chance.random() < 0.03:
            await gateway.send(node, identity, chance.choice(settled))  # Across restarts and moves.
        await asyncio.sleep(chance.uniform(0, 2 * pause) + PAUSE_AFTER_FAILURE_SECONDS * bool(call.error))


async def add_jobs(gateway, identity, workload, chance, pause):
    """Also changes jobs that may be under a lease, which must not end it."""
    while True:
        job = workload.add(JOB)
        await gateway.send(chance.randrange(2), identity, workload.call(job))
        await asyncio.sleep(chance.uniform(0, 4 * pause + LEASE_SECONDS / 2))
        if chance.random() < 0.3:
            await gateway.send(chance.randrange(2), identity, workload.call(Step("set", job.key)))


async def take_jobs(gateway, node, identity, workload, chance, pause):
    """Finishes most jobs. It gives some back, abandons some, and is too late with some."""

    async def send(step):
        request = workload.call(step, idempotent=chance.random() < 0.5)
        call = await _send_and_repeat(gateway, node, identity, request, chance)
        await asyncio.sleep(chance.uniform(0, pause) + PAUSE_AFTER_FAILURE_SECONDS * bool(call.error))
        return call

    while True:
        if not (taken := await send(Step("take", JOB, lease=LEASE_SECONDS))).wrote:
            continue
        lease, fate = {"key": taken.steps[0].key, "lease_id": taken.results[0].lease_id}, chance.random()
        if chance.random() < 0.5:
            await send(Step("set", lease=chance.choice((None, LEASE_SECONDS)), **lease))
        if fate < 0.08:
            await asyncio.sleep(1.3 * LEASE_SECONDS)
        if fate < 0.75:
            await send(Step("delete", **lease))
        elif fate < 0.85:
            await send(Step("set", lease=0, **lease))


async def outlive(gateway, identity, workload, chance, pause):
    """Adds items that soon expire, and reads each before and after that."""
    keys = []
    while True:
        step = workload.add("brief/", ttl=round(chance.uniform(0.1, LONGEST_TTL_SECONDS), 3))
        keys = [*keys[-5:], step.key]
        for request in (workload.call(step), workload.call(Step("get", chance.choice(keys)))):
            await gateway.send(chance.randrange(2), identity, request)
            await asyncio.sleep(chance.uniform(0.05, 0.1 + 2 * pause))


async def visit(gateway, node, warden, workload, chance, pause):
    """As whichever guest the warden is letting in and shutting out."""
    while True:
        key = chance.choice(workload.registers())
        step = Step("get", key) if chance.random() < 0.7 else workload.write("put", key)
        if warden.guest:
            await gateway.send(node, warden.guest, workload.call(step))
        await asyncio.sleep(chance.uniform(0, pause))


async def trespass(gateway, identity, workload, chance, pause):
    """Asks for the other dataspace of the same name."""
    owner = DATASPACES[PRIVATE].service
    ways = [{"private": "false"}] if workload.space == PRIVATE else [{"private": "true"}, {"owner": owner}]
    while True:
        key = chance.choice(workload.registers())
        step = chance.choice((Step("get", key), workload.write("put", key)))
        await gateway.send(chance.randrange(2), identity, workload.call(step, trespass=chance.choice(ways)))
        await asyncio.sleep(0.2 + 2 * pause)
