"""How much the logs of one instance may hold together, and whose log gives way when they hold more."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from ads.commit.instance import Instance
from ads.model.limits import MIB

log = logging.getLogger(__name__)
K = TypeVar("K")

LEAST_BYTES = MIB
"""Even a full store keeps this much, so that followers who keep up lose nothing."""
FULL_SECONDS = 1
"""A store counts as full for this long after it has refused a write."""
COMPLAIN_EVERY_SECONDS = 60


class LogBudget:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.bytes = instance.total_log_bytes
        self.is_full = False
        self._quiet_until = 0.0

    @property
    def was_refused(self) -> bool:
        return 0 < self._instance.full_at > time.monotonic() - FULL_SECONDS

    async def update(self, log_bytes: int) -> None:
        """The logs get at most half of the room that everything else leaves in the store."""
        instance, free = self._instance, await self._instance.free_bytes()
        if free is None and self.was_refused:
            free = 0
        self.is_full = free is not None and (free <= 0 or self.was_refused)
        self.bytes = instance.total_log_bytes
        if free is not None:
            self.bytes = min(self.bytes, max((free + log_bytes) // 2, LEAST_BYTES))

    def shares(self, sizes: Mapping[str, int], owners: Mapping[str, str]) -> dict[str, int]:
        """By space, the size to which a log must shrink. One owner's dataspaces count as one, and then share that."""
        by_owner: dict[str, dict[str, int]] = defaultdict(dict)
        for space, size in sizes.items():
            by_owner[owners.get(space, space)][space] = size
        totals = {owner: sum(spaces.values()) for owner, spaces in by_owner.items()}
        # Going a tenth below the budget spares working this out again after every write.
        cuts = level(totals, self.bytes * 9 // 10)
        self._complain()
        return {space: size for owner, share in cuts.items() for space, size in level(by_owner[owner], share).items()}

    def _complain(self) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + COMPLAIN_EVERY_SECONDS
            cause = "total-log-bytes" if self.bytes == self._instance.total_log_bytes else "the room that is left"
            message = "database instance %s: the largest change logs are cut short, to fit %s (%d bytes)"
            log.warning(message, self._instance.id, cause, self.bytes, extra={"fields": {"backend": self._instance.id}})


def level(sizes: Mapping[K, int], total: int) -> dict[K, int]:
    """Cuts the largest sizes to one level, so that all fit the total. Gives only those that it cuts."""
    ascending = sorted(sizes, key=sizes.__getitem__)
    for at, key in enumerate(ascending):
        if sizes[key] > (share := total // (len(ascending) - at)):
            return dict.fromkeys(ascending[at:], share)
        total -= sizes[key]
    return {}
