"""Events on two nodes, while they die."""

import http.client
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.events import changes_in, listen, parse
from tests.support.processes import eventually
from tests.support.wire import entry, grant, grants, tag


@pytest.fixture
def nodes(store, new_ads):
    """The first one leads."""
    config = store.instance()
    return [new_ads(config=config).start() for _ in range(2)]


def test_every_acknowledged_write_is_delivered_at_least_once_and_first_in_commit_order(nodes, new_receiver):
    admin, chance, done = nodes[0].admin, random.Random(4), threading.Event()
    receivers = [new_receiver(admin) for _ in range(2)]
    receivers[0].answer = lambda: chance.choice([200, 200, 500])
    services = [receiver.service for receiver in receivers]
    space = admin.new_space(grants(*(grant(each, "R") for each in services)), tag("listeners", listen(*services)))
    acknowledged = []

    def write(writer):
        for n in itertools.takewhile(lambda _: not done.wait(0.02), itertools.count()):
            with suppress(OSError, http.client.HTTPException):
                here = space.by(nodes[writer % 2].admin)
                assert here.request(tag("put", entry("never", 1)), tag("set", entry("absent", 1)), atomic=True).errors
                if not here.do("put", entry("count", by=1), entry(f"k{writer}/{n}", 1), atomic=True).errors:
                    acknowledged.append(f"put k{writer}/{n}=1@1")

    def await_deliveries():
        enough = len(receivers[1].posts) + 10
        eventually(lambda: len(receivers[1].posts) > enough, 60)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(4)]
        try:
            await_deliveries()
            nodes[0].kill()
            await_deliveries()
            nodes[0].start()
            nodes[1].kill()
            await_deliveries()
        finally:
            done.set()
    for writer in writers:
        writer.result()
    space = space.by(nodes[0].admin)
    space.put("last", 1)
    stored = space.contents()
    for receiver in receivers:
        heard = set(receiver.hears("put last"))
        assert heard >= set(acknowledged) and {change.split()[1].split("=")[0] for change in heard} == set(stored)
        first_arrivals = dict.fromkeys(changes_in(*(parse(post.body) for post in receiver.posts)))
        counts = [change for change in first_arrivals if change.startswith("put count")]
        assert counts == [f"put count={n}@{n}" for n in range(1, int(stored["count"]) + 1)]


def test_a_watch_resumes_on_any_node_with_nothing_missed_or_repeated(nodes, new_receiver, watch):
    receiver = new_receiver(nodes[0].admin)
    space = nodes[0].admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)))
    watcher = watch(space.by(nodes[1].admin))
    cursors, expected = [watcher.cursor], [f"put n={n}@{n}" for n in range(1, 25)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: space.by(nodes[n % 2].admin).do("put", entry("n", by=1)).ok(), range(24)))
    for change in expected:
        assert watcher.take(1) == [change]
        cursors.append(watcher.cursor)
    assert receiver.hears("put n=24") == expected  # Only one of the nodes delivers.
    for n, cursor in enumerate(cursors[:-1]):
        resumed = watch(space.by(nodes[n % 2].admin), **{"after" if n % 3 else "last_id": cursor})
        assert resumed.cursor == cursor and resumed.take(min(3, 24 - n)) == expected[n : n + 3]
