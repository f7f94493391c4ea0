"""Renders the workers' counts as Prometheus text."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ads.model.dataspaces import full_name
from ads.model.views import DataspaceView
from ads.observe.tally import BOUNDS, Counts, Series, merged

LABELS = ("dataspace", "service", "backend", "operation", "result")


class Snapshot(Collector):
    def __init__(
        self,
        workers: list[bytes],
        dataspaces: Container[str],
        services: Container[str],
        backends: dict[str, bool],
        quotas: list[DataspaceView],
        wanted: Container[str],
    ) -> None:
        self._workers = [msgspec.msgpack.decode(each, type=Counts) for each in workers]
        self._dataspaces, self._services = dataspaces, services
        self._backends = backends
        self._quotas = quotas
        self._wanted = wanted

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, build in METRICS.items():
            if name in self._wanted:
                yield build(self, name)

    @cached_property
    def _series(self) -> Series:
        return merged((counts.requests for counts in self._workers), self._dataspaces, self._services)

    def _requests(self, name: str) -> Metric:
        return _counter(name, "Requests answered.", LABELS, {key: it[0] for key, it in self._series.items()})

    def _errors(self, name: str) -> Metric:
        series = merged((counts.errors for counts in self._workers), self._dataspaces, self._services)
        totals = {key: count for key, (count,) in series.items()}
        return _counter(
            name, "Requests with this error on the root, an operation or an item.", (*LABELS[:4], "error"), totals
        )

    def _time(self, name: str, text: str, position: int) -> Metric:
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        for labels, series in self._series.items():
            if series[position]:
                totals[labels[:4]] += series[position]
        return _counter(name, text, LABELS[:4], totals)

    def _seconds(self, name: str) -> Metric:
        return self._time(name, "Time spent on requests, apart from waiting for a match.", 1)

    def _waits(self, name: str) -> Metric:
        return self._time(name, "Time that take and query waited for a match.", 2)

    def _durations(self, name: str) -> Metric:
        alike = defaultdict(list)
        for counts in self._workers:
            for labels, series in counts.durations.items():
                alike[labels].append(series)
        text = "From a request's arrival to its reply, apart from waiting for a match."
        metric = HistogramMetricFamily(name, text, labels=LABELS[2:])
        for key, all_series in alike.items():
            *buckets, seconds = map(sum, zip(*all_series, strict=True))
            metric.add_metric(key, list(zip([*map(str, BOUNDS), "+Inf"], accumulate(buckets), strict=True)), seconds)
        return metric

    def _deliveries(self, name: str) -> Metric:
        totals: Counter[tuple[str, ...]] = Counter()
        for counts in self._workers:
            totals.update({key: n for key, n in counts.deliveries.items() if key[0] in self._dataspaces})
        return _counter(name, "Posts to listeners.", ("dataspace", "result"), totals)

    def _health(self, name: str) -> Metric:
        metric = GaugeMetricFamily(name, "Whether the database instance answers.", labels=["backend"])
        for backend, is_up in self._backends.items():
            metric.add_metric([backend], is_up)
        return metric

    def _quota_gauge(self, name: str, text: str, field: str) -> Metric:
        metric = GaugeMetricFamily(name, text, labels=["dataspace"])
        for view in self._quotas:
            if (value := getattr(view, field)) is not None:
                metric.add_metric([full_name(view.name, view.owner)], value)
        return metric

    def _used(self, name: str) -> Metric:
        return self._quota_gauge(name, "What counts towards a dataspace's max-bytes.", "used_bytes")

    def _allowed(self, name: str) -> Metric:
        return self._quota_gauge(name, "A dataspace's max-bytes.", "max_bytes")


def _counter(name: str, text: str, labels: tuple[str, ...], totals: Mapping[Any, float]) -> Metric:
    metric = CounterMetricFamily(name, text, labels=labels)
    for key, total in totals.items():
        metric.add_metric(key, total)
    return metric


METRICS = {
    "ads_requests_total": Snapshot._requests,
    "ads_errors_total": Snapshot._errors,
    "ads_request_seconds_total": Snapshot._seconds,
    "ads_wait_seconds_total": Snapshot._waits,
    "ads_request_duration_seconds": Snapshot._durations,
    "ads_deliveries_total": Snapshot._deliveries,
    "ads_used_bytes": Snapshot._used,
    "ads_max_bytes": Snapshot._allowed,
    "ads_backend_up": Snapshot._health,
}
OF_QUOTAS = frozenset(("ads_used_bytes", "ads_max_bytes"))
FROM_BACKENDS = OF_QUOTAS | {"ads_backend_up"}
