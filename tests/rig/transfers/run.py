"""One run of transfers, with a bank on each of three stores."""

import asyncio
from functools import partial

from ads.storage import layout
from tests.rig import clients
from tests.rig.admins import Admin
from tests.rig.cluster import INSTANCES
from tests.rig.ending import RECOVERY_SECONDS
from tests.rig.failovers import Failovers
from tests.rig.faults import Cues, Faults
from tests.rig.followers import start_watchers
from tests.rig.history import BANKS
from tests.rig.run import record_with, stop, work_under
from tests.rig.transfers.backups import drill, keep_backing_up
from tests.rig.transfers.ending import end
from tests.rig.transfers.gateway import TransferGateway
from tests.rig.transfers.workload import Transfers

DEFAULT_STORES = ("sqlite", "redis", "postgresql")
CLIENTS_PER_NODE = 4
CUES = Cues([b"<ADS-transaction"], [layout.INTENTS, layout.DECISIONS], also_for_processes=True)

MOVES = [bank for bank in BANKS for _ in ("away", "back")]
"""A bank comes home before the next one leaves, so the banks are mostly on different stores."""


async def record_transfers(stores, folder, plan):
    return await record_with(_drive, TransferGateway, stores, folder, plan)


async def _drive(gateway, receiver, stores, plan, chance):
    admin, workload, homes = Admin(gateway, chance()), Transfers(), dict(zip(BANKS, INSTANCES, strict=True))
    async with drill(gateway) as elsewhere, asyncio.TaskGroup() as group:
        async with asyncio.timeout(RECOVERY_SECONDS):
            teller = await admin.register("Rig.Teller")
            identities = await admin.set_up(receiver, homes, teller.service)
            watching = await start_watchers(group, gateway, identities.values(), chance)
            for opening in map(workload.opening, BANKS):
                await gateway.insist(teller, lambda same=opening: same, lambda: 0)

        nodes = (0, 1) * CLIENTS_PER_NODE
        jobs = [clients.work(gateway, node, teller, workload, chance(), plan.pause) for node in nodes]
        jobs.append(keep_backing_up(gateway, elsewhere, chance(), plan.pause))
        if plan.moves:
            jobs.append(admin.keep_moving(MOVES, homes))

        writers = [(teller, partial(workload.touch, bank)) for bank in BANKS]
        backends = [Failovers(store, gateway, writers) for store in stores]
        await work_under(Faults(gateway, receiver, backends, CUES, plan), jobs, group, gateway, plan)
        await end(gateway, teller, workload, chance(), plan.settle_seconds)
        await stop(watching)
