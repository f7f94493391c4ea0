"""Move, backup and restore of a million entries, and what encryption costs."""

import threading
import time

from ads.client import Client
from tests.benchmarks.report import compare, print_header, print_row
from tests.benchmarks.targets import ads_target, memory_mb
from tests.benchmarks.workloads import VALUE, WORKLOADS
from tests.support.commands import CommandLine
from tests.support.processes import Ads, instance_tag
from tests.support.stores import running
from tests.support.wire import Space

ENTRIES = 1_000_000


def timed(server, name, *command):
    """On a process that has just started, so that its peak memory is this command's."""
    server.restart()
    before, started = memory_mb(server.process, "VmRSS"), time.perf_counter()
    CommandLine(server)(*command)
    rate = ENTRIES / (time.perf_counter() - started)
    print_row(name, f"{rate:,.0f}", f"{memory_mb(server.process, 'VmHWM') - before:.0f}")


def longest_wait_during_a_move(server, instance):
    waits, done = [], threading.Event()
    entries = Client(server.url, server.token, retry_seconds=0).entries("Large")

    def write():
        while not done.is_set():
            started = time.perf_counter()
            entries.put(f"k{len(waits):07}", VALUE)
            waits.append(time.perf_counter() - started)

    (writer := threading.Thread(target=write)).start()
    server.admin.move("Large", instance)
    done.set()
    writer.join()
    return max(waits)


def run(folder, options):
    file, sqlite = (
        folder / "backup",
        [instance_tag(name, "sqlite", {"path": f"{name}.db"}) for name in ("sqlite", "two")],
    )
    with running("redis", options.folder) as redis:
        server = Ads(folder / "ads", config="".join(sqlite) + redis.instance("redis"))
        try:
            server.start().admin.create("Large").ok()
            Space(server.admin, "Large").fill(ENTRIES, VALUE)
            print_header("a million entries", "entries/s", "extra MB")
            for here, there in (("SQLite", "Redis"), ("Redis", "SQLite")):
                timed(server, f"backup of {here}", "backup", file, "--yes")
                timed(server, f"restore to {here}", "restore", file, "--replace", "--yes")
                timed(server, f"move from {here} to {there}", "dataspace", "move", "Large", there.lower())
            timed(server, "move from SQLite to SQLite", "dataspace", "move", "Large", "two")
            print(f"\nThe longest put during a move: {longest_wait_during_a_move(server, 'redis') * 1000:.0f} ms.")
        finally:
            server.kill()
    print_header("workload", "encrypted, requests/s", "of the plain rate")
    with ads_target(folder / "plain") as plain, ads_target(folder / "encrypted", encrypted=True) as encrypted:
        for workload in WORKLOADS:
            sealed, clear = compare([encrypted, plain], workload, folder, options)
            print_row(workload.name, sealed.spread, f"{sealed.rate / clear.rate:.0%}")
