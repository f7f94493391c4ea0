"""A query's condition, made ready for one table or document dataspace."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ads.execute.offload.work import with_checkpoints
from ads.execute.query.aggregates import Summary
from ads.execute.query.conditions import compile_test
from ads.execute.query.fields import Field, field_of
from ads.execute.query.indexes import sources
from ads.execute.query.outlines import outline
from ads.model.dataspaces import NO_TABLE, Definition
from ads.model.queries import Query


class Selection:
    def __init__(self, definition: Definition, table: str | None, query: Query) -> None:
        """Raises Unfit."""
        self.fields: dict[str, Field] = {}
        """Those that the query names."""

        def field(name: str) -> Field:
            return self.fields.get(name) or self.fields.setdefault(name, field_of(definition, table, name))

        self.query = query
        self.holds = test = compile_test(query.where, field)
        """Takes a row's cells or a decoded document."""
        self.sources = sources(query.where, definition.indexes.get(table or NO_TABLE, {}), field)
        self.summary = Summary(query, field) if query.group_by or query.aggregates else None
        self._decode = decode = partial(outline, self.fields) if table is None and self.fields else None

        self.matches: Callable[[Any], bool] = test
        """Takes a stored value."""
        if decode and query.where.parts:
            self.matches = lambda stored: test(decode(stored))

    def matching(self, stored: list[Any]) -> list[Any]:
        """As the fields read them."""
        items = map(self._decode, stored) if self._decode else with_checkpoints(stored)
        return list(filter(self.holds, items) if self.query.where.parts else items)
