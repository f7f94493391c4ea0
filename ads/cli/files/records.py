"""What import and export pass between a file and a dataspace."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Struct

from ads.model.requests import Scalar

KEY = "key"
# No column's name can hold a $.
SPARE_KEY = "$key"
EXPIRES = "$expires"

Cells = dict[str, Scalar]


class Record(Struct, gc=False):
    key: str
    cells: Cells
    expires: datetime | None = None
    line: int = 0


class Shape(Struct, frozen=True):
    """How one kind of space looks as columns. The defaults are a table's."""

    types: dict[str, str] | None
    """By column. None if the caller may not read the schema."""

    every_column_needed: bool = False
    to_cells: Callable[[Any], Cells] = dict
    to_value: Callable[[Cells], Any] = dict

    @property
    def key_name(self) -> str:
        return SPARE_KEY if self.types is None or KEY in map(str.casefold, self.types) else KEY


ENTRIES = Shape({"value": "string"}, True, lambda value: {"value": value}, lambda cells: cells["value"])
DOCUMENTS = Shape({"value": "json"}, True, ENTRIES.to_cells, ENTRIES.to_value)


class Header(Struct):
    """Names the cells of the rows that follow it."""

    line: int
    names: tuple[str, ...]
    may_group_with_points: bool = False
    """Whether the file may come from a locale that writes a thousand as 1.000."""


class Row(Struct, gc=False):
    line: int
    cells: list[Scalar | None]


class Problem(Exception):
    """Raised if the rest of the file cannot be read, else passed along with the rows."""

    def __init__(self, line: int, cause: str, column: str | None = None) -> None:
        super().__init__(f"line {line}{'' if column is None else f', column {column[:128]}'}: {cause}")
        self.line, self.column, self.cause = line, column, cause


def quoted(text: str) -> str:
    return repr(text[:40]) + "…" * (len(text) > 40)
