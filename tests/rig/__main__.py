"""python -m tests.rig [--store NAME | --transfers [NAME NAME NAME]] --faults N --seed S"""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import msgspec

from tests.rig.checks import violations_in
from tests.rig.counts import counts, markdown, rows
from tests.rig.failovers import ASYNCHRONOUS, RESTORES, RIG_STORES
from tests.rig.faults import KINDS
from tests.rig.history import BANKS, History
from tests.rig.run import Plan, record
from tests.rig.transfers import checks as transfer_checks
from tests.rig.transfers.counts import transfer_counts
from tests.rig.transfers.run import DEFAULT_STORES, record_transfers
from tests.support.stores import running

SHOWN_PER_CHECK = 5


def options():
    parser = argparse.ArgumentParser("python -m tests.rig", description="Checks ADS's guarantees under faults.")
    workload = parser.add_mutually_exclusive_group()
    workload.add_argument("--store", choices=RIG_STORES, default="sqlite")
    about = f"make transfers between three stores, by default {' '.join(DEFAULT_STORES)}"
    workload.add_argument("--transfers", nargs="*", metavar="STORE", help=about)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--moves", action="store_true", help="keep moving the dataspaces to SQLite and back")
    parser.add_argument("--restores", action="store_true", help="also restart the backend from older copies")
    parser.add_argument("--only", action="append", choices=KINDS, default=[], metavar="FAULT", help="may be repeated")
    parser.add_argument("--pause", type=float, default=Plan.pause, help="a client's mean pause, in seconds")
    parser.add_argument("--timeout", type=float, default=Plan.timeout, help="the backend's timeout, in seconds")
    parser.add_argument("--header", action="store_true", help="print the tables' headers too")
    parser.add_argument("--check", type=Path, metavar="FILE", help="check a saved history, and run nothing")
    given = parser.parse_args()
    if given.moves and (given.restores or given.store in ASYNCHRONOUS):
        parser.error("--moves needs a store that never goes back in time")
    if given.transfers is not None:
        given.transfers, allowed = given.transfers or DEFAULT_STORES, sorted(RIG_STORES.keys() - ASYNCHRONOUS.keys())
        if len(given.transfers) != len(BANKS) or not set(given.transfers) <= set(allowed):
            parser.error(f"--transfers takes no stores, or three of: {', '.join(allowed)}")
        if given.restores or set(given.only) & set(RESTORES):
            parser.error("--transfers needs stores that never go back in time")
    return given


def complain(violations):
    shown = Counter()
    for check, message in violations:
        shown[check] += 1
        if shown[check] <= SHOWN_PER_CHECK:
            print(f"{check}: {message}", file=sys.stderr)


def main():
    given = options()
    judge, count = (transfer_checks.violations_in, transfer_counts) if given.transfers else (violations_in, counts)
    if given.check:
        complain(violations := judge(msgspec.json.decode(given.check.read_bytes(), type=History)))
        return bool(violations)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that the servers are ended too.
    folder = Path(tempfile.mkdtemp(prefix="ads-rig-"))
    plan = Plan(given.faults, given.seed, given.moves, given.restores, tuple(given.only), given.timeout, given.pause)
    names = given.transfers or [given.store]
    with ExitStack() as stack:
        stores = [stack.enter_context(running(RIG_STORES[name])) for name in names]
        history = asyncio.run(
            record_transfers(stores, folder, plan) if given.transfers else record(*stores, folder, plan)
        )
    (folder / "history.json").write_bytes(msgspec.json.encode(history))
    run = f"{' + '.join(names)}{' with restores' * given.restores}, seed {given.seed}"
    for cells in rows(run, history, count(history), violations := judge(history)):
        if given.header:
            print(markdown(cells), markdown(["---"] * len(cells)), sep="\n")
        print(markdown(cells.values()))
    if violations:
        complain(violations)
        print(f"The history and the nodes' logs are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
