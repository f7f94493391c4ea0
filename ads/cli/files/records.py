"""What import and export pass between a file and a dataspace."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, cast

from msgspec import Struct

from ads.model.requests import Scalar, size_of

KEY = "key"
VALUE = "value"
# No column's name can hold a $.
SPARE_KEY = "$key"
EXPIRES = "$expires"

Cells = dict[str, Scalar]
FieldPath = tuple[str, ...]
"""The names that lead to a document's field. A table's column is a path of one name."""


class Record(Struct, gc=False):
    key: str
    cells: Cells
    expires: datetime | None = None
    line: int = 0

    cleared: tuple[FieldPath, ...] = ()
    """The columns or fields that the file has, and leaves empty in this row."""


class Shape(Struct, frozen=True):
    """How one kind of space looks as columns. The defaults are a table's."""

    types: dict[str, str] | None
    """The type of each column, or None if the caller may not read the schema."""

    has_one_value: bool = False
    to_cells: Callable[[Any], Cells] = dict
    to_value: Callable[[Cells], Any] = dict

    @property
    def key_name(self) -> str:
        return SPARE_KEY if self.types is None or KEY in map(str.casefold, self.types) else KEY


ENTRIES = Shape({VALUE: "string"}, True, lambda value: {VALUE: value}, lambda cells: cells[VALUE])
DOCUMENTS = Shape({VALUE: "json"}, True, ENTRIES.to_cells, ENTRIES.to_value)


class Literal(str):
    """A number, boolean or other value in JSON's spelling, from a file that says which type each cell has."""


class DateCell(str):
    """A date that a workbook stores as such, in ISO 8601."""


class Unreadable(str):
    """Stands for a cell without a usable value, and says why. It is a problem unless its column is skipped."""


class Header(Struct):
    """Names the cells of the rows that follow it."""

    line: int
    names: tuple[str, ...]

    is_json: bool = False
    has_nulls: bool = False
    """Whether the format tells a null from an empty text in every cell."""

    may_group_with_points: bool = False
    """Whether the file may come from a locale that writes a thousand as 1.000."""

    may_hold_bytea: bool = False
    """Whether the file may come from PostgreSQL, which spells bytes as text."""


class Row(Struct, gc=False):
    line: int
    cells: list[Scalar | None]


class Problem(Exception):
    """Raised if the rest of the file cannot be read, else passed along with the rows."""

    def __init__(self, line: int, cause: str, column: str | None = None) -> None:
        super().__init__(f"line {line}{'' if column is None else f', column {column[:128]}'}: {cause}")
        self.line, self.column, self.cause = line, column, cause


class Problems:
    """Counts a file's problems, and keeps the first few."""

    KEPT = 20

    def __init__(self) -> None:
        self.count = 0
        self.first: list[Problem] = []

    def note(self, problem: Problem) -> None:
        self.count += 1
        if len(self.first) < self.KEPT:
            self.first.append(problem)


def size_in_bytes(cells: Cells) -> int:
    return size_of(cast("dict[str, Scalar | None]", cells))


def quoted(text: str) -> str:
    return repr(text[:40]) + "…" * (len(text) > 40)
