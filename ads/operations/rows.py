"""Translates between a table's columns, as clients see them, and the cells of a stored row."""

from functools import cached_property
from typing import Any

from ads.model.counters import Counter, counted
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Failure
from ads.model.requests import Scalar
from ads.model.spellings import EXAMPLES, IS_VALID, XML_SPACE
from ads.storage import layout

Cells = dict[str, Scalar]

SPARSE_SHARE = 16
"""A row with fewer cells than its table's columns divided by this is read by its cells, not by the columns."""


class Table:
    def __init__(self, definition: Definition, name: str) -> None:
        self.name = name
        self.prefix = layout.table_prefix(name)
        self._columns = definition.tables[name]
        self._renamed = definition.cells.get(name, {})
        self.cell_names = {column: self._renamed.get(column, column) for column in self._columns}
        self._whole_row = None if self._renamed else list(self._columns)

    @cached_property
    def _positions(self) -> dict[str, tuple[int, str, str]]:
        return {cell: (position, name, cell) for position, (name, cell) in enumerate(self.cell_names.items())}

    def check_names(self, columns: dict[str, Any]) -> Failure | None:
        if columns.keys() <= self._columns.keys():
            return None
        unknown = next(name for name in columns if name not in self._columns)
        return Failure(Error.SchemaViolation, f"table {self.name} has no column {unknown}")

    def write(self, columns: dict[str, Any], onto: Cells) -> Cells | Failure:
        """Returns a copy of the cells with the columns written, or removed where they are None."""
        if unknown := self.check_names(columns):
            return unknown
        written = dict(columns)
        for name, value in columns.items():
            if (kind := self._columns[name].type) != "string" and value is not None:
                if not (isinstance(value, str) and IS_VALID[kind](value := value.strip(XML_SPACE))):
                    message = f"column {name} takes the type {kind}, such as {EXAMPLES[kind]}"
                    return Failure(Error.SchemaViolation, message)
                written[name] = value
        if self._renamed:
            written = {self.cell_names[name]: value for name, value in written.items()}
        cells = onto | written if onto else written
        return {cell: value for cell, value in cells.items() if value is not None} if None in cells.values() else cells

    def count(self, counters: dict[str, Counter], cells: Cells) -> Cells | Failure:
        """Returns the new number of each counter's column. A column that the row lacks counts as 0."""
        if unknown := self.check_names(counters):
            return unknown
        totals: Cells = {}
        for name, counter in counters.items():
            if (kind := self._columns[name].type) not in ("integer", "decimal"):
                message = f"a counter needs a column of the type integer or decimal, but {name} is {kind}"
                return Failure(Error.SchemaViolation, message)
            total = counted(cells.get(self.cell_names[name], "0"), counter, kind, f"column {name}")
            if isinstance(total, Failure):
                return total
            totals[name] = total
        return totals

    def read(self, cells: Cells, picked: dict[str, None]) -> Cells:
        if not picked and list(cells) == self._whole_row:
            return cells
        if len(cells) * SPARSE_SHARE < len(self.cell_names):
            positions = self._positions
            found = sorted(positions[cell] for cell in cells if cell in positions)
            return {name: cells[cell] for _, name, cell in found if not picked or name in picked}
        return {
            name: cells[cell]
            for name, cell in self.cell_names.items()
            if cell in cells and (not picked or name in picked)
        }
