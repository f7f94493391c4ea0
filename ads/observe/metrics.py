"""Renders the workers' counts as Prometheus text."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import accumulate

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ads.model.dataspaces import full_name
from ads.model.views import DataspaceView
from ads.observe.tally import BOUNDS, Counts, Labels

LABELS = ("dataspace", "backend", "operation", "result")


class Snapshot(Collector):
    def __init__(
        self,
        workers: list[bytes],
        dataspaces: Container[str],
        backends: dict[str, bool],
        quotas: list[DataspaceView],
        wanted: list[str],
    ) -> None:
        self._workers = [msgspec.msgpack.decode(each, type=Counts) for each in workers]
        self._dataspaces = dataspaces
        self._backends = backends
        self._quotas = quotas
        self._wanted = wanted

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, build in METRICS.items():
            if not self._wanted or name in self._wanted:
                yield build(self, name)

    def _series(self) -> Iterator[tuple[Labels, list[float]]]:
        for counts in self._workers:
            for (dataspace, backend, operation, result), series in counts.requests.items():
                yield (dataspace if dataspace in self._dataspaces else "", backend, operation, result), series

    def _requests(self, name: str) -> Metric:
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        for labels, series in self._series():
            totals[labels] += sum(series[:-1])
        return _counter(name, "Requests answered.", LABELS, totals)

    def _seconds(self, name: str) -> Metric:
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        for labels, series in self._series():
            totals[labels[:3]] += series[-1]
        return _counter(name, "Time spent on requests.", LABELS[:3], totals)

    def _durations(self, name: str) -> Metric:
        alike = defaultdict(list)
        for labels, series in self._series():
            alike[labels[1:]].append(series)
        metric = HistogramMetricFamily(name, "From a request's arrival to its reply.", labels=LABELS[1:])
        for key, all_series in alike.items():
            *counts, seconds = map(sum, zip(*all_series, strict=True))
            metric.add_metric(key, list(zip([*map(str, BOUNDS), "+Inf"], accumulate(counts), strict=True)), seconds)
        return metric

    def _deliveries(self, name: str) -> Metric:
        totals: Counter[tuple[str, ...]] = Counter()
        for counts in self._workers:
            totals.update({key: n for key, n in counts.deliveries.items() if key[0] in self._dataspaces})
        return _counter(name, "Posts to listeners.", ("dataspace", "result"), dict(totals))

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


def _counter(name: str, text: str, labels: tuple[str, ...], totals: dict[tuple[str, ...], float]) -> Metric:
    metric = CounterMetricFamily(name, text, labels=labels)
    for key, total in totals.items():
        metric.add_metric(key, total)
    return metric


METRICS = {
    "ads_requests_total": Snapshot._requests,
    "ads_request_seconds_total": Snapshot._seconds,
    "ads_request_duration_seconds": Snapshot._durations,
    "ads_deliveries_total": Snapshot._deliveries,
    "ads_used_bytes": Snapshot._used,
    "ads_max_bytes": Snapshot._allowed,
    "ads_backend_up": Snapshot._health,
}
