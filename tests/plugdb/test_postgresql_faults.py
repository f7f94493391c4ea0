"""The PostgreSQL plugin under failover, unsafe settings, connection limits and poolers, as an unprivileged user."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from plugdb import Commit, Misconfigured, OutcomeUnknown, Record, Unavailable
from plugdb.plugins.postgresql import primary
from plugdb.plugins.postgresql.sessions import hosts_of
from plugdb.registry import find_plugin
from tests.support.processes import Process, eventually, free_port, is_listening
from tests.support.replicated_postgresql import AsynchronousPostgreSQL, SynchronousPostgreSQL
from tests.support.stores import PostgreSQL, missing, running
from tests.support.wire import unique

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@contextmanager
def with_user(kind):
    with running(kind) as store:
        store.servers[0].sql("CREATE ROLE app LOGIN", "GRANT CREATE ON DATABASE postgres TO app")
        yield store


@pytest.fixture(scope="module")
def single():
    with with_user(PostgreSQL) as store:
        yield store


@pytest.fixture(scope="module")
def synchronous():
    with with_user(SynchronousPostgreSQL) as store:
        yield store


@pytest.fixture
def asynchronous():
    with with_user(AsynchronousPostgreSQL) as store:
        yield store


def url_of(*servers):
    return "postgresql://app@" + ",".join(f"127.0.0.1:{server.port}" for server in servers) + "/postgres"


@pytest.fixture
async def connect(tmp_path, monkeypatch):
    monkeypatch.setattr(primary, "POLL_EVERY_SECONDS", 0.1)
    opened, namespace = [], unique()

    async def connect(*servers, **changed):
        settings = {"url": url_of(*servers), "namespace": namespace} | changed
        opened.append(backend := find_plugin("postgresql").configure(settings, tmp_path))
        await backend.open()
        return backend

    yield connect
    for backend in opened:
        await backend.close()


async def put(backend, stamp, space="s"):
    async with asyncio.timeout(backend.settings.timeout):
        await backend.commit(space, Commit({}, {b"k": Record(stamp)}))


async def get(backend, space="s"):
    async with asyncio.timeout(backend.settings.timeout):
        (record,) = await backend.read(space, [b"k"], values=False, budget=1)
    return record and record.stamp


async def soon(call, *arguments):
    """The result of the first call that works, within the ten seconds that a failover may take."""
    async with asyncio.timeout(10):
        while True:
            try:
                return await call(*arguments)
            except (Unavailable, OutcomeUnknown, TimeoutError):
                await asyncio.sleep(0.02)


async def refuses(backend, cause):
    async with asyncio.timeout(10):
        while True:
            try:
                await get(backend)
            except Unavailable as error:
                if cause in str(error):
                    return
            await asyncio.sleep(0.02)


async def waiting_put(store, backend, stamp):
    task = asyncio.create_task(backend.commit("s", Commit({}, {b"k": Record(stamp)})))
    await asyncio.to_thread(eventually, lambda: store.primary.sql(f"SELECT count(*) {WAITING}") == "1")
    return task


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend", "restart"])
async def test_a_commit_that_no_standby_has_is_neither_acknowledged_nor_read(synchronous, connect, ending):
    store = synchronous
    store.primary.sql("ALTER ROLE app SET client_min_messages = error", "ALTER ROLE app SET synchronous_commit = local")
    writer, reader = await connect(*store.servers, timeout="2"), await connect(*store.servers, timeout="0.5")
    await put(writer, 1)
    with store.lagging():
        task = await waiting_put(store, writer, 2)
        assert await get(reader) == 1
        if ending == "restart":
            store.primary.kill()
            store.start()
        else:
            store.primary.sql(f"SELECT {ending}(pid) {WAITING}")
        with pytest.raises(OutcomeUnknown):
            await task
        assert store.primary.sql(f'SELECT stamp FROM "{writer.settings.namespace}".records') == "2"
        await asyncio.sleep(0.3)
        for outcome in await asyncio.gather(get(writer), get(reader), put(reader, 3), return_exceptions=True):
            assert isinstance(outcome, Unavailable)
            assert "synchronous standby" in str(outcome)
    assert await soon(get, reader) == await soon(get, writer) == 2


async def test_commits_that_time_out_without_a_standby_do_not_pile_up_on_the_server(synchronous, connect):
    backend = await connect(*synchronous.servers, timeout="0.3")
    with synchronous.lagging():
        for _ in range(4):
            calls = [put(backend, 1, unique()) for _ in range(20)]
            assert None not in await asyncio.gather(*calls, return_exceptions=True)
        assert int(synchronous.primary.sql(f"SELECT count(*) {WAITING}")) <= 9
    await soon(put, backend, 2)


@pytest.mark.parametrize(("freeze", "timeout"), [(False, "5"), (True, "0.5"), (True, "60")])
async def test_a_promoted_standby_is_found_and_has_every_write(synchronous, connect, freeze, timeout):
    store = synchronous
    backend = await connect(store.primary, store.standby, timeout=timeout)
    await asyncio.gather(*(put(backend, 1) for _ in range(8)))
    promotions = await backend.promotions()
    store.fail_over(freeze)
    assert await asyncio.gather(*(soon(get, backend) for _ in range(8))) == [1] * 8
    assert backend.restarts == 1
    assert len(await backend.promotions() - promotions) == 1
    await put(backend, 2)
    assert await get(await connect(store.standby, store.primary, timeout="0.5")) == 2
    store.rejoin()


async def test_a_standby_is_never_taken_for_the_primary(synchronous, connect):
    store = synchronous
    backend = await connect(store.standby, store.primary)
    await put(backend, 1)
    with pytest.raises(Unavailable, match="is a standby"):
        await connect(store.standby)
    with pytest.raises(Unavailable, match="is a standby"):
        await connect(url=url_of(store.standby) + "?target_session_attrs=any")
    store.primary.kill()
    await refuses(backend, "is a standby")
    store.start()
    assert await soon(get, backend) == 1


def test_ads_is_neither_ready_nor_checked_ok_with_only_a_standby(synchronous, new_ads):
    store = synchronous
    ads = new_ads(config=store.instance(url=url_of(store.standby, store.primary))).start()
    assert ads.admin.http("GET", "/readyz")[0] == 200
    store.primary.kill()
    try:
        eventually(lambda: ads.admin.http("GET", "/readyz")[0] == 503)
        command = [sys.executable, "-m", "ads", "check", "dataconfig.xml"]
        checked = subprocess.run(command, cwd=ads.folder, capture_output=True, text=True)
        assert checked.returncode == 1 and "is a standby" in checked.stdout + checked.stderr
    finally:
        store.start()
    eventually(lambda: ads.admin.http("GET", "/readyz")[0] == 200)


async def test_a_former_primary_is_refused_but_a_restored_one_is_served(asynchronous, connect):
    store = asynchronous
    old, new = store.servers
    backend = await connect(old, new)
    await put(backend, 1)
    copy = store.take_copy()
    await backend.commit("s", Commit({}, {b"k": Record(2, 0, os.urandom(100_000))}))
    store.wait_for_standby()
    store.cut_replication()
    await put(backend, 3)
    store.promote()
    async with asyncio.timeout(10):
        while await soon(get, backend) != 2:
            await asyncio.sleep(0.02)
    assert await get(await connect(old, new)) == 2

    store.kill()
    old.launch().wait_until_ready()
    await refuses(backend, "former primary")
    with pytest.raises(Unavailable, match="former primary"):
        await connect(new, old)
    assert await get(await connect(old)) == 3

    store.go_back_to(copy)
    new.kill()
    assert await soon(get, backend) == 1


async def test_a_name_that_moves_from_a_frozen_primary_is_followed_but_not_back(asynchronous, connect):
    store, target = asynchronous, [asynchronous.primary]

    async def pipe(reader, writer):
        try:
            while data := await reader.read(2**16):
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target[0].port)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as balancer:
        port = balancer.sockets[0].getsockname()[1]
        backend = await connect(url=f"postgresql://app@127.0.0.1:{port}/postgres", timeout="60")
        await asyncio.gather(*(put(backend, 1) for _ in range(8)))
        store.wait_for_standby()
        store.fail_over(freeze=True)
        target[0] = store.primary
        await soon(put, backend, 2)
        store.wake()
        target[0] = store.standby
        store.primary.kill()
        await refuses(backend, "former primary")
        await backend.close()


@pytest.mark.parametrize("event", ["older copy", "copy without the schema", "crash of one process"])
async def test_a_restart_is_counted_before_its_first_result(single, connect, event):
    (server,) = single.servers
    empty = event == "copy without the schema" and single.take_copy()
    backend = await connect(server)
    await put(backend, 1)
    copy = event == "older copy" and single.take_copy()
    await put(backend, 2)
    server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")
    assert (await soon(get, backend), backend.restarts) == (2, 0)
    if copy or empty:
        single.go_back_to(copy or empty)
    else:
        os.kill(int(server.sql("SELECT min(pid) FROM pg_stat_activity WHERE usename = 'app'")), signal.SIGKILL)
        eventually(lambda: "reinitializing" in server.output())
    assert (await soon(get, backend), backend.restarts) == (1 if copy else None if empty else 2, 1)
    assert await backend.promotions() == frozenset()


@pytest.mark.parametrize("setting", ["fsync", "full_page_writes"])
async def test_a_server_that_could_lose_writes_is_refused_until_it_is_mended(single, connect, setting):
    (server,) = single.servers
    backend = await connect(server)
    server.configure(**{setting: "off"})
    try:
        with pytest.raises((Unavailable, OutcomeUnknown)):  # The second if a survey ends its session first.
            await put(backend, 1)
        await refuses(backend, f"{setting} is off")
        with pytest.raises(Misconfigured, match=f"{setting} is off.*durable"):
            await connect(server)
        careless = await connect(server, durable="false")
        assert await get(careless) is None
        await put(careless, 2)
    finally:
        server.configure(**{setting: "on"})
    await soon(put, backend, 3)


async def test_an_unlogged_table_is_refused(single, connect):
    backend = await connect(*single.servers)
    single.servers[0].sql(f'ALTER TABLE "{backend.settings.namespace}".log SET UNLOGGED')
    await refuses(backend, "the table log is unlogged")


@pytest.mark.parametrize(
    ("limited", "limit", "workers"), [("ROLE app", 4, 1), ("DATABASE postgres", 4, 3), ("ROLE app", 2, 4)]
)
async def test_workers_share_the_connections_that_there_are(single, connect, limited, limit, workers):
    (server,) = single.servers
    server.sql(f"ALTER {limited} CONNECTION LIMIT {limit}")
    stop_at = float("inf")

    async def work(backend):
        space, stamp = unique(), 0
        while not stamp or time.monotonic() < stop_at:
            await put(backend, stamp := stamp + 1, space)
            assert await get(backend, space) == stamp
            await asyncio.sleep(0.005)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                backend = await connect(server, timeout="30")
                for _ in range(12):
                    group.create_task(work(backend))
                await asyncio.sleep(0.1)
            stop_at = time.monotonic() + 0.7
    finally:
        server.sql(f"ALTER {limited} CONNECTION LIMIT -1")


async def test_a_limit_that_leaves_no_connection_is_named(single, connect):
    (server,) = single.servers
    server.sql("CREATE ROLE shut_out LOGIN CONNECTION LIMIT 0")
    with pytest.raises(Unavailable, match="raise CONNECTION LIMIT"):
        await connect(url=url_of(server).replace("app@", "shut_out@"), timeout="0.2")


@contextmanager
def pgbouncer(store, mode, size):
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        missing("PgBouncer", "On Debian: apt-get install pgbouncer")
    config, port = store.folder / "pgbouncer.ini", free_port()
    config.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={store.port} user=app\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = {mode}\ndefault_pool_size = {size}\n"
    )
    pooler = Process([program, config], store.folder / "pgbouncer.log", **store.servers[0].options).launch()
    pooler.port = port
    try:
        pooler.wait_until(lambda: is_listening(port))
        yield pooler
    finally:
        pooler.kill()


@pytest.mark.parametrize("size", [1, 20])
async def test_a_session_pooler_works(single, connect, size):
    with pgbouncer(single, "session", size) as pooler:
        backend = await connect(pooler)
        await asyncio.gather(*(put(backend, n, f"s{n}") for n in range(1, 30)))
        assert await asyncio.gather(*(get(backend, f"s{n}") for n in range(1, 30))) == list(range(1, 30))


@pytest.mark.parametrize("mode", ["transaction", "statement"])
async def test_any_other_pooler_is_refused_with_the_fix(single, connect, mode):
    with pgbouncer(single, mode, 20) as pooler:
        for _ in range(3):
            with pytest.raises(Misconfigured, match="pool_mode = session"):
                await connect(pooler)


@pytest.mark.parametrize(
    ("url", "names"),
    [
        ("postgresql://u:p%2C@a:1,[::1]:2,c/db?sslmode=require", ["a:1", "[::1]:2", "c"]),
        ("postgresql:///db?host=a,b&port=1,2&password=p", ["a:1", "b:2"]),
        ("postgresql://u@/db?host=a,b&port=7", ["a:7", "b:7"]),
        ("postgresql:///db?host=/run/postgresql", ["/run/postgresql"]),
        ("postgresql:///db", [""]),
    ],
)
def test_each_host_of_a_url_is_named_without_the_password(url, names):
    assert [host.name for host in hosts_of(url)] == names


async def test_hosts_may_be_listed_in_the_query(synchronous, connect):
    ports = f"{synchronous.standby.port},{synchronous.primary.port}"
    backend = await connect(url=f"postgresql:///postgres?user=app&host=127.0.0.1,127.0.0.1&port={ports}")
    await put(backend, 1)
    assert await get(backend) == 1
