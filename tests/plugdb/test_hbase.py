import socket

import happybase
import pytest

from plugdb import MAX_COMMIT_BYTES, Commit, Record, Unavailable
from plugdb.registry import find_plugin
from plugdb.testkit import log_all, scan_all
from tests.support.processes import free_port, is_listening
from tests.support.proxy import Proxy
from tests.support.wire import Space, row, schema, unique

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


async def test_a_commit_that_its_writer_left_unapplied_is_rolled_forward_and_a_late_replay_is_harmless(connect):
    writer, other, space = await connect(), await connect(), unique("s")
    apply, stalled = writer._store._apply, []

    def stall(*arguments):
        stalled.append(arguments)
        raise Unavailable

    writer._store._apply = stall
    await writer.commit(space, Commit({}, {b"a": Record(1, 0, {"x": "1"}), b"b": Record(1)}, b"entry"))
    assert await scan_all(other, space) == [(b"a", Record(1, 0, {"x": "1"})), (b"b", Record(1))]
    await other.commit(space, Commit({b"a": 1}, {b"a": Record(2, 0, {"y": "2"}), b"b": None}))
    apply(*stalled[0])
    assert await scan_all(other, space) == [(b"a", Record(2, 0, {"y": "2"}))]
    assert await log_all(other, space) == [(1, b"entry")]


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
