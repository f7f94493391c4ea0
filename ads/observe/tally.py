"""Counts what this process does, cheaply, and shares the counts with the other workers through files."""

import asyncio
import secrets
from bisect import bisect_left
from collections.abc import Container, Iterable
from contextlib import suppress
from operator import add
from pathlib import Path
from typing import Any

import msgspec

from ads.model.errors import Error
from ads.model.rights import ADMIN

STEPS = (1, 1.5, 2, 2.5, 3.5, 5, 7.5)
BOUNDS = (0.00025, 0.0005, 0.00075, *(round(step * 10.0**power, 4) for power in range(-3, 2) for step in STEPS))
SHARE_SECONDS = 0.1
MERGE_SERIES = 1000

Labels = tuple[str, str, str, str, str]
"""The labels are the dataspace, service, backend, operation and result."""
Series = dict[Labels, list[float]]


class Counts(msgspec.Struct, array_like=True):
    requests: Series = {}
    """A series holds the number of requests, the seconds that they took, and the seconds that they waited."""

    errors: Series = {}
    """A series holds the number of requests with the error that stands in place of the result."""

    durations: dict[tuple[str, str, str], list[float]] = {}
    """A series holds a count for each of BOUNDS, a count of slower requests, and the sum of all their seconds."""

    deliveries: dict[tuple[str, str], int] = {}


def merged(all_series: Iterable[Series], dataspaces: Container[str], services: Container[str]) -> Series:
    """Adds up the series. Those of removed dataspaces and services lose that name, which keeps the totals."""
    totals: Series = {}
    for (dataspace, service, *rest), figures in (each for series in all_series for each in series.items()):
        is_known = service in services or service == ADMIN.name
        key: Any = dataspace if dataspace in dataspaces else "", service if is_known else "", *rest
        totals[key] = list(map(add, totals[key], figures)) if key in totals else figures
    return totals


class Tally:
    def __init__(self, shared_folder: Path | None, dataspaces: Container[str], services: Container[str]) -> None:
        self._dataspaces, self._services = dataspaces, services
        self._merge_at = MERGE_SERIES
        self._counts = Counts()
        self._file = shared_folder and shared_folder / f"{secrets.token_hex(8)}.counts"
        self._is_due = False

    def count_request(self, labels: Labels, seconds: float, waited: float) -> None:
        series = self._counts.requests.get(labels) or self._new_series(labels)
        series[0] += 1
        series[1] += seconds
        series[2] += waited
        durations, key = self._counts.durations, labels[2:]
        histogram = durations.get(key) or durations.setdefault(key, [0] * (len(BOUNDS) + 2))
        histogram[bisect_left(BOUNDS, seconds)] += 1
        histogram[-1] += seconds
        if self._file and not self._is_due:
            self._share_soon()

    def _new_series(self, labels: Labels) -> list[float]:
        """Adds a series, and bounds their number, since dataspaces may come and go while nobody reads the metrics."""
        if len(self._counts.requests) >= self._merge_at:
            self._merge_removed()
            self._merge_at = 2 * len(self._counts.requests) + MERGE_SERIES
        return self._counts.requests.setdefault(labels, [0, 0, 0])

    def count_errors(self, labels: Labels, errors: Iterable[Error]) -> None:
        """Counts the errors of a request that `count_request` has counted."""
        for error in errors:
            self._counts.errors.setdefault((*labels[:4], error.name), [0])[0] += 1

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
        if not self._file:
            return [msgspec.msgpack.encode(self._counts)]
        await asyncio.sleep(1.5 * SHARE_SECONDS)
        self._share()
        return [path.read_bytes() for path in self._file.parent.glob("*.counts")]

    def _merge_removed(self) -> None:
        counts, dataspaces = self._counts, self._dataspaces
        counts.requests = merged([counts.requests], dataspaces, self._services)
        counts.errors = merged([counts.errors], dataspaces, self._services)
        counts.deliveries = {key: n for key, n in counts.deliveries.items() if key[0] in dataspaces}
