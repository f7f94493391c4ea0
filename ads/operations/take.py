"""The jobs that lease a document, and that answer the repeat of a `take`."""

import secrets

from ads.model.errors import Damaged, Refusal
from ads.model.json_values import lease_id_of, parts_of
from ads.model.limits import KIB
from ads.model.requests import size_of
from ads.model.results import OperationResult, Outcome
from ads.operations.candidates import free_at
from ads.operations.context import Context
from ads.operations.job import Job, NoRoom
from ads.operations.overlay import Overlay, has_value
from ads.operations.reply_room import TOO_MUCH
from ads.operations.stored_replies import ReplySlot, StoredReply
from ads.operations.table import Step
from ads.query.selection import Selection
from plugdb import Record

STORED_DOCUMENT_BYTES = 64 * KIB
"""A larger document is not copied into the stored reply, since a commit could not always hold it twice."""


class AlreadyTaken(Exception):
    """Another request with the same Idempotency-Key has leased a document."""


class Take(Job[bytes | None]):
    """Leases one document if it is still free and matches, and gives it rendered."""

    def __init__(self, context: Context, step: Step, selection: Selection, key: bytes) -> None:
        # A lease changes neither a size nor a field, so the ledger has nothing to do.
        super().__init__(context.service, context.target.definition, None, None)
        self._context, self._step, self._selection, self._key = context, step, selection, key
        self.value_keys = [context.slot.key, key] if context.slot else [key]

    def run(self, overlay: Overlay, room: int, first: bool) -> bytes | None:
        key, slot = self._key, self._context.slot
        if slot and has_value(overlay.records, slot.key) and slot.find(overlay):
            raise AlreadyTaken
        if room <= 0 or not all(has_value(overlay.records, each) for each in self.value_keys):
            raise NoRoom
        old = overlay.stored(key)
        when = None if old and type(old.value) is Damaged else free_at(self._selection, old)
        if not old or 0 < old.expires <= overlay.now or when is None or when > overlay.now:
            return None
        text, attempts, _ = parts_of(old.value)
        # The id is random, so that it stays unique even where versions and attempts have gone back.
        lease_id, lease_end = secrets.token_hex(16), overlay.now + self._selection.query.lease_ms
        new = Record(old.stamp + 1, old.expires, [text, attempts + 1, lease_end, lease_id])
        chunk = _rendered(self._context, self._step, key, new, lease_id)
        if slot:
            is_copied = len(chunk) <= STORED_DOCUMENT_BYTES and slot.budget.has_room_for_an_hour()
            slot.store(overlay, [OperationResult("take", None, [chunk])] if is_copied else None, [], (key, lease_id))
        overlay.store(key, old, new, size_of(text), "take")
        return chunk


class FindReply(Job[StoredReply | None]):
    def __init__(self, context: Context, slot: ReplySlot) -> None:
        super().__init__(context.service, context.target.definition, None, None)
        self._slot = slot
        self.value_keys = [slot.key]

    def run(self, overlay: Overlay, room: int, first: bool) -> StoredReply | None:
        if not has_value(overlay.records, self._slot.key):
            raise NoRoom
        if stored := self._slot.find(overlay):
            self._slot.check_body(stored)
        return stored


class ReplayTake(Job[bytes | None]):
    """Gives the document that the first request leased, or None if the stored reply has gone meanwhile.

    Where the reply holds no copy, that is the document as it stands, or empty bytes once the lease is over.
    """

    def __init__(self, context: Context, step: Step, slot: ReplySlot, stored: StoredReply) -> None:
        super().__init__(context.service, context.target.definition, None, None)
        self._context, self._step, self._slot, self._stored = context, step, slot, stored
        self.value_keys = [slot.key, stored.lease[0]] if stored.lease and stored.results is None else [slot.key]

    def run(self, overlay: Overlay, room: int, first: bool) -> bytes | None:
        if room <= 0 or not all(has_value(overlay.records, key) for key in self.value_keys):
            raise NoRoom
        if not (stored := self._slot.find(overlay)) or stored.lease != self._stored.lease:
            return None
        self._slot.confirm(overlay)
        if results := self._stored.unpacked():
            return results[0].chunks[0]
        assert stored.lease
        key, lease_id = stored.lease
        record = overlay.stored(key)
        if record and type(record.value) is Damaged:
            raise record.value
        if not record or 0 < record.expires <= overlay.now or lease_id_of(record.value, overlay.now) != lease_id:
            return b""
        return _rendered(self._context, self._step, key, record, lease_id)


def _rendered(context: Context, step: Step, key: bytes, record: Record, lease_id: str) -> bytes:
    outcome = Outcome(key[len(step.prefix) :].decode(), record.stamp, record.value, record.expires, lease_id=lease_id)
    count, chunk = context.reply.copy().fit([outcome], step.tag)
    if not count:
        raise Refusal(TOO_MUCH.error, TOO_MUCH.message)
    return chunk
