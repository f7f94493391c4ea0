"""Measures ADS beside etcd's HTTP API, and prints a Markdown table."""

import argparse
import shutil
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.targets import ads_target, etcd_target
from tests.benchmarks.workloads import WORKLOADS
from tests.benchmarks.wrk import measure


def parse_options():
    parser = argparse.ArgumentParser(prog="run.py bench", description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each workload and system")
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--workers", type=int, help="passed on to ads serve")
    parser.add_argument("--only", action="append", choices=[workload.name for workload in WORKLOADS])
    parser.add_argument("--folder", default="/var/tmp", help="where the data goes; it must be on a real disk")
    return parser.parse_args()


def median(results, figure):
    return statistics.median(result[figure] for result in results)


def describe(results):
    rates = [result["rate"] for result in results]
    latencies = f"{median(results, 'median_ms'):.2f} / {median(results, 'p99_ms'):.1f}"
    return f"{median(results, 'rate'):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) | {latencies}"


def main():
    options = parse_options()
    if missing := [program for program in ("wrk", "etcd") if not shutil.which(program)]:
        raise SystemExit(f"The benchmark needs {' and '.join(missing)}. On Debian: apt-get install wrk etcd-server")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        targets = [
            stack.enter_context(ads_target(folder / "ads", workers=options.workers)),
            stack.enter_context(etcd_target(folder)),
        ]
        print("| workload | ADS, requests/s | median / p99 ms | etcd, requests/s | median / p99 ms | ADS / etcd |")
        print("|---|---|---|---|---|---|")
        for workload in WORKLOADS:
            if options.only and workload.name not in options.only:
                continue
            rounds = [
                [measure(target.load(workload), folder, options.seconds, options.connections) for target in targets]
                for _ in range(options.rounds)
            ]
            ads, etcd = zip(*rounds, strict=True)
            ratio = median(ads, "rate") / median(etcd, "rate")
            print(f"| {workload.name} | {describe(ads)} | {describe(etcd)} | {ratio:.1f}x |", flush=True)


main()
