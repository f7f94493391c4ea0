import asyncio
import socket
import subprocess
import threading
from contextlib import closing, contextmanager

import happybase
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugdb import MAX_COMMIT_BYTES, Commit, Record, Unavailable, pack
from plugdb.plugins.hbase import commits, intents
from plugdb.plugins.hbase.gateway import CALL_BYTES, calls, pieces, row_bytes
from plugdb.registry import find_plugin
from plugdb.testkit import log_all, read_all, scan_all
from tests.support.embedded import soon
from tests.support.processes import eventually, free_port, is_listening
from tests.support.proxy import Proxy
from tests.support.wire import ROOT, Space, row, schema, unique

pytestmark = pytest.mark.stores("hbase")


@pytest.fixture
async def connect(store, tmp_path):
    opened = []

    async def connect(port=None, **settings):
        opened.append(find_plugin("hbase").configure(store.settings(port) | settings, tmp_path))
        await opened[-1].open()
        return opened[-1]

    yield connect
    for backend in opened:
        await backend.close()


def test_rows_and_columns_are_readable_with_plain_happybase(store, new_ads):
    admin = new_ads(config=store.instance(namespace="ads")).start().admin
    table = unique("lines")
    lines = Space(admin, admin.new_space(schema(**{table: "level ms:integer"}), data_type="column").name, table)
    lines.do("put", row("r1", {"level": "WARN", "ms": 31}), row("r2", {"level": "x", "ms": 1}), row("r3")).ok()
    lines.do("put", row("r2", {"level": "é"})).ok()
    connection = happybase.Connection("127.0.0.1", store.port)
    found = {
        key.split(b"/", 3)[3]: cells
        for key, cells in connection.table("ads").scan(columns=[b"c"])
        if f"/r/{table}/".encode() in key
    }
    connection.close()
    assert found == {b"r1": {b"c:level": b"WARN", b"c:ms": b"31"}, b"r2": {b"c:level": "é".encode()}}


@pytest.fixture
def table(store):
    """A table of the test's own, as HBase's own tools see it."""
    with closing(happybase.Connection("127.0.0.1", store.port, timeout=60_000)) as connection:
        yield connection.table(unique("t"))


def open_on(connect, table, **settings):
    return connect(namespace=table.name.decode(), **settings)


def columns_in(table):
    return dict(table.scan(columns=[b"c"]))


def tombstones_in(table):
    return [key for key, _ in table.scan(columns=[b"m:tombstone"])]


def compact(store, table):
    """Returns once a major compaction has forgotten every delete marker."""
    table.delete(b"canary", timestamp=10)
    subprocess.run([*store.java, ROOT / "tests/support/Compact.java", table.name], check=True, capture_output=True)
    older = {b"m:x": b"x", b"c:x": b"x"}
    eventually(lambda: table.put(b"canary", older, timestamp=5) or table.row(b"canary") == older, 60)
    table.delete(b"canary")


@contextmanager
def in_place_of_puts(backend, substitute):
    """Takes over the calls that put a commit in place, which are those with a timestamp."""
    gateway = backend._store._gateway
    mutate = gateway.mutate

    def intercept(changes, timestamp=None):
        if timestamp is None:
            return mutate(changes)
        return substitute(lambda: mutate(changes, timestamp))

    gateway.mutate = intercept
    try:
        yield
    finally:
        del gateway.mutate


async def commit_and_lose_the_puts(backend, space, commit):
    """Gives a function that makes the puts arrive after all."""
    held = []

    def time_out(send):
        held.append(send)
        raise Unavailable

    with in_place_of_puts(backend, time_out):
        await backend.commit(space, commit)
    return held[0]


FIRST = Commit({}, {b"a": Record(1, 0, {"x": "1"}), b"b": Record(1, 0, {"x": "1"})}, b"entry")
SECOND = Commit({b"a": 1}, {b"a": Record(2, 0, {"y": "2"}), b"b": None})
AFTER_BOTH = [(b"a", Record(2, 0, {"y": "2"}))]


async def test_puts_that_arrive_after_a_major_compaction_bring_nothing_back(store, connect, table, monkeypatch):
    monkeypatch.setattr(commits, "REPAIR_SECONDS", 0)
    writer, other = await open_on(connect, table), await open_on(connect, table)
    arrive = await commit_and_lose_the_puts(writer, "s", FIRST)
    assert await scan_all(other, "s") == list(FIRST.writes.items())
    await other.commit("s", SECOND)
    for n in range(5):
        await other.commit("s", Commit({b"b": 0}, {b"b": Record(3), b"%d" % n: Record(3)}))
        await other.commit("s", Commit({}, {b"b": None, b"%d" % n: None}))
    assert tombstones_in(table) == [b"s/b"]
    assert len(table.row(b"s!notes")) == 2
    compact(store, table)
    arrive()
    assert b"s/b" in columns_in(table)

    newcomer = await open_on(connect, table)
    monkeypatch.setattr(commits, "REPAIR_SECONDS", 60)
    assert await read_all(newcomer, "s", [b"b"]) == [None]
    assert await scan_all(newcomer, "s", reverse=True, limit=1) == await scan_all(newcomer, "s", limit=1) == AFTER_BOTH
    assert b"s/b" in columns_in(table), "only the tombstone has hidden it so far"
    assert await log_all(other, "s") == [(1, b"entry")]
    assert columns_in(table) == {b"s/a": {b"c:y": b"2"}}

    monkeypatch.setattr(intents, "OPEN_LIFE_SECONDS", 0)
    other._store._committer._repair_at.clear()
    monkeypatch.setattr(commits, "REPAIR_SECONDS", 0)
    assert await scan_all(other, "s") == AFTER_BOTH
    assert (tombstones_in(table), table.row(b"s!notes")) == ([], {})


async def test_a_node_that_stalled_in_a_replay_repairs_when_it_wakes(store, connect, table, monkeypatch):
    monkeypatch.setattr(commits, "LATE_SECONDS", 0)
    writer, other = await open_on(connect, table), await open_on(connect, table)
    stalled, wake = threading.Semaphore(0), threading.Event()

    def stall(send):
        stalled.release()
        wake.wait()
        send()

    with in_place_of_puts(writer, stall):
        both = asyncio.gather(writer.commit("s", FIRST), writer.commit("dropped", FIRST))
        try:
            await asyncio.to_thread(lambda: stalled.acquire() and stalled.acquire())
            await other.commit("s", SECOND)
            while not await other.drop("dropped"):
                pass
            compact(store, table)
        finally:
            wake.set()
        await both
    assert (columns_in(table), tombstones_in(table)) == ({b"s/a": {b"c:y": b"2"}}, [])
    assert (await scan_all(other, "s"), await scan_all(other, "dropped")) == (AFTER_BOTH, [])


def test_the_widest_atomic_put_is_taken_and_can_be_replaced(store, new_ads, table):
    admin = new_ads(config=store.instance(namespace=table.name.decode())).start().admin
    names, keys = [f"c{n}" for n in range(1000)], [f"{n:01024}" for n in range(255)]
    wide = Space(admin, admin.new_space(schema(wide=" ".join(names)), data_type="column").name, "wide")
    wide.do("put", *(row(key, dict.fromkeys(names, "v")) for key in keys), atomic="true").ok()
    assert len(eventually(lambda: wide.do("get", row(keys[-1])).root.xpath("//col"))) == 1000

    def columns_of_last_row():
        return [len(cells) for _, cells in table.scan(columns=[b"c"], reverse=True, limit=1, batch_size=1)]

    eventually(lambda: not list(table.scan(columns=[b"m:staged"], filter="KeyOnlyFilter()")), 300)
    assert columns_of_last_row() == [1000]
    wide.do("put", *(row(key, {"c0": "w"}) for key in keys), atomic="true").ok()
    assert columns_of_last_row() == [1]


async def test_wide_rows_that_were_stored_or_staged_cell_by_cell_still_open(connect, table):
    backend, value = await open_on(connect, table), {f"c{n}": "v" for n in range(1000)}
    cells = {f"c:{name}".encode(): b"v" for name in value}
    cells[b"m:head"] = pack([1, 0, len(pack(value)), None, dict.fromkeys(value, True)])
    keys = [b"%01024d" % n for n in range(4)]
    table.put(b"s/" + keys[0], cells, timestamp=1)
    table.put(b"s!staged/id", {b"m:staged": pack([{b"s/" + key: cells for key in keys[1:]}, {}])})
    table.put(b"s!turn", {b"m:turn": pack([2, 0, b"id"])})
    assert await scan_all(backend, "s") == [(key, Record(1, 0, value)) for key in keys]
    await soon(lambda: not table.row(b"s!staged/id"))
    assert [len(each) for each in columns_in(table).values()] == [1000] * 4
    await backend.commit("s", Commit({}, dict.fromkeys(keys, Record(2, 0, {"c0": "w"}))))
    assert list(columns_in(table).values()) == [{b"c:c0": b"w"}] * 4


@given(st.lists(st.lists(st.integers(0, CALL_BYTES + 9), min_size=1, max_size=4), max_size=4))
def test_calls_hold_every_cell_once_and_only_a_single_cell_overfills_one(store, sizes):
    rows = {b"%d" % n: {b"%d" % at: bytes(size) for at, size in enumerate(each)} for n, each in enumerate(sizes)}
    sent = []
    for call in calls(pieces(rows.items())):
        cells = [(key, column) for key, each in call.items() for column in each]
        assert len(cells) == 1 or sum(row_bytes(*each) for each in call.items()) <= CALL_BYTES
        sent += cells
    assert sent == [(key, column) for key, each in rows.items() for column in each]


async def test_round_trips_do_not_grow_with_the_batch(store, connect):
    with Proxy(store.port) as proxy:
        backend = await connect(proxy.port)
        trips = []
        for count in (1, 100):
            space, keys, before = unique("s"), [b"%d" % n for n in range(count)], proxy.replies
            await backend.commit(space, Commit(dict.fromkeys(keys, 0), dict.fromkeys(keys, Record(1)), b"entry"))
            assert all(await backend.read(space, keys, values=True, budget=9999))
            trips.append(proxy.replies - before)
        assert trips[0] == trips[1] <= 8


async def test_a_connection_that_was_closed_while_idle_is_replaced(connect):
    backend = await connect()
    for connection in backend._store._gateway._connections.values():
        connection.transport.sock.shutdown(socket.SHUT_RD)
    assert await backend.read("s", [b"k"], values=True, budget=1) == [None]


async def test_the_framed_transport_and_the_compact_protocol(store, connect):
    port, space = free_port(), unique("s")
    gateway = store.gateway(port, "--framed", "--compact").launch()
    try:
        gateway.wait_until(lambda: is_listening(port))
        backend = await connect(port, transport="framed", protocol="compact")
        largest = Record(1, 0, b"\xff" * (MAX_COMMIT_BYTES - 99))
        await backend.commit(space, Commit({b"k": 0}, {b"k": largest}, largest.value))
        assert await scan_all(backend, space) == [(b"k", largest)]
    finally:
        gateway.kill()


async def test_the_default_frame_takes_large_commits_and_refuses_large_items_whole(store, connect):
    port, space = free_port(), unique("s")
    gateway = store.gateway(port, "--framed")
    site = store.folder / "default-frame"
    site.mkdir()
    (site / "hbase-site.xml").write_text((store.folder / "hbase-site.xml").read_text().replace(">16<", ">2<"))
    at = gateway.command.index("-cp") + 1
    gateway.command[at] = f"{site}:{gateway.command[at]}"
    try:
        gateway.launch().wait_until(lambda: is_listening(port))
        backend = await connect(port, transport="framed")
        rows = [(b"%d" % n, Record(1, 0, bytes(2**20))) for n in range(5)]
        await backend.commit(space, Commit({}, dict(rows)))
        with pytest.raises(Unavailable, match="max_frame_size_in_mb"):
            await backend.commit(space, Commit({}, {b"large": Record(1, 0, bytes(3 * 2**20))}))
        assert await scan_all(backend, space) == rows
    finally:
        gateway.kill()
