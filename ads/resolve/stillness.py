"""Tells that a record's owner is gone from how long the record has stood still, so that no two clocks are compared."""

import time
from collections.abc import Mapping


class Stillness:
    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, int], float] = {}

    def seconds(self, stamps: Mapping[str, int]) -> dict[str, float]:
        """By key, since a call first saw its present stamp."""
        now = time.monotonic()
        self._first_seen = {each: self._first_seen.get(each, now) for each in stamps.items()}
        return {key: now - since for (key, _), since in self._first_seen.items()}

    def seconds_at(self, stamp: int) -> float:
        """For a single record."""
        return self.seconds({"": stamp})[""]
