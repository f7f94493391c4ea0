"""What an instance's leader does about handovers whose owners are gone, and about the data of removed dataspaces."""

import asyncio
from contextlib import suppress

from ads.admin import existence
from ads.admin.transfer import handover
from ads.automation.election import Stillness
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Mirror
from ads.model.errors import Refusal
from ads.storage import layout
from plugdb import Conflict

ROUND_SECONDS = 0.25
STALLED_SECONDS = 15
"""A handover whose record stands still for so long has lost its owner."""


class Janitor:
    def __init__(self, catalog: Catalog, home: Mirror) -> None:
        self._catalog = catalog
        self._home = home
        self._stillness = Stillness()

    async def settle_handovers(self) -> float:
        catalog, home = self._catalog, self._home
        if home is catalog.system.home:
            await self._watch_owners()
        if staged := [each for each in home.definitions.values() if each.state == "staged" and each.staging]:
            await catalog.system.refresh()  # A record is made before its copies, so this shows theirs.
        for copy in staged:
            if copy.staging and copy.staging.handover not in catalog.system.handovers:
                with suppress(Conflict):
                    await (existence.activate if catalog.is_claimed(home, copy) else existence.mark_removed)(home, copy)
        for key, note in list(catalog.system.retired.items()):
            if note.instance_id == home.instance.id or key in home.definitions:
                await handover.retire(catalog, home, key)
        return ROUND_SECONDS

    async def _watch_owners(self) -> None:
        records = dict(self._catalog.system.handovers)
        for key, still in self._stillness.seconds(self._catalog.system.handovers.revisions()).items():
            with suppress(Refusal):
                if records[key].is_decided and still > 0:
                    await handover.finish(self._catalog, key)
                elif still > STALLED_SECONDS:
                    await handover.call_off(self._catalog, key)

    async def clear_removed(self) -> float:
        removed = [each for each in self._home.definitions.values() if each.state == "removed"]
        await asyncio.sleep(layout.KEPT_SECONDS)  # Mostly, the call that removed one sees to it meanwhile.
        for definition in removed:
            if definition.id in self._home.definitions:
                await self._home.refresh()
                await existence.finish_removal(self._catalog, self._home, definition)
        return 0
