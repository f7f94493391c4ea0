"""Plain requests: beside etcd's HTTP API, and on each backend."""

import asyncio

from tests.benchmarks.drivers import bare_rates
from tests.benchmarks.report import compare, print_header, print_row
from tests.benchmarks.targets import ads_target, etcd_target
from tests.benchmarks.workloads import WORKLOADS
from tests.support.stores import running


def chosen(options):
    return [workload for workload in WORKLOADS if not options.only or workload.name in options.only]


def beside_etcd(folder, options):
    workloads = chosen(options)
    print_header("workload", "ADS, requests/s", "median / p99 ms", "etcd, requests/s", "median / p99 ms", "ADS / etcd")
    with ads_target(folder / "ads", workers=options.workers) as default, etcd_target(folder) as peer:
        for workload in workloads:
            ads, etcd = compare([default, peer], workload, folder, options)
            print_row(workload.name, ads.spread, ads.latency, etcd.spread, etcd.latency, f"{ads.rate / etcd.rate:.1f}x")


def on_backends(folder, options):
    workloads = chosen(options)
    print_header("backend", "workload", "ADS, requests/s", "of SQLite's rate", "bare driver, calls/s")
    for name in options.backends:
        with (
            running(name, options.folder) as store,
            ads_target(folder / f"beside-{name}", workers=options.workers) as default,
            ads_target(folder / name, store.instance(), options.workers) as target,
        ):
            figures = [list(compare([target, default], workload, folder, options)) for workload in workloads]
            bare = asyncio.run(bare_rates(store, workloads, options.seconds, options.connections))
        for workload, (ads, sqlite) in zip(workloads, figures, strict=True):
            ceiling = f"{bare[workload]:,.0f}" if workload in bare else "none"
            print_row(name, workload.name, ads.spread, f"{ads.rate / sqlite.rate:.0%}", ceiling)
