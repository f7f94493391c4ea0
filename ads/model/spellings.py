"""Checks names and typed values by the XSDs' rules, for text that no XSD validates."""

import calendar
import re
from collections.abc import Callable

NAME = re.compile("[A-Za-z0-9_.\\-\xaa-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]{1,128}")
NAME_HINT = "1 to 128 letters, digits, '_', '-' and '.'"
SERVICE = re.compile(r"[\w-]{1,64}\.[\w-]{1,64}", re.ASCII)


XML_SPACE = " \t\r\n"

DATETIME = re.compile(
    r"(-?(?:[1-9][0-9]{3,8}|0[0-9]{3}))-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    r"T(?:(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?|24:00:00(?:\.0+)?)"
    r"(?:Z|[+-](?:(?:0[0-9]|1[0-3]):[0-5][0-9]|14:00))?"
)


def _is_datetime(text: str) -> bool:
    if not (match := DATETIME.fullmatch(text)):
        return False
    year, month, day = map(int, match.groups())
    # Leap years repeat every 400 years, which brings any year into the calendar module's range.
    return year != 0 and day <= calendar.monthrange(2000 + year % 400, month)[1]


IS_VALID: dict[str, Callable[[str], object]] = {
    "integer": re.compile(r"[+-]?[0-9]+").fullmatch,
    "decimal": re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)").fullmatch,
    "boolean": frozenset(("true", "false", "1", "0")).__contains__,
    "datetime": _is_datetime,
}

EXAMPLES = {"integer": "-12", "decimal": "3.25", "boolean": "true", "datetime": "2027-01-31T09:00:00Z"}
