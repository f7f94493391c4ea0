"""The replies and watches of a worker stay within `reply-memory-bytes`, and give all of it back."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import plugdb
from ads.model.limits import MIB
from ads.runtime import resources
from ads.server import connection
from tests.support.processes import eventually
from tests.support.sockets import data_request, http_request, until_closed, until_seen
from tests.support.wire import entry, grant, tag

LIMIT = 8 * MIB
ITEMS, VALUE = 15, "x" * 100_000
RANGE = tag("get", tag("entry-range", key=""))
BY_KEY = tag("get", *(entry(f"k{n:07}") for n in range(ITEMS)))


@pytest.fixture
def ads(serve, monkeypatch):
    """Records the most that was ever reserved, and checks at the end that nothing is reserved any more."""
    ads, resize = serve(reply_bytes=2 * MIB, reply_memory_bytes=LIMIT), resources.Reservation.resize
    ads.peak = 0

    def recording(reservation, size):
        resize(reservation, size)
        ads.peak = max(ads.peak, ads.memory.total)

    monkeypatch.setattr(resources.Reservation, "resize", recording)
    monkeypatch.setattr(connection, "IN_THE_WAY_SECONDS", 60)
    return ads


@pytest.fixture
def large(ads):
    (space := ads.admin.new_space()).fill(ITEMS, VALUE)
    return space


def all_is_given_back(ads):
    memory = ads.memory
    return eventually(lambda: not (memory.total or memory.waiting or memory.reservations or +memory.held), 10)


def stall(ads, send, space):
    until_seen(stalled := send(ads, data_request(space, RANGE)), b"HTTP/1.1 200")
    return stalled


def stalled_watches(ads, send, space, count):
    watches = [send(ads, http_request(space.client, f"/v1/watch?dataspace={space.name}")) for _ in range(count)]
    for each in watches:
        until_seen(each, b"event: ready")
    return watches


@pytest.mark.parametrize(("operation", "atomic"), [(RANGE, None), (BY_KEY, None), (BY_KEY, True)])
def test_concurrent_readers_get_the_whole_reply_or_a_retryable_refusal(ads, large, operation, atomic):
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: large.request(operation, atomic=atomic), range(12)))
    for reply in replies:
        if reply.error:
            assert (reply.error, reply.headers["Retry-After"]) == ("Unavailable", "1")
            assert "reply-memory-bytes; it is safe to retry" in reply.root.text
        else:
            assert reply.ok().all("value") == [VALUE] * ITEMS
    assert not all(reply.error for reply in replies)
    assert 0 < ads.peak <= LIMIT and all_is_given_back(ads)


def waiting_reader(ads, send, space):
    """Returns a reader whose reply waits for memory, and the stalled reader that holds that memory."""
    stalled, waiting = stall(ads, send, space), send(ads, data_request(space, RANGE))
    eventually(lambda: ads.memory.waiting, 10)
    return waiting, stalled


def test_a_stalled_reader_holds_up_only_the_large_replies_of_its_own_service(ads, large, send):
    service = ads.admin.register()
    ads.admin.authorize(large.name, grant(service.service, "R")).ok()
    waiting, stalled = waiting_reader(ads, send, large)
    assert ads.admin.new_space().put("k", "v").get("version") == large.get("k0000000").get("version") == "1"
    assert len(large.by(service).contents()) == ITEMS and ads.memory.waiting
    for each in (stalled, waiting):
        until_seen(each, b"</ADS-response>")
    assert ads.peak <= LIMIT and all_is_given_back(ads)


def test_a_reply_that_waits_for_memory_goes_on_once_a_stalled_reader_is_dropped(ads, large, send, monkeypatch):
    waiting, _ = waiting_reader(ads, send, large)
    monkeypatch.setattr(connection, "IN_THE_WAY_SECONDS", 0.2)
    assert until_seen(waiting, b"</ADS-response>").count(b"<entry ") == ITEMS
    assert all_is_given_back(ads)


def test_a_reply_that_waits_too_long_for_memory_is_refused(ads, large, send, monkeypatch):
    monkeypatch.setattr(resources, "MEMORY_WAIT_SECONDS", 0.1)
    stalled = stall(ads, send, large)
    reply = large.request(RANGE)
    assert (reply.error, reply.headers["Retry-After"]) == ("Unavailable", "1")
    assert "reply-memory-bytes" in reply.root.text
    stalled.close()
    assert all_is_given_back(ads)


def test_stalled_watches_stay_within_the_limit_and_miss_nothing(ads, send):
    space = ads.admin.new_space()
    watches = stalled_watches(ads, send, space, 12)
    for n in range(3):
        space.put(f"k{n}", "x" * MIB)
    eventually(lambda: ads.memory.waiting >= 8)
    assert space.put("small", "v").get("version") == space.get("small").get("version") == "1"
    with ThreadPoolExecutor(len(watches)) as pool:
        for events in pool.map(lambda each: until_seen(each, b'key="small"'), watches):
            assert events.count(b"event: change") == 4
    assert 0 < ads.peak <= LIMIT and all_is_given_back(ads)


@pytest.mark.parametrize("ending", ["leaves", "half-closes and leaves", "is dropped"])
@pytest.mark.parametrize("kind", ["reply", "watch"])
def test_memory_is_given_back_when_a_client_does_not_read_to_the_end(ads, large, send, monkeypatch, kind, ending):
    if kind == "reply":
        clients = [stall(ads, send, large)]
    else:
        clients = stalled_watches(ads, send, large, 8)
        large.put("k", "x" * MIB)
        eventually(lambda: ads.memory.waiting)
    assert ads.memory.total
    if ending == "is dropped":
        monkeypatch.setattr(connection, "STALLED_SECONDS", 0.1)
        monkeypatch.setattr(connection, "IN_THE_WAY_SECONDS", 0.1)
    else:
        for each in clients:
            if ending != "leaves":
                each.shutdown(socket.SHUT_WR)
            each.close()
    assert all_is_given_back(ads)


def test_memory_is_given_back_when_a_reply_passes_its_limit(ads, large):
    assert large.request(RANGE, RANGE).errors == ["LimitExceeded"]
    assert ads.peak and all_is_given_back(ads)


@pytest.mark.parametrize("error", [plugdb.Unavailable("gone"), ZeroDivisionError()])
def test_memory_is_given_back_when_a_read_fails_halfway(ads, large, monkeypatch, error):
    async def fail(*_):
        raise error

    monkeypatch.setattr("ads.query.moments.Observation.confirm", fail)
    assert large.request(RANGE).error and ads.peak and all_is_given_back(ads)


@pytest.mark.parametrize("error", [resources._no_memory(), ZeroDivisionError()])
def test_memory_is_given_back_when_a_watch_fails_with_an_event_in_hand(ads, large, send, monkeypatch, error):
    def fail(*_):
        raise error

    (watch,) = stalled_watches(ads, send, large, 1)
    monkeypatch.setattr("ads.automation.watch._event", fail)
    large.put("k", "x" * MIB)
    until_closed(watch)
    assert ads.peak and all_is_given_back(ads)
