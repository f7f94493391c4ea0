"""Measures ADS beside etcd's HTTP API, or on its backends, and prints a Markdown table."""

import argparse
import asyncio
import shutil
import statistics
import tempfile
from pathlib import Path

import pytest

from tests.benchmarks.drivers import bare_rates
from tests.benchmarks.targets import ads_target, etcd_target
from tests.benchmarks.workloads import WORKLOADS
from tests.benchmarks.wrk import measure
from tests.support.stores import SERVER_STORES, running


def parse_options():
    parser = argparse.ArgumentParser(prog="run.py bench", description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=SERVER_STORES, help="compare these with SQLite, not etcd")
    parser.add_argument("--seconds", type=int, default=5, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each workload and system")
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--workers", type=int, help="passed on to ads serve")
    parser.add_argument("--only", action="append", choices=[workload.name for workload in WORKLOADS])
    parser.add_argument("--folder", default="/var/tmp", help="where the data goes; it must be on a real disk")
    return parser.parse_args()


class Figures:
    """One system's rounds of one workload."""

    def __init__(self, rounds):
        rates = [each["rate"] for each in rounds]
        self.rate, median, p99 = (
            statistics.median(each[name] for each in rounds) for name in ("rate", "median_ms", "p99_ms")
        )
        self.spread = f"{self.rate:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
        self.latency = f"{median:.1f} / {p99:.0f}"


def compare(targets, workload, folder, options):
    """The systems take turns, so that a change in the machine's speed falls on all of them."""
    rounds = [
        [measure(target.load(workload), folder, options.seconds, options.connections) for target in targets]
        for _ in range(options.rounds)
    ]
    return map(Figures, zip(*rounds, strict=True))


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def beside_etcd(workloads, folder, options):
    print_header("workload", "ADS, requests/s", "median / p99 ms", "etcd, requests/s", "median / p99 ms", "ADS / etcd")
    with ads_target(folder / "ads", workers=options.workers) as default, etcd_target(folder) as peer:
        for workload in workloads:
            ads, etcd = compare([default, peer], workload, folder, options)
            print_row(workload.name, ads.spread, ads.latency, etcd.spread, etcd.latency, f"{ads.rate / etcd.rate:.1f}x")


def on_backends(workloads, folder, options):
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


def main():
    options = parse_options()
    for program, package in {"wrk": "wrk", **({} if options.backends else {"etcd": "etcd-server"})}.items():
        if not shutil.which(program):
            raise SystemExit(f"The benchmark needs {program}. On Debian: apt-get install {package}")
    workloads = [workload for workload in WORKLOADS if not options.only or workload.name in options.only]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        try:
            (on_backends if options.backends else beside_etcd)(workloads, Path(folder), options)
        except pytest.skip.Exception as missing:
            raise SystemExit(missing.msg) from None


main()
