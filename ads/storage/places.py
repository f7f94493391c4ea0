"""Places in a dataspace's log, and the cursors that stand for them.

A place is an entry's position and, below that, how many of the entry's parts lie behind.
"""

import re

from ads.model.errors import Error, Refusal

PART_BITS = 16
WHOLE = (1 << PART_BITS) - 1
CURSOR = re.compile(r"([0-9a-f]{24}x?)-([0-9a-f]{24})")


def after_entry(position: int) -> int:
    return position << PART_BITS | WHOLE


def after_part(position: int, count: int, of: int) -> int:
    return position << PART_BITS | (WHOLE if count == of else count)


def last_whole_entry(place: int) -> int:
    """The position after which the log must be read to go on from a place."""
    return (place - WHOLE) >> PART_BITS


def to_text(place: int) -> str:
    return f"{place:024x}"


def from_text(text: str) -> int:
    return int(text, 16)


def to_cursor(log_id: str, place: int) -> str:
    return f"{log_id}-{to_text(place)}"


def from_cursor(log_id: str, cursor: str) -> int:
    if not (match := CURSOR.fullmatch(cursor)):
        raise Refusal(Error.InvalidRequest, "this is not a cursor that ADS gave out")
    if match[1] != log_id:
        raise expired()
    return from_text(match[2])


def expired() -> Refusal:
    return Refusal(Error.CursorExpired, "the log no longer goes back to this cursor; read the data afresh")
