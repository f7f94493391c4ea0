import asyncio
import stat

import apsw
import pytest

from plugdb import Commit, Misconfigured, Record, Unavailable
from plugdb.registry import find_plugin


@pytest.fixture
async def backend(tmp_path):
    backend = find_plugin("sqlite").configure({"path": "a.db", "timeout": "0.2"}, tmp_path)
    await backend.open()
    yield backend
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
