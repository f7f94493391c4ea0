"""Convert Python values to and from the text of columns and documents, refusing what cannot be kept exactly."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from ads.client.op import Counter
from ads.model import json_values
from ads.model.limits import NUMBER_DIGITS, VALUE_BYTES

WIDEST_OFFSET = timedelta(hours=14)
INT_DIGITS = 100_000
"""A longer integer is read as a Decimal, since making an int of it takes quadratic time."""
FINER_THAN_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
ALWAYS_EXACT = frozenset((str, int, bool, type(None)))
JSON_ADVICE: dict[type, str] = dict.fromkeys((set, frozenset), "; give a sorted list")
JSON_ADVICE[bytes] = "; encode them as text"


def plain_text(text: object, what: str) -> str:
    """Return a plain str, since a subclass such as an enum's member may format as something other than its text."""
    if not isinstance(text, str):
        raise TypeError(f"{what} is a str, not {type(text).__name__}")
    return str.__str__(text)


def plain_attributes(values: Mapping[str, object]) -> dict[str, object]:
    return {
        name: plain_text(value, name) if isinstance(value, str | bytes) else value for name, value in values.items()
    }


def spelt(cell: object) -> str:
    """Return a column's value as the XSD spells it."""
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, int | float | Decimal):
        number = Decimal(float.__repr__(cell) if isinstance(cell, float) else cell)
        if not number.is_finite():
            raise ValueError(f"a column cannot hold {cell}")
        if abs(number.adjusted()) > VALUE_BYTES:
            raise ValueError(f"a number has at most {VALUE_BYTES:,} digits, written out")
        return f"{number:f}"
    if isinstance(cell, datetime):
        return _datetime_text(cell)
    raise TypeError(f"a column takes str, bytes, a number, bool or datetime, not {type(cell).__name__}")


def is_xsd_offset(offset: timedelta) -> bool:
    return not offset % timedelta(minutes=1) and abs(offset) <= WIDEST_OFFSET


def _datetime_text(moment: datetime) -> str:
    """Format a datetime, in UTC if the XSD cannot spell its offset, as with some historical local times."""
    if (offset := moment.utcoffset()) and not is_xsd_offset(offset):
        moment = moment.astimezone(UTC)
    return moment.isoformat()


def read_cell(text: str, kind: type) -> Any:
    """Read a cell as `kind` if that is exact. Otherwise return a number as a Decimal, and anything else as text."""
    try:
        return _READERS.get(kind, kind)(text)
    except (ValueError, KeyError, OverflowError, InvalidOperation):
        return text


def read_number(text: str) -> int | Decimal:
    """Return an int if the text is written as one, or else a Decimal."""
    try:
        return int(text)
    except ValueError:
        is_long_integer = len(text) <= INT_DIGITS and text.lstrip("+-").isdigit()
        return int(Decimal(text)) if is_long_integer else Decimal(text)


def _read_float(text: str) -> float | Decimal:
    shortest = repr(number := float(text))
    return number if shortest == text or Decimal(shortest) == Decimal(text) else Decimal(text)


def _read_datetime(text: str) -> datetime | str:
    if text[4:5].isdigit() and "-" in text[5:10]:  # Python would take a long year for a date without dashes.
        return text
    if len(text) > 26 and FINER_THAN_MICROSECONDS.search(text):
        return text
    if "T24:00:00" in text:
        return datetime.fromisoformat(text.replace("T24", "T00")) + timedelta(days=1)
    return datetime.fromisoformat(text)


_READERS: dict[type, Callable[[str], Any]] = {
    bool: BOOLEANS.__getitem__,
    int: read_number,
    float: _read_float,
    datetime: _read_datetime,
}


def write_json(value: object) -> str:
    return json_values.encode(value if _are_plain((value,)) else _for_json(value))


def _are_plain(values: Iterable[Any]) -> bool:
    """Tell whether the encoder writes these values exactly. Most documents pass, which saves copying them."""
    for value in values:
        if (kind := type(value)) in ALWAYS_EXACT:
            continue
        if kind is dict:
            for name in value:
                if type(name) is not str:
                    return False
            is_plain = _are_plain(value.values())
        elif kind is list:
            is_plain = _are_plain(value)
        elif kind is Decimal:
            is_plain = value.is_finite() and len(str(value)) <= NUMBER_DIGITS
        else:
            is_plain = kind is float and math.isfinite(value)
        if not is_plain:
            return False
    return True


def _for_json(value: object) -> object:
    """Copy a value for the encoder, refusing what it would change, such as NaN, which it writes as null."""
    if isinstance(value, Counter):
        raise TypeError('a Counter must be all that is written to a document, as in {"stock.free": Counter(1)}')
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float | Decimal):
        return _json_number(value)
    if isinstance(value, Mapping):
        return {plain_text(name, "the name of a JSON field"): _for_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(each) for each in value]
    if isinstance(value, datetime):
        return _datetime_text(value).replace("+00:00", "Z")
    if isinstance(value, time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, date | timedelta | UUID | msgspec.Raw):
        return value
    if isinstance(value, Enum):
        return _for_json(value.value)
    if (fields := _field_names(value)) is not None:
        return _json_record(value, fields)
    raise TypeError(f"JSON cannot hold {type(value).__name__}{JSON_ADVICE.get(type(value), '')}")


def _json_number(number: int | float | Decimal) -> object:
    if isinstance(number, int):
        return int(number)
    if not (number.is_finite() if isinstance(number, Decimal) else math.isfinite(number)):
        raise ValueError(f"JSON cannot hold {number}")
    if isinstance(number, float):
        return float(number)
    if len(text := str(number)) > NUMBER_DIGITS:  # The number may have been stored in a shorter spelling.
        sign, digits, exponent = number.as_tuple()
        coefficient = "-" * sign + "".join(map(str, digits))
        text = min(text, text.replace("E+", "e"), f"{coefficient}e{exponent}", f"{number:e}".replace("+", ""), key=len)
    return msgspec.Raw(text)


def _field_names(value: object) -> list[str] | None:
    if isinstance(value, msgspec.Struct):
        return list(value.__struct_fields__)
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return [field.name for field in value.__attrs_attrs__] if hasattr(value, "__attrs_attrs__") else None


def _json_record(record: object, fields: list[str]) -> object:
    """Check the fields first: msgspec applies a Struct's renames and omissions, but silently makes a set a list."""
    for name in fields:
        if (field := getattr(record, name, msgspec.UNSET)) is not msgspec.UNSET:
            _for_json(field)
    return _for_json(msgspec.to_builtins(record, builtin_types=(datetime, time, Decimal), enc_hook=_for_json))
