"""Tells that a record's owner is gone from how long the record has stood still, so that no two clocks are compared."""

import time
from collections.abc import Mapping

from ads.model.dataspaces import Stored


class Stillness:
    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, int], float] = {}

    def seconds(self, records: Mapping[str, Stored]) -> dict[str, float]:
        """By key, since a call first saw its present revision."""
        now = time.monotonic()
        revisions = [(key, record.revision) for key, record in records.items()]
        self._first_seen = {each: self._first_seen.get(each, now) for each in revisions}
        return {key: now - since for (key, _), since in self._first_seen.items()}
