"""Finds out whether a store has gone back in time, and begins a new era if it has.

    revocations applied again, missing epoch records made, *definitions renewed and era stored*, epochs raised

The marked step decides. Until then the receipts still show the loss, so the next check starts over.
What other nodes wrote cannot be known, so one lost receipt renews every dataspace on the instance.
"""

import time
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from ads.admin.installation import migration, revocations
from ads.automation import progress
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import DEFINITIONS, PREFIX, Edit, Mirror, in_commits
from ads.catalog.records import CUSTODY_KEY, Custody
from ads.catalog.system import System
from ads.model.dataspaces import COLUMN, NO_TABLE, Definition, Subscription
from ads.model.errors import Refusal
from ads.runtime.tasks import each_of
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.log import Offset
from ads.storage.receipts import CommitReceipt, LogReceipt, Receipt, checksum_of
from ads.storage.writer import until_committed
from plugdb import Commit, Record

WRITES_SINCE = 10**9
"""No item can have had this many writes since its version was last raised to a time in microseconds."""


async def is_lost(instance: Instance, receipt: Receipt) -> bool:
    if not await _is_missing(instance, receipt):
        return False
    if receipt.space == layout.CATALOG:
        return True
    # A space is dropped only after its definition says so, which is why this is read second.
    key = PREFIX + f"{DEFINITIONS}/{receipt.space}".encode()
    (record,) = await instance.read(layout.CATALOG, [key], values=True)
    if record and msgspec.msgpack.decode(record.value, type=Definition).state != "removed":
        return True
    instance.receipts.forget(receipt.space)
    return False


async def _is_missing(instance: Instance, receipt: Receipt) -> bool:
    if isinstance(receipt, CommitReceipt):
        stamp = (await instance.stamps(receipt.space, receipt.key))[receipt.key]
        return stamp < receipt.stamp and (stamp > 0 or layout.now_ms() < receipt.expires)
    if isinstance(receipt, LogReceipt):
        page = await instance.read_stored_log(receipt.space, receipt.position - 1, 1, 1)
        found = [(position, checksum_of(entry)) for position, entry in page.entries]
        return page.trimmed < receipt.position and found != [(receipt.position, receipt.checksum)]
    return False


class Repair:
    """Works on a mirror of its own, because the node's mirror waits for the check that this is part of."""

    def __init__(self, catalog: Catalog, instance: Instance) -> None:
        self._catalog, self._instance = catalog, instance
        self.mirror = Mirror(instance)
        self.system = System({instance.id: self.mirror}, instance.id)

    async def revoke_again(self, known: revocations.Facts) -> list[dict[str, object]]:
        """Returns the services and dataspaces whose rights had to be revoked again, for the audit record."""
        await self.mirror.refresh()
        services, definitions = self.system.services, self.mirror.definitions
        about: list[dict[str, object]] = []
        for name, service in list(services.items()):
            if (narrower := revocations.narrowed_service(service, known)) != service:
                await self.system.commit(services.edit(name, service, narrower))
                about.append({"service": name, "revoked-again": True})
        for old in list(definitions.values()):
            if (new := revocations.narrowed_definition(old, known)) != old:
                await definitions.replace(old.id, old, new)
                about.append({"dataspace": old.full_name, "revoked-again": True})
        return about

    async def begin_era(self, custody: Custody, known_era: int) -> Custody:
        await self.mirror.refresh()
        olds = [each for each in self.mirror.definitions.values() if each.state != "removed"]
        stamps = await each_of(olds, self._epoch_and_watermark)
        watermarks = (watermark for _, watermark in stamps)
        highest = max(known_era, custody.era, *watermarks, *(each.min_version for each in olds))
        era = max(time.time_ns() // 1000, highest + WRITES_SINCE)
        heads = await self._instance.log_heads([each.id for each in olds])
        epochs = {old.id: epoch for old, (epoch, _) in zip(olds, stamps, strict=True)}
        key_of, self._instance.key_of = self._instance.key_of, partial(self._catalog.key_of, self.mirror)
        try:
            news = await each_of(olds, lambda old: self._renewed(old, era, epochs[old.id], heads[old.id]))
        finally:
            self._instance.key_of = key_of

        edits = ([self.mirror.definitions.edit(old.id, old, new)] for old, new in zip(olds, news, strict=True))
        *first, last = in_commits(edits) or [[]]
        for some in first:
            await self.mirror.commit(Edit(CUSTODY_KEY, custody.stamp, []), *some)
        custody = await self.mirror.store_custody(replace(custody, era=era), *last)
        await each_of(news, lambda new: until_committed(partial(self._raise_epoch, new)))
        return custody

    async def _epoch_and_watermark(self, definition: Definition) -> tuple[int, int]:
        """On a sharded backend, a space can be lost, or go back to format 1, while its definition stays."""
        await migration.migrate_space(self._instance, definition)
        epoch, watermark = (await self._instance.stamps(definition.id, layout.EPOCH, layout.WATERMARK)).values()
        if not epoch:
            laid = Commit({layout.EPOCH: 0}, {layout.EPOCH: Record(definition.epoch)})
            await self._instance.commit(definition.id, laid)
        return epoch, watermark

    async def _renewed(self, old: Definition, era: int, epoch: int, head: int) -> Definition:
        standing: dict[str, progress.Progress] = {}
        if old.listeners:
            with suppress(Refusal):  # Without its master key, its listeners start over from the oldest entry.
                standing = await progress.load(Dataspace(old, self.mirror))

        def successor(subscription: Subscription) -> Subscription:
            """Gives the subscription a new id, so that progress that was saved in the lost time does not count."""
            offset = standing[subscription.id].offset if standing else subscription.since
            since = min(offset, str(Offset(head)))
            return replace(subscription, id=f"{subscription.id[:16]}-{era:x}", since=since, begins_with_gap=True)

        listeners = {
            key: replace(listener, services={name: successor(each) for name, each in listener.services.items()})
            for key, listener in old.listeners.items()
        }
        log_id = layout.new_space(encrypted=False, after=max(old.log_id, f"{era // 1000:012x}"))
        new = replace(old, min_version=era, renewed_log_id=log_id, listeners=listeners)
        if old.is_cutting_over:
            return new  # A newer epoch would get past the move's fence.
        # The era in seconds is beyond every epoch that was used in the lost time.
        return _to_be_backfilled(replace(new, epoch=max(old.epoch + 1, epoch + 1, era // 10**6)))

    async def _raise_epoch(self, definition: Definition) -> None:
        """Fences out the requests that were planned before the loss was noticed."""
        epoch = await self._instance.stamps(definition.id, layout.EPOCH)
        if 0 < epoch[layout.EPOCH] < (wanted := definition.epoch + definition.is_cutting_over):
            await self._instance.commit(definition.id, Commit(epoch, {layout.EPOCH: Record(wanted)}))


def _to_be_backfilled(definition: Definition) -> Definition:
    """On a sharded backend, the items may now be from another moment than the indexes that the definition names."""
    tables = (definition.tables if definition.data_type == COLUMN else [NO_TABLE]) if definition.max_bytes else ()
    return replace(definition, backfill_tables=definition.backfill_tables.union(tables)).with_indexes_unbuilt()
