"""Keeps what a request reads within the limits of a reply, whatever format the reply is rendered in."""

from collections.abc import Callable

from msgspec import Struct

from ads.model.errors import Error, Failure
from ads.model.limits import Limits
from ads.model.results import Groups, Outcome
from ads.operations.steps import Step
from plugdb import pack

TOO_MUCH = Failure(Error.LimitExceeded, "this would pass the reply's size limit; ask for less, or page with limit")

MARGIN_BYTES = 8192
"""This much of a reply is reserved for the markup around the items."""
EXPANSION = 6
"""No format takes more bytes than this for one character."""
ITEM_BYTES = 256
COLUMN_BYTES = 48
"""An item and a column take at most this many bytes beyond their text, in memory or in any format."""

Measure = Callable[[list[Outcome] | Groups, str, bool], int]
"""A Measure returns a part's size in the reply, given the data type and whether the part answers a write."""
Estimates = tuple[list[Outcome], Step, int, "Estimates"] | None
"""This linked list holds the outcomes that have not been measured, each with its estimated size."""


class ReplyLimit(Struct, gc=False):
    """Counts down the room in a reply. Measuring costs as much as rendering, so it uses upper bounds while they fit."""

    measure: Measure
    items: int
    size: int

    memory: int = 0

    estimates: Estimates = None

    @classmethod
    def of(cls, limits: Limits, measure: Measure) -> "ReplyLimit":
        return cls(measure, limits.reply_items, limits.reply_bytes - min(MARGIN_BYTES, limits.reply_bytes // 8))

    def copy(self) -> "ReplyLimit":
        return ReplyLimit(self.measure, self.items, self.size, self.memory, self.estimates)

    def spend(self, outcomes: list[Outcome], step: Step, weight: int = 0) -> None:
        """Counts outcomes whether or not they fit."""
        count, weight = len(outcomes), weight or _weight(outcomes)
        bound = EXPANSION * weight + ITEM_BYTES * count
        self.items -= count
        self.size -= bound
        self.memory += weight + ITEM_BYTES * count
        self.estimates = outcomes, step, bound, self.estimates

    def fit(self, outcomes: list[Outcome], step: Step) -> int:
        """Counts as many leading outcomes as fit, and returns their number."""
        weight = _weight(outcomes)
        if len(outcomes) <= self.items and self.has_room(EXPANSION * weight + ITEM_BYTES * len(outcomes)):
            self.spend(outcomes, step, weight)
            return len(outcomes)
        for count, outcome in enumerate(outcomes):
            if self.items <= 0 or not self.has_room(size := self._measured([outcome], step)):
                return count
            self.items, self.size = self.items - 1, self.size - size
            self.memory += _weight([outcome]) + ITEM_BYTES
        return len(outcomes)

    def fit_group(self, group: Groups, step: Step) -> bool:
        if fits := self.has_room(size := self._measured(group, step)):
            self.items, self.size, self.memory = self.items - 1, self.size - size, self.memory + size + ITEM_BYTES
        return fits

    def has_room(self, size: int) -> bool:
        """Replaces estimates by measurements only until `size` fits."""
        while size > self.size and self.estimates:
            outcomes, step, bound, self.estimates = self.estimates
            self.size += bound - self._measured(outcomes, step)
        return size <= self.size

    def _measured(self, part: list[Outcome] | Groups, step: Step) -> int:
        return self.measure(part, step.definition.data_type, not step.type.gives_values)


def _weight(outcomes: list[Outcome]) -> int:
    return sum(
        [len(each.key) + (len(it) if type(it := each.value) is str else _other_weight(each)) for each in outcomes]
    )


def _other_weight(outcome: Outcome) -> int:
    value = outcome.value
    return len(pack(value or outcome.failure)) + (COLUMN_BYTES * len(value) if type(value) is dict else 0)
