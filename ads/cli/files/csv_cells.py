"""Spells any value as a CSV cell that no spreadsheet runs, and reads it back exactly."""

import base64
import re

from ads.model.requests import Scalar

BYTES = "$base64:"

# A spreadsheet that splits on another delimiter ignores the quotes, so a cell can begin after any delimiter or line
# end. What it may skip there includes the apostrophe, so guarding adds no place to guard and takes none away.
_SKIPPED = r"""(?:[^\S\t\r\n]|['"\u200b\ufeff])*+"""
_SIGNS = r"=+\-@\t\uff1d\uff0b\uff0d\uff20"
_AT_START = rf"{_SKIPPED}[{_SIGNS}\r]|'*+(?:\Z|{re.escape(BYTES)})"
_PLACE = rf"\A{{0}}(?={_AT_START})|(?<=[,;\t\r\n]){{0}}(?={_SKIPPED}[{_SIGNS}])"
UNGUARDED = re.compile(_PLACE.format(""))
GUARD = re.compile(_PLACE.format("'"))


def to_cell(value: Scalar) -> str:
    """Never empty, since an empty cell stands for an absent column."""
    if isinstance(value, bytes):
        return BYTES + base64.b64encode(value).decode()
    return value if value.isalnum() else UNGUARDED.sub("'", value)


def from_cell(cell: str) -> Scalar:
    """Raises ValueError if it is marked as bytes and is not base64."""
    if cell.startswith(BYTES):
        return base64.b64decode(cell.removeprefix(BYTES), validate=True)
    return unguarded(cell)


def unguarded(cell: str) -> str:
    return GUARD.sub("", cell) if "'" in cell else cell
