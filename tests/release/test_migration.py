"""The migration from format 1 survives a crash at any step, and nodes of the release cannot damage its result."""

import asyncio
import itertools
import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from copy import deepcopy
from functools import partial
from operator import eq, ge, gt, lt

import pytest

from ads.admin.installation.migration import LateMigration
from ads.automation import backfill
from ads.catalog.mirror import FENCE_KEY, PREFIX
from ads.query.indexes import PREFIX_BYTES, encoded
from ads.storage import layout
from tests.admin.deploy.kit import manifest, package, space, table_space, upload
from tests.release.rig import KILLED_IN_MID_MIGRATION, RELEASE_WITH_SNAPSHOTS, InProcess
from tests.release.test_stored_data import ReleaseCaller, assert_shows
from tests.support.events import Watcher, listen
from tests.support.processes import WITH_KEY, eventually, instance_tag
from tests.support.stored import overwrite, stored
from tests.support.wire import Space, document, entry, grant, grants, indexes, row, schema, tag

MAIN, OTHER = (instance_tag(name, "sqlite", {"path": f"{name}.db"}) for name in ("main", "other"))
LONG = "é" * 160
NAMES = ["", "nut", "x" * 64, "x" * 65, *(LONG + end for end in ("", "a", "b", "b", "c"))]
ITEMS = {f"k{n:02}": {"name": name, "n": n - 4} for n, name in enumerate(NAMES + ["filler"] * 11)}
CONDITIONS = [
    ("eq", eq, "name", "nut"),
    ("eq", eq, "name", "x" * 65),
    ("eq", eq, "name", LONG + "b"),
    ("gt", gt, "name", LONG + "a"),
    ("prefix", str.startswith, "name", LONG),
    ("lt", lt, "n", 0),
    ("ge", ge, "n", 13),
]
TABLES = {"Rows": "t", "Docs": None, "Secrets": None, "Heard": None}
REPEATED = [
    ("Secrets", tag("put", entry("visits", by=1))),
    ("Secrets", tag("put", entry("pin", "0", version=99))),
    ("Heard", tag("put", entry("count", by=2)), tag("get", entry("a"), entry("missing"))),
    ("Rows", tag("set", row("k01", {"name": "nut"}), table="t")),
    ("Docs", tag("put", document("k01", ITEMS["k01"]))),
]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("ads.automation.election.TAKEOVER_SECONDS", 0)
    monkeypatch.setattr("ads.catalog.catalog.LEASE_SECONDS", 0.005)
    monkeypatch.setattr("ads.admin.procedures.ROUND_SECONDS", 0.02)
    monkeypatch.setattr("ads.admin.procedures.Procedure.stalled_seconds", 1)


@pytest.fixture
def may_rebuild(monkeypatch):
    """While this event is cleared, no node in this process begins to rebuild an index."""
    allowed, real = threading.Event(), backfill._backfill

    async def wait_and_backfill(*arguments):
        while not allowed.is_set():
            await asyncio.sleep(0.005)
        await real(*arguments)

    monkeypatch.setattr(backfill, "_backfill", wait_and_backfill)
    allowed.set()
    return allowed


@pytest.fixture
def new_old(release, new_ads):
    def make(config, program=(release.program,), **options):
        return new_ads(config=config, program=program, env=WITH_KEY | release.env, **options)

    return make


def admin_of(old):
    return ReleaseCaller(old.url, old.admin.token)


def put(admin, name, items):
    return Space(admin, name, TABLES[name]).do(
        "put", *itertools.starmap(row if TABLES[name] else document, items.items())
    )


def read_all(admin, name):
    kind = {"Rows": "row", "Docs": "document"}.get(name, "entry")
    return Space(admin, name, TABLES[name]).do("get", tag(f"{kind}-range", key="")).ok().item


def used_bytes(admin):
    return {name: admin.definition(name).ok().root[0].get("used-bytes") for name in TABLES}


def is_built(admin):
    return not any(b"building" in admin.definition(name).ok().body for name in ("Rows", "Docs"))


def query(admin, name, operator, field, value):
    operand = json.dumps(value, ensure_ascii=False) if name == "Docs" else str(value)
    return Space(admin, name, TABLES[name]).do("query", tag("where", tag(operator, operand, field=field)))


def assert_queries(admin, items, *, by_index):
    for name, (operator, holds, field, value) in itertools.product(("Rows", "Docs"), CONDITIONS):
        found = query(admin, name, operator, field, value).ok()
        assert [it.get("key") for it in found.items] == [k for k in sorted(items) if holds(items[k][field], value)]
        assert by_index is None or (int(found.root[0].get("examined")) < 10) == by_index


def assert_only_new_records(node, items):
    eventually(lambda: is_built(node))
    assert_queries(node, items, by_index=True)
    entries = sorted(encoded(value) + key.encode() for key, item in items.items() for value in item.values())
    for name in ("Rows", "Docs"):
        eventually(lambda name=name: len(node.records(name, layout.FOOTPRINTS)) == len(items))  # An item expires.
        assert sorted(key[PREFIX_BYTES:] for key in node.records(name, layout.INDEXES)) == entries
    assert not any(node.records(name, b"guard") for name in TABLES)


class Filled:
    """Has a node of the release fill two instances, and remembers what that node showed."""

    def __init__(self, old, new_receiver):
        admin = admin_of(old)
        self.receiver = receiver = new_receiver(admin)
        receiver.answer = lambda: 503
        quota = {"max_bytes": 100_000}
        admin.create("Rows", schema(t="name* n:integer*"), data_type="column", **quota).ok()
        admin.create("Docs", indexes("name", "n"), data_type="document", instance_id="other", **quota).ok()
        admin.create("Secrets", encrypted=True, max_requests_per_second=100_000, **quota).ok()
        admin.create("Heard", grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service))).ok()
        for name in ("Rows", "Docs"):
            put(admin, name, ITEMS | {"gone": ITEMS["k05"]}).ok()
            Space(admin, name, TABLES[name]).do("delete", (row if TABLES[name] else document)("gone")).ok()
        Space(admin, "Secrets").put("pin", "1234", ttl=86400)
        Space(admin, "Heard").put("a", "waiting")
        self.replies = self.repeat_requests(admin)
        self.shown, self.used = {name: read_all(admin, name) for name in TABLES}, used_bytes(admin)
        self.backup = admin.backup()
        with closing(Watcher(admin, "Rows")) as watcher:
            self.space_of_rows = watcher.cursor[:24]
        Space(admin, "Rows", "t").do("put", row("brief", {"name": "brief", "n": 5}, ttl=1)).ok()

    @staticmethod
    def repeat_requests(admin):
        return [admin.request(*each, idempotency_key=f"key{n}").body for n, each in enumerate(REPEATED)]

    def assert_whole(self, admin):
        eventually(lambda: used_bytes(admin) == self.used)  # The brief row counts until it has expired.
        assert self.repeat_requests(admin) == self.replies
        for name, shown in self.shown.items():
            assert_shows(read_all(admin, name), shown, name)
        assert_queries(admin, ITEMS, by_index=None)

    def assert_delivers(self, admin):
        Space(admin, "Heard").put("b", "new")
        heard = [each.split("@")[0] for each in self.receiver.hears("put b")]
        assert list(dict.fromkeys(heard)) == ["put a=waiting", "put count=2", "put b=new"]

    def assert_migrates(self, config, data_dir, may_rebuild):
        """A new node shows the same, and takes writes, both before and after it has rebuilt the indexes."""
        may_rebuild.clear()
        self.receiver.posts.clear()
        self.receiver.answer = lambda: 204
        with InProcess(config, data_dir) as node:
            self.assert_whole(node)
            swapped = {"k02": ITEMS["k06"], "k06": ITEMS["k02"]}
            for name in ("Rows", "Docs"):
                put(node, name, swapped).ok()
            assert_queries(node, ITEMS | swapped, by_index=None)
            may_rebuild.set()
            assert_only_new_records(node, ITEMS | swapped)
            assert used_bytes(node) == self.used
            Space(node, "Secrets").do("delete", entry("pin")).ok()
            assert int(used_bytes(node)["Secrets"]) == int(self.used["Secrets"]) - len("pin1234")
            self.assert_delivers(node)
        self.receiver.answer = lambda: 503


@pytest.fixture
def fill(new_old, new_receiver):
    def fill(config):
        return (old := new_old(config).start()), Filled(old, new_receiver)

    return fill


def run_until_crash(config, data_dir, after_change):
    """Returns False if the node migrated everything and rebuilt its indexes without a crash."""
    with InProcess(config, data_dir, after_change) as node:
        eventually(lambda: node.has_crashed or is_built(node), ignoring=[AssertionError])
        return node.has_crashed


def test_one_crash_after_any_change_is_recovered_from(fill, tmp_path, may_rebuild):
    old, filled = fill(MAIN + OTHER)
    old.kill()
    for last in itertools.count():
        data_dir, count = shutil.copytree(old.data_dir, tmp_path / str(last)), itertools.count()
        has_crashed = run_until_crash(MAIN + OTHER, data_dir, lambda _, count=count, last=last: next(count) == last)
        filled.assert_migrates(MAIN + OTHER, data_dir, may_rebuild)
        if not has_crashed:
            break
    assert last > 15


def test_a_crash_after_every_change_in_turn_is_recovered_from(store, fill, may_rebuild):
    old, filled = fill(config := store.instance() + OTHER)
    assert old.stop() == 0
    seen = set()

    def is_new(change):
        return change not in seen and not seen.add(change)

    while run_until_crash(config, old.data_dir, is_new):
        assert len(seen) < 100
    assert len(seen) > 15
    filled.assert_migrates(config, old.data_dir, may_rebuild)


def test_a_served_process_is_killed_in_mid_migration(store, fill, new_old, new_ads):
    old, filled = fill(config := store.instance() + OTHER)
    assert old.stop() == 0
    options = {"config": config, "data_dir": old.data_dir, "env": WITH_KEY}
    assert new_ads(program=KILLED_IN_MID_MIGRATION, **options).launch().process.wait(60) == -signal.SIGKILL
    assert "format 2, but this ADS reads only up to 1; upgrade ADS" in old.refusal()

    filled.receiver.answer = lambda: 204
    ads = new_ads(**options).start()
    filled.assert_whole(ads.admin)
    eventually(lambda: is_built(ads.admin))
    assert_queries(ads.admin, ITEMS, by_index=True)
    filled.receiver.hears("put count=2")
    assert ads.stop() == 0 and "Traceback" not in ads.output()


def test_two_nodes_migrate_at_once(store, fill, may_rebuild, tmp_path):
    config = store.instance() + instance_tag("other", "sqlite", {"path": tmp_path / "other.db"})
    old, filled = fill(config)
    assert old.stop() == 0
    may_rebuild.clear()
    both_have_begun, begun = threading.Barrier(2), set()

    def migrate(name):
        def wait_for_the_other(_):
            if name not in begun:
                begun.add(name)
                both_have_begun.wait(60)

        (tmp_path / name).mkdir()
        with InProcess(config, tmp_path / name, wait_for_the_other) as node:
            eventually(lambda: node.definitions(), ignoring=[AssertionError])
            assert_queries(node, ITEMS, by_index=False)

    with ThreadPoolExecutor() as threads:
        list(threads.map(migrate, "ab"))
    filled.assert_migrates(config, old.data_dir, may_rebuild)


def test_neither_a_check_nor_a_refused_start_of_the_release_changes_anything(fill, new_ads):
    old, _ = fill(MAIN + OTHER)
    assert old.stop() == 0
    before = stored(old)
    check = new_ads(config=MAIN + OTHER, env=WITH_KEY)
    check.command[3:] = ["check", "dataconfig.xml", "--data-dir", str(old.data_dir)]
    assert check.launch().process.wait(60) == 0, check.output()
    assert stored(old) == before
    assert old.start().stop() == 0

    for crashes in (True, False):
        assert run_until_crash(MAIN + OTHER, old.data_dir, lambda _, crashes=crashes: crashes) == crashes
        before = stored(old)
        assert "database instance main: it holds data in format 2" in old.refusal()
        assert stored(old) == before


def assert_is_cut_off(old):
    admin = admin_of(old)
    eventually(lambda: admin.admin("get-services").error)
    for reply in (
        put(admin, "Rows", ITEMS),
        query(admin, "Rows", "eq", "n", 1),
        admin.create("Late"),
        admin.remove("Rows"),
    ):
        assert reply.status >= 500
    with pytest.raises(ConnectionError):
        admin.http("GET", "/readyz")


@pytest.mark.parametrize("keeps_up", [False, True])
def test_a_running_node_of_the_release_is_cut_off(store, fill, keeps_up):
    """A node that reads the catalogue after every step of the migration is never left behind by a trim of its log."""
    old, filled = fill(config := store.instance() + OTHER)
    admin, items, late_calls, moved, is_started = admin_of(old), deepcopy(ITEMS), [], set(), False
    eventually(lambda: used_bytes(admin) == filled.used)

    def use_old_node(change):
        _, _, space_id, keys = change
        if is_started or not keeps_up:
            return
        admin.admin("get-dataspaces").ok()
        if b"guard" in keys:
            moved.add(space_id)
            if space_id == filled.space_of_rows:  # These calls wait for the dataspace until their node is cut off.
                late_calls.append(threads.submit(put, admin, "Rows", {"late": ITEMS["k01"]}))
                late_calls.append(threads.submit(query, admin, "Rows", "eq", "name", "nut"))
        elif not moved:
            items["k10"]["name"] += "r"
            for name in ("Rows", "Docs"):
                put(admin, name, {"k10": items["k10"]}).ok()

    with ThreadPoolExecutor() as threads, InProcess(config, old.data_dir, use_old_node) as node:
        is_started = True
        assert_is_cut_off(old)
        assert [each.result().status >= 500 for each in late_calls] == [True, True] * keeps_up
        assert_only_new_records(node, items)
        growth = len(items["k10"]["name"]) - len("filler")
        assert used_bytes(node) == filled.used | {it: str(int(filled.used[it]) + growth) for it in ("Rows", "Docs")}
        assert filled.repeat_requests(node) == filled.replies
        filled.receiver.answer = lambda: 204
        filled.assert_delivers(node)
        assert {each.name for each, _ in node.definitions()} == set(TABLES)


def test_the_leader_of_the_release_does_not_trim_what_a_new_listener_needs(fill, new_receiver, caplog):
    old, _ = fill(tag("setting", name="log-retention-bytes", value=1) + MAIN + OTHER)
    with InProcess(MAIN + OTHER, old.data_dir) as node:
        assert_is_cut_off(old)
        stamps = set()

        def wait_for_old_leader():
            """It has claimed or renewed its lead when its record has another stamp."""
            read = partial(node.catalog.system.instance.stamps, layout.CATALOG, b"leader")
            stamps.add(eventually(lambda: {node.run(read())[b"leader"]} - stamps - {0}).pop())

        wait_for_old_leader()
        receiver = new_receiver(node)
        receiver.answer = lambda: 503
        listener = grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service))
        node.create("Secrets", *listener, encrypted=True).ok()
        for key in "abc":
            Space(node, "Secrets").put(key, "v")
        wait_for_old_leader(), wait_for_old_leader()
        receiver.answer = lambda: 204
        assert list(dict.fromkeys(receiver.hears("put c"))) == ["put a=v@1", "put b=v@1", "put c=v@1"]
        eventually(lambda: "a node of an older ADS still uses database instance main" in caplog.text)

    # The old node's failing loads leave its tables whole, so it takes no valid token for an unknown one.
    assert max(key for key in stored(old)[layout.CATALOG] if key.startswith(PREFIX)) == FENCE_KEY


def test_a_dataspace_that_the_release_makes_after_the_migration_is_migrated_too(fill, monkeypatch, may_rebuild):
    monkeypatch.setattr("ads.admin.installation.migration._cut_off_old_nodes", lambda home: asyncio.sleep(0))
    old, filled = fill(MAIN + OTHER)
    admin, is_late, queries = admin_of(old), False, []

    def query_between_the_steps(change):
        if is_late and b"guard" in change[3]:
            queries.append(threads.submit(query, node, "Rows", "lt", "n", 0))
            wait(queries, 0.3)  # It may be answered now or later, but never from the index of the old format.

    may_rebuild.clear()
    admin.remove("Rows").ok()
    with ThreadPoolExecutor() as threads, InProcess(MAIN + OTHER, old.data_dir, query_between_the_steps) as node:
        node.run(node.node._leaders[node.catalog.system.home].stop())
        admin.restore(filled.backup, dataspace="Rows").ok()
        is_late = True
        node.run(LateMigration(node.catalog).roll_forward(""))
        assert queries[0].result().ok().all("key", "row") == ["k00", "k01", "k02", "k03"]
        assert used_bytes(node) == filled.used


def test_a_shard_that_goes_back_to_before_the_migration_is_migrated_again(fill, may_rebuild):
    old, filled = fill(MAIN + OTHER)
    assert old.stop() == 0
    before = stored(old)[filled.space_of_rows]
    with InProcess(MAIN + OTHER, old.data_dir) as node:
        filled.assert_whole(node)
        assert_only_new_records(node, ITEMS)
        put(node, "Rows", {"lost": ITEMS["k01"]}).ok()
    overwrite(old, filled.space_of_rows, dict.fromkeys(stored(old)[filled.space_of_rows]) | before)
    with InProcess(MAIN + OTHER, old.data_dir) as node:
        assert_only_new_records(node, ITEMS)
        assert used_bytes(node) == filled.used


def test_a_backup_of_the_release_is_restored_with_new_indexes(store, fill, new_ads):
    old, filled = fill(MAIN + OTHER)
    old.kill()
    ads = new_ads(config=(config := store.instance() + OTHER), env=WITH_KEY).start()
    ads.admin.restore(filled.backup).ok()
    assert ads.stop() == 0
    with InProcess(config, ads.data_dir) as node:
        assert {each.store_format for each, _ in node.definitions()} == {layout.FORMAT} and is_built(node)
        assert_only_new_records(node, ITEMS)
        assert used_bytes(node) == filled.used
        assert filled.repeat_requests(node) == filled.replies


def states_during(old, work):
    """Returns a data directory for each commit that the release made during the work, as a crash would leave it."""
    (old.folder / "snapshots").mkdir()
    work()
    assert old.stop() == 0
    return sorted((old.folder / "snapshots").iterdir())


def settled_places(node):
    """Waits until nothing is half done, and returns the instance of each dataspace by name."""

    def places():
        found, system = node.definitions(), node.catalog.system
        is_busy = system.handovers or system.retired or system.rollout.id
        if is_busy or any(each.state != "active" or each.move for each, _ in found):
            return None
        assert sorted(each.name for each, _ in found) == sorted(system.claims)
        return {each.name: instance.id for each, instance in found}

    return eventually(places, ignoring=[AssertionError])


def test_a_move_that_the_release_left_at_any_commit_is_finished(new_old, new_receiver, monkeypatch):
    monkeypatch.setattr("ads.admin.procedures.Procedure.stalled_seconds", 0.6)
    old = new_old(MAIN + OTHER, RELEASE_WITH_SNAPSHOTS).start()
    admin, filled = admin_of(old), Filled(old, new_receiver)
    eventually(lambda: used_bytes(admin) == filled.used)
    states = states_during(old, lambda: admin.move("Rows", "other"))
    assert len(states) > 10
    for data_dir in states:
        with InProcess(MAIN + OTHER, data_dir) as node:
            is_asked_for = b"progress" in node.definition("Rows").body or settled_places(node)["Rows"] == "other"
            assert settled_places(node)["Rows"] == ("other" if is_asked_for else "main")
            filled.assert_whole(node)
            assert_only_new_records(node, ITEMS)


def test_a_deploy_that_the_release_left_at_any_commit_stands_whole_or_not_at_all(new_old, new_receiver):
    old = new_old(MAIN + OTHER, RELEASE_WITH_SNAPSHOTS).start()
    admin, filled, outcomes = admin_of(old), Filled(old, new_receiver), []
    needs = table_space("Rows", schema("1.1", t="name* n:integer* note")), space("New", instance_id="other")
    upload(admin, "app", {"manifest.xml": manifest("Ui.App", *needs)}).ok()
    for data_dir in states_during(old, lambda: admin.admin("deploy", package("app")).ok()):
        with InProcess(MAIN + OTHER, data_dir) as node:
            outcomes.append(is_deployed := "New" in settled_places(node))
            assert (b'"note"' in node.definition("Rows").body) == is_deployed
            assert len(node.admin("get-deployments").ok().root) == is_deployed
            filled.assert_whole(node)
            assert_only_new_records(node, ITEMS)
            node.admin("deploy", package("app")).ok()
            Space(node, "New").put("k", "v")
    assert outcomes == sorted(outcomes) and set(outcomes) == {False, True}
