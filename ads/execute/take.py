"""The job that leases a document."""

from ads.execute.candidates import free_at
from ads.execute.context import Context
from ads.execute.job import Job, NoRoom
from ads.execute.overlay import Overlay, has_value
from ads.execute.plan import Step
from ads.execute.query.selection import Selection
from ads.execute.reply_room import TOO_MUCH
from ads.model.errors import Refusal
from ads.model.json_values import parts_of
from ads.model.requests import size_of
from ads.model.results import Outcome
from plugdb import Record


class Take(Job[bytes | None]):
    """Leases one document if it is still free and matches, and gives it rendered."""

    def __init__(self, context: Context, step: Step, selection: Selection, key: bytes) -> None:
        # A lease changes neither a size nor a field, so the ledger has nothing to do.
        super().__init__(context.service, context.target.definition, None, None)
        self._reply, self._step, self._selection = context.reply, step, selection
        self.value_keys = [key]

    def run(self, overlay: Overlay, room: int, first: bool) -> bytes | None:
        (key,) = self.value_keys
        if room <= 0 or not has_value(overlay.records, key):
            raise NoRoom
        old = overlay.stored(key)
        when = free_at(self._selection, old)
        if not old or 0 < old.expires <= overlay.now or when is None or when > overlay.now:
            return None
        text, attempts, _ = parts_of(old.value)
        new = Record(old.stamp + 1, old.expires, [text, attempts + 1, overlay.now + self._selection.query.lease_ms])
        outcome = Outcome(key[len(self._step.prefix) :].decode(), new.stamp, new.value, new.expires)
        count, chunk = self._reply.copy().fit([outcome], self._step.tag)
        if not count:
            raise Refusal(TOO_MUCH.error, TOO_MUCH.message)
        overlay.store(key, old, new, size_of(text), "take")
        return chunk
