"""What ten times the data, dataspaces or connections costs."""

import random
import statistics
import time
from contextlib import ExitStack

from ads.client import Client
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.targets import ads_target, load_by, memory_mb
from tests.benchmarks.workloads import VALUE
from tests.benchmarks.wrk import measure
from tests.support.wire import Space

SIZES = {
    "100,000 entries, 100 dataspaces, 50 connections": (100_000, 100, 50),
    "ten times the entries": (1_000_000, 100, 50),
    "ten times the dataspaces": (100_000, 1000, 50),
    "ten times the connections": (100_000, 100, 500),
}


def prepared(ads, entries, dataspaces):
    """Gives the seconds that a start then takes."""
    Space(ads.admin, "Bench").fill(entries, VALUE)
    with Client(ads.url, ads.token) as client:
        for n in range(dataspaces - 1):
            client.admin.create(f"D{n}", rights={f"Team.S{n % 50}": "CRUD"})
    assert ads.stop() == 0
    started = time.perf_counter()
    ads.start()
    return time.perf_counter() - started


def load_of(target, operation, entries):
    keys = (f"k{n:07}" for n in random.Random(1).sample(range(entries), 100_000))
    bodies = [target.body(operation, [key]) for key in keys]
    return load_by(target.client.at(target.ads), bodies, "version=")


def run(folder, options):
    with ExitStack() as stack:
        targets = {name: stack.enter_context(ads_target(folder / str(n))) for n, name in enumerate(SIZES)}
        ready = {name: prepared(target.ads, *SIZES[name][:2]) for name, target in targets.items()}
        rates = {(name, operation): [] for operation in ("get", "put") for name in SIZES}
        loads = {(name, operation): load_of(targets[name], operation, SIZES[name][0]) for name, operation in rates}
        for _ in range(options.rounds):
            for key, found in rates.items():
                found.append(measure(loads[key], folder, options.seconds, SIZES[key[0]][2])["rate"])
        print_header("with", "get 1, requests/s", "put 1, requests/s", "ready in, s", "peak MB")
        for name, target in targets.items():
            medians = (f"{statistics.median(rates[name, operation]):,.0f}" for operation in ("get", "put"))
            print_row(name, *medians, f"{ready[name]:.2f}", f"{memory_mb(target.ads.process, 'VmHWM'):.0f}")
