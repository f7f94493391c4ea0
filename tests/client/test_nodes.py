"""A client with several nodes. Most are only ways to one service, each of which can fail by itself."""

import signal
import socket
import threading
from urllib.parse import urlsplit

import pytest

from ads.client import (
    Client,
    InvalidRequest,
    OutcomeUnknown,
    Unavailable,
    async_transport,
    events,
    session,
    sync_transport,
)
from tests.client.helpers import Answer, HttpProxy, next_of, settled
from tests.support.processes import free_port
from tests.support.proxy import Proxy
from tests.support.wire import unique


@pytest.fixture
def dead():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def quick_checks(monkeypatch):
    for module in (session, sync_transport, async_transport):
        monkeypatch.setattr(module, "CHECK_SECONDS", 0.05)


@pytest.fixture
def hung(quick_checks, monkeypatch):
    """Like a stopped process, it lets the kernel accept connections and answers none."""
    monkeypatch.setattr(session, "HEALTH_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_urls_come_as_a_list_or_with_commas(monkeypatch):
    monkeypatch.setenv("ADS_URL", "http://a:1/, http://b:2,")
    assert Client(token="t").urls == Client(("http://a:1", "http://b:2"), "t").urls == ["http://a:1", "http://b:2"]
    for wrong in ([], "http://a:1,b:2"):
        with pytest.raises(InvalidRequest, match="URL"):
            Client(wrong, "t")


async def test_every_kind_of_call_passes_dead_and_wrong_nodes(new_client, service, dead, name, tmp_path):
    def client():
        return new_client([dead, service.url + "/wrong", service.url], retry_seconds=0)

    await settled(client().entries(name).put("k", "v"))
    with (tmp_path / "backup").open("w+b") as file:
        await settled(client().admin.backup(file, name))
        file.seek(0)
        copy = unique()
        await settled(new_client([dead, service.url]).admin.restore(file, name, new_name=copy))
    assert await settled(client().entries(copy).delete_range("k")) == 1
    with pytest.raises(Unavailable):
        await settled(new_client([dead, dead + "/other"], retry_seconds=0.1).entries(name).put("k", "v"))


async def test_a_hung_node_is_given_up_before_the_timeout_and_then_avoided(new_client, service, hung, name):
    def entries():
        return new_client([hung, service.url], timeout=3600).entries(name)

    first = entries()
    assert await settled(first.count("n")) == 1
    failed_at = (node := first._target.session.nodes[0]).failed_at
    assert await settled(first.count("n")) == 2 and node.failed_at == failed_at > 0
    async with await settled(entries().watch()) as changes:
        assert await settled(entries().delete_range("n")) == 1
        assert (await next_of(changes)).changes[0].operation == "delete"


async def test_a_node_that_is_only_waiting_is_not_given_up(new_client, client, service, quick_checks):
    name = client.admin.create(unique(), "document").name
    with HttpProxy(service.url) as spare:
        assert await settled(new_client([service.url, spare.url]).documents(name).lease(wait=0.4)) is None
    assert not spare.seen


async def test_a_write_in_doubt_goes_to_another_node_only_under_its_key(new_client, service, entries, name):
    with Proxy(urlsplit(service.url).port) as flaky:

        def losing_a_reply(*, after_health_check, **options):
            flaky.cut_at = flaky.replies + 1 + after_health_check
            return new_client([f"http://127.0.0.1:{flaky.port}", service.url], **options).entries(name)

        assert await settled(losing_a_reply(after_health_check=False).count("n")) == 1
        with pytest.raises(OutcomeUnknown):
            await settled(losing_a_reply(after_health_check=True, retry_seconds=0).count("n"))
        assert entries.get("n").value == "2"
        with pytest.raises(OutcomeUnknown):
            await settled(losing_a_reply(after_health_check=True).delete_range("n"))


async def test_no_write_is_repeated_once_its_key_may_be_forgotten(new_client, service, entries, name, monkeypatch):
    monkeypatch.setattr(session, "KEY_SECONDS", 0)
    with HttpProxy(service.url) as proxy, pytest.raises(OutcomeUnknown):
        proxy.script = [Answer(504, after_forwarding=True)]
        await settled(new_client([proxy.url, service.url]).entries(name).count("n"))
    assert entries.get("n").value == "1"


async def test_a_watch_leaves_a_silent_node_and_misses_nothing(new_client, service, entries, name, monkeypatch):
    monkeypatch.setattr(events, "FAILOVER_QUIET_SECONDS", 1)
    with HttpProxy(service.url) as first, HttpProxy(service.url) as second:
        async with await settled(new_client([first.url, second.url]).entries(name).watch()) as changes:
            entries.put("k", "1")
            assert (await next_of(changes)).changes[0].value == "1"
            second.script = Writing(entries)
            assert (await next_of(changes)).changes[0].value == "2"
        assert len(first.seen) == 1 and "after=" in second.seen[0][1]


class Writing:
    """An empty script that writes just before the proxy passes a request on."""

    def __init__(self, entries):
        self._entries = entries

    def __bool__(self):
        self._entries.put("k", "2")
        return False


async def test_a_tls_node_that_freezes_during_a_wait_is_given_up(
    new_client, client, service, tls_service, quick_checks
):
    name, trusting = unique(), {"ca_file": tls_service.ca_file}
    await settled(new_client(tls_service.url, **trusting).admin.create(name, "document"))
    client.documents(client.admin.create(name, "document").name).put("j", {})
    threading.Timer(0.3, tls_service.signal, [signal.SIGSTOP]).start()
    try:
        taken = await settled(new_client([tls_service.url, service.url], **trusting).documents(name).lease(wait=3600))
    finally:
        tls_service.signal(signal.SIGCONT)
    assert taken.key == "j"


@pytest.mark.stores("redis")
def test_real_nodes_that_freeze_and_die_in_turn(store, new_ads, quick_checks):
    config = store.instance()
    first, second = (new_ads(config=config).start() for _ in range(2))
    with Client([first.url, second.url], first.token, timeout=3600) as client:
        entries = client.entries(client.admin.create(unique()).name)
        assert entries.count("n") == 1
        first.signal(signal.SIGSTOP)
        assert entries.count("n") == 2
        with entries.watch() as changes:
            assert entries.count("n") == 3
            # It wakes to find the request that was repeated elsewhere.
            first.signal(signal.SIGCONT)
            second.kill()
            assert entries.count("n") == 4
            assert [next(changes).changes[0].value for _ in range(2)] == ["3", "4"]
