"""ScalarDB, with Consensus Commit at SERIALIZABLE, over two PostgreSQL databases as a multi-storage.

It runs embedded in its callers, which are threads of one JVM, so it pays for no HTTP hop, token or validation.
It has no counters: a transfer reads both rows and writes both, is retried on a conflict, and counts once committed.

Its pools hold two connections for each caller, one-phase commit is on (though it cannot apply across databases), and
its table of active transactions is off. Whether parallel preparation and commit, asynchronous commit and the
coordinator's group commit help depends on the cores, the disk and the contention. So once the JVM is warm, each of
TUNINGS is tried on each workload, then each pause after a conflict, and the fastest is measured and named in the table.
None of them weakens isolation or durability.
"""

import json
import shutil
import subprocess
from collections import ChainMap
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from lxml import etree

from tests.benchmarks.accounts import ACCOUNTS, BACK, FORTH, OPENING_BALANCE, audited
from tests.benchmarks.callers import summary

POM, DRIVER = (Path(__file__).with_name(name) for name in ("scalardb-pom.xml", "ScalarDbTransfers.java"))
DATABASES = ("first", "second")

WARM_UP_RUNS = 10
"""The JVM warms up for as long as this many measurements take."""


def _group_commit(slots, wait_ms):
    settings = {"enabled": True, "slot_capacity": slots, "group_size_fix_timeout_millis": wait_ms}
    settings |= {"timeout_check_interval_millis": wait_ms // 2, "delayed_slot_move_timeout_millis": 5 * wait_ms}
    return {f"coordinator.group_commit.{name}": value for name, value in settings.items()}


SWITCHES = [
    {"parallel": {}, "serial": {"parallel_preparation.enabled": False, "parallel_commit.enabled": False}},
    {"sync commit": {}, "async commit": {"async_commit.enabled": True}},
    {"no groups": {}, "groups of 4": _group_commit(4, 10), "groups of 16": _group_commit(16, 40)},
]
TUNINGS = {
    ", ".join(name for name, _ in choices): ChainMap(*(settings for _, settings in choices))
    for choices in product(*(switch.items() for switch in SWITCHES))
}


class PeerMissing(Exception):
    pass


class ScalarDb:
    def __init__(self, process, log, port, options):
        self.process, self.log, self.port, self.options, self.tuning = process, log, port, options, None
        # Only a manager with group commit makes a coordinator's table that serves every tuning.
        self.tune("serial, sync commit, groups of 16")
        for table, accounts in ACCOUNTS.items():
            self.ask("fill", table, accounts, OPENING_BALANCE)

    def ask(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"ScalarDB failed: {self.log.read_text()[-3000:]}")
        return json.loads(answer)

    def tune(self, tuning):
        commit = {"isolation_level": "SERIALIZABLE", "one_phase_commit.enabled": True} | TUNINGS[tuning]
        settings = {f"consensus_commit.{name}": value for name, value in commit.items()} | {
            "storage": "multi-storage",
            "multi_storage.storages": ",".join(DATABASES),
            "multi_storage.namespace_mapping": ",".join(f"{name}:{name}" for name in DATABASES),
            "multi_storage.default_storage": DATABASES[0],
            "username": "ads",
            "password": "unused",
            "jdbc.connection_pool.min_idle": self.options.connections,
            "jdbc.connection_pool.max_total": 2 * self.options.connections,
            "active_transaction_management.enabled": False,
            # Only the audit scans.
            "cross_partition_scan.enabled": True,
            "scan_fetch_size": 1000,
        }
        for name in DATABASES:
            storage = f"multi_storage.storages.{name}"
            settings[f"{storage}.storage"] = "jdbc"
            settings[f"{storage}.contact_points"] = f"jdbc:postgresql://127.0.0.1:{self.port}/{name}"
        self.ask("open", *(f"scalar.db.{name}={value}" for name, value in settings.items()))
        self.tuning = tuning

    def _run(self, table, pause_ms, seconds):
        spans = self.ask("run", table, ACCOUNTS[table], self.options.connections, seconds, pause_ms, FORTH, BACK)
        return summary(spans, seconds)

    def warm_up(self):
        self._run("spread", 0, WARM_UP_RUNS * self.options.seconds)

    def transfers(self, table, tuning, pause_ms):
        if tuning != self.tuning:
            self.tune(tuning)
            # New connections have yet to start and to prepare their statements.
            self._run("spread", 0, seconds=1)
        return audited(lambda: self.ask("totals", table), lambda: self._run(table, pause_ms, self.options.seconds))


def _classpath(folder):
    if not (shutil.which("mvn") and shutil.which("javac")):
        raise PeerMissing("It needs a JDK of version 17 or later, and Maven.")
    found = folder / "classpath"
    maven = ["mvn", "--batch-mode", "--quiet", "--file", POM, "dependency:build-classpath"]
    done = subprocess.run([*maven, f"-Dmdep.outputFile={found}"], capture_output=True, text=True)
    if done.returncode:
        raise PeerMissing(f"Maven could not resolve it: {(done.stdout + done.stderr)[:500]}")
    return found.read_text()


def version():
    return etree.parse(POM).findtext(".//{*}dependency/{*}version")


@contextmanager
def scalardb_target(folder, port, options):
    log = folder / "scalardb.log"
    command = ["java", "-Xms1g", "-Xmx2g", "-XX:+UseParallelGC", "-cp", _classpath(folder), DRIVER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **pipes) as process:
        try:
            yield ScalarDb(process, log, port, options)
        finally:
            process.kill()
