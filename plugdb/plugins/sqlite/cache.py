"""Recently used rows. It starts afresh when it is full, which costs less than tracking what was used last."""

from collections.abc import Iterable

from plugdb.plugins.sqlite.tables import Rows

CACHE_BYTES = 10 * 2**20
ROW_OVERHEAD = 150


class Cache:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._spaces: dict[str, Rows] = {}
        self._room = CACHE_BYTES

    def of(self, space: str) -> Rows:
        return self._spaces.get(space) or {}

    def forget(self, space: str, keys: Iterable[bytes]) -> None:
        rows = self.of(space)
        for key in keys:
            rows.pop(key, None)

    def keep(self, space: str, rows: Rows) -> None:
        self._spaces.setdefault(space, {}).update(rows)
        self._room -= _size(rows)
        if self._room < 0:  # Rows that replaced others were counted twice.
            self._room = CACHE_BYTES - sum(map(_size, self._spaces.values()))
            if self._room < CACHE_BYTES // 4:
                self.clear()


def _size(rows: Rows) -> int:
    return ROW_OVERHEAD * (len(rows) + 1) + sum(map(len, rows)) + sum(map(len, rows.values()))
