"""Translates between a table's columns, as clients see them, and the cells of a stored row."""

from typing import Any

from ads.model.column_types import EXAMPLES, IS_VALID, XML_SPACE
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Failure
from ads.model.requests import Scalar
from ads.storage import layout

Cells = dict[str, Scalar]


class Table:
    def __init__(self, definition: Definition, name: str) -> None:
        self.name = name
        self.prefix = layout.table_prefix(name)
        self._columns = definition.tables[name]
        renamed = definition.cells.get(name, {})
        self.cell_names = {column: renamed.get(column, column) for column in self._columns}

    def check_names(self, columns: dict[str, Any]) -> Failure | None:
        for name in columns:
            if name not in self._columns:
                return Failure(Error.SchemaViolation, f"table {self.name} has no column {name}")
        return None

    def write(self, columns: dict[str, Scalar | None], onto: Cells) -> Cells | Failure:
        """A copy of the cells with the columns written, or removed where they are None."""
        if unknown := self.check_names(columns):
            return unknown
        cells = dict(onto)
        for name, value in columns.items():
            if value is None:
                cells.pop(self.cell_names[name], None)
                continue
            kind = self._columns[name].type
            if kind != "string" and not (isinstance(value, str) and IS_VALID[kind](value := value.strip(XML_SPACE))):
                return Failure(Error.SchemaViolation, f"column {name} takes the type {kind}, such as {EXAMPLES[kind]}")
            cells[self.cell_names[name]] = value
        return cells

    def read(self, cells: Cells, picked: dict[str, None]) -> Cells:
        """The row's columns in schema order: the picked ones, or all."""
        return {
            name: cells[cell]
            for name, cell in self.cell_names.items()
            if cell in cells and (not picked or name in picked)
        }
