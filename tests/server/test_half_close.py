"""A client that has only stopped sending is served, and one that has left is not."""

import http.client
import io
import re
import select
import socket
import time
from contextlib import closing

import pytest

from ads.client import backups
from ads.operations.executor import RECHECK_SECONDS
from ads.server.acceptor import CHECK_SECONDS
from tests.support.processes import Ads, eventually
from tests.support.sockets import data_request, http_request, until_closed, until_seen
from tests.support.wire import document, entry, grant, grants, tag

OFFER_OF_HTTP_2 = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A service may have only one wait here, so a refusal of the next shows that the first is still held."""
    ads = Ads(tmp_path_factory.mktemp("ads"), config=tag("setting", name="service-waits", value=1))
    try:
        yield ads.start()
        assert ads.stop() == 0 and "Traceback" not in ads.output()
    finally:
        ads.kill()


@pytest.fixture
def jobs(admin):
    service = admin.register()
    return admin.new_space(grants(grant(service.service, "CRUD")), data_type="document").by(service)


@pytest.fixture
def half_close(server, send):
    def half_close(data):
        (connection := send(server, data)).shutdown(socket.SHUT_WR)
        return connection

    return half_close


def body_of(connection):
    """Reads a reply that must be whole, a success and the last on its connection."""
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        assert response.status == 200
        body = response.read()
    assert until_closed(connection) == b""
    return body


def is_waiting(jobs):
    return jobs.do("take", tag("match", '{"never": 1}')).error == "LimitExceeded"


def begin_wait(send, server, jobs, data):
    """Sends the request again if a look at the wait happened to take its place."""

    def begun():
        connection = send(server, data)
        eventually(lambda: is_waiting(jobs) or select.select([connection], [], [], 0)[0])
        return is_waiting(jobs) and connection

    return eventually(begun)


def watch_request(space):
    return http_request(space.client, f"/v1/watch?dataspace={space.name}")


@pytest.mark.parametrize("size", [1, 3 * 2**20])
def test_a_put_and_a_get_are_served(kv, half_close, size):
    assert b'version="1"' in body_of(half_close(data_request(kv, tag("put", entry("k", "x" * size)))))
    assert b'"%s"' % (b"x" * size) in body_of(half_close(data_request(kv, tag("get", entry("k")))))


def test_a_large_range_is_served(kv, half_close):
    kv.fill(8000, "x" * 1000)
    assert body_of(half_close(data_request(kv, tag("get", tag("entry-range", key=""))))).count(b"<entry ") == 8000


def test_a_query_of_many_pages_is_served(jobs, half_close):
    jobs.do("put", *(document(f"d{n}", {"n": n % 1000}) for n in range(6000))).ok()
    assert body_of(half_close(data_request(jobs, tag("query", tag("match", '{"n": 7}'))))).count(b"<document ") == 6


def test_an_admin_call_a_backup_and_a_restore_are_served(admin, half_close):
    create = tag("ADS-admin", tag("dataspace", name="Half", data_type="key-value"), function="create")
    assert b"Half" in body_of(half_close(http_request(admin, "/v1/admin", create)))
    admin.request("Half", tag("put", entry("k", "x" * 2**21))).ok()
    for version in ("1.1", "1.0"):
        backup = body_of(half_close(http_request(admin, "/v1/backup?dataspace=Half", version=version)))
        assert backups.check(io.BytesIO(backup)).dataspaces[0].size > 2**21
    head = f"POST /v1/restore?replace=true HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {admin.token}\r\n"
    assert b"Half" in body_of(half_close(f"{head}Content-Length: {len(backup)}\r\n\r\n".encode() + backup))


@pytest.mark.parametrize("operation", ["take", "query"])
def test_a_waiting_request_gets_a_later_document(jobs, half_close, operation):
    connection = half_close(data_request(jobs, tag(operation, wait=30)))
    assert connection.recv(1, socket.MSG_PEEK) == b"H"
    time.sleep(2 * RECHECK_SECONDS)
    jobs.do("put", document("job", {})).ok()
    assert b'key="job"' in body_of(connection)


def test_the_probe_of_a_watch_is_a_comment_in_a_valid_chunk(server, jobs, send):
    connection = send(server, watch_request(jobs))
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        assert b"event: ready\n" in list(iter(response.readline, b"\n"))
        connection.shutdown(socket.SHUT_WR)
        assert response.read(3) == b":\n\n"
        jobs.do("put", document("job", {})).ok()
        assert response.readline() == b"event: change\n"


def test_a_watch_keeps_getting_events(jobs, half_close):
    until_seen(connection := half_close(watch_request(jobs)), b"event: ready")
    for key in ("first", "second"):
        time.sleep(CHECK_SECONDS)
        jobs.do("put", document(key, {})).ok()
        until_seen(connection, b'key="%s"' % key.encode())


@pytest.mark.parametrize("headers", [(), OFFER_OF_HTTP_2])
@pytest.mark.parametrize("size", [1, 300_000])
def test_pipelined_requests_are_all_served(kv, half_close, headers, size):
    count = data_request(kv, tag("put", entry("n", by=1), entry("padding", "x" * size)), headers=headers)
    replies = until_closed(half_close(count * 40 + http_request(kv.client, f"/v1/backup?dataspace={kv.name}")))
    assert re.findall(rb'value="(\d+)"', replies) == [b"%d" % n for n in range(1, 41)]
    assert replies.count(b"HTTP/1.1 200 OK\r\n") == 41 and replies.endswith(b"\r\n0\r\n\r\n")


@pytest.mark.parametrize("behind", [0, 1, 100])
@pytest.mark.parametrize("operation", ["take", "query"])
def test_a_client_that_left_frees_its_wait(server, jobs, send, operation, behind):
    data = data_request(jobs, tag(operation, wait=60)) + http_request(jobs.client, "/healthz") * behind
    begin_wait(send, server, jobs, data).close()
    eventually(lambda: not is_waiting(jobs), 10)


@pytest.mark.parametrize("behind", [0, 100])
@pytest.mark.parametrize("half_closes_first", [False, True])
def test_a_client_that_left_is_given_no_job(server, jobs, send, half_closes_first, behind):
    data = data_request(jobs, tag("take", wait=60)) + http_request(jobs.client, "/healthz") * behind
    connection = begin_wait(send, server, jobs, data)
    if half_closes_first:
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1, socket.MSG_PEEK)
    connection.close()
    jobs.do("put", document("job", {})).ok()
    eventually(lambda: not is_waiting(jobs), 10)
    assert jobs.do("take").ok().item.get("attempts") == "1"


def test_a_client_that_half_closed_and_left_later_frees_its_wait(server, jobs, send):
    connection = begin_wait(send, server, jobs, data_request(jobs, tag("take", wait=60)))
    connection.shutdown(socket.SHUT_WR)
    until_seen(connection, b"H")
    connection.close()
    eventually(lambda: not is_waiting(jobs), 10)


def test_a_client_that_left_frees_its_watch(server, jobs, send):
    until_seen(connection := send(server, watch_request(jobs)), b"\n\n\r\n")
    assert is_waiting(jobs)
    connection.close()
    eventually(lambda: not is_waiting(jobs), 10)
