"""The client behind proxies: those that the environment names, and those that answer in ADS's place."""

import os
import time
from email.utils import formatdate

import pytest

from ads.client import (
    AccessDenied,
    AdsError,
    Client,
    InvalidRequest,
    LimitExceeded,
    OutcomeUnknown,
    RateLimited,
    Unauthenticated,
    Unavailable,
)
from ads.client.nodes import proxy_for
from ads.client.replies import retry_after
from tests.client.helpers import Answer, HttpProxy, next_of, settled
from tests.support.wire import unique


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for variable in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def proxy(service):
    with HttpProxy(service.url) as proxy:
        yield proxy


async def test_what_a_proxy_did_not_pass_on_is_sent_again(new_client, proxy, name):
    client = new_client(proxy.url)
    proxy.script = [Answer(429, {"Retry-After": "0"}), Answer(408), Answer(429, {"Retry-After": "soon"})]
    assert await settled(client.entries(name).delete_range("k")) == 0 and len(proxy.seen) == 4
    proxy.script = [Answer(429), Answer(503)]
    async with await settled(client.entries(name).watch()):
        assert not proxy.script
    proxy.script = [Answer(429, {"Retry-After": formatdate(time.time() + 600, usegmt=True)})]
    with pytest.raises(RateLimited, match=r"proxy.*429"):
        await settled(client.entries(name).put("k", "v"))


@pytest.mark.parametrize("status", [500, 502, 503, 504, 524])
async def test_a_gateways_error_leaves_a_write_in_doubt(new_client, proxy, name, status):
    entries, lost = new_client(proxy.url).entries(name), Answer(status, after_forwarding=True)
    proxy.script = [lost, lost]
    assert await settled(entries.count("n")) == 1
    proxy.script = [lost]
    with pytest.raises(OutcomeUnknown, match=f"proxy.*{status}"):
        await settled(entries.delete_range("n"))
    proxy.script = [lost, Answer(403)]
    with pytest.raises(OutcomeUnknown, match="403"):
        await settled(entries.put("k", "v"))
    proxy.script = [lost]
    with pytest.raises(Unavailable, match=str(status)):
        await settled(new_client(proxy.url, retry_seconds=0).entries(name).get("k"))


async def test_a_reply_that_a_proxy_cuts_short_is_a_lost_one(new_client, proxy, name):
    start = b'<?xml version="1.0" encoding="UTF-8"?>\n<ADS-response data'
    proxy.script = [Answer(200, after_forwarding=True, body=start[:size]) for size in (0, 9, 99)]
    assert await settled(new_client(proxy.url).entries(name).count("n")) == 1


async def test_a_proxys_refusals_are_named(new_client, proxy, name):
    for status, kind in {401: Unauthenticated, 403: AccessDenied, 413: LimitExceeded, 404: AdsError}.items():
        proxy.script = [Answer(status)]
        with pytest.raises(kind, match="check the URL" if status == 404 else f"a proxy refused.*{status}"):
            await settled(new_client(proxy.url).entries(name).find("k"))
    assert len(proxy.seen) == 4


async def test_a_batch_is_cut_down_to_a_proxys_limit(new_client, proxy, name):
    entries, proxy.body_limit = new_client(proxy.url).entries(name), 100_000
    assert len(await settled(entries.put_many({str(n): "x" * 10_000 for n in range(90)}))) == 90
    with pytest.raises(LimitExceeded, match="413"):
        await settled(entries.put("k", "x" * 1_000_000))
    # A reset can overtake the refusal, but it is still certain that nothing was written.
    with pytest.raises((LimitExceeded, Unavailable)):
        await settled(new_client(proxy.url, retry_seconds=0.5).entries(name).put("k", "x" * 20_000_000))


async def test_http_proxy_carries_requests_and_watches(new_client, service, proxy, name, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//ann:p%40ss@"))
    entries = new_client().entries(name)
    async with await settled(entries.watch()) as events:
        await settled(entries.put("k", "v"))
        assert (await next_of(events)).changes[0].value == "v"
    assert [path.partition("?")[0] for _, path, _ in proxy.seen] == [
        f"{service.url}/v1/{it}" for it in ("watch", "request")
    ]
    assert {(headers["Host"], headers["Proxy-Authorization"]) for *_, headers in proxy.seen} == {
        (service.url[7:], "Basic YW5uOnBAc3M=")
    }
    proxy.script = [Answer(407)]
    with pytest.raises(Unauthenticated, match="407") as refusal:
        await settled(entries.get("k"))
    assert proxy.url in str(refusal.value) and "ann" not in str(refusal.value)
    await settled(new_client(use_proxy=False).entries(name).get("k"))
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    await settled(new_client().entries(name).get("k"))
    assert len(proxy.seen) == 3


@pytest.mark.parametrize("proxy_has_tls", [False, True])
async def test_https_proxy_makes_a_tunnel(new_client, tls_service, monkeypatch, proxy_has_tls):
    ads, name = tls_service, unique()
    with HttpProxy(ads.url, ads.certificate if proxy_has_tls else None) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//ann:p%40ss@"))
        client = new_client(ads.url, ca_file=ads.ca_file)
        proxy.script = [Answer(407), Answer(502), Answer(429)]
        with pytest.raises(Unauthenticated, match="407"):
            await settled(client.admin.create(name))
        assert (await settled(client.admin.create(name))).action == "created"
        assert await settled(client.entries(name).count("n")) == 1
        seen = [
            (method, path, headers["Proxy-Authorization"], headers["Authorization"])
            for method, path, headers in proxy.seen
        ]
        assert seen == [("CONNECT", ads.url[8:], "Basic YW5uOnBAc3M=", None)] * 4
        with pytest.raises(Unavailable, match="certificate"):
            await settled(new_client(ads.url).admin.dataspaces())


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_proxied"),
    [
        ("http://ads.example.com", "", True),
        ("https://ads.example.com", "", False),
        ("http://ads.example.com:8642", ".example.com", False),
        ("http://ads.example.com:8642", "ads.example.com:8642", False),
        ("http://ads.example.com", "ample.com", True),
        ("http://ads.example.com", "*", False),
        ("http://192.0.2.7:8642", "example.com, 192.0.2.0/24", False),
        ("http://[2001:db8::1]:8642", "2001:db8::1", False),
        ("http://localhost:8642", "", False),
        ("http://[::1]:8642", "", False),
    ],
)
def test_which_nodes_go_through_a_proxy(monkeypatch, url, no_proxy, is_proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.example.com:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert bool(proxy_for(url)) == is_proxied


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks5://ann:secret@proxy.example.com")
    with pytest.raises(InvalidRequest, match=r"^\$HTTP_PROXY must look like http://proxy.example.com:3128$"):
        Client("http://ads.example.com", "t")


def test_retry_after_in_all_its_spellings():
    assert [retry_after({"Retry-After": text}) for text in ("3", "0.5", "", "nan", "a, b")] == [3, 0.5, 0, 0, 0]
    assert 50 < retry_after({"Retry-After": formatdate(time.time() + 60, usegmt=True)}) <= 60
