"""Turn what a file holds in a typed column into the XSD's spelling, where only one reading is possible."""

import re
from collections.abc import Collection
from datetime import tzinfo
from decimal import Decimal

from msgspec import Struct

from ads.cli.files.datetimes import DateFormat, read_datetime
from ads.cli.files.records import DateCell, Literal, quoted
from ads.model.spellings import EXAMPLES, IS_VALID

WHOLE_WITH_ZEROS = re.compile(r"([+-]?\d+)\.0+", re.ASCII)
SCIENTIFIC = re.compile(r"[+-]?\d(?:\.(\d+))?([eE])([+-]?\d{1,3})", re.ASCII)
POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
NOT_FINITE = re.compile("[+-]?inf(?:inity)?|nan", re.IGNORECASE)
BYTEA = re.compile(r"\\x(?:[0-9a-fA-F]{2})*+")
BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on"), "true")
BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "off"), "false")

# The first pattern that fits the whole text explains why it is refused.
_NO_VALUE = (
    rf"(?i){NOT_FINITE.pattern}|null|none|n/?a|-|#.*",
    "ADS has no such value; to leave these cells empty, give --null='{}'",
)
_ROUNDED = r"[+-]?[\d.,]+[eE][+-]?\d+", "scientific notation may have lost digits; format the column to show them all"
_GROUPED = (
    r"[+-]?\d{1,3}(?:[.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}(?:[.,]\d+)?",
    "save it without thousands separators",
)
_COMMA = (
    r"[+-]?\d*,\d+",
    "if that is a decimal comma, give --decimal-mark ','; else save it without thousands separators",
)
_FRACTION = r"[+-]?\d*[.,]\d+", "round it, or make the column a decimal"
_WITH_UNIT = r".*\d.*", "save it as a plain number, without a currency, a percent sign or a unit"
_NO_SUCH_DAY = r"\d{4}-\d\d-\d\d[T :\d]*", "there is no such date or time"
_SERIAL = r"[\d.]+", "format the column as dates, or give --date-format if these digits spell one"
_LOCAL_DATE = r".*\d.*", "give the order of its parts, such as --date-format '%d/%m/%Y %H:%M'"
ADVICE = {
    "integer": [_NO_VALUE, _ROUNDED, _GROUPED, _FRACTION, _WITH_UNIT],
    "decimal": [_NO_VALUE, _ROUNDED, _COMMA, _GROUPED, _WITH_UNIT],
    "boolean": [_NO_VALUE, (".*", "write true or false, t or f, yes or no, or 1 or 0")],
    "datetime": [_NO_VALUE, _NO_SUCH_DAY, _SERIAL, _LOCAL_DATE],
}


class Spellings(Struct, frozen=True):
    decimal_mark: str | None = None
    date_format: DateFormat | None = None
    timezone: tzinfo | None = None

    nulls: Collection[str] = ()
    """These texts, such as NaN, stand for no value in a typed column."""

    def read(self, kind: str, cell: str, may_group_with_points: bool = False) -> str:
        """Return the cell in the XSD's spelling, or raise ValueError. A typed cell ignores the options."""
        spelt = text = cell.strip()
        if kind == "datetime":
            if not self.timezone and IS_VALID[kind](text):
                return text
            if NOT_FINITE.fullmatch(text):
                raise _refusal(kind, text)
            is_standard = type(cell) is DateCell or (self.date_format and IS_VALID[kind](text))
            spelt = read_datetime(text, None if is_standard else self.date_format, self.timezone)
        elif kind == "boolean":
            spelt = BOOLEANS.get(text.lower(), text)
        elif not (text.isascii() and text.isdigit()):
            spelt = _number(kind, text if type(cell) is Literal else self._with_point(text, may_group_with_points))
        if IS_VALID[kind](spelt):
            return spelt
        raise _refusal(kind, text)

    def _with_point(self, text: str, may_group_with_points: bool) -> str:
        text = text.replace("\N{MINUS SIGN}", "-")
        if self.decimal_mark == ",":
            if "." in text:
                raise ValueError(f"{quoted(text)} has a point, but the mark is a comma; remove thousands separators")
            return text.replace(",", ".")
        if may_group_with_points and not self.decimal_mark and POINT_OR_THOUSANDS.fullmatch(text):
            raise ValueError(f"the point in {text} may be a thousands separator; if not, give --decimal-mark .")
        return text


def _refusal(kind: str, text: str) -> ValueError:
    advice = next((f"; {each}" for pattern, each in ADVICE[kind] if re.fullmatch(pattern, text[:99])), "")
    return ValueError(f"{quoted(text)} is not of the type {kind}, such as {EXAMPLES[kind]}{advice.format(text[:40])}")


def _number(kind: str, text: str) -> str:
    if IS_VALID[kind](text):
        return text
    # PostgreSQL writes a float exactly, with a small e. A spreadsheet writes a capital E, and may round whole digits.
    if (match := SCIENTIFIC.fullmatch(text)) and (match[2] == "e" or int(match[3]) <= len(match[1] or "")):
        text = f"{Decimal(text):f}"
    return whole[1] if kind == "integer" and (whole := WHOLE_WITH_ZEROS.fullmatch(text)) else text


def read_bytea(text: str) -> bytes:
    if not BYTEA.fullmatch(text):
        raise ValueError(
            rf"{quoted(text)} is not bytes in PostgreSQL's hex format, such as \x00ff; set bytea_output to hex"
        )
    return bytes.fromhex(text[2:])


def null_markers(texts: Collection[str]) -> list[str]:
    """Return the texts that mean null in string columns too. NaN and infinity come only from numbers and dates."""
    return [each for each in texts if not NOT_FINITE.fullmatch(each)]
