"""Runs one suite of benchmarks, and prints Markdown tables."""

import argparse
import tempfile
from pathlib import Path

import pytest

from tests.benchmarks import events, interfaces, overload, queries, requests, scale, transactions, transfers
from tests.support.stores import SERVER_STORES

SUITES = {
    "etcd": requests.goal,
    "wide": requests.wide,
    "ceilings": requests.ceilings,
    "release": requests.beside_release,
    "workers": requests.workers,
    "backends": requests.on_backends,
    "events": events.run,
    "transfers": transfers.run,
    "transactions": transactions.run,
    "queries": queries.run,
    "overload": overload.run,
    "scale": scale.run,
    "interfaces": interfaces.run,
}


def parse_options():
    parser = argparse.ArgumentParser(prog="run.py bench", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="etcd")
    parser.add_argument("--backends", nargs="+", choices=SERVER_STORES, default=["redis", "postgresql"])
    parser.add_argument("--seconds", type=int, default=5, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each workload and system")
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--workers", type=int, help="passed on to ads serve")
    parser.add_argument("--only", action="append", help="the workloads or parts whose names hold this")
    parser.add_argument("--before", metavar="COMMIT", help="for transactions: compare plain requests with this commit")
    parser.add_argument("--charts", type=Path, help="the folder to draw charts into")
    parser.add_argument("--folder", default="/var/tmp", help="where the data goes; it must be on a real disk")
    return parser.parse_args()


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        try:
            SUITES[options.suite](Path(folder), options)
        except pytest.skip.Exception as missing:
            raise SystemExit(missing.msg) from None


main()
