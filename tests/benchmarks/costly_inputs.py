"""What one caller can send to make the service work hard.

Each input is a generator. It prepares, yields, does its worst, and yields a few words on how the service answered.
"""

import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from standardwebhooks import Webhook

from ads.client import Client
from tests.runtime.test_costly import EXPRESSION, expression, on_a
from tests.support.events import Receiver, Watcher, changes_in, listen
from tests.support.processes import eventually
from tests.support.wire import Space, document, entry, grant, grants, indexes, service_tag, tag

VALUE = "x" * 100_000


def cpu_share(ads, seconds=10):
    def ticks():
        return sum(map(int, Path(f"/proc/{ads.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    before = ticks()
    time.sleep(seconds)
    return f"{(ticks() - before) / seconds:.0f}% of a core"


def usable(ads, *content, rights="CRUD", **values):
    """A new dataspace, as a service with rights on it sees it."""
    service = ads.admin.register()
    return ads.admin.new_space(grants(grant(service.service, rights)), *content, **values).by(service)


def send(space, *operations, headers=None):
    """Whether it succeeded. The reply is not parsed, which would take a core from the service."""
    body = tag("ADS-request", *operations, dataspace=space.name).encode()
    status, answer, _ = space.client.http("POST", "/v1/request", body, headers)
    return (status, answer["ADS-Failures"]) == (200, "0")


def nothing(ads):
    yield
    yield cpu_share(ads, 5)


def refused_by_schema(ads, rules, value):
    space = usable(ads, indexes(rules=rules), data_type="document")
    yield
    began = time.monotonic()
    (error,) = space.do("put", document("k", value)).errors
    yield f"{error} in {time.monotonic() - began:.2f} s"


def nested_document(ads):
    return refused_by_schema(ads, EXPRESSION, expression(11, "x"))


def flat_document(ads):
    choices = [{"items": {"type": kind}} for kind in ("null", "string", "boolean", "object")]
    return refused_by_schema(ads, on_a({"anyOf": choices}), {"a": [1] * 330_000})


def backtracking_pattern(ads):
    return refused_by_schema(ads, on_a({"items": {"pattern": "^(a+)+(?!a)$"}}), {"a": ["a" * 40 + "!"] * 1000})


def dense_document(ads):
    space = usable(ads, indexes("kind"), data_type="document")
    match, text = tag("match", '{"kind": 1}'), '{"kind":1,"a":[' + "[]," * 1_300_000 + "[]]}"
    yield
    results = [send(space, each) for each in (tag("put", document("k", text)), tag("query", match), tag("take", match))]
    yield f"{sum(results)} of 3 succeed"


def keyed_reads(ads):
    space, other = usable(ads, rights="R"), usable(ads)
    space.by(ads.admin).put("k", VALUE)
    yield
    for n in range(1500):
        assert send(space, tag("get", entry("k")), headers={"Idempotency-Key": str(n)})
    yield f"another's write {'succeeds' if send(other, tag('put', entry('k', VALUE))) else 'FAILS'}"


def log_flood(ads):
    spaces, other = [usable(ads, max_bytes=2_000_000) for _ in range(8)], usable(ads)
    put = tag("put", *(entry(f"k{n}", VALUE) for n in range(5)))
    yield
    with ThreadPoolExecutor(8) as pool:
        floods = [pool.submit(lambda space: [send(space, put) for _ in range(100)], space) for space in spaces]
        results = Counter()
        while not all(flood.done() for flood in floods):
            results[send(other, tag("put", entry("k", "v")))] += 1
            time.sleep(0.02)
    assert all(any(flood.result()) for flood in floods)
    yield f"{results[False]} of {results.total()} writes of another refused"


def full_store(ads):
    space = usable(ads)
    yield
    count = 0
    while send(space, tag("put", entry(f"k{count}", VALUE))):
        count += 1
    assert send(space, tag("delete", *(entry(f"k{n}") for n in range(count))))
    began = time.monotonic()
    eventually(lambda: send(space, tag("put", entry("k", VALUE))))
    yield f"writes work {time.monotonic() - began:.1f} s after the delete"


def many_dataspaces(ads):
    with Client(ads.url, ads.token) as client, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: client.admin.create(f"D{n}"), range(6600)))
    time.sleep(2)
    yield
    lags = []
    for n in range(0, 6600, 1320):
        with closing(Watcher(ads.admin, f"D{n}")) as watcher:
            Space(ads.admin, f"D{n}").put("k", "v", ttl=0.5)
            due = time.monotonic() + 0.5
            assert watcher.take(2)[1].startswith("expire")
            lags.append(time.monotonic() - due)
    yield f"expiry at most {max(lags):.1f} s late; {cpu_share(ads, 5)}"


def private_dataspaces(ads):
    service = ads.admin.register(dataspace_crud="CRUD")
    yield

    def create(n):
        body = tag("ADS-admin", tag("dataspace", name=f"P{n}", data_type="key-value", private=True), function="create")
        return service.http("POST", "/v1/admin", body)[0]

    with ThreadPoolExecutor(8) as pool:
        statuses = Counter(pool.map(create, range(1200)))
    yield f"{statuses[200]:,} made, {statuses[413]} refused"


def connect(stack, ads):
    place = urlsplit(ads.url)
    return stack.enter_context(socket.create_connection((place.hostname, place.port), 600))


def waiting(ads, operation):
    space = usable(ads, data_type="document")
    others = tag("put", *(document(f"k{n}", {"kind": "other", "text": "x" * 100}) for n in range(500)))
    assert send(space, others)
    yield
    with ExitStack() as stack:
        for n in range(1000):
            body = tag("ADS-request", tag(operation, tag("match", f'{{"kind": {n}}}'), wait=600), dataspace=space.name)
            head = f"POST /v1/request HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {space.client.token}\r\n"
            (last := connect(stack, ads)).sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        for _ in range(5):
            time.sleep(1)
            assert send(space, others)
        assert send(space, tag("put", document("wanted", {"kind": 999})))
        began = time.monotonic()
        assert b'key="wanted"' in last.recv(10_000)
        yield f"the one that matches is answered in {time.monotonic() - began:.1f} s"


def dead_endpoints(ads):
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        endpoint, names = f"http://127.0.0.1:{unlistened.getsockname()[1]}/", [f"Dead.S{n}" for n in range(1000)]
        for name in names:
            body = tag("ADS-admin", service_tag(name, endpoint=endpoint), function="register-service")
            assert ads.admin.http("POST", "/v1/admin", body)[0] == 200
        space = ads.admin.new_space(grants(*(grant(name, "R") for name in names)), tag("listeners", listen(*names)))
        yield
        space.fill(100)
        time.sleep(5)
        yield cpu_share(ads)


def idle_connections(ads):
    space = usable(ads)
    yield
    with ExitStack() as stack:
        for _ in range(1100):
            connect(stack, ads)
        served = sum(send(space, tag("put", entry("k", n))) for n in range(100))
    yield f"{served} of 100 new requests served; {'logged' if 'open files' in ads.output() else 'NOT LOGGED'}"


def small_receiver(ads):
    with closing(Receiver(ads.admin)) as receiver:
        receiver.most_bytes = 100_000
        space = ads.admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)))
        yield
        ads.admin.admin("rotate-secret", service_tag(receiver.service)).ok()
        space.fill(10_000, "x" * 160)
        eventually(
            lambda: receiver.posts and b"k0009999" in receiver.posts[-1].body and receiver.posts[-1].status < 300
        )
        for post in receiver.posts:
            Webhook(receiver.secret).verify(post.body, post.headers, json_parse=False)
        yield f"{len(changes_in(*receiver.events)):,} of 10,000 items delivered, all valid under the old secret"


def admin_calls(ads):
    service = ads.admin.register(dataspace_crud="CRUD", schema_crud="CRUD")
    listeners = (listen(service.service, listener_id=f"L{n}", key=f"k{n}") for n in range(1000))
    service.create("P", tag("listeners", *listeners), private=True).ok()
    Space(service, "P").fill(20_000, "x" * 100)
    body = tag("ADS-admin", tag("dataspace", name="P"), function="get-listeners")
    yield
    with ThreadPoolExecutor(16) as pool:
        statuses = Counter(pool.map(lambda _: service.http("POST", "/v1/admin", body)[0], range(16)))
    yield f"{statuses[200]} of 16 answered"
