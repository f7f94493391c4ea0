"""More connections than the process may open files."""

import resource
import socket
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.support.processes import eventually
from tests.support.wire import tag


def limited(soft, hard):
    return ["sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "-", sys.executable, "-m", "ads"]


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda ads: stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(ads.url).port), 30))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another process's limits")
def test_the_soft_limit_is_raised(new_ads):
    ads = new_ads(program=limited(256, 1000)).start()
    assert resource.prlimit(ads.process.pid, resource.RLIMIT_NOFILE) == (1000, 1000)


def test_idle_connections_make_room_and_the_log_says_so(new_ads, connect):
    ads = new_ads(program=limited(256, 256)).start()
    idle = [connect(ads) for _ in range(400)]
    space = ads.admin.new_space()
    for n in range(20):
        space.put("k", n)
    assert idle[0].recv(1000).startswith(b"HTTP/1.1 503")
    idle[-1].sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
    assert idle[-1].recv(1000).startswith(b"HTTP/1.1 200")
    assert "limit of open files" in ads.output() and "Traceback" not in ads.output()


def test_when_all_connections_are_busy_the_next_is_refused_and_none_is_cut(new_ads, connect):
    ads = new_ads(program=limited(256, 256)).start()
    body = tag("ADS-request", dataspace=ads.admin.new_space().name).encode()
    head = f"POST /v1/request HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ads.token}\r\nExpect: 100-continue\r\n"
    answers = {}
    for _ in range(300):
        (connection := connect(ads)).sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        answers[connection] = connection.recv(1000)
    busy = [each for each, answer in answers.items() if answer.startswith(b"HTTP/1.1 100")]
    refusals = [answer for each, answer in answers.items() if each not in busy]
    assert 100 <= len(busy) <= 128 and all(b"Retry-After" in each and b"no room" in each for each in refusals)
    for connection in busy:
        connection.sendall(body)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
    eventually(lambda: ads.admin.http("GET", "/healthz")[0] == 200)
