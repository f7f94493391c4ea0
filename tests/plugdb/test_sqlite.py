import asyncio
import random
import stat
import threading
import time

import apsw
import pytest

from plugdb import Commit, Misconfigured, Record, Unavailable, pack
from plugdb.plugins import sqlite
from plugdb.plugins.sqlite import flushing, storage
from plugdb.registry import find_plugin
from plugdb.testkit import read_all, scan_all
from tests.support.embedded import soon


async def opened(folder, timeout="5"):
    backend = find_plugin("sqlite").configure({"path": "a.db", "timeout": timeout}, folder)
    await backend.open()
    return backend


@pytest.fixture
async def backend(tmp_path):
    yield (backend := await opened(tmp_path, "0.2"))
    await backend.close()


async def test_commits_are_synced_and_the_file_is_private(backend, tmp_path):
    assert backend._writer.pragma("synchronous") == 2
    assert backend._writer.pragma("journal_mode") == "wal"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


async def test_concurrent_commits_share_transactions(backend):
    transactions = []
    backend._writer.set_commit_hook(lambda: bool(transactions.append(1)))
    await asyncio.gather(*(backend.commit(f"s{n}", Commit({}, {b"k": Record(1)})) for n in range(50)))
    assert 1 <= len(transactions) <= 10


async def test_a_lock_held_elsewhere_makes_writes_unavailable_but_not_reads(backend, tmp_path):
    other = apsw.Connection(str(tmp_path / "a.db"))
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(Unavailable):
        await backend.commit("s", Commit({}, {b"k": Record(1)}))
    assert await backend.read("s", [b"k"], values=True, budget=1) == [None]
    other.close()
    await backend.commit("s", Commit({b"k": 0}, {b"k": Record(1)}))


async def test_a_full_file_refuses_the_write_and_recovers(backend):
    backend._writer.pragma("max_page_count", 20)
    with pytest.raises(Unavailable):
        await backend.commit("s", Commit({}, {b"a": Record(1), b"b": Record(1, 0, "x" * 500_000)}))
    await backend.commit("s", Commit({b"a": 0, b"b": 0}, {b"a": Record(1)}))


async def test_a_newer_layout_is_refused(backend):
    backend._writer.pragma("user_version", 7)
    await backend.close()
    with pytest.raises(Misconfigured, match="layout version 7"):
        await backend.open()


def count(backend, table):
    return backend._reader.execute(f"SELECT count(*) FROM {table}").get


@pytest.mark.parametrize("seed", range(4))
async def test_processes_agree_with_a_dict_while_they_flush_and_restart(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(storage, "JOURNAL_KEYS", 25)
    monkeypatch.setattr(flushing, "SLICE_ROWS", 3)
    monkeypatch.setattr(flushing, "PACE", seed % 2)
    monkeypatch.setattr(storage, "CACHE_BYTES", 8000 * 4**seed)
    monkeypatch.setattr(sqlite, "THREAD_ROWS", 4 * 8**seed)
    chance, keys = random.Random(seed), [b"%02d" % n for n in range(60)]
    nodes, model = [await opened(tmp_path) for _ in range(3)], {"a": {}, "b": {}}

    def any_record(stamp):
        return chance.choice([None, Record(stamp, 1), Record(stamp, 0, "v"), Record(stamp, 2, "large" * 300)])

    for stamp in range(1, 250):
        space, commits = chance.choice("ab"), []
        records, some = model[space], chance.sample(keys, 12)
        for part in (some[:4], some[4:8], some[8:]):
            checks = {key: records[key].stamp if records.get(key) else 0 for key in part[: chance.randrange(5)]}
            commits.append(Commit(checks, {key: any_record(stamp) for key in part}))
            records |= commits[-1].writes
        await asyncio.gather(*(chance.choice(nodes[:2]).commit(space, commit) for commit in commits))
        node = chance.choices(nodes, (10, 10, 1))[0]  # The third sleeps through whole flushes.
        assert await read_all(node, space, keys, chance.choice([2000, 10**6])) == list(map(records.get, keys))
        start, reverse = chance.choice(keys), chance.random() < 0.5
        expected = sorted(((key, each) for key, each in records.items() if each and key >= start), reverse=reverse)
        assert await scan_all(node, space, start, reverse=reverse, limit=chance.choice([5, 99])) == expected
        if chance.random() < 0.05:
            await nodes[0].close()
            await nodes[0].open()
        while stamp % 100 == 0 and not await node.drop(space):
            records.clear()
    large = [each for records in model.values() for each in records.values() if each and each.expires == 2]
    assert count(nodes[2], "large") == len(large) and count(nodes[2], "journal") < 200
    for node in nodes:
        await node.close()


async def test_a_quiet_journal_is_flushed_and_a_dropped_space_leaves_nothing(backend, monkeypatch):
    monkeypatch.setattr(flushing, "JOURNAL_SECONDS", 0.01)
    await backend.commit(
        "s", Commit({}, {b"small": Record(1, 0, "secret"), b"large": Record(1, 0, "x" * 9999)}, b"log")
    )
    await soon(lambda: count(backend, "records") == 2)
    while not await backend.drop("s"):
        pass
    await soon(lambda: count(backend, "journal WHERE instr(entry, 'small')") == 0)
    assert [count(backend, table) for table in ("records", "large", "log", "trims")] == [0] * 4


async def test_commits_leave_the_loop_once_the_disk_is_slow(backend):
    threads = []

    def slowly():
        threads.append(threading.current_thread())
        time.sleep(0.02)
        return False

    backend._writer.set_commit_hook(slowly)
    for n in range(4):
        await backend.commit("s", Commit({}, {b"k": Record(n + 1)}))
    assert threading.current_thread() not in threads[1:] and len(threads) == 4


async def test_the_wal_is_reused(backend, tmp_path):
    for n in range(40):
        await backend.commit("s", Commit({}, {b"k": Record(n + 1, 0, bytes(2**20))}))
    assert (tmp_path / "a.db-wal").stat().st_size < 12 * 2**20


async def test_scans_that_keep_merging_the_journal_have_it_flushed(backend, monkeypatch):
    monkeypatch.setattr(flushing, "JOURNAL_SECONDS", 3600)
    await backend.commit("s", Commit({}, {b"%04d" % n: Record(1) for n in range(5000)}))
    for _ in range(11):
        assert count(backend, "records") == 0 and len(await scan_all(backend, "s")) == 5000
    await soon(lambda: count(backend, "records") == 5000)


async def test_closing_under_a_commit_leaves_no_task_and_later_commits_are_unavailable(backend):
    commit = asyncio.create_task(backend.commit("s", Commit({}, {b"k": Record(1)})))
    await asyncio.sleep(0)
    await backend.close()
    await commit
    assert asyncio.all_tasks() == {asyncio.current_task()}
    with pytest.raises(Unavailable):
        await asyncio.wait_for(backend.commit("s", Commit({}, {b"k": Record(2)})), 10)


async def test_a_flush_replaces_what_the_table_holds(backend, monkeypatch):
    monkeypatch.setattr(flushing, "JOURNAL_SECONDS", 0.01)
    for stamp in (1, 2):
        await backend.commit("s", Commit({}, {b"k": Record(stamp)}))
        await soon(lambda: not backend._journal.keys)
    assert backend._writer.execute("SELECT record FROM records").get == pack(Record(2))
