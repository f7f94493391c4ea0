"""Remembers recently used records for as long as no other connection writes to the file."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import apsw

Row = tuple[int, int, bytes | None]
"""Stamp, expiry and the packed value, if that is known."""

ABSENT: Row = (0, 0, b"")
CACHE_BYTES = 20 * 2**20
ROW_OVERHEAD = 200


class Cache:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._version = None
        self.clear()

    def clear(self) -> None:
        self._spaces: dict[str, dict[bytes, Row]] = {}
        self._room = CACHE_BYTES

    def forget(self, space: str) -> None:
        self._spaces.pop(space, None)

    def validate(self) -> None:
        """Before each use, or once in a transaction. A connection's own commits leave its data_version alone."""
        if self._version != (version := self._connection.execute("PRAGMA data_version").get):
            self._version = version
            self.clear()

    def rows(self, space: str, keys: Iterable[bytes]) -> list[Any]:
        """None for those that it does not have."""
        return list(map(self._spaces.get(space, {}).get, keys))

    def keep(self, space: str, rows: dict[bytes, Row]) -> None:
        """Starts afresh when it is full, which costs less than tracking what was used last."""
        self._spaces.setdefault(space, {}).update(rows)
        self._room -= _size(rows)
        if self._room < 0:  # Rows that replaced others were counted twice.
            self._room = CACHE_BYTES - sum(map(_size, self._spaces.values()))
            if self._room < CACHE_BYTES // 2:
                self.clear()


def _size(rows: dict[bytes, Row]) -> int:
    return (
        ROW_OVERHEAD * (len(rows) + 1)
        + sum(map(len, rows))
        + sum(map(len, filter(None, map(itemgetter(2), rows.values()))))
    )
