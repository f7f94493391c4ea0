"""Holds one dataspace's share of a batch: what was read there, the locks that were met, and what is to be written."""

import time
from collections.abc import Iterable, Sequence

from msgspec import Struct

from ads.model.dataspaces import Definition
from ads.model.limits import MIB
from ads.model.requests import Origin
from ads.storage import intents, layout
from ads.storage.instance import READ_BYTES, SHORT_READ_BYTES
from ads.storage.intents import LOCKABLE
from ads.storage.layout import Part, StoredChangeSet, encode_entry
from ads.storage.participants import Participant, is_quiet
from ads.storage.transactions import Indexing, Outdated, Records, Transaction
from ads.storage.writer import stamp_of
from plugdb import MAX_KEYS, Conflict, Record

BATCH_BYTES = MIB
"""Room is checked before each item, so a commit with the largest item on top still fits the backend contract."""
MOST_READ_KEYS = MAX_KEYS - 10
BATCH_KEYS = MOST_READ_KEYS // 4
"""A batch takes at most this many items, since it may also read the tombstone, the footprint and the lock of each."""


class Access(Struct, eq=False):
    """Says under which definition a transaction uses a dataspace, and what is read there before it first runs."""

    definition: Definition
    stamp_keys: Sequence[bytes]
    value_keys: Sequence[bytes]
    indexer: Indexing | None
    derived_keys: Sequence[bytes]


class Workspace:
    def __init__(self, participant: Participant, intent_id: int = 0) -> None:
        """Takes an `intent_id` if the batch spans several dataspaces."""
        self.participant, self._intent_id = participant, intent_id
        self._reads_locks = participant.may_have_locks or intent_id > 0
        self.stored: Records = {}
        """`stored` has the records as read, for the commit's checks. `records` has them as transactions see them."""
        self.records: Records = {}
        self.locks: dict[bytes, Record] = {}
        """Others hold these locks on items that were read."""
        self.writes: Records = {}
        self.change_sets: list[StoredChangeSet] = []
        self.room = BATCH_BYTES
        self.is_budget_spent = False
        self._epoch = self._min_version = self._previous_weight = 0

    @property
    def stored_epoch(self) -> int:
        return stamp_of(self.stored[layout.EPOCH])

    @property
    def has_writes(self) -> bool:
        return bool(self.writes or self.change_sets)

    @property
    def weight(self) -> int:
        return BATCH_BYTES - self.room - self._previous_weight

    def lockable_keys(self) -> list[bytes]:
        return [key for key in self.stored if key.startswith(LOCKABLE) and key != layout.USAGE]

    async def read(self, accesses: Sequence[Access]) -> None:
        stamp_keys: list[bytes] = []
        value_keys: list[bytes] = []
        for each in accesses:
            stamp_keys += each.stamp_keys
            value_keys += each.derived_keys
            value_keys += each.value_keys
        self._min_version = max([each.definition.min_version for each in accesses])
        self.stored = await self._fetch(stamp_keys, value_keys, SHORT_READ_BYTES)
        self._epoch = self.stored_epoch
        self._show(self.stored)

    async def read_more(self, stamp_keys: list[bytes], value_keys: list[bytes]) -> None:
        found = await self._fetch(stamp_keys, value_keys, READ_BYTES)
        if any(stamp_of(found[key]) != stamp_of(self.stored[key]) for key in found.keys() & self.stored.keys()):
            raise Conflict
        self.stored.update(found)
        self._show({key: record for key, record in found.items() if key not in self.writes})

    async def _fetch(self, stamp_keys: list[bytes], value_keys: list[bytes], budget: int) -> Records:
        """While the space holds no intent, one record stands in for all locks, both here and in the commit's checks."""
        participant = self.participant
        if not self._reads_locks:
            known = participant.quiet
            found = await self._read_keys([layout.EPOCH, layout.PREPARED], stamp_keys, value_keys, budget)
            if is_quiet(known, found[layout.EPOCH], found[layout.PREPARED]):
                return found
            self._reads_locks = participant.may_have_locks = True
            if self.stored:
                raise Conflict
        stamp_locks, value_locks = _locks_of(stamp_keys), _locks_of(value_keys)
        locks, earlier = stamp_locks + value_locks, Records()
        if locks and not (participant.instance.reads_one_moment or self._intent_id):
            # Otherwise an item could be read before its intent is applied, and its lock afterwards.
            earlier = await self._read_keys([layout.EPOCH], locks, [], budget)
        leading = [layout.EPOCH, layout.FENCE, layout.WAITERS] if self._intent_id else [layout.EPOCH, layout.PREPARED]
        found = await self._read_keys(leading, stamp_locks + stamp_keys, value_locks + value_keys, budget)
        if self._intent_id:
            participant.note_waiters(found.pop(layout.WAITERS))
        else:
            participant.note_locking(found[layout.EPOCH], found.pop(layout.PREPARED))
        for key in locks:
            if (lock := found[key] or earlier.get(key)) and intents.holder_of(lock) != self._intent_id:
                self.locks[key[len(layout.LOCKS) :]] = lock
        return found

    async def _read_keys(
        self, leading: list[bytes], stamp_keys: list[bytes], value_keys: list[bytes], budget: int
    ) -> Records:
        """Reads all the stamps, and the values as far as the budget goes. Each call begins with the `leading` keys."""
        instance, space, began = self.participant.instance, self.participant.space, time.monotonic()
        found: Records = {}
        if stamp_keys or not value_keys:
            keys = [*leading, *dict.fromkeys(stamp_keys)]
            found.update(zip(keys, await instance.read(space, keys, values=False), strict=True))
        if value_keys:
            keys = [*leading, *dict.fromkeys(value_keys)]
            records = await instance.read(space, keys, values=True, budget=budget)
            if found and self._reads_locks and _differ(found, keys, records):
                raise Conflict  # A lock that only the first call saw must not be overlooked.
            found.update(zip(keys, records, strict=False))
            self.is_budget_spent |= len(records) < len(keys)
        # A read is no snapshot, so a slow one may have seen the epoch before a move, and a key after the drop.
        if time.monotonic() - began > layout.KEPT_SECONDS / 2:
            (found[layout.EPOCH],) = await instance.read(space, [layout.EPOCH], values=False)
        return found

    def _show(self, found: Records) -> None:
        """Raises the versions that transactions see to `min_version`. The commit still checks the stored stamps."""
        self.records.update(found)
        if least := self._min_version:
            for key, record in found.items():
                if key == layout.WATERMARK:
                    self.records[key] = Record(max(least, stamp_of(record)))
                elif record and record.stamp < least and key.startswith((layout.ENTRIES, layout.ROWS)):
                    self.records[key] = Record(least, record.expires, record.value)

    def blocker_of(self, keys: Iterable[bytes], *, only_reads: bool) -> int | None:
        """Returns the id of an intent that has to go before the keys can be used."""
        locks = filter(None, map(self.locks.get, keys))
        return next((intents.holder_of(each) for each in locks if intents.is_for_writing(each) or not only_reads), None)

    def begin(self, access: Access, now: int) -> Transaction:
        definition = access.definition
        if not 0 < self._epoch <= definition.epoch:
            raise Outdated
        transaction = Transaction(self.records, now, self.room, access.indexer, definition.previous_values)
        if access.derived_keys:
            transaction.need(access.derived_keys, values=True)
        return transaction

    def keep(
        self, access: Access, transaction: Transaction, service: str, origin: Origin | None, part: Part | None = None
    ) -> None:
        if writes := transaction.writes:
            if self._epoch < access.definition.epoch:
                writes[layout.EPOCH], self._epoch = Record(access.definition.epoch), access.definition.epoch
            self.records.update(writes)
            self.writes.update(writes)
        if transaction.changes:
            self.change_sets.append(StoredChangeSet(service, transaction.changes, 0, origin, part))
            self._previous_weight += transaction.previous_weight
            if origin:
                self.room -= origin.size + (len(part.spaces) * layout.SPACE_ID_BYTES if part else 0)
        self.room -= transaction.weight

    def checks(self) -> dict[bytes, int]:
        return {key: 0 if record is None else record.stamp for key, record in self.stored.items()}

    async def commit(self, now: int) -> None:
        """Raises Conflict if anything that was read has changed."""
        entry = encode_entry(now, self.change_sets, self.participant.instance.max_log_bytes)
        await self.participant.writer.commit(self.checks(), self.writes, entry)


def _locks_of(keys: list[bytes]) -> list[bytes]:
    return [layout.LOCKS + key for key in keys if key.startswith(LOCKABLE)]


def _differ(found: Records, keys: list[bytes], records: list[Record | None]) -> bool:
    pairs = zip(keys, records, strict=False)
    return any(key.startswith(layout.LOCKS) and found.get(key, record) != record for key, record in pairs)
