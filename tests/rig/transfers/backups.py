"""Backs the whole installation up again and again, and restores each backup into an installation of its own."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import aiohttp

from tests.rig.gateway import ADMIN, BROKEN
from tests.rig.history import BANKS, Backup, History
from tests.rig.transfers.gateway import TransferGateway
from tests.rig.transfers.workload import Transfers
from tests.support.processes import WITH_KEY, Ads

PATIENCE_SECONDS = 60


@asynccontextmanager
async def drill(gateway):
    """Gives a gateway to a node that no fault hits."""
    ads = Ads(gateway.nodes[0].ads.folder.with_name("drill"), env=WITH_KEY)
    try:
        await asyncio.to_thread(ads.start)
        yield TransferGateway(gateway.session, [SimpleNamespace(url=ads.url, is_up=True)], History(), PATIENCE_SECONDS)
    finally:
        ads.kill()


async def keep_backing_up(gateway, drill, chance, pause):
    while True:
        await asyncio.sleep(chance.uniform(0, 20 * pause))
        start = time.monotonic()
        if not (content := await _download(gateway, chance.randrange(2))):
            continue
        error, root = await drill.post(0, "restore?replace=true", content, ADMIN.headers)
        if error:
            gateway.history.mishaps.append(f"a restore was answered with {error}: {root is not None and root.text}")
            continue
        read, balances = await drill.insist(ADMIN, Transfers().read_all, lambda: 0), {bank: {} for bank in BANKS}
        for step, result in zip(read.steps, read.results, strict=True):
            if not result.error:
                balances[step.bank][step.key] = int(result.value)
        gateway.history.backups.append(Backup(start, balances))


async def _download(gateway, wanted):
    """Gives None if a fault or a move broke the backup off."""
    url, timeout = f"{gateway.nodes[await gateway.node_near(wanted)].url}/v1/backup", PATIENCE_SECONDS
    with suppress(*BROKEN):
        async with gateway.session.get(url, headers=ADMIN.headers, timeout=aiohttp.ClientTimeout(timeout)) as response:
            return await response.read() if response.status == 200 else None
    return None
