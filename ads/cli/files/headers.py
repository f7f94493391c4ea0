"""Works out what each column of a file stands for."""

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
    """What the user has said about the columns."""

    key_column: str | None = None
    auto_key: bool = False
    skipped: Collection[str] = ()
    as_fields: bool = False

    mapped: dict[str, str] = {}
    """From a name in the file to a column or field."""

    types: dict[str, str] = {}
    """By the name in the file, or by that of the column or field."""


class Column(Struct, frozen=True, gc=False):
    place: int
    path: FieldPath

    type: str | None
    """None leaves a cell as it is."""


class Places(Struct):
    """Where the key, the expiry and the values stand in the rows below a header."""

    header: Header
    key: int | None = None
    expires: int | None = None
    columns: list[Column] = []

    are_fields: bool = False
    """Whether the columns are the fields of a document."""

    problems: list[Problem] = []

    def note(self, cause: str, column: str | None = None) -> None:
        self.problems.append(Problem(self.header.line, cause, column))


class Matcher:
    """Matches the headers of one file to a space. JSON Lines may have many."""

    def __init__(self, shape: Shape, choices: Choices, json_schema: str | None = None) -> None:
        self.shape, self._choices, self._json_schema = shape, choices, decode(json_schema or "{}")
        self._fields = declared_fields(self._json_schema)
        self._unused = {f"--map {name}" for name in choices.mapped} | {f"--type {name}" for name in choices.types}
        self._unknown: dict[str, int] = {}
        self.knows_types = shape.types is not None and shape is not DOCUMENTS
        self.types_met: set[str | None] = set()
        names = [KEY, SPARE_KEY, EXPIRES, choices.key_column or KEY, *(shape.types or ()), *self._fields]
        self._known = {_loose(name) for name in (*names, *choices.mapped, *choices.types, *choices.skipped)}

    def is_known(self, name: str) -> bool:
        """Whether a header is expected to hold this name."""
        return len(name) < 300 and _loose(name) in self._known

    def locate(self, header: Header) -> Places:
        places, choices = Places(header), self._choices
        skipped = {match(name, header.names) for name in choices.skipped}
        mapped = {found: name for name in choices.mapped if (found := match(name, header.names))}
        self._unused -= {f"--map {name}" for name in mapped.values()}
        names = [choices.mapped[mapped[name]] if name in mapped else name for name in header.names]
        if not choices.auto_key:
            places.key = self._key_place(places, names)

        values = []
        for place, name in enumerate(names):
            if header.names[place] in skipped:
                continue
            if _folded(name) == EXPIRES:
                places.expires = place
                self.types_met.add("datetime")
            elif place != places.key or self._stores_key(name, is_mapped=header.names[place] in mapped):
                values.append((place, name))
        if self.shape is DOCUMENTS:
            places.are_fields = self._are_fields(places, [name for _, name in values])
        for place, name in values:
            may_nest = not header.is_json or header.names[place] in mapped
            if path := self._field(name, may_nest) if places.are_fields else self._column(header, place, name):
                places.columns.append(Column(place, path, self._type(places, place, path)))
        places.problems += _clashes(places, names)
        if self.shape.has_one_value and not places.columns and not places.are_fields:
            places.note(f"there is no column {VALUE}; name it with --map 'NAME={VALUE}'")
        return places

    def last_problems(self) -> Iterator[Problem]:
        """What can be said only once every header has been seen."""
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

    def _key_place(self, places: Places, names: list[str]) -> int | None:
        header, chosen = places.header, self._choices.key_column
        if chosen and (found := match(chosen, header.names)):
            return header.names.index(found)
        found = match(chosen or SPARE_KEY, names)
        if not found and not chosen:
            found = match(KEY, names)
            if found and self.shape.types and self.shape.key_name != KEY:
                places.note(f"the table has a column of this name too; {KEY_OPTIONS}", found)
        if found:
            return names.index(found)
        listed = ", ".join(map(quoted, header.names[:10])) + ", …" * (len(names) > 10)
        advice = KEY_OPTIONS + f". {HEADER_OPTIONS}" * (not header.is_json and not any(map(self.is_known, names)))
        places.note(f"there is no column {chosen or KEY} among {listed or 'none'}; {advice}")
        return None

    def _stores_key(self, name: str, *, is_mapped: bool) -> bool:
        """A column that the user chose for the keys is stored too, if there is a place for it."""
        if not self._choices.key_column:
            return False
        return (is_mapped and name != KEY) or bool(match(name, [*(self.shape.types or ()), *self._fields]))

    def _are_fields(self, places: Places, names: list[str]) -> bool:
        """A column called `value` holds whole documents, as export writes them."""
        whole = match(VALUE, names)
        if whole and len(names) > 1 and not self._choices.as_fields:
            advice = "give --fields to make it a field like the others, or leave those out with --skip-column"
            places.note(f"this may hold whole documents; {advice}", whole)
        return self._choices.as_fields or len(names) != 1 or not whole

    def _field(self, name: str, may_nest: bool) -> FieldPath:
        if not may_nest:
            return (name,)
        name = name.strip()
        if "." in name and name not in self._fields and re.fullmatch(r"[^.]*[^.\s](?:\.[^.\s][^.]*)+", name):
            return tuple(name.split("."))
        return (match(name, self._fields) or name,)

    def _column(self, header: Header, place: int, name: str) -> FieldPath:
        if self.shape.types is None and NAME.fullmatch(name.strip()):
            return (name.strip(),)
        if column := match(name, self.shape.types or ()):
            return (column,)
        if len(self._unknown) < 1000:
            self._unknown.setdefault(header.names[place] + f"={name}" * (name != header.names[place]), header.line)
        return ()

    def _type(self, places: Places, place: int, path: FieldPath) -> str | None:
        name, types = places.header.names[place], self._choices.types
        if places.are_fields:
            kind = None if places.header.is_json else declared_type(self._json_schema, path)
        elif (kind := (self.shape.types or {}).get(path[0])) == "string":
            kind = None
        if said := match(name, types) or match(".".join(path), types):
            self._unused.discard(f"--type {said}")
            if (kind not in (None, types[said]) and not places.are_fields) or (
                types[said] == "bytes" and places.are_fields
            ):
                cause = f"--type cannot make it {types[said]}, since it is stored as {kind or 'JSON'}"
                places.note(cause, name)
            else:
                kind = types[said]
        self.types_met.add(kind)
        return kind


def _clashes(places: Places, names: list[str]) -> Iterator[Problem]:
    """Two columns for one target, or a field that is also the parent of another."""
    header, advice = places.header, "give one another name with --map, or leave it out with --skip-column"
    taken: dict[FieldPath, int] = {}
    for column in places.columns:
        taken.setdefault(column.path, column.place)
    for column in places.columns:
        others = (taken.get(column.path[:length]) for length in range(1, len(column.path) + 1))
        if (other := next((each for each in others if each not in (None, column.place)), None)) is not None:
            cause = f"{'.'.join(column.path)} is named twice, also by {quoted(header.names[other])}; {advice}"
            yield Problem(header.line, cause, header.names[column.place])
    for place in (places.key, places.expires):
        if place is not None and names.count(names[place]) > 1:
            yield Problem(header.line, "this column is named twice; remove one", header.names[place])


def match(name: str, candidates: Collection[str]) -> str | None:
    """The same name, or else the only one that differs just in case and spacing, or else also in punctuation."""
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
    """Only the letters and digits. The names that ADS reserves keep their $, so that no column matches them."""
    if (folded := _folded(name)) in (SPARE_KEY, EXPIRES):
        return folded
    return "".join(each for each in folded if unicodedata.category(each)[0] in "LMN") or folded
