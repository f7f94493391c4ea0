"""Computes groups and their aggregates, a page of items at a time."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal, localcontext
from itertools import islice
from typing import Any

from msgspec import Struct

from ads.model.requests import Aggregate, Query
from ads.model.results import Figure
from ads.query.fields import MISSING, NUMBERS, DocumentField, Field, ranked, show_number
from ads.query.instants import EXACT
from ads.runtime.offload import checkpoint, with_checkpoints

AVERAGE_DIGITS = 34
SORTED_RUN = 512
SHORT_NUMBER_BYTES = sys.getsizeof(Decimal())
GROUP_OVERHEAD = 32

Groups = dict[Any, tuple[list[Any], list[Any]]]
"""Maps a group's ranked values to its plain values and the state of each aggregate function."""


class Increment(Struct):
    groups: Groups
    matched: int
    size: int


def _values(field: Field, items: list[Any]) -> Iterator[Any]:
    if len(items) > 1:
        return map(field.read, with_checkpoints(items))
    checkpoint()  # This is quicker, which matters where each item is a group of its own.
    return map(field.read, items)


class Count:
    def __init__(self, function: str, field: Field | None) -> None:
        self._field = field

    def add(self, state: int | None, items: list[Any]) -> int:
        absent = [value is MISSING for value in _values(self._field, items)].count(True) if self._field else 0
        return (state or 0) + len(items) - absent

    def show(self, state: int | None) -> str:
        return str(state or 0)


class Total:
    def __init__(self, function: str, field: Field) -> None:
        field.require(function, "integer", "decimal")
        self._field, self._averages = field, function == "avg"

    def add(self, state: tuple[Any, int] | None, items: list[Any]) -> tuple[Any, int]:
        numbers = [value for value in _values(self._field, items) if type(value) in NUMBERS]
        total, count = state or (0, 0)
        return total + sum(with_checkpoints(numbers)), count + len(numbers)

    def show(self, state: tuple[Any, int] | None) -> str | None:
        total, count = state or (0, 0)
        if count and self._averages:
            # This precision holds every digit of a quotient that terminates.
            with localcontext(EXACT, prec=len(Decimal(total).as_tuple().digits) + AVERAGE_DIGITS):
                total = Decimal(total) / count
        return show_number(total) if count else None


class Extreme:
    """Computes min and max. In documents, numbers sort before strings, and other values are ignored."""

    def __init__(self, function: str, field: Field) -> None:
        self._field, self._pick = field, min if function == "min" else max
        self._in_documents = isinstance(field, DocumentField)
        self._kinds = (str, *NUMBERS) if self._in_documents else (str, bool, *NUMBERS)

    def add(self, state: Any, items: list[Any]) -> Any:
        values = [value for value in _values(self._field, items) if type(value) in self._kinds]
        if state is not None:
            values.append(state)
        mixed = self._in_documents and len({type(value) is str for value in values}) > 1
        return self._pick(values, key=ranked if mixed else None, default=None)

    def show(self, state: Any) -> str | None:
        return None if state is None else str(self._field.show(state))


FUNCTIONS: dict[str, Any] = {"count": Count, "sum": Total, "avg": Total, "min": Extreme, "max": Extreme}


class Summary:
    def __init__(self, query: Query, field_of: Callable[[str], Field]) -> None:
        def function(aggregate: Aggregate) -> Any:
            return FUNCTIONS[aggregate.function](aggregate.function, aggregate.field and field_of(aggregate.field))

        self._query = query
        self._by = list(map(field_of, query.group_by))
        self._functions = list(map(function, query.aggregates))
        self.restart()

    def restart(self) -> None:
        self._groups: Groups = {}
        self.matched = 0
        self.size = 0
        """The groups would take about this many bytes in a reply."""
        if not self._by:
            self._groups[()] = [], [None] * len(self._functions)

    def __len__(self) -> int:
        return len(self._groups)

    def increment_for(self, items: list[Any]) -> Increment:
        """Leaves the summary unchanged, so that the call can be interrupted and repeated."""
        increment = Increment({}, len(items), 0)
        with localcontext(EXACT):
            for key, members in with_checkpoints(self._split(items).items()):
                if known := self._groups.get(key):
                    values, before = known
                else:
                    values, before = [field.read(members[0]) for field in self._by], [None] * len(self._functions)
                    increment.size += sum(map(_size, values)) + GROUP_OVERHEAD * (len(values) + len(before))
                states = [each.add(state, members) for each, state in zip(self._functions, before, strict=True)]
                increment.size += sum(map(_state_size, states)) - (sum(map(_state_size, before)) if known else 0)
                increment.groups[key] = values, states
        return increment

    def add(self, increment: Increment) -> None:
        self._groups.update(increment.groups)
        self.matched += increment.matched
        self.size += increment.size

    def _split(self, items: list[Any]) -> dict[Any, list[Any]]:
        if not self._by:
            return {(): items}
        split = defaultdict(list)
        keys = zip(*(map(ranked, _values(field, items)) for field in self._by), strict=True)
        for key, item in zip(keys, items, strict=True):
            split[key].append(item)
        return split

    def keep_first(self, count: int, *, reverse: bool) -> None:
        """Drops later groups to save memory. A dropped group can never be among the first `count` again."""
        if len(self._groups) > 2 * count:
            keys = with_checkpoints(islice(self._sorted_keys(reverse=reverse), count))
            kept = {key: self._groups[key] for key in keys}
            self.size, self._groups = self.size * count // len(self._groups), kept

    def _sorted_keys(self, *, reverse: bool) -> Iterator[Any]:
        """Merges short runs, because one call that sorts them all could not be interrupted."""
        keys = list(self._groups)
        starts = with_checkpoints(range(0, len(keys), SORTED_RUN))
        return heapq.merge(*(sorted(keys[at : at + SORTED_RUN], reverse=reverse) for at in starts), reverse=reverse)

    def groups(self, *, reverse: bool) -> Iterator[list[Figure]]:
        query = self._query
        for key in with_checkpoints(self._sorted_keys(reverse=reverse)):
            values, states = self._groups[key]
            by = zip(query.group_by, self._by, values, strict=True)
            results = zip(query.aggregates, self._functions, with_checkpoints(states), strict=True)
            yield [("by", name, None if value is MISSING else field.show(value)) for name, field, value in by] + [
                (each.function, each.field, function.show(state)) for each, function, state in results
            ]


def _size(value: Any) -> int:
    return len(value) if type(value) in (str, bytes) else 0 if value is None else len(str(value))


def _state_size(state: Any) -> int:
    """Returns the bytes that a long text or a long number takes beyond GROUP_OVERHEAD."""
    value = state[0] if type(state) is tuple else state
    if type(value) is int:
        return value.bit_length() // 64 * 20
    return len(value) if type(value) is str else max(0, sys.getsizeof(value) - SHORT_NUMBER_BYTES)
