"""Brings a store of format 1 to format 2. A crash may fall between any two steps, and the next start goes on.

    *format raised and catalogue fenced*, catalogue's log trimmed, format marked as migrated,
    for each dataspace: epoch record moved and usage converted, definition stored with its indexes unbuilt

From the marked step on, a node of format 1 refuses to start. One that is still running has to load the catalogue
again after the trim, which the fence keeps it from doing, and it can commit to no dataspace whose epoch record has
moved. The leader then builds the indexes with the new keys, and meanwhile queries scan.
"""

import logging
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


async def migrate(home: Mirror) -> None:
    """Raises Conflict if another node got in the way, and is then to be called again."""
    instance = home.instance
    (stored,) = await instance.read(layout.CATALOG, [layout.FORMAT_KEY], values=True)
    if stored and stored.stamp < layout.FORMAT:
        log.info("migrating database instance %s from format %d to %d", instance.id, stored.stamp, layout.FORMAT)
        fence = Edit(layout.FORMAT_KEY, stored.stamp, [(FENCE_KEY, Record(1))])
        stored = Record(layout.FORMAT, 0, "migrating")
        await home.commit(fence, unlogged={layout.FORMAT_KEY: stored, OLD_LEADER_KEY: None})
    if stored and stored.value:
        await instance.trim_log(layout.CATALOG, (await instance.read_log(layout.CATALOG, 0, limit=0)).head)
        done = Commit({layout.FORMAT_KEY: layout.FORMAT}, {layout.FORMAT_KEY: Record(layout.FORMAT)})
        await instance.commit(layout.CATALOG, done)
    await _migrate_dataspaces(home)


async def _migrate_dataspaces(home: Mirror) -> None:
    await home.refresh()
    olds = list(filter(_is_old, home.definitions.values()))
    await each_of(olds, lambda old: until_committed(partial(_migrate_space, home.instance, old.id)))
    news = (replace(old.with_indexes_unbuilt(), store_format=layout.FORMAT) for old in olds)
    for edits in in_commits([home.definitions.edit(old.id, old, new)] for old, new in zip(olds, news, strict=True)):
        await home.commit(*edits)


def _is_old(definition: Definition) -> bool:
    return definition.store_format < layout.FORMAT


async def _migrate_space(instance: Instance, space: str) -> None:
    """Format 1 kept the two counters in place of an expiry. The one for the rate is simply begun afresh."""
    epoch, usage = await instance.read(space, [OLD_EPOCH_KEY, layout.USAGE], values=False)
    if epoch:
        writes: dict[bytes, Record | None] = {OLD_EPOCH_KEY: None, layout.EPOCH: epoch, layout.RATE: None}
        if usage:
            writes[layout.USAGE] = Record(usage.stamp + 1, 0, usage.expires)
        await instance.commit(space, Commit({OLD_EPOCH_KEY: epoch.stamp, layout.USAGE: stamp_of(usage)}, writes))


class LateMigration(Procedure):
    """Migrates a dataspace that a node of format 1 was just creating when its store was migrated."""

    def under_way(self) -> Mapping[str, int]:
        return self.definitions(_is_old)

    async def roll_forward(self, key: str) -> None:
        await _migrate_dataspaces(self.home)
