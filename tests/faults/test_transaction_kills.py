"""A node is killed after each commit of a transaction, and another settles what it left."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.processes import instance_tag
from tests.support.wire import entry

DIES_AFTER_SO_MANY_COMMITS = """
import os, signal
from ads.cli import app
from ads.storage.instance import Instance
real, left = Instance.commit, int(os.environ["COMMITS"])

async def commit(self, space, commit, *rest):
    global left
    await real(self, space, commit, *rest)
    if any(key.startswith(b"u/") for key in commit.writes):
        left -= os.environ["KEY"].encode() in b"".join(commit.writes)
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

Instance.commit = commit
app(prog_name="ads")
"""
COMMITS = {"one intent": 1, "both intents": 2, "the decision": 3, "one applied": 4, "both applied": 5}


def test_a_transaction_is_whole_or_absent_wherever_its_node_dies(store, new_ads, tmp_path, watch):
    config = store.instance() + instance_tag("other", "sqlite", {"path": tmp_path / "other.db"})
    admin = new_ads(config=config).start().admin
    spaces = [admin.new_space(), admin.new_space(), admin.new_space(instance_id="other")]
    watchers = [watch(each) for each in spaces]
    for key, count in COMMITS.items():
        program, env = [sys.executable, "-c", DIES_AFTER_SO_MANY_COMMITS], {"COMMITS": str(count), "KEY": key}
        doomed = new_ads(config=config, program=program, env=env).start()
        # The largest part makes its dataspace the primary.
        parts = [each.part("put", entry(key, "v" * (3 - n))) for n, each in enumerate(spaces)]
        with suppress(OSError):  # The reply leaves once the decision is stored.
            doomed.admin.transaction(*parts).ok()
        assert doomed.process.wait(30) == -signal.SIGKILL

    decided = [key for key, count in COMMITS.items() if count >= COMMITS["the decision"]]
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda space: [key for key in COMMITS if not space.get(key).get("error")], spaces)
        assert list(found) == [decided] * 3
    admin.transaction(*(each.part("put", *(entry(key, "last") for key in COMMITS)) for each in spaces)).ok()
    for watcher in watchers:
        heard = [each.partition("=") for each in watcher.take(len(decided) + len(COMMITS))]
        assert sorted(name[4:] for name, _, value in heard if value.startswith("v")) == sorted(decided)
