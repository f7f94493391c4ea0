"""Turns what a spreadsheet wrote in a typed column into the XSD's spelling, where only one reading is possible."""

import re
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from ads.cli.files.records import quoted
from ads.model.column_types import EXAMPLES, IS_VALID

ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?)?")
# Three zeros may be a thousand.
WHOLE_WITH_ZEROS = re.compile(r"([+-]?\d+)\.00?")
TINY = re.compile(r"[+-]?\d(?:\.\d+)?[eE]-\d{1,3}")
POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")

# The first pattern that fits the whole text explains why it is refused.
_ROUNDED = r"[+-]?[\d.,]+[eE][+-]?\d+", "scientific notation may have lost digits; format the column to show them all"
_GROUPED = (
    r"[+-]?\d{1,3}(?:[.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}(?:[.,]\d+)?",
    "save it without thousands separators",
)
_COMMA = (
    r"[+-]?\d*,\d+",
    "if that is a decimal comma, give --decimal-mark ','; else save it without thousands separators",
)
_LOCAL_DATE = r".*\d.*", "give the order of its parts, such as --date-format '%d/%m/%Y %H:%M'"
ADVICE = {"integer": [_ROUNDED, _GROUPED], "decimal": [_ROUNDED, _COMMA, _GROUPED], "datetime": [_LOCAL_DATE]}


class Spellings(Struct, frozen=True):
    decimal_mark: str | None = None
    date_format: str | None = None

    def read(self, kind: str, text: str, may_group_with_points: bool = False) -> str:
        """Raises ValueError with the cause."""
        spelt = self._decimal(text, may_group_with_points) if kind == "decimal" else text
        if IS_VALID[kind](spelt):
            return spelt
        if IS_VALID[kind](spelt := self._respelt(kind, spelt)):
            return spelt
        advice = next((f"; {each}" for pattern, each in ADVICE.get(kind, ()) if re.fullmatch(pattern, text[:99])), "")
        raise ValueError(f"{quoted(text)} is not of the type {kind}, such as {EXAMPLES[kind]}{advice}")

    def _respelt(self, kind: str, text: str) -> str:
        if kind == "integer" and (whole := WHOLE_WITH_ZEROS.fullmatch(text)):
            return whole[1]
        if kind == "decimal" and TINY.fullmatch(text):
            return f"{Decimal(text):f}"
        return text.lower() if kind == "boolean" else self._datetime(text) if kind == "datetime" else text

    def _decimal(self, text: str, may_group_with_points: bool) -> str:
        if self.decimal_mark == ",":
            if "." in text:
                raise ValueError(f"{quoted(text)} has a point, but the mark is a comma; remove thousands separators")
            return text.replace(",", ".")
        if may_group_with_points and not self.decimal_mark and POINT_OR_THOUSANDS.fullmatch(text):
            raise ValueError(f"the point in {text} may be a thousands separator; if not, give --decimal-mark .")
        return text

    def _datetime(self, text: str) -> str:
        if self.date_format:
            try:
                return datetime.strptime(text, self.date_format).isoformat()
            except (ValueError, re.error):
                raise ValueError(f"{quoted(text)} does not fit --date-format {self.date_format}") from None
        if not (match := ISO_DATE.fullmatch(text)):
            return text
        date, hours, minutes, seconds, zone = match.groups("")
        zone = re.sub(r"(\d\d)(\d\d)", r"\1:\2", zone)
        return f"{date}T{hours:0>2}:{minutes:0>2}{seconds or ':00'}{zone}"
