"""Read and write JSON Lines, with one object for each row and numbers kept digit for digit."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import msgspec

from ads.cli.files.records import EXPIRES, Header, Literal, Problem, Record, Row, Shape, Unreadable
from ads.model.json_values import JsonText, decode_fields
from ads.model.requests import Scalar

# Other spellings that a typed column accepts, such as +5 or 007, travel as strings.
IS_JSON = {
    "integer": re.compile(r"-?(?:0|[1-9][0-9]*)").fullmatch,
    "decimal": re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?").fullmatch,
    "boolean": re.compile("true|false").fullmatch,
}
SMALL_EXPONENT = re.compile(r"[eE][+-]?[0-9]{1,3}\Z")


def write(file: BinaryIO, records: Iterable[Record], shape: Shape, key_name: str) -> None:
    is_json = {name: IS_JSON[kind] for name, kind in (shape.types or {}).items() if kind in IS_JSON}
    for record in records:
        members: dict[str, object] = {key_name: record.key}
        for name, value in record.cells.items():
            if isinstance(value, bytes):
                members[name] = {"base64": value}
            elif type(value) is JsonText:
                members[name] = value.on_one_line()
            else:
                members[name] = msgspec.Raw(value) if name in is_json and is_json[name](value) else value
        if record.expires:
            members[EXPIRES] = record.expires
        file.write(msgspec.json.encode(members) + b"\n")


def _without_exponent(number: str) -> Literal:
    return Literal(f"{Decimal(number):f}" if SMALL_EXPONENT.search(number) else number)


def _refuse_constant(name: str) -> None:
    raise json.JSONDecodeError(f"{name} is not a number", "", 0)


# Objects come as tuples of pairs, so that a name given twice is seen.
DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=Literal, parse_float=_without_exponent, parse_constant=_refuse_constant
)


def read(lines: Iterable[str], *, documents: bool = False) -> Iterator[Header | Row | Problem]:
    """Yield headers and rows. For documents, every member but a string keeps its JSON text."""
    header = None
    for line, text in enumerate(lines, 1):
        if text.isspace():
            continue
        if header is None and (text.lstrip().startswith("[") or text.strip() == "{"):
            raise Problem(line, "JSON Lines has one whole object on each line; jq -c makes that from other JSON")
        cells: list[Scalar | None]
        try:
            members = _members(line, text)
            if documents:
                texts = _texts(line, text)
                cells = [it if type(it) is str else Literal(texts[name], "utf-8") for name, it in members]
            else:
                cells = [value if isinstance(value, str) else _cell(value) for _, value in members]
        except Problem as problem:
            yield problem
            continue
        if (names := tuple([name for name, _ in members])) != header:
            yield Header(line, header := names, is_json=True, has_nulls=True)
        yield Row(line, cells)


def _members(line: int, text: str) -> tuple[tuple[str, Any], ...]:
    try:
        members = DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise Problem(
            line, f"this is not JSON: {error.msg}" + f" (character {error.pos + 1})" * bool(error.doc)
        ) from None
    except RecursionError:
        raise Problem(line, "this is nested too deeply") from None
    if not isinstance(members, tuple):
        raise Problem(line, "each line must be a JSON object")
    return members


def _texts(line: int, text: str) -> dict[str, msgspec.Raw]:
    try:
        return decode_fields(text)
    except msgspec.DecodeError as error:
        raise Problem(line, f"this is not JSON: {error}") from None


def _cell(value: object) -> Scalar | None:
    match value:
        case None:
            return None
        case bool():
            return Literal(str(value).lower())
        case tuple([("base64", str(text))]):
            try:
                return base64.b64decode(text, validate=True)
            except ValueError:
                return Unreadable("this is not base64")
    return Unreadable('a column cannot hold an array or an object, except {"base64": "…"} for bytes')
