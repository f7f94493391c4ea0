"""Reads, parses and shows the values of a column, or of a path into documents.

A value is text, bytes, an int or Decimal, a bool, or in a document also None, a list or a dict.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from ads.model import json_values
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.model.json_values import count_values
from ads.model.limits import MIB
from ads.model.requests import Comparison
from ads.model.spellings import EXAMPLES, IS_VALID, XML_SPACE
from ads.query import instants

MISSING: Any = type("Missing", (), {})()
NUMBERS = (int, Decimal)


OPERAND_VALUES = 10_000
OPERAND_CHARACTERS = MIB


class Oversized:
    """Stands for an array or object that holds more values than any that a condition may name."""


def check_operand_size(text: str) -> None:
    if len(text) > OPERAND_CHARACTERS or count_values(text) > OPERAND_VALUES:
        message = (
            f"the JSON in a condition, or in a query's patterns, holds at most {OPERAND_VALUES:,} values and 1 MiB"
        )
        raise Refusal(Error.LimitExceeded, message)


class Unfit(Exception):
    """The query does not fit the table's schema."""


def show_number(number: int | Decimal) -> str:
    return f"{Decimal(number):f}"


def instant(value: Any) -> Any:
    """Converts a datetime text to seconds. MISSING stays MISSING, and any other value becomes None."""
    if type(value) is str and IS_VALID["datetime"](value):
        return instants.to_seconds(value)
    return MISSING if value is MISSING else None


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) < 100 else Decimal(text)  # Making a long int takes quadratic time.


READERS: dict[str, Callable[[str], Any]] = {
    "integer": _integer,
    "decimal": Decimal,
    "boolean": ("true", "1").__contains__,
    "datetime": instants.to_seconds,
}


class ColumnField:
    def __init__(self, definition: Definition, table: str, name: str) -> None:
        if not (column := definition.tables[table].get(name)):
            raise Unfit(f"table {table} has no column {name}")
        self.name, self.type = name, column.type
        cell, typed = definition.cells.get(table, {}).get(name, name), READERS.get(column.type)
        self.read: Callable[[Any], Any] = (
            (lambda cells: typed(cells[cell]) if cell in cells else MISSING)
            if typed
            else (lambda cells: cells.get(cell, MISSING))
        )

    def operand(self, comparison: Comparison) -> Any:
        """Returns MISSING for a pattern's null, since a row holds no null but may lack the column."""
        text = comparison.text
        if comparison.as_datetime:
            self.require('as="datetime"', "datetime")
        if comparison.is_json:
            if (value := json_values.decode(text)) is None:
                return MISSING
            if type(value) in (list, dict):
                raise Unfit(f"column {self.name} holds no JSON array or object; to match such text, put it in a string")
            text = value if type(value) is str else show_number(value) if type(value) is Decimal else text
        if self.type == "string":
            return text
        if comparison.operator == "prefix":
            self.require("prefix", "string")
        # An integer column may be compared with a decimal such as 2.5.
        kind = "decimal" if self.type == "integer" and "." in text else self.type
        if not IS_VALID[kind](text := text.strip(XML_SPACE)):
            raise Unfit(f"column {self.name} takes the type {self.type}, such as {EXAMPLES[self.type]}")
        return READERS[kind](text)

    def require(self, what: str, *types: str) -> None:
        if self.type not in types:
            raise Unfit(f"{what} needs a column of the type {' or '.join(types)}, but {self.name} is {self.type}")

    def show(self, value: Any) -> Any:
        if self.type == "string":
            return value
        if self.type == "datetime":
            return instants.to_text(value)
        return str(value).lower() if self.type == "boolean" else show_number(value)


class DocumentField:
    def __init__(self, name: str) -> None:
        self.name = name
        self._path = name.split(".")
        self.read: Callable[[Any], Any] = self._walk if "." in name else lambda document: document.get(name, MISSING)

    def _walk(self, document: Any) -> Any:
        """Falls back on a top-level name that contains the dots if the path leads nowhere."""
        value = document
        for name in self._path:
            if type(value) is not dict or (value := value.get(name, MISSING)) is MISSING:
                return document.get(self.name, MISSING)
        return value

    def operand(self, comparison: Comparison) -> Any:
        what = f"{comparison.operator} on {self.name}"
        if not comparison.text.lstrip(XML_SPACE).startswith('"'):
            check_operand_size(comparison.text)
        try:
            value = json_values.decode_new(comparison.text)
        except (msgspec.DecodeError, RecursionError):
            raise Refusal(Error.InvalidRequest, f'{what} holds no JSON value; a string needs quotes, as "a"') from None
        if comparison.as_datetime:
            if type(seconds := instant(value)) not in NUMBERS:
                raise Refusal(Error.InvalidRequest, f'{what} takes a datetime, such as "{EXAMPLES["datetime"]}"')
            return seconds
        if comparison.operator == "prefix" and type(value) is not str:
            raise Refusal(Error.InvalidRequest, f"{what} takes a JSON string")
        if comparison.operator not in ("eq", "ne") and type(value) not in (str, bool, *NUMBERS):
            raise Refusal(Error.InvalidRequest, f"{what} takes a number, string or boolean")
        return value

    def require(self, what: str, *types: str) -> None:
        """Accepts any type, because a document's values of the wrong type are ignored."""

    def show(self, value: Any) -> Any:
        return json_values.encode(value)


Field = ColumnField | DocumentField


def field_of(definition: Definition, table: str | None, name: str) -> Field:
    return ColumnField(definition, table, name) if table else DocumentField(name)


RANKS = {type(MISSING): 0, type(None): 1, bool: 2, int: 3, Decimal: 3, str: 4, bytes: 5, list: 6, dict: 7, Oversized: 8}


def ranked(value: Any) -> tuple[int, Any]:
    """Returns a sort key that orders any two values and, unlike Python, tells true from 1."""
    kind = type(value)
    if kind is list:
        value = tuple(map(ranked, value))
    elif kind is dict:
        value = tuple((name, ranked(value[name])) for name in sorted(value))
    elif kind is Oversized:
        raise Refusal(Error.LimitExceeded, f"a value to group by holds at most {OPERAND_VALUES:,} values")
    return RANKS[kind], value
