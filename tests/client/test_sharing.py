"""One client in several processes, threads and event loops, and calls that are broken off."""

import asyncio
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ads.client import AlreadyExists, AsyncClient, Client, DoesNotExist, NewerVersion, Unavailable
from tests.client.helpers import settled
from tests.support.processes import eventually
from tests.support.wire import unique

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
VALUES = {f"k{n}": f"value {n}" for n in range(4)}
FORKING = multiprocessing.get_context("fork")


def in_children(work, count=1):
    children = [FORKING.Process(target=work, args=(n,), daemon=True) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0] * count


@pytest.fixture
def jobs(client):
    return client.documents(client.admin.create(unique(), "document").name)


def test_forked_children_get_their_own_replies_and_keys(entries):
    entries.put_many(VALUES)

    def work(n):
        for _ in range(50):
            assert entries.get(f"k{n}").value == f"value {n}"
        with pytest.raises(AlreadyExists):
            entries.add(f"k{n}", "other")
        entries.count("count")

    in_children(work, 4)
    assert entries.count("count") == 5


def test_a_fork_while_other_threads_are_calling(client, entries):
    entries.put_many(VALUES)
    stop = threading.Event()

    def read(key):
        while not stop.is_set():
            assert entries.get(key).value == VALUES[key]

    def work(_):
        assert entries.get("k3").value == "value 3"
        client.close()

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read, key) for key in ("k0", "k1", "k2")]
        try:
            in_children(work, 10)
        finally:
            stop.set()
    assert [reader.result() for reader in readers] == [None] * 3


def test_a_child_neither_reads_nor_ends_its_parents_watch(entries):
    with entries.watch() as events, ThreadPoolExecutor(1) as pool:
        stream = events._connection.get().open
        waiting = pool.submit(next, events)
        eventually(lambda: events._fetchers)
        with pytest.raises(RuntimeError, match="another thread"):
            next(events)

        def work(_):
            entries.put("k", "1")
            assert next(events).changes[0].value == "1"
            events.close()

        in_children(work)
        entries.put("k", "2")
        assert [event.changes[0].value for event in (waiting.result(60), next(events))] == ["1", "2"]
        assert events._connection.get().open is stream


def test_a_child_holds_none_of_its_parents_connections_open(entries):
    with entries.watch() as events:
        descriptor = events._connection.get().open[1]._response.fileno()
        in_children(lambda _: sys.exit(not os.path.samestat(os.fstat(descriptor), os.stat(os.devnull))))  # noqa: PTH116


def test_a_child_that_leaves_a_jobs_block_does_not_end_the_job(jobs):
    jobs.put("j", {})
    with (taking := jobs.take()) as job:
        in_children(lambda n: taking.__exit__([None, SystemExit][n]), 2)
        assert jobs.get("j").version == job.version
    assert jobs.find("j") is None


ASYNC_FORK = """
import asyncio, gc, os, sys, uvloop
from ads.client import AsyncClient

url, token, name, kind = sys.argv[1:]
client = AsyncClient(url, token, retry_seconds=0, timeout=20)
entries = client.entries(name)

async def read(n):
    for _ in range(50):
        assert (await entries.get(f"k{n}")).value == f"value {n}"

async def child(n):
    async with client:
        await read(n)

loop = {"asyncio": asyncio, "uvloop": uvloop}[kind].new_event_loop()
loop.run_until_complete(read(0))
events = loop.run_until_complete(entries.watch())
for n in (1, 2):
    if not os.fork():
        asyncio.run(child(n))
        del client, entries, events
        gc.collect()
        os._exit(0)
loop.run_until_complete(read(0))
assert os.wait()[1] == os.wait()[1] == 0
loop.run_until_complete(entries.put("after", "1"))
assert loop.run_until_complete(asyncio.wait_for(anext(events), 20)).changes[0].key == "after"
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_an_async_client_across_a_fork(service, entries, name, loop):
    entries.put_many(VALUES)
    command = [sys.executable, "-c", ASYNC_FORK, service.url, service.token, name, loop]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_an_async_client_serves_one_loop_after_another_and_several_at_once(service, entries, name):
    entries.put_many(VALUES)
    client = AsyncClient(service.url, service.token)
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda key: asyncio.run(client.entries(name).get(key)).value, VALUES)
    assert list(found) == list(VALUES.values())
    asyncio.run(client.close())


def test_clients_handles_and_errors_can_be_pickled(client, service, entries, jobs):
    entries.put_many(VALUES)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert [item.value for item in pool.map(entries.get, VALUES)] == list(VALUES.values())
        with pytest.raises(DoesNotExist):
            pool.apply(entries.get, ["absent"])
        with pytest.raises(NewerVersion, match=r"^'k0': [^']* version, 1$") as newer:
            pool.apply(entries.delete, ["k0"], {"version": 9})
    assert (newer.value.key, newer.value.version) == ("k0", 1)
    jobs.put("j", {"a": 1})
    as_text = client.documents(jobs._target.selector["dataspace"], as_text=True)
    assert pickle.loads(pickle.dumps(as_text)).get("j").value == '{"a":1}'
    assert pickle.loads(pickle.dumps(AsyncClient(service.url, "t"))).urls == [service.url]


def test_a_client_that_is_collected_closes_its_connections_quietly(service, name):
    client = Client(service.url, service.token)
    client.entries(name).find("k")
    (connection,) = client._session.transport._idle.get()[service.url]
    connection.sock.close()  # The collector may come to the socket first.
    del client
    assert connection.sock is None


async def test_a_reply_that_comes_too_late_is_never_taken_for_the_next(new_client, service, entries, name):
    entries.put_many(VALUES)
    handle = new_client(timeout=1, retry_seconds=0).entries(name)
    service.signal(signal.SIGSTOP)
    try:
        with pytest.raises(Unavailable):
            await settled(handle.get("k0"))
    finally:
        service.signal(signal.SIGCONT)
    handle._target.session.timeout = 60
    assert (await settled(handle.get("k1"))).value == "value 1"


class Interrupt(BaseException):
    """As KeyboardInterrupt, which pytest would take for the user's."""


INTERRUPTS = """
import random, signal, sys
from ads.client import Client

entries, chance = Client(*sys.argv[1:3]).entries(sys.argv[3]), random.Random(1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(150):
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 3e-3))
        for _ in range(50):
            entries.get("large")
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
    assert entries.get("k1").value == "value 1"
"""


def test_an_interrupted_calls_reply_is_never_taken_for_the_next(service, entries, name):
    entries.put_many(VALUES | {"large": "x" * 200_000})
    command = [sys.executable, "-c", INTERRUPTS, service.url, service.token, name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_an_interrupted_watch_goes_on_where_it_was(entries):
    def interrupt(*_):
        raise Interrupt

    before = signal.signal(signal.SIGUSR1, interrupt)
    with entries.watch() as events:
        with pytest.raises(Interrupt):
            threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
            next(events)
        signal.signal(signal.SIGUSR1, before)
        entries.put("k", "1")
        assert next(events).changes[0].value == "1"


@pytest.mark.parametrize("nodes", [1, 2])
async def test_a_cancelled_calls_reply_is_never_taken_for_the_next(service, entries, name, nodes):
    entries.put_many(VALUES | {"large": "x" * 200_000})
    chance, seen = random.Random(1), []
    async with AsyncClient([service.url, service.url + "/spare"][:nodes], service.token) as client:
        handle = client.entries(name)
        async with await handle.watch("n") as events:
            for n in range(60):
                with suppress(TimeoutError):
                    await asyncio.wait_for(handle.get("large"), chance.uniform(0, 0.003))
                assert await handle.count("n") == n + 1
                with suppress(TimeoutError):
                    seen.append(await asyncio.wait_for(anext(events), chance.uniform(0, 0.001)))
            seen += [await anext(events) for _ in range(60 - len(seen))]
    assert [int(event.changes[0].value) for event in seen] == list(range(1, 61))
