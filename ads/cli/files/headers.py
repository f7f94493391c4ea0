"""Work out what each column of a file stands for."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache

from msgspec import Struct

from ads.cli.files.documents import declared_fields, declared_type
from ads.cli.files.records import DOCUMENTS, EXPIRES, KEY, SPARE_KEY, VALUE, FieldPath, Header, Problem, Shape, quoted
from ads.model.json_values import decode
from ads.model.spellings import NAME

KEY_OPTIONS = "name the column of keys with --key-column, or let --auto-key make keys"
HEADER_OPTIONS = "If this is not the header, give --header-row, --delimiter or --encoding; if there is none, --columns"


class Choices(Struct, frozen=True, kw_only=True):
    """These are the user's options about the columns."""

    key_column: str | None = None
    auto_key: bool = False
    skipped: Collection[str] = ()
    as_fields: bool = False

    mapped: dict[str, str] = {}
    """This maps a name in the file to a column or field."""

    types: dict[str, str] = {}
    """Each type is keyed by the name in the file, or by the name of the column or field."""


class Column(Struct, frozen=True, gc=False):
    index: int
    path: FieldPath

    type: str | None
    """A type of None leaves the cell as it is."""


class ColumnMap(Struct):
    """This says at which index the key, the expiry and each value stand in the rows below a header."""

    header: Header
    key: int | None = None
    expires: int | None = None
    columns: list[Column] = []

    are_fields: bool = False
    """This is true if the columns are the fields of a document."""

    problems: list[Problem] = []

    def note(self, cause: str, column: str | None = None) -> None:
        self.problems.append(Problem(self.header.line, cause, column))


class Matcher:
    """A matcher maps one file's headers to a dataspace's columns or fields. JSON Lines may have many headers."""

    def __init__(self, shape: Shape, choices: Choices, json_schema: str | None = None) -> None:
        self.shape, self._choices, self._json_schema = shape, choices, decode(json_schema or "{}")
        self._fields = declared_fields(self._json_schema)
        self._unused = {f"--map {name}" for name in choices.mapped} | {f"--type {name}" for name in choices.types}
        self._unknown: dict[str, int] = {}
        self.knows_types = shape.types is not None and shape is not DOCUMENTS
        self.types_seen: set[str | None] = set()
        names = [KEY, SPARE_KEY, EXPIRES, choices.key_column or KEY, *(shape.types or ()), *self._fields]
        self._known = {_loose(name) for name in (*names, *choices.mapped, *choices.types, *choices.skipped)}

    def is_known(self, name: str) -> bool:
        """Tell whether a header is expected to hold this name."""
        return len(name) < 300 and _loose(name) in self._known

    def map_header(self, header: Header) -> ColumnMap:
        column_map, choices = ColumnMap(header), self._choices
        skipped = {match(name, header.names) for name in choices.skipped}
        mapped = {found: name for name in choices.mapped if (found := match(name, header.names))}
        self._unused -= {f"--map {name}" for name in mapped.values()}
        names = [choices.mapped[mapped[name]] if name in mapped else name for name in header.names]
        if not choices.auto_key:
            column_map.key = self._key_index(column_map, names)

        values = []
        for index, name in enumerate(names):
            if header.names[index] in skipped:
                continue
            if _folded(name) == EXPIRES:
                column_map.expires = index
                self.types_seen.add("datetime")
            elif index != column_map.key or self._stores_key(name, is_mapped=header.names[index] in mapped):
                values.append((index, name))
        if self.shape is DOCUMENTS:
            column_map.are_fields = self._are_fields(column_map, [name for _, name in values])
        for index, name in values:
            may_nest = not header.is_json or header.names[index] in mapped
            if path := self._field(name, may_nest) if column_map.are_fields else self._column(header, index, name):
                column_map.columns.append(Column(index, path, self._type(column_map, index, path)))
        column_map.problems += _clashes(column_map, names)
        if self.shape.has_one_value and not column_map.columns and not column_map.are_fields:
            column_map.note(f"there is no column {VALUE}; name it with --map 'NAME={VALUE}'")
        return column_map

    def final_problems(self) -> Iterator[Problem]:
        """Yield the problems that show only once every header has been seen."""
        if self._unknown:
            names = ", ".join(map(quoted, self._unknown))
            if self.shape.types is None:
                cause = f"a column's name has only letters, digits, _, - and ., unlike {names}"
            else:
                cause = f"there is no column for {names}, only {', '.join(self.shape.types) or 'the key'}"
            advice = "give --map 'NAME=COLUMN' for each, or leave it out with --skip-column NAME"
            only = next(iter(self._unknown)) if len(self._unknown) == 1 else None
            yield Problem(min(self._unknown.values()), f"{cause}; {advice}", only)
        for option in sorted(self._unused):
            yield Problem(1, f"{option} names none of the columns that are imported")

    def _key_index(self, column_map: ColumnMap, names: list[str]) -> int | None:
        header, chosen = column_map.header, self._choices.key_column
        if chosen and (found := match(chosen, header.names)):
            return header.names.index(found)
        found = match(chosen or SPARE_KEY, names)
        if not found and not chosen:
            found = match(KEY, names)
            if found and self.shape.types and self.shape.key_name != KEY:
                column_map.note(f"the table has a column of this name too; {KEY_OPTIONS}", found)
        if found:
            return names.index(found)
        listed = ", ".join(map(quoted, header.names[:10])) + ", …" * (len(names) > 10)
        advice = KEY_OPTIONS + f". {HEADER_OPTIONS}" * (not header.is_json and not any(map(self.is_known, names)))
        column_map.note(f"there is no column {chosen or KEY} among {listed or 'none'}; {advice}")
        return None

    def _stores_key(self, name: str, *, is_mapped: bool) -> bool:
        """Tell whether the chosen key column is also stored as a value, because a column or field takes it."""
        if not self._choices.key_column:
            return False
        return (is_mapped and name != KEY) or bool(match(name, [*(self.shape.types or ()), *self._fields]))

    def _are_fields(self, column_map: ColumnMap, names: list[str]) -> bool:
        """Tell whether the columns are fields. A column called `value` holds whole documents, as export writes them."""
        value_name = match(VALUE, names)
        if value_name and len(names) > 1 and not self._choices.as_fields:
            advice = "give --fields to make it a field like the others, or leave those out with --skip-column"
            column_map.note(f"this may hold whole documents; {advice}", value_name)
        return self._choices.as_fields or len(names) != 1 or not value_name

    def _field(self, name: str, may_nest: bool) -> FieldPath:
        if not may_nest:
            return (name,)
        name = name.strip()
        if "." in name and name not in self._fields and re.fullmatch(r"[^.]*[^.\s](?:\.[^.\s][^.]*)+", name):
            return tuple(name.split("."))
        return (match(name, self._fields) or name,)

    def _column(self, header: Header, index: int, name: str) -> FieldPath:
        if self.shape.types is None and NAME.fullmatch(name.strip()):
            return (name.strip(),)
        if column := match(name, self.shape.types or ()):
            return (column,)
        if len(self._unknown) < 1000:
            self._unknown.setdefault(header.names[index] + f"={name}" * (name != header.names[index]), header.line)
        return ()

    def _type(self, column_map: ColumnMap, index: int, path: FieldPath) -> str | None:
        name, types = column_map.header.names[index], self._choices.types
        if column_map.are_fields:
            kind = None if column_map.header.is_json else declared_type(self._json_schema, path)
        elif (kind := (self.shape.types or {}).get(path[0])) == "string":
            kind = None
        if typed_name := match(name, types) or match(".".join(path), types):
            self._unused.discard(f"--type {typed_name}")
            if (kind not in (None, types[typed_name]) and not column_map.are_fields) or (
                types[typed_name] == "bytes" and column_map.are_fields
            ):
                cause = f"--type cannot make it {types[typed_name]}, since it is stored as {kind or 'JSON'}"
                column_map.note(cause, name)
            else:
                kind = types[typed_name]
        self.types_seen.add(kind)
        return kind


def _clashes(column_map: ColumnMap, names: list[str]) -> Iterator[Problem]:
    """Report two columns with the same target, and a field that is also the parent of another."""
    header, advice = column_map.header, "give one another name with --map, or leave it out with --skip-column"
    taken: dict[FieldPath, int] = {}
    for column in column_map.columns:
        taken.setdefault(column.path, column.index)
    for column in column_map.columns:
        others = (taken.get(column.path[:length]) for length in range(1, len(column.path) + 1))
        if (other := next((each for each in others if each not in (None, column.index)), None)) is not None:
            cause = f"{'.'.join(column.path)} is named twice, also by {quoted(header.names[other])}; {advice}"
            yield Problem(header.line, cause, header.names[column.index])
    for index in (column_map.key, column_map.expires):
        if index is not None and names.count(names[index]) > 1:
            yield Problem(header.line, "this column is named twice; remove one", header.names[index])


def match(name: str, candidates: Collection[str]) -> str | None:
    """Find the same name, or else the only one that differs just in case and spacing, or also in punctuation."""
    if name in candidates:
        return name
    for simplified in (_folded, _loose):
        if close := {each for each in candidates if simplified(each) == simplified(name)}:
            return close.pop() if len(close) == 1 else None
    return None


@lru_cache(4096)
def _folded(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


@lru_cache(4096)
def _loose(name: str) -> str:
    """Keep only letters and digits. The names that ADS reserves keep their $, so that no column matches them."""
    if (folded := _folded(name)) in (SPARE_KEY, EXPIRES):
        return folded
    return "".join(each for each in folded if unicodedata.category(each)[0] in "LMN") or folded
