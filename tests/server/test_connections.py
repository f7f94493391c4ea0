"""HTTP as real clients and proxies speak it."""

import http.client
import re
import socket
import time

import pytest

from ads.client import Client
from tests.support.processes import Ads
from tests.support.sockets import until_closed
from tests.support.wire import entry, tag


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    ads = Ads(tmp_path_factory.mktemp("ads"), config=tag("setting", name="request-read-seconds", value=1))
    try:
        yield ads.start()
        assert ads.stop() == 0 and "Traceback" not in ads.output()
    finally:
        ads.kill()


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30)


def post(server, space, operation, *headers, version="1.1"):
    body = tag("ADS-request", operation, dataspace=space.name)
    lines = [f"POST /v1/request HTTP/{version}", "Host: x", f"authorization:  bearer {server.token} ", *headers]
    if "Transfer-Encoding: chunked" in headers:
        body = "".join(f"{len(part):x};note\r\n{part}\r\n" for part in (body[:9], body[9:])) + "0\r\nA: b\r\n\r\n"
    else:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", body]).encode()


@pytest.mark.parametrize("piece", [1, 37, 10**6])
def test_pipelined_requests_of_every_kind_are_answered_in_order_however_they_are_cut(server, kv, piece):
    kinds = [(), ("Transfer-Encoding: chunked",), ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")] * 2
    count = tag("put", entry("n", by=1))
    data = b"".join(post(server, kv, count, *headers) for headers in [*kinds, ("Connection: close",)])
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(data), piece):
            connection.sendall(data[at : at + piece])
        assert re.findall(rb'value="(\d)"', until_closed(connection)) == [b"%d" % n for n in range(1, 8)]


def test_http_1_0_gets_a_close_and_no_chunks(server, kv):
    for data in (
        post(server, kv, "", version="1.0"),
        f"GET /v1/backup?dataspace={kv.name} HTTP/1.0\r\nAuthorization: Bearer {server.token}\r\n\r\n".encode(),
    ):
        with connect(server) as connection:
            connection.sendall(data)
            head, _, body = until_closed(connection).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and body.startswith((b"<?xml", b"ADS backup 1\n"))


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\nA: " + b"b" * 2**21, 431),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\nNever: ends", 408),
    ],
)
def test_what_is_no_request_is_refused_with_the_cause(server, data, status):
    with connect(server) as connection:
        connection.sendall(data)
        answer = until_closed(connection)
    assert answer.startswith(b"HTTP/1.1 %d" % status) and b"error-code=" in answer


def test_headers_that_trickle_in_get_no_more_time(server):
    with connect(server) as connection:
        connection.settimeout(0.1)
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n")
        for _ in range(200):
            try:
                assert connection.recv(1000).startswith(b"HTTP/1.1 408")
                return
            except TimeoutError:
                connection.sendall(b"A: b\r\n")
    pytest.fail("the connection is still open")


def test_a_broken_chunk_runs_nothing(server, kv):
    data = post(server, kv, tag("put", entry("k", "v")), "Transfer-Encoding: chunked")
    with connect(server) as connection:
        connection.sendall(data.replace(b"0\r\nA: b", b"zz\r\n"))
        assert until_closed(connection).startswith(b"HTTP/1.1 400")
    assert kv.contents() == {}


def test_a_refusal_reaches_a_client_that_is_still_sending(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", "/v1/request", bytes(20 * 2**20), {"Authorization": "Bearer wrong"})
    assert connection.getresponse().status == 401
    connection.close()


def test_a_client_that_does_not_read_is_not_served_ahead(server, kv):
    kv.put("large", "x" * 2**21)
    with connect(server) as connection:
        connection.sendall(post(server, kv, tag("get", entry("large")) + tag("put", entry("n", by=1))) * 100)
        time.sleep(0.5)
        assert int(kv.get("n").get("value")) < 20


def test_a_client_that_has_stopped_sending_gets_every_reply(server, kv):
    with connect(server) as connection:
        connection.sendall(post(server, kv, tag("put", entry("n", by=1))) * 40)
        connection.shutdown(socket.SHUT_WR)
        assert re.findall(rb'value="(\d+)"', until_closed(connection)) == [b"%d" % n for n in range(1, 41)]


def test_bytes_after_the_last_request_do_not_cut_its_reply(server, kv):
    kv.put("large", "x" * 2**21)
    with connect(server) as connection:
        connection.sendall(post(server, kv, tag("get", entry("large")), "Connection: close"))
        time.sleep(0.3)
        connection.sendall(b"\r\n")
        time.sleep(0.1)
        assert until_closed(connection).endswith(b"</ADS-response>\n")


def test_an_empty_line_between_requests_begins_no_request(server):
    with connect(server) as connection:
        connection.sendall(b"\r\n")
        time.sleep(2.5)
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        assert until_closed(connection).startswith(b"HTTP/1.1 200")


def test_no_job_goes_to_a_client_that_pipelined_and_left(server):
    with Client(server.url, server.token) as client:
        space = client.admin.create("Jobs", "document")
        with connect(server) as connection:
            connection.sendall(post(server, space, tag("take", wait=10)) + b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
            time.sleep(0.2)
        time.sleep(0.2)
        client.documents("Jobs").put("job", {})
        assert client.documents("Jobs").lease().attempts == 1
