"""Brings a store of format 1 to format 2. A crash may fall between any two steps, and the next start goes on.

    *format raised and catalogue fenced*, running nodes of format 1 cut off, format marked as migrated,
    for each dataspace: epoch record moved and usage converted, definition stored with its indexes unbuilt

From the marked step on, a node of format 1 refuses to start. One that is still running can neither read nor write
a dataspace whose epoch record has moved. The leader then builds the new indexes, and meanwhile queries scan.
"""

import logging
import time
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from ads.admin.procedures import Procedure
from ads.catalog.mirror import FENCE_KEY, Edit, Mirror, in_commits
from ads.model.dataspaces import Definition
from ads.runtime.tasks import each_of
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.writer import stamp_of, until_committed
from plugdb import Commit, Record

log = logging.getLogger(__name__)

OLD_EPOCH_KEY = b"guard"
OLD_LEADER_KEY = b"leader"
TRIMS = 3
LONGEST_PAUSE_SECONDS = 600


async def migrate(home: Mirror) -> None:
    """Raises Conflict if another node got in the way. The caller then calls it again."""
    instance = home.instance
    (stored,) = await instance.read(layout.CATALOG, [layout.FORMAT_KEY], values=True)
    if stored and stored.stamp < layout.FORMAT:
        log.info("migrating database instance %s from format %d to %d", instance.id, stored.stamp, layout.FORMAT)
        unchanged, stored = Edit(layout.FORMAT_KEY, stored.stamp, []), Record(layout.FORMAT, 0, "migrating")
        await home.commit(unchanged, unlogged={layout.FORMAT_KEY: stored, FENCE_KEY: Record(1)})
    if stored and stored.value:
        await _cut_off_old_nodes(home)
        await home.commit(Edit(layout.FORMAT_KEY, stored.stamp, []), unlogged={layout.FORMAT_KEY: Record(stored.stamp)})
    await _migrate_dataspaces(home)


async def _cut_off_old_nodes(home: Mirror) -> None:
    """Trims a log entry that nodes of format 1 have not read, so they must load the catalogue, which the fence stops.

    A node that reads the entry just before its trim escapes, so this is repeated. Last, the old leader loses its
    lead, and with it the dataspaces that it would otherwise go on delivering from and trimming.
    """
    for _ in range(TRIMS):
        await home.commit()
        await home.instance.trim_log(layout.CATALOG, (await home.instance.read_log(layout.CATALOG, 0, limit=0)).head)
    await home.commit(unlogged={OLD_LEADER_KEY: None})


def _is_old(definition: Definition) -> bool:
    return definition.store_format < layout.FORMAT


async def _migrate_dataspaces(home: Mirror) -> None:
    await home.refresh()
    olds = list(filter(_is_old, home.definitions.values()))
    await each_of(olds, lambda old: until_committed(partial(migrate_space, home.instance, old)))
    news = (replace(old.with_indexes_unbuilt(), store_format=layout.FORMAT, epoch=old.epoch + 1) for old in olds)
    for edits in in_commits([home.definitions.edit(old.id, old, new)] for old, new in zip(olds, news, strict=True)):
        await home.commit(*edits)


async def migrate_space(instance: Instance, old: Definition) -> None:
    """Raises the epoch too, so that no node uses the space under a definition that still trusts the old indexes."""
    epoch, usage = await instance.read(old.id, [OLD_EPOCH_KEY, layout.USAGE], values=False)
    if epoch:
        raised = Record(max(epoch.stamp, old.epoch) + 1)
        writes: dict[bytes, Record | None] = {OLD_EPOCH_KEY: None, layout.EPOCH: raised, layout.RATE: None}
        if usage:  # Format 1 kept the count in place of an expiry.
            writes[layout.USAGE] = Record(usage.stamp + 1, 0, usage.expires)
        await instance.commit(old.id, Commit({OLD_EPOCH_KEY: epoch.stamp, layout.USAGE: stamp_of(usage)}, writes))


class LateMigration(Procedure):
    """The leader cuts off nodes of format 1 that are still running, and migrates the dataspaces that they made."""

    _pause = _look_at = 0.5

    async def recover(self) -> float:
        instance = self.home.instance
        if time.monotonic() >= self._look_at:
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
            self._look_at = time.monotonic() + self._pause
            # A running node of format 1 claims its leader record again as soon as that is deleted.
            if (await instance.stamps(layout.CATALOG, OLD_LEADER_KEY))[OLD_LEADER_KEY]:
                log.warning("a node of an older ADS still uses database instance %s; stop or upgrade it", instance.id)
                await until_committed(partial(_cut_off_old_nodes, self.home))
        return await super().recover()

    def under_way(self) -> Mapping[str, int]:
        return self.definitions(_is_old)

    async def roll_forward(self, key: str) -> None:
        await _migrate_dataspaces(self.home)
