"""Import and export pass these values between a file and a dataspace."""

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
"""A path holds the names that lead to a document's field. A table's column is a path of one name."""


class Record(Struct, gc=False):
    key: str
    cells: Cells
    expires: datetime | None = None
    line: int = 0

    cleared: tuple[FieldPath, ...] = ()
    """The file has these columns or fields, but leaves them empty in this row."""


class Shape(Struct, frozen=True):
    """A shape says how one type of dataspace looks as columns. The defaults suit a table."""

    types: dict[str, str] | None
    """This maps each column to its type, or is None if the caller may not read the schema."""

    has_one_value: bool = False
    to_cells: Callable[[Any], Cells] = dict
    to_value: Callable[[Cells], Any] = dict

    @property
    def key_name(self) -> str:
        return SPARE_KEY if self.types is None or KEY in map(str.casefold, self.types) else KEY


ENTRIES = Shape({VALUE: "string"}, True, lambda value: {VALUE: value}, lambda cells: cells[VALUE])
DOCUMENTS = Shape({VALUE: "json"}, True, ENTRIES.to_cells, ENTRIES.to_value)


class Literal(str):
    """This marks a number, boolean or other value in JSON's spelling, from a file whose cells have types."""


class DateCell(str):
    """This marks a cell that a workbook stores as a date. Its text is in ISO 8601."""


class Unreadable(str):
    """This replaces a cell that has no usable value, and says why. It is a problem unless its column is skipped."""


class Header(Struct):
    """A header names the cells of the rows that follow it."""

    line: int
    names: tuple[str, ...]

    is_json: bool = False
    has_nulls: bool = False
    """This is true if the format tells a null from an empty text in every cell."""

    may_group_with_points: bool = False
    """This is true if the file may come from a locale that writes a thousand as 1.000."""

    may_hold_bytea: bool = False
    """This is true if the file may come from PostgreSQL, which spells bytes as text."""


class Row(Struct, gc=False):
    line: int
    cells: list[Scalar | None]


class Problem(Exception):
    """A problem is raised if the rest of the file cannot be read, and otherwise is yielded among the rows."""

    def __init__(self, line: int, cause: str, column: str | None = None) -> None:
        super().__init__(f"line {line}{'' if column is None else f', column {column[:128]}'}: {cause}")
        self.line, self.column, self.cause = line, column, cause


class Problems:
    """This counts a file's problems, and keeps the first few."""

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
