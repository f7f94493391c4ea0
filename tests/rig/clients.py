"""The services that read and write while the faults run."""

import asyncio

from tests.rig.gateway import OWNER
from tests.rig.history import PRIVATE, Step

MOST_ATTEMPTS = 4
PAUSE_AFTER_FAILURE_SECONDS = 0.05


async def work(gateway, node, identity, workload, chance, pause):
    """Stays with one node, so that a hung one does not soon hold every client."""
    settled = []
    while True:
        request = workload.draw(chance)
        call = await gateway.send(node, identity, request)
        for _ in range(MOST_ATTEMPTS - 1 if request.idempotent else 0):
            if call.error or chance.random() < 0.2:
                call = await gateway.send(chance.randrange(2), identity, request)
        workload.learn(call)
        if request.idempotent and not call.error:
            settled.append(request)
        elif settled and chance.random() < 0.03:
            await gateway.send(node, identity, chance.choice(settled))  # Across restarts and moves.
        await asyncio.sleep(PAUSE_AFTER_FAILURE_SECONDS if call.error else chance.uniform(0, 2 * pause))


async def visit(gateway, node, warden, workload, chance):
    """As whichever guest the warden is letting in and shutting out."""
    while True:
        key = chance.choice(workload.registers())
        step = Step("get", key) if chance.random() < 0.7 else workload.write("put", key)
        if warden.guest:
            await gateway.send(node, warden.guest, workload.call(step))
        await asyncio.sleep(chance.uniform(0, 0.08))


async def trespass(gateway, identity, workload, chance):
    """Asks for the other dataspace of the same name."""
    ways = [{"private": "false"}] if workload.space == PRIVATE else [{"private": "true"}, {"owner": OWNER}]
    while True:
        key = chance.choice(workload.registers())
        step = chance.choice((Step("get", key), workload.write("put", key)))
        await gateway.send(chance.randrange(2), identity, workload.call(step, trespass=chance.choice(ways)))
        await asyncio.sleep(0.3)
