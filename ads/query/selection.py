"""Compiles a query's condition for one table or document dataspace."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ads.model.dataspaces import NO_TABLE, Definition
from ads.model.requests import Comparison, Condition, Query
from ads.query.aggregates import Summary
from ads.query.documents import outline
from ads.query.fields import MISSING, NUMBERS, DocumentField, Field, field_of, instant, ranked
from ads.query.indexes import sources
from ads.runtime.offload import checkpoint, with_checkpoints

Test = Callable[[Any], bool]

SHORT_CONDITIONS = 4
"""With more comparisons than this, testing even one item may take long."""


def compile_test(condition: Condition, field_of: Callable[[str], Field]) -> Test:
    return _compiled(condition, field_of, is_long=count_comparisons(condition) > SHORT_CONDITIONS)


def count_comparisons(condition: Condition) -> int:
    return 1 if isinstance(condition, Comparison) else sum(map(count_comparisons, condition.parts))


def _compiled(condition: Condition, field_of: Callable[[str], Field], *, is_long: bool) -> Test:
    if isinstance(condition, Comparison):
        test = _comparison(condition, field_of(condition.field))
        return partial(_after_checkpoint, test) if is_long else test
    tests = [_compiled(part, field_of, is_long=is_long) for part in with_checkpoints(condition.parts)]
    if len(tests) == 1 and condition.operator != "not":
        return tests[0]
    decisive = condition.operator == "or"
    verdict = condition.operator != "and"

    def test_all(item: Any) -> bool:
        for test in tests:
            if test(item) is decisive:
                return verdict
        return not verdict

    return test_all


def _after_checkpoint(test: Test, item: Any) -> bool:
    checkpoint()
    return test(item)


def _comparison(comparison: Comparison, field: Field) -> Test:
    read, name = field.read, comparison.operator
    if name == "exists":
        return lambda item: read(item) is not MISSING
    if (operand := field.operand(comparison)) is MISSING:
        return lambda item: read(item) is MISSING
    if comparison.as_datetime and isinstance(field, DocumentField):
        read = partial(_read_instant, read)
    kinds = NUMBERS if type(operand) in NUMBERS else (type(operand),)
    compare: Callable[[Any, Any], bool] = str.startswith if name == "prefix" else getattr(operator, name)
    if type(operand) in (list, dict):
        compare, operand = partial(_compare_ranked, compare), ranked(operand)
    if name == "ne":
        return lambda item: compare(value, operand) if type(value := read(item)) in kinds else value is not MISSING
    return lambda item: type(value := read(item)) in kinds and compare(value, operand)


def _read_instant(read: Callable[[Any], Any], document: Any) -> Any:
    return instant(read(document))


def _compare_ranked(compare: Callable[[Any, Any], bool], value: Any, operand: Any) -> bool:
    return compare(ranked(value), operand)


class Selection:
    def __init__(self, definition: Definition, table: str | None, query: Query) -> None:
        """Raises Unfit if the query does not fit the table's schema."""
        self.fields: dict[str, Field] = {}

        def field(name: str) -> Field:
            return self.fields.get(name) or self.fields.setdefault(name, field_of(definition, table, name))

        self.query = query
        self.holds = test = compile_test(query.where, field)
        """`holds` tests a row's cells or a decoded document, while `matches` tests a stored value."""
        self.sources = sources(query.where, definition.indexes.get(table or NO_TABLE, {}), field)
        self.summary = Summary(query, field) if query.group_by or query.aggregates else None
        self._decode = decode = partial(outline, self.fields) if table is None and self.fields else None

        self.matches: Callable[[Any], bool] = test
        if decode and query.where.parts:
            self.matches = lambda stored: test(decode(stored))

    def matching(self, stored: list[Any]) -> list[Any]:
        """Returns the matching items, decoded so that the fields can read them."""
        items = map(self._decode, stored) if self._decode else with_checkpoints(stored)
        return list(filter(self.holds, items) if self.query.where.parts else items)
