"""Data requests: beside etcd's HTTP API, with more workers, and on each backend."""

import asyncio

from tests.benchmarks.ceilings import echo_target, webdis_target
from tests.benchmarks.charts import bar_chart
from tests.benchmarks.drivers import bare_rates
from tests.benchmarks.etcd import etcd_target
from tests.benchmarks.report import compare, print_header, print_row
from tests.benchmarks.targets import ads_target, memory_mb
from tests.benchmarks.workloads import MIXES, ONE_CONNECTION, WIDE, WORKLOADS
from tests.release.checkout import Release
from tests.support.stores import running

GOALS = {1: 2, 100: 4, 1000: 4}
"""Times etcd's rate, by the items of a request."""


def chosen(workloads, options):
    return [each for each in workloads if not options.only or any(text in each.name for text in options.only)]


def _beside_etcd(workloads, folder, options):
    print_header("workload", "ADS, requests/s", "median / p99 ms", "etcd, requests/s", "median / p99 ms", "ADS / etcd")
    ratios = {}
    with ads_target(folder / "ads", workers=options.workers) as default, etcd_target(folder) as peer:
        for workload in chosen(workloads, options):
            ads, etcd = compare([default, peer], workload, folder, options)
            ratios[workload] = ads.rate / etcd.rate
            print_row(workload.name, ads.spread, ads.latency, etcd.spread, etcd.latency, f"{ratios[workload]:.1f}x")
        if not default.ads.children():  # With workers, this process only supervises.
            print(f"\nADS's memory peaked at {memory_mb(default.ads.process, 'VmHWM'):.0f} MB.")
    return ratios


def goal(folder, options):
    ratios = _beside_etcd(WORKLOADS + ONE_CONNECTION, folder, options)
    if options.charts:
        bars = {each.name: [ratio, GOALS[each.items], 1] for each, ratio in ratios.items() if each in WORKLOADS}
        title = "Requests a second, as a multiple of etcd's HTTP API"
        bar_chart(options.charts / "etcd.svg", title, ["ADS", "the goal", "etcd"], bars, "x")


def wide(folder, options):
    _beside_etcd(WIDE, folder, options)


def ceilings(folder, options):
    print_header("workload", "ADS, requests/s", "aiohttp, only echoing", "Webdis on Redis")
    with ads_target(folder / "ads") as ads, echo_target(folder) as echo, webdis_target(folder) as webdis:
        for workload in chosen([each for each in WORKLOADS if each.operation != "range"], options):
            print_row(workload.name, *(each.spread for each in compare([ads, echo, webdis], workload, folder, options)))


def workers(folder, options):
    print_header("workload", "one worker, requests/s", "two workers", "two / one")
    with ads_target(folder / "one", workers=1) as single, ads_target(folder / "two", workers=2) as double:
        for workload in chosen(WORKLOADS + MIXES, options):
            one, two = compare([single, double], workload, folder, options)
            print_row(workload.name, one.spread, two.spread, f"{two.rate / one.rate:.1f}x")


def beside_release(folder, options):
    (folder / "code").mkdir()
    release = Release(folder / "code")
    further = ("put 1, idempotent", "put 100, rows", "put 1, documents", "put 100, documents", "put 1, 1 connection")
    workloads = WORKLOADS + [each for each in WIDE + ONE_CONNECTION if each.name in further]
    print_header("workload", "requests/s", "version 0.1", "now / then")
    with ads_target(folder / "now") as present, ads_target(folder / "then", release=release) as released:
        for workload in chosen(workloads, options):
            now, then = compare([present, released], workload, folder, options)
            print_row(workload.name, now.spread, then.spread, f"{now.rate / then.rate:.2f}x")


def on_backends(folder, options):
    further = ("YCSB", "put 10, atomic", "put 1, rows", "put 1, 10 kB")
    workloads = chosen(WORKLOADS + [each for each in WIDE if each.name.startswith(further)], options)
    columns, ceilings = [], []
    for name in options.backends:
        with (
            running(name, options.folder) as store,
            ads_target(folder / f"beside-{name}", workers=options.workers) as default,
            ads_target(folder / name, store.instance(), options.workers) as target,
        ):
            pairs = [compare([target, default], each, folder, options) for each in workloads]
            columns.append([f"{ads.spread}; {ads.rate / sqlite.rate:.2f}x" for ads, sqlite in pairs])
            ceilings.append(asyncio.run(bare_rates(store, WORKLOADS, options.seconds, options.connections)))
    print_header("requests/s; against SQLite", *options.backends)
    for workload, *cells in zip(workloads, *columns, strict=True):
        print_row(workload.name, *cells)
    print_header("the bare driver, calls/s", *options.backends)
    for workload in WORKLOADS:
        print_row(workload.name, *(f"{each[workload]:,.0f}" if workload in each else "none" for each in ceilings))
