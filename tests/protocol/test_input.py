"""How a body is read does not depend on the backend, so these run on the default alone."""

import gzip
import random
import socket
from urllib.parse import urlsplit

import pytest
import xmlschema
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from ads.model.errors import Refusal
from ads.model.limits import Limits
from ads.protocol.large_requests import LargeRequest
from ads.protocol.requests import read_request
from tests.support.processes import Ads
from tests.support.wire import Client, entry, row, tag


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = '<setting name="request-read-seconds" value="2"/>'
    ads = Ads(tmp_path_factory.mktemp("ads"), config=config).start()
    yield ads
    ads.kill()
    assert "Traceback" not in ads.output()


SAMPLE = """<ADS-request dataspace="{}">
  <put>
    <entry key="café" value="crème"/>
    <entry key="text">two
lines</entry>
  </put>
  <get>
    <entry key="café">
    </entry>
  </get>
</ADS-request>{}
"""


def declared(encoding):
    return lambda text: f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'.encode(encoding)


XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="request.xsd"'
SPELLINGS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 declared": declared("UTF-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "latin-1": declared("ISO-8859-1"),
    "windows": declared("windows-1252"),
    "comments": lambda text: ("<!-- a -->" + text.replace("two", "t<!-- b -->w<?pi c?>o")).encode(),
    "cdata": lambda text: text.replace("two", "<![CDATA[two]]>").encode(),
    "schema location": lambda text: text.replace("dataspace=", f"{XSI} dataspace=").encode(),
}


@pytest.mark.parametrize("padding", [0, 70_000])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_result(kv, spelling, zipped, padding):
    body = SPELLINGS[spelling](SAMPLE.format(kv.name, " " * padding))
    headers = {"Content-Type": "text/plain; charset=koi8-r"} | ({"Content-Encoding": "gzip"} if zipped else {})
    reply = kv.client.post("request", gzip.compress(body) if zipped else body, headers).ok()
    assert reply.all("value") == [None, None, "crème"]
    assert kv.contents() == {"café": "crème", "text": "two\nlines"}


@pytest.mark.parametrize("padding", [0, 70_000])
@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ('<put><entry key="k" value="v"></put>', "mismatch"),
        ('<put><entry key="k" value="a & b"/></put>', "malformed"),
        ('<put><entry key="k" value="&nbsp;"/></put>', "nbsp"),
        ('<put><entry key="k" value="&#0;"/></put>', "malformed"),
        ('<put><entry key="k" value="v" verison="1"/></put>', "verison"),
        ('<put><entyr key="k" value="v"/></put>', "entyr"),
        ('<put tabel="t"/>', "tabel"),
        ('<put><entry value="v"/></put>', "key"),
        ('<put><entry key="" value="v"/></put>', "at least one character"),
        ('<add><entry key="" value="v"/></add>', "empty"),
        ('<put><entry key="k"/></put>', "needs a value"),
        ('<put><entry key="k" value="v">w</entry></put>', "not both"),
        ('<put><entry key="k" value="v" version=""/></put>', "positive integer"),
        ('<put><entry key="k" value="v" version="0"/></put>', "positive integer"),
        ('<put><entry key="k" value="v" version="1.0"/></put>', "positive integer"),
        ('<add><entry key="k" value="v" version="1"/></add>', "version"),
        ('<put><entry key="k" value="v" auto-key="true"/></put>', "auto-key"),
        ('<put><entry key="k" value="v" ttl="0"/></put>', "seconds"),
        ('<put><entry key="k" value="v" ttl="99999999999999999999"/></put>', "seconds"),
        ('<put><entry key="k" value="a*b=" encoding="base64"/></put>', "base64"),
        ('<put><entry key="k" value="1" by="1"/></put>', "instead of a value"),
        ('<put><entry key="k" value="1" min="1"/></put>', "go with by"),
        ('<put><entry key="k" by="1" min="2" max="1"/></put>', "above"),
        ('<add><entry key="k" by="1"/></add>', "by"),
        ('<put><entry-range key=""/></put>', "entry-range"),
        ("<get><entry-range/></get>", "key"),
        ('<get><entry-range key="" limit="0"/></get>', "positive integer"),
        ('<delete><entry key="k">v</entry></delete>', "no text"),
        ('<put table="t"><row key="k"><col cn="a"/><col cn="a"/></row></put>', "twice"),
        ('<put table="t"><row key="k"><col cn="a" remove="true"/></row></put>', "goes with set"),
        ('<get table="a b"/>', "letters"),
        ('<get table="a\u00d7b"/>', "U+00D7"),
        ('<get xmlns="urn:other"/>', "urn:other"),
        ("<ADS-response/>", "cannot stand"),
    ],
)
def test_a_bad_request_names_line_and_cause_and_writes_nothing(kv, operation, cause, padding):
    reply = kv.request("\n", tag("put", entry("first", "v")), " " * padding, "\n", operation)
    assert reply.error == "InvalidRequest"
    assert reply.root.text.startswith("line 3: ") and cause in reply.root.text
    assert kv.contents() == {}


@pytest.mark.parametrize("route", ["request", "admin"])
@pytest.mark.parametrize("body", [b"", b" ", b"{}", b"\xff\x00", b"<a/>", b'<?xml version="1.0" encoding="nope"?><a/>'])
def test_what_is_no_request_at_all(admin, route, body):
    reply = admin.post(route, body)
    assert reply.error == "InvalidRequest" and reply.root.text.startswith("line 1: ")


LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


@pytest.mark.parametrize("padding", [0, 70_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(("subset", "name"), [("", "x"), (f"[{LAUGHS}]", "&e10;"), ('SYSTEM "absent.dtd"', "x")])
def test_a_doctype_is_refused(admin, subset, name, encoding, padding):
    body = f'<!-- -->\n<!DOCTYPE ADS-request {subset}>\n<ADS-request dataspace="{name}"/>' + " " * padding
    reply = admin.post("request", body.encode(encoding))
    assert (reply.error, reply.root.text) == ("InvalidRequest", "line 2: a DOCTYPE is not allowed")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("padding", [0, 300_000])
@pytest.mark.parametrize("name", ["utf-16", "UTF-16LE", "utf-32", "unicode"])
def test_utf_8_that_is_declared_as_a_wide_encoding_is_refused_with_the_cause(kv, name, padding):
    body = f'<?xml version="1.0" encoding="{name}"?>' + tag("ADS-request", " " * padding, dataspace=kv.name)
    reply = kv.client.post("request", body)
    assert reply.error == "InvalidRequest" and f"encoding {name}, but the bytes are not in it" in reply.root.text


def test_damaged_gzip_is_refused(kv):
    whole = gzip.compress(tag("ADS-request", tag("put", entry("k", "v")), dataspace=kv.name).encode())
    for body, encoding in ((whole[:-4], "gzip"), (b"plain", "gzip"), (whole, "br")):
        reply = kv.client.post("request", body, {"Content-Encoding": encoding})
        assert reply.error == "InvalidRequest" and "gzip" in reply.root.text
    assert kv.contents() == {}


def test_a_refusal_echoes_the_conversation_and_stays_short(kv):
    reply = kv.do("put", entry("k", "v", encoding="x" * 100_000), conversation_id="c1")
    assert reply.root.get("conversation-id") == "c1" and len(reply.body) < 1000


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_request_never_breaks_the_service(server, data):
    server.admin.create("Fuzz").ok()
    body = bytearray(SAMPLE.format("Fuzz", "").encode())
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(body) - 1))
        body[at : at + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=3))
    assert server.admin.post("request", bytes(body)).status in (200, 400, 404)


def raw_request(server, *headers):
    address = urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=30)
    lines = ["POST /v1/request HTTP/1.1", "Host: ads", f"Authorization: Bearer {server.token}", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode())
    return connection


def test_a_client_that_expects_100_continue_gets_it(server, kv):
    body = tag("ADS-request", dataspace=kv.name).encode()
    with raw_request(server, f"Content-Length: {len(body)}", "Expect: 100-continue") as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(("length", "cause"), [(10, b"did not arrive"), (2**40, b"at most")])
def test_a_body_that_never_comes_is_refused(server, length, cause):
    with raw_request(server, f"Content-Length: {length}") as connection:
        answer = connection.recv(5000)
    assert answer.startswith(b"HTTP/1.1 413") and cause in answer


def test_a_broken_header_does_not_put_a_token_in_the_log(server):
    with raw_request(server, "Authorization Bearer hush\x00") as connection:
        assert b" 400 " in connection.recv(1000)
    assert "hush" not in server.output()


@pytest.mark.parametrize("route", ["request", "admin"])
@pytest.mark.parametrize("token", [None, "wrong", "é"])
def test_a_stranger_is_unauthenticated(server, route, token):
    reply = Client(server.url, token).post(route, "<broken")
    assert reply.error == "Unauthenticated" and reply.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("name", ["request", "response", "admin", "event", "config"])
def test_each_schema_is_served_whole_and_needs_no_token(server, name):
    status, _, body = Client(server.url, None).http("GET", f"/xsd/{name}.xsd")
    assert status == 200
    assert etree.XMLSchema(etree.fromstring(body)) is not None
    assert f"ADS-{name}" in xmlschema.XMLSchema(body.decode()).elements


def test_the_other_routes(server):
    stranger = Client(server.url, None)
    paths = ["/healthz", "/readyz", "/v1/request", "/nothing", "/xsd/../pyproject.toml"]
    assert [stranger.http("GET", path)[0] for path in paths] == [200, 200, 405, 404, 404]


@pytest.mark.parametrize("seed", range(5))
def test_a_request_is_read_the_same_in_pieces(seed, monkeypatch):
    chance = random.Random(seed)
    items = [entry("k"), entry("é", version=2), tag("entry-range", entry("a"), entry("b"), key="")]
    operations = [
        lambda: tag("get", *chance.choices(items, k=chance.randrange(30))),
        lambda: tag("put", *chance.choices([entry("k", "v"), entry("n", by=1), row("r", {"a": "1", "b": "2"})], k=9)),
        lambda: tag("query", tag("match", "{}"), tag("count"), tag("count")),
        lambda: tag("other", tag("a"), tag("b")),
    ]
    body = (
        tag("ADS-request", *(chance.choice(operations)() for _ in range(30)), dataspace="D")
        .replace("><", ">\n<")
        .encode()
    )
    expected = read_request(body, Limits(), None, {})
    monkeypatch.setattr("ads.protocol.trees.PIECE_BYTES", 41 + 50 * seed)
    reading = LargeRequest(body, Limits(), None, {})
    assert len(list(reading.steps())) > 10 and reading.request == expected


def test_the_first_of_very_many_faults_is_named_with_its_line(admin):
    tables = "".join(f'<table name="t{n}"/>\n' for n in range(12_000)) + "<table/>\n" * 12_000
    assert admin.create("Wide", tag("schema", tables), data_type="column").root.text.startswith("line 12001: ")


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_reading_of_plain_items_agrees_with_the_general_one(seed, monkeypatch):
    chance = random.Random(seed)
    odd = {
        "put": ['<entry value="v" key="k"/>', '<entry key="k">text</entry>', '<entry key="k" value="v">both</entry>'],
        "get": ['<row key="k"><col cn="a"/></row>', '<entry-range key="k"/>', '<entry key="k" version="2"/>'],
        "add": ['<entry key="" value="v"/>', '<entry key="" auto-key="1"/>', '<entry key="k" ttl="1">v</entry>'],
    }

    def any_body():
        name, kind = chance.choice(list(odd)), chance.choice(["entry", "entry", "row", "document"])
        plain = entry("k", "v") if name != "get" else tag(kind, key="k")
        others = [*odd[name], row("r"), entry("é" * 600, None if name == "get" else "v"), plain.replace('"k"', '"é"')]
        items = chance.choices([plain, *others], [20, 1, 1, 1, 1, 1, 1], k=chance.randrange(4))
        return tag("ADS-request", tag(name, *items), dataspace="D").encode()

    def reading(body):
        try:
            return read_request(body, Limits(), None, {})
        except Refusal as refusal:
            return refusal.failure

    bodies = [any_body() for _ in range(500)]
    quick = list(map(reading, bodies))
    monkeypatch.setattr("ads.protocol.requests.plain_items", lambda *_: None)
    assert quick == list(map(reading, bodies))
