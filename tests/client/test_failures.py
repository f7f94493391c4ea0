"""The client when replies are lost and services go away."""

import json
import threading
from urllib.parse import urlsplit

import pytest

from ads.client import (
    AccessDenied,
    AsyncClient,
    Client,
    InvalidRequest,
    Listener,
    OutcomeUnknown,
    RateLimited,
    Unauthenticated,
    Unavailable,
    UnknownFatalError,
    parse_webhook,
)
from tests.operations.test_damage import INSTANCES, damage
from tests.support.commands import CommandLine
from tests.support.processes import WITH_KEY, eventually, free_port
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(service):
    with Proxy(urlsplit(service.url).port) as proxy:
        proxy.url = f"http://127.0.0.1:{proxy.port}"
        yield proxy


async def test_a_write_whose_reply_is_lost_happens_once(service, proxy, name):
    with Client(proxy.url, service.token) as client:
        proxy.cut_at = 1
        assert client.entries(name).count("n") == 1
    async with AsyncClient(proxy.url, service.token) as client:
        proxy.cut_at = 3
        assert await client.entries(name).count("n") == 2
    assert proxy.replies == 4


def test_what_cannot_be_repeated_safely_is_not(service, proxy, client, name):
    with Client(proxy.url, service.token) as cut_off:
        for call in (lambda: cut_off.admin.issue_token("metrics"), lambda: cut_off.entries(name).delete_range("k")):
            proxy.cut_at = proxy.replies + 1
            with pytest.raises(OutcomeUnknown):
                call()
    assert len(client.admin.services("metrics")[0].token_ids) == 1


def test_a_lost_reply_is_never_reported_as_nothing_written(service, name):
    proxy = Proxy(urlsplit(service.url).port).__enter__()
    with Client(f"http://127.0.0.1:{proxy.port}", service.token, retry_seconds=0.2) as client:
        client.entries(name).put("k", "1")
        proxy.cut_at = 2
        proxy.__exit__()
        with pytest.raises(OutcomeUnknown):
            client.entries(name).put("k", "2")
        with pytest.raises(Unavailable, match="refused"):
            client.entries(name).put("k", "3")


def test_a_watch_and_a_write_carry_on_across_a_restart(new_ads):
    ads = new_ads("--port", free_port()).start()
    with Client(ads.url, ads.token) as admin:
        token = admin.admin.register("A.B").token
        entries = admin.entries(admin.admin.create("D", rights={"A.B": "R"}).name)
        with Client(ads.url, token) as reader, reader.entries("D").watch() as events:
            entries.put("k", "1")
            assert next(events).changes[0].value == "1"
            ads.kill()
            ads.launch()
            entries.put("k", b"2")
            (change,) = next(events).changes
            assert (change.operation, change.value, change.version, change.service) == ("put", b"2", 2, "admin")
            admin.admin.authorize("D", {"A.B": "C"})
            with pytest.raises(AccessDenied):
                next(events)


def test_another_thread_ends_a_watch_by_closing_it(entries):
    events = entries.watch()
    threading.Timer(0.1, events.close).start()
    assert list(events) == []


def test_a_webhook_is_checked_before_it_is_parsed(service, client, entries, name, new_receiver):
    receiver = new_receiver(service.admin)
    client.admin.authorize(name, {receiver.service: "R"})
    client.admin.add_listener(name, Listener("L", [receiver.service], ["put"]))
    entries.put("k", "v")
    (post,) = eventually(lambda: receiver.posts)
    event = parse_webhook(post.body, post.headers, receiver.secret)
    assert (event.dataspace, event.listener_id, event.gap, event.changes[0].value) == (name, "L", False, "v")
    for body, headers in ((post.body.replace(b'"v"', b'"w"'), post.headers), (post.body, {})):
        with pytest.raises(Unauthenticated):
            parse_webhook(body, headers, receiver.secret)


def test_either_secret_checks_a_webhook_while_they_overlap(service, client, entries, name, new_receiver):
    receiver = new_receiver(service.admin)
    client.admin.authorize(name, {receiver.service: "R"})
    client.admin.add_listener(name, Listener("L", [receiver.service], ["put"]))
    new_secret = client.admin.rotate_secret(receiver.service).signing_secret
    entries.put("k", "v")
    post = eventually(lambda: receiver.posts)[0]
    for secret in (receiver.secret, new_secret):
        assert parse_webhook(post.body, post.headers, secret).changes[0].key == "k"


def test_a_range_goes_on_after_a_damaged_item(new_ads):
    ads = new_ads(config=INSTANCES, env=WITH_KEY).start()
    with Client(ads.url, ads.token) as client:
        entries = client.entries(client.admin.create("D", encrypted=True).name)
        entries.put_many(dict.fromkeys("abc", "v"))
        damage(ads, b"e/b")
        items = entries.range()
        assert next(items).key == "a"
        with pytest.raises(UnknownFatalError, match=r"^'b'"):
            next(items)
        assert [item.key for item in items] == ["c"]
    listed = CommandLine(ads).run("list", "D", "--json")
    assert [item["key"] for item in json.loads(listed.stdout)] == ["a", "c"]
    assert listed.returncode == 1 and b"'b'" in listed.stderr


def test_a_write_past_the_bound_on_stored_replies_says_so_and_writes_nothing(new_ads):
    ads = new_ads(config='<setting name="stored-reply-bytes" value="1000"/>').start()
    with Client(ads.url, ads.token, retry_seconds=0.1) as client:
        entries, done = client.entries(client.admin.create("D").name), 0
        with pytest.raises(RateLimited, match="stored-reply-bytes"):
            while done < 100:
                done = entries.count("n")
        assert entries.get("n").value == str(done)


async def test_tls_is_verified(tls_service):
    ads, trusted = tls_service, tls_service.ca_file
    with Client(ads.url, ads.token, ca_file=trusted) as client, Client(ads.url, ads.token) as doubter:
        assert client.admin.dataspaces() == []
        with pytest.raises(Unavailable, match="certificate"):
            doubter.admin.create("D")
    async with AsyncClient(ads.url, ads.token, ca_file=trusted) as client, AsyncClient(ads.url, ads.token) as doubter:
        assert await client.admin.dataspaces() == []
        with pytest.raises(Unavailable, match="certificate"):
            await doubter.admin.create("D")


def test_a_url_and_token_as_people_paste_them(service):
    with Client(f" {service.url.upper()}/\n", f"{service.token}\r\n") as client:
        assert client.admin.backends()[0].available
    for url in ("localhost:8642", "http://127.0.0.1:port", "http://user:secret@127.0.0.1"):
        with pytest.raises(InvalidRequest, match="must look like"):
            Client(url, "t")
