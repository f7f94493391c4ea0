"""Counts what this process does, cheaply, and shares the counts with the other workers through files."""

import asyncio
import secrets
from bisect import bisect_left
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import msgspec

BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
SHARE_SECONDS = 0.1
MERGE_SERIES = 1000

Labels = tuple[str, str, str, str]
"""The labels are the dataspace, backend, operation and result."""


class Counts(msgspec.Struct, array_like=True):
    requests: dict[Labels, list[float]] = {}
    """A series holds a count for each of BOUNDS, a count of slower requests, and the sum of all their seconds."""

    deliveries: dict[tuple[str, str], int] = {}


class Tally:
    def __init__(self, shared_folder: Path | None, dataspaces: Container[str]) -> None:
        self._dataspaces = dataspaces
        self._merge_at = MERGE_SERIES
        self._counts = Counts()
        self._file = shared_folder and shared_folder / f"{secrets.token_hex(8)}.counts"
        self._is_due = False

    def count_request(self, labels: Labels, seconds: float) -> None:
        series = self._counts.requests.get(labels) or self._new_series(labels)
        series[bisect_left(BOUNDS, seconds)] += 1
        series[-1] += seconds
        if self._file and not self._is_due:
            self._share_soon()

    def _new_series(self, labels: Labels) -> list[float]:
        """Adds a series, and bounds their number, since dataspaces may come and go while nobody reads the metrics."""
        requests = self._counts.requests
        if len(requests) >= self._merge_at:
            self._merge_removed()
            self._merge_at = 2 * len(requests) + MERGE_SERIES
        return requests.setdefault(labels, [0] * (len(BOUNDS) + 2))

    def count_delivery(self, dataspace: str, result: str) -> None:
        deliveries = self._counts.deliveries
        deliveries[dataspace, result] = deliveries.get((dataspace, result), 0) + 1
        if self._file and not self._is_due:
            self._share_soon()

    def _share_soon(self) -> None:
        self._is_due = True
        asyncio.get_running_loop().call_later(SHARE_SECONDS, self._share)

    def _share(self) -> None:
        self._is_due = False
        if self._file:
            with suppress(OSError):  # A full disk only makes the figures stale.
                (draft := self._file.with_suffix(".draft")).write_bytes(msgspec.msgpack.encode(self._counts))
                draft.replace(self._file)

    async def of_all_workers(self) -> list[bytes]:
        """Returns each worker's packed Counts, with all requests answered before this call. Dead workers count too."""
        self._merge_removed()
        if not self._file:
            return [msgspec.msgpack.encode(self._counts)]
        await asyncio.sleep(1.5 * SHARE_SECONDS)
        self._share()
        return [path.read_bytes() for path in self._file.parent.glob("*.counts")]

    def _merge_removed(self) -> None:
        """Merges the request series of removed dataspaces into unnamed ones, which frees memory and keeps totals."""
        requests, dataspaces = self._counts.requests, self._dataspaces
        for labels in [labels for labels in requests if labels[0] and labels[0] not in dataspaces]:
            series, rest = requests.pop(labels), ("", *labels[1:])
            requests[rest] = list(map(sum, zip(series, requests.get(rest, [0] * len(series)), strict=True)))
        self._counts.deliveries = {key: n for key, n in self._counts.deliveries.items() if key[0] in dataspaces}
