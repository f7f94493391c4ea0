"""Works out what each column of a file stands for."""

import unicodedata
from collections.abc import Collection

from msgspec import Struct

from ads.cli.files.records import DOCUMENTS, EXPIRES, KEY, SPARE_KEY, Header, Problem, Shape, quoted
from ads.model.names import NAME


class Choices(Struct, frozen=True):
    key_column: str | None = None
    auto_key: bool = False
    skipped: Collection[str] = ()


class Places(Struct):
    """Positions in a row."""

    header: Header
    key: int | None
    expires: int | None
    columns: list[tuple[int, str, str]]
    """With the column's name and type."""


def locate(header: Header, shape: Shape, choices: Choices) -> Places:
    names = header.names
    skipped = {_match(name, names) for name in choices.skipped}
    key_name = None if choices.auto_key else _key_name(header, shape, choices.key_column)
    places = Places(header, None if key_name is None else names.index(key_name), None, [])
    seen = set()
    for place, name in enumerate(names):
        if name in skipped:
            continue
        if _folded(name) == EXPIRES:
            column, places.expires = EXPIRES, place
        elif name == key_name and not (choices.key_column and _match(name, shape.types or ())):
            column = SPARE_KEY
        else:
            column = _column(header.line, name, shape)
            places.columns.append((place, column, (shape.types or {}).get(column, "string")))
        if column in seen:
            raise Problem(header.line, "this column is named twice", name)
        seen.add(column)
    if shape.every_column_needed and (missing := [name for name in shape.types or () if name not in seen]):
        raise Problem(header.line, f"there is no column {missing[0]}")
    return places


def _key_name(header: Header, shape: Shape, chosen: str | None) -> str:
    names, options = header.names, "name the column of keys with --key-column, or let --auto-key make keys"
    if chosen:
        found = _match(chosen, names)
    elif not (found := _match(SPARE_KEY, names)):
        found = _match(KEY, names)
        if found and shape.types and shape.key_name != KEY:
            raise Problem(header.line, f"the table has a column of this name too; {options}", found)
    if found is None:
        listed = ", ".join(map(quoted, names[:10])) + ", …" * (len(names) > 10)
        lone = ". The header must come first, and --delimiter names an unusual delimiter" * (len(names) == 1)
        raise Problem(header.line, f"there is no column {chosen or KEY} among {listed or 'none'}; {options}{lone}")
    return found


def _column(line: int, name: str, shape: Shape) -> str:
    if shape.types is None:
        if NAME.fullmatch(name.strip()):
            return name.strip()
        cause = "a column's name has only letters, digits, _, - and ."
    elif column := _match(name, shape.types):
        return column
    elif shape is DOCUMENTS:
        cause = "a document stands whole in the column value, beside its key"
    else:
        cause = f"there is no such column, only {', '.join(shape.types) or 'the key'}"
    raise Problem(line, f"{cause}; rename it, or leave it out with --skip-column", name)


def _match(name: str, candidates: Collection[str]) -> str | None:
    """The same name, or else the only one that differs just in case and spacing."""
    if name in candidates:
        return name
    folded = _folded(name)
    close = {each for each in candidates if _folded(each) == folded}
    return close.pop() if len(close) == 1 else None


def _folded(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())
