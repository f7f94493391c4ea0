"""A SQLite file gives back the room that it no longer needs, and may be restored while it is open."""

import asyncio
import shutil
import subprocess
import sys
from types import SimpleNamespace

import apsw
import pytest

from plugdb import Commit, Conflict, Record
from plugdb.plugins.sqlite import flushing, shrinking
from plugdb.registry import find_plugin
from plugdb.testkit import log_all, read_all, scan_all
from tests.support.embedded import soon
from tests.support.processes import eventually
from tests.support.stores import copy_sqlite

MIB = 2**20
BIG = Record(1, 0, bytes(range(256)) * 400)
KEYS = [b"%03d" % n for n in range(120)]


@pytest.fixture
async def connect(tmp_path, monkeypatch):
    monkeypatch.setattr(shrinking, "CHECK_EVERY_SECONDS", 0.02)
    opened = []

    async def connect():
        opened.append(backend := find_plugin("sqlite").configure({"path": "a.db"}, tmp_path))
        await backend.open()
        return backend

    yield connect
    for backend in opened:
        await backend.close()


def size(folder):
    return sum(path.stat().st_size for path in folder.glob("a.db*"))


async def fill(backend, space, *, as_log=False):
    for start in range(0, len(KEYS), 10):
        commit = Commit({}, {}, BIG.value * 10) if as_log else Commit({}, dict.fromkeys(KEYS[start : start + 10], BIG))
        await backend.commit(space, commit)


async def drop(backend, space):
    while not await backend.drop(space):
        pass


async def older_file(connect, folder):
    """Leaves 12 MB in each of two spaces, in a file without the pointer maps that shrinking needs."""
    backend = await connect()
    await fill(backend, "gone")
    await fill(backend, "kept")
    await backend.close()
    connection = apsw.Connection(str(folder / "a.db"))
    connection.execute("PRAGMA auto_vacuum = none; VACUUM")
    assert connection.pragma("auto_vacuum") == 0
    connection.close()


async def is_whole(backend):
    rows = await scan_all(backend, "kept")
    return rows == [(key, BIG) for key in KEYS] and backend._reader.pragma("integrity_check") == "ok"


@pytest.mark.parametrize("removal", ["drop", "delete", "trim"])
async def test_the_file_shrinks_while_two_processes_write(connect, tmp_path, removal):
    backend, other = await connect(), await connect()
    await fill(backend, "gone", as_log=removal == "trim")
    await fill(backend, "kept")
    assert size(tmp_path) > 23 * MIB
    if removal == "drop":
        await drop(backend, "gone")
    elif removal == "delete":
        await backend.commit("gone", Commit({}, dict.fromkeys(KEYS)))
    else:
        await backend.trim_log("gone", 11)
        assert [position for position, _ in await log_all(other, "gone")] == [12]
    stamp = 0
    while (tmp_path / "a.db").stat().st_size > 14 * MIB:
        await (backend, other)[stamp % 2].commit("busy", Commit({b"n": stamp}, {b"n": Record(stamp := stamp + 1)}))
        await asyncio.sleep(0.01)
        assert stamp < 2000
    assert await is_whole(other)
    assert backend.restarts == other.restarts == 0


async def test_an_older_file_is_rewritten_once_although_it_is_open_elsewhere(connect, tmp_path):
    await older_file(connect, tmp_path)
    elsewhere = apsw.Connection(str(tmp_path / "a.db"))
    elsewhere.execute("BEGIN; SELECT count(*) FROM large").fetchall()
    backend, other = await asyncio.gather(connect(), connect())
    assert elsewhere.execute("SELECT count(*) FROM large").get == 2 * len(KEYS)
    elsewhere.execute("COMMIT")
    schema_version = elsewhere.pragma("schema_version")
    await drop(backend, "gone")
    await soon(lambda: (tmp_path / "a.db").stat().st_size < 13 * MIB)
    assert await is_whole(other) and await is_whole(await connect())
    assert elsewhere.pragma("schema_version") == schema_version
    elsewhere.close()


async def test_a_rewrite_that_is_killed_loses_nothing_and_is_made_again(connect, tmp_path):
    await older_file(connect, tmp_path)
    script = """if True:
        import sys, apsw
        from plugdb.plugins.sqlite.shrinking import make_shrinkable
        make_shrinkable(apsw.Connection(sys.argv[1]))"""
    wal = tmp_path / "a.db-wal"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a.db"]) as process:
        eventually(lambda: wal.stat().st_size or process.poll() is not None, ignoring=[FileNotFoundError])
        process.kill()
    backend = await connect()
    await drop(backend, "gone")
    await soon(lambda: size(tmp_path) < 13 * MIB)
    assert await is_whole(backend)


async def test_without_room_an_older_file_is_served_and_shrinks_once_it_holds_little(
    connect, tmp_path, monkeypatch, caplog
):
    await older_file(connect, tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 * MIB))
    backend = await connect()
    assert "MiB free on its disk" in caplog.text
    assert await is_whole(backend)
    await backend.commit("small", Commit({}, {b"k": BIG}))
    await drop(backend, "gone")
    await drop(backend, "kept")
    await soon(lambda: size(tmp_path) < MIB)
    assert await scan_all(backend, "small") == [(b"k", BIG)]


@pytest.mark.parametrize("is_regrown", [False, True])
async def test_a_copy_that_is_restored_into_the_open_file_is_noticed(connect, tmp_path, is_regrown):
    backend = await connect()
    await backend.commit("s", Commit({}, {b"old": Record(1)}))
    copy_sqlite(tmp_path / "a.db", tmp_path / "copy.db")
    await backend.commit("s", Commit({}, {b"old": Record(2), b"lost": Record(2)}))
    copy_sqlite(tmp_path / "copy.db", tmp_path / "a.db")
    if is_regrown:
        await (await connect()).commit("other", Commit({}, {b"k": Record(1)}))
    assert await read_all(backend, "s", [b"old", b"lost"]) == [Record(1), None]
    assert backend.restarts == 1
    with pytest.raises(Conflict):
        await backend.commit("s", Commit({b"old": 2}, {b"old": Record(3)}))


async def test_a_flush_that_a_restore_interrupts_keeps_the_restored_journal(connect, tmp_path):
    backend = await connect()
    await backend.commit("s", Commit({}, {b"restored": Record(1)}))
    copy_sqlite(tmp_path / "a.db", tmp_path / "copy.db")
    await backend.commit("s", Commit({}, {b"restored": None, b"lost": Record(1)}))
    copy_sqlite(tmp_path / "copy.db", tmp_path / "a.db")
    await flushing.Flusher(backend._journal, backend._committer.write)._flush()
    assert await scan_all(await connect(), "s") == [(b"restored", Record(1))]
