"""A query's condition, made ready for one table or document dataspace."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ads.execute.query.aggregates import Summary
from ads.execute.query.conditions import compile_test
from ads.execute.query.fields import field_of
from ads.execute.query.indexes import sources
from ads.model.dataspaces import NO_TABLE, Definition
from ads.model.json_values import decode_document
from ads.model.queries import Query


class Selection:
    def __init__(self, definition: Definition, table: str | None, query: Query) -> None:
        """Raises Unfit."""
        fields = cache(partial(field_of, definition, table))
        self.query = query
        self._holds_documents = table is None
        self.holds = test = compile_test(query.where, fields)
        """Takes a row's cells or a decoded document."""
        self.sources = sources(query.where, definition.indexes.get(table or NO_TABLE, {}), fields)
        self.summary = Summary(query, fields) if query.group_by or query.aggregates else None

        self.matches: Callable[[Any], bool] = test
        """Takes a stored value."""
        if self._holds_documents and query.where.parts:
            self.matches = lambda stored: test(decode_document(stored))

    def matching(self, stored: list[Any]) -> list[Any]:
        """As the fields read them."""
        items = map(decode_document, stored) if self._holds_documents else stored
        return list(filter(self.holds, items) if self.query.where.parts else items)
