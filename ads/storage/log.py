"""Reads a dataspace's change log as change sets, and names the offsets in it."""

import re
from collections.abc import Callable, Iterator
from itertools import chain

from msgspec import Struct

from ads.model.dataspaces import Interest
from ads.model.errors import Error, Refusal
from ads.model.limits import MIB
from ads.model.requests import Origin
from ads.runtime.pacing import paced
from ads.storage.instance import Instance
from ads.storage.layout import Change, Part, decode_entry, keys_in

PAGE_BYTES = MIB // 2
ALL = 0xFFFF
CURSOR = re.compile(r"([0-9a-f]{24}x?)-([0-9a-f]{24})")


class Offset(Struct, frozen=True, order=True, gc=False):
    """Says how much of a log has been read. Offsets sort as their texts do."""

    position: int
    """This is the backend's position of the last entry that has been read, wholly or in part."""

    change_sets: int = ALL
    """This many of that entry's change sets have been read."""

    def __str__(self) -> str:
        return f"{self.position:020x}{self.change_sets:04x}"

    @classmethod
    def parse(cls, text: str) -> "Offset":
        return cls(int(text[:-4], 16), int(text[-4:], 16))

    @property
    def last_whole_entry(self) -> int:
        return self.position - (self.change_sets != ALL)

    def as_cursor(self, log_id: str) -> str:
        return f"{log_id}-{self}"

    @classmethod
    def from_cursor(cls, log_id: str, cursor: str) -> "Offset":
        if not (match := CURSOR.fullmatch(cursor)):
            raise Refusal(Error.InvalidRequest, "this is not a cursor that ADS gave out")
        if match[1] != log_id:
            raise cursor_expired()
        return cls.parse(match[2])


def cursor_expired() -> Refusal:
    return Refusal(Error.CursorExpired, "the log no longer goes back to this cursor; read the data afresh")


class ChangeSet(Struct, gc=False):
    """Holds what one transaction changed."""

    end: Offset
    time_ms: int
    service: str
    changes: list[Change]
    origin: Origin | None = None
    part: Part | None = None

    rendered: dict[Interest, bytes] = {}
    """Consumers that have the same interest share one rendering."""


class ChangePage(Struct):
    change_sets: list[ChangeSet]
    end: Offset

    head: Offset
    """The log ended at this offset when the page was read."""

    size: int = 0

    is_gap: bool = False
    """If true, the log has been trimmed past the requested offset, and is complete again from `end` on."""

    @property
    def changes(self) -> Iterator[Change]:
        return chain.from_iterable(each.changes for each in self.change_sets)


async def read_page(
    instance: Instance, space: str, start: Offset, budget: int, is_wanted: Callable[[list[bytes]], bool] | None = None
) -> ChangePage:
    """Shows `is_wanted` the changed keys first, and skips the page without decoding it if that returns False."""
    page = await instance.read_log(space, start.last_whole_entry, budget=budget)
    head = Offset(page.head)
    if page.trimmed > start.last_whole_entry:
        return ChangePage([], Offset(page.trimmed), head, is_gap=True)
    if not page.entries:
        return ChangePage([], start, head)
    end = Offset(page.entries[-1][0])
    if is_wanted:
        keys = await paced(space, (keys_in(data) for _, data in page.entries))
        if not is_wanted(list(chain.from_iterable(keys))):
            return ChangePage([], end, head)
    found = await paced(space, (each for entry in page.entries for each in _change_sets(*entry) if each.end > start))
    return ChangePage(found, end, head, sum(len(data) for _, data in page.entries))


def _change_sets(position: int, data: bytes) -> Iterator[ChangeSet]:
    entry = decode_entry(data)
    for count, stored in enumerate(entry.change_sets, 1):
        end = Offset(position, ALL if count == len(entry.change_sets) else count)
        yield ChangeSet(
            end, stored.time_ms or entry.time_ms, stored.service, stored.changes, stored.origin, stored.part
        )
