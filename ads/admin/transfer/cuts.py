"""Ends a backup's logs so that it holds each transaction across dataspaces whole, or not at all.

A transaction takes effect with its decision, which is in its primary's log. Its other parts reach their logs later.
So where the decision is before the cut, a part that is after it is added. Its items were locked in between, and
nothing else that is after the cut can have touched them first.
"""

from collections.abc import Mapping

from ads.admin.transfer.snapshot import Snapshot
from ads.runtime.tasks import each_of
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.log import ChangeSet
from ads.storage.participants import Participant


class Beyond:
    """Reads one dataspace's log past the cut."""

    def __init__(self, participant: Participant, snapshot: Snapshot) -> None:
        self.participant, self.snapshot = participant, snapshot
        self._consumer = Consumer(participant.instance, participant.space, snapshot.consumer.offset)
        self.decided: set[int] = set()
        self.late: list[tuple[ChangeSet, set[int]]] = []
        """Each late part comes with the batches that changed its items earlier. 0 stands for any other write."""
        self._writers: dict[bytes, int] = {}

    async def read(self, *, keeps_late: bool) -> None:
        async for page in self._consumer.catch_up():
            if page.is_gap:
                raise self.snapshot.outrun()
            for each in page.change_sets:
                if each.part and not each.part.is_late:
                    self.decided.add(each.part.batch)
                if keeps_late:
                    keys = [key for event, key, _ in each.changes if event not in ("get", layout.PREPARE)]
                    if each.part and each.part.is_late:
                        self.late.append((each, {self._writers[key] for key in keys if key in self._writers}))
                    self._writers |= dict.fromkeys(keys, each.part.batch if each.part else 0)


async def missing_parts(
    snapshots: Mapping[Participant, Snapshot], applied: set[int]
) -> list[tuple[Snapshot, ChangeSet]] | None:
    """Returns the parts that complete the cut. Returns None if another cut is needed, as when clocks disagree.

    `applied` are the batches with a late part so shortly before the cut that their decision may be after it.
    """
    logs = [Beyond(*each) for each in snapshots.items()]
    await each_of(snapshots, Participant.drain)
    await each_of(logs, lambda each: each.read(keeps_late=True))
    # A decision comes before its late parts, so a second pass finds every decision that is after the cut.
    if any(each.late for each in logs) or applied:
        await each_of(logs, lambda each: each.read(keeps_late=False))
    after = {batch for each in logs for batch in each.decided}
    missing = [(log, *late) for log in logs for late in log.late if late[0].part and late[0].part.batch not in after]
    added = {change_set.part.batch for _, change_set, _ in missing if change_set.part}
    # One dataspace's log does not tell whether a late part was decided before the cut.
    is_told = len(logs) > 1 or not missing
    if is_told and after.isdisjoint(applied) and all(earlier <= added for _, _, earlier in missing):
        return [(log.snapshot, change_set) for log, change_set, _ in missing]
    await each_of([log.participant for log, _, _ in missing], Participant.ask_for_turn)
    return None
