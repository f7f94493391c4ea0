"""Hostile and clumsy input to every reader, on a service whose memory is capped."""

import gzip
import os
import random
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ads.model.backup_frames import FrameReader, FrameWriter
from ads.model.errors import StartError
from ads.server.settings import load_config
from plugdb import pack, unpack
from tests.support.events import listen
from tests.support.processes import WITH_KEY, Ads
from tests.support.wire import ROOT, Client, Space, document, entry, grant, grants, indexes, row, schema, tag

MEMORY_BYTES = 1000 * 2**20
ROUNDS = int(os.environ.get("ADS_TEST_FUZZ_ROUNDS", 250))
AWKWARD = [
    "",
    " ",
    "0",
    "-1",
    "1",
    "1.5",
    "9" * 18,
    "9" * 40,
    "9" * 5000,
    "1e400",
    "true",
    "null",
    "{}",
    '{"a":{"a":1}}',
    "é" * 600,
]
AWKWARD += [
    "a.b",
    "a/b",
    ".",
    "&#9;",
    "%s",
    "t",
    "a",
    "Ops.A",
    "document",
    "0.0000001",
    "3155760000",
    "2027-01-01T24:00:00Z",
]
LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
ATTRIBUTES = "".join(f' a{n}=""' for n in range(300_000))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    program = ["prlimit", f"--data={MEMORY_BYTES}"] * bool(shutil.which("prlimit")) + [sys.executable, "-m", "ads"]
    ads = Ads(tmp_path_factory.mktemp("ads"), program=program, env=WITH_KEY)
    try:
        ads.start().admin.create("K", max_bytes=10**6).ok()
        ads.admin.create("C", schema(t="a* n:integer* d:decimal at:datetime*"), data_type="column").ok()
        ads.admin.create("D", indexes("a", "a.a", rules={"maxProperties": 3}), data_type="document").ok()
        yield ads
        assert ads.stop() == 0 and "Traceback" not in ads.output(), ads.output()[-3000:]
    finally:
        ads.kill()


def mutated(chance, text):
    """Mostly still XML, so that it gets past the parser."""
    for _ in range(chance.choice([1, 1, 2, 3])):
        kind = chance.random()
        pattern = r'(?<==")[^"]*(?=")|(?<=>)[^<]+(?=<)' if kind < 0.7 else r'<([\w-]+)[^<>]*>[^<]*</\1>| [\w-]+="[^"]*"'
        if not (found := list(re.finditer(pattern, text))):
            break
        start, end = chance.choice(found).span()
        new = (
            chance.choice(AWKWARD) if kind < 0.7 else chance.choice(["", text[start:end] * 2, chance.choice(found)[0]])
        )
        text = text[:start] + (new.replace('"', "&quot;") if kind < 0.7 else new) + text[end:]
    data = text.encode()
    at = chance.randrange(len(data) + 1)
    return data if chance.random() < 0.9 else data[:at] + chance.randbytes(chance.randrange(3)) + data[at + 2 :]


def request(name, *operations, **values):
    return tag("ADS-request", *operations, dataspace=name, deadline_ms=60_000, **values)


def call(function, *content):
    return tag("ADS-admin", *content, function=function)


WHERE = tag(
    "where", tag("or", tag("ge", "1", field="a"), tag("not", tag("eq", "1", field="n"))), tag("lt", "5", field="n")
)
FIGURES = tag("group-by", field="a") + tag("avg", field="n") + tag("max", field="at")
SAMPLES = [
    request(
        "K", tag("put", entry("k", "v", ttl=5), entry("n", by=1, min=0)), tag("get", entry("k", version=1)), atomic=True
    ),
    request(
        "K",
        tag("add", entry("", "AP8=", encoding="base64", auto_key=True)),
        tag("delete", tag("entry-range", key="a", limit=2)),
    ),
    request("C", tag("put", row("r", {"a": "x", "n": "1", "d": "1.5", "at": "2027-01-01T00:00:00Z"}), table="t")),
    request(
        "C",
        tag("query", WHERE, FIGURES, table="t", limit=3),
        tag("query", tag("match", '{"n": 1}'), table="t", after="a"),
    ),
    request(
        "D",
        tag("put", document("d", {"a": 1, "n": 2})),
        tag("set", document("d", {"a": 2}, lease=1)),
        tag("query", WHERE, FIGURES),
    ),
    request("D", tag("take", tag("match", '{"a": 1}'), lease=1, max_attempts=2, key="d")),
    call(
        "create",
        tag(
            "dataspace",
            grants(grant("Ops.A", "R")),
            schema(t="a*"),
            tag("listeners", listen("Ops.A", table="t")),
            name="N",
            data_type="column",
            max_bytes=5,
            default_ttl=1,
        ),
    ),
    call(
        "create",
        tag(
            "dataspace",
            indexes("a", rules={"type": "object"}),
            name="M",
            data_type="document",
            max_requests_per_second=5,
        ),
    ),
    call("register-service", tag("service", category="Ops", name="A", priority=1, schema_crud="R")),
    call(
        "deploy",
        tag("service", category="Ops", name="B"),
        tag("dataspace", schema(t="a"), name="P", data_type="column", private=True),
    ),
    call("move", tag("dataspace", name="N", instance_id="main")),
]


def test_requests_and_admin_calls(server):
    chance, statuses = random.Random(8), set()
    for _ in range(3 * ROUNDS):
        sample = chance.choice(SAMPLES)
        body = mutated(chance, sample)
        reply = server.admin.post("admin" if "ADS-admin" in sample else "request", body)
        assert "UnknownFatalError" not in reply.errors, body
        statuses.add(reply.status)
    assert {200, 400, 404} <= statuses


def test_config_files(tmp_path):
    chance, file, refusals = random.Random(8), tmp_path / "config.xml", 0
    sample = (
        (ROOT / "config" / "dataconfig.xml")
        .read_text()
        .replace("<database-instance", '<setting name="queue-size" value="9"/><database-instance', 1)
    )
    for _ in range(ROUNDS):
        file.write_bytes(mutated(chance, sample))
        try:
            assert load_config(file).instances
        except StartError as error:
            refusals += "line" in str(error)
    assert refusals > ROUNDS // 4


def altered(chance, value):
    if isinstance(value, list | dict) and value and chance.random() < 0.85:
        place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = altered(chance, value[place])
        return value
    return chance.choice(
        [None, -1, 0, 2**63, 2**64 - 1, "", "x", "a/b", b"", b"e/\xff", b"r/", [], {}, [1, 2], {"a": 1}, 1.5, True]
    )


def test_backups_whose_checksums_are_right(server):
    admin, chance = server.admin, random.Random(8)
    Space(admin, "C", "t").do("put", row("r", {"a": "x", "n": "1"}, ttl=1000)).ok()
    Space(admin, "D").do("put", document("d", {"a": 1})).ok()
    Space(admin, "K").put("k", "v")
    originals, refusals = [FrameReader().feed(admin.backup(dataspace=name))[:-1] for name in "CDK"], 0
    for _ in range(ROUNDS):
        frames, writer = list(chance.choice(originals)), FrameWriter()
        kind, payload = frames[at := chance.randrange(len(frames))]
        lead = payload[: 4 * (kind in b"ICF")]
        frames[at] = kind, lead + pack(altered(chance, unpack(payload[len(lead) :])))
        data = b"".join(writer.frame(*frame) for frame in frames) + writer.end()
        reply = admin.restore(data, replace=1, **{"as": "Restored"})
        assert reply.error != "UnknownFatalError", frames[at]
        refusals += bool(reply.error)
        if not reply.error:
            owner = reply.root[0].get("owner")
            for operation in (tag("get", tag("entry-range", key="")), tag("query"), tag("query", table="t")):
                assert "UnknownFatalError" not in admin.request("Restored", operation, owner=owner).errors, frames[at]
    assert refusals > ROUNDS // 4


@pytest.mark.parametrize("route", ["request", "admin"])
@pytest.mark.parametrize(
    "body",
    [
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><ADS-request dataspace="&e11;">&e11;</ADS-request>',
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><!--{" " * 100_000}--><ADS-request dataspace="&e11;"/>',
        "<ADS-request>" + "<a>" * 600_000,
        "<ADS-request " + "".join(f'a{n}="" ' for n in range(150_000)) + "/>",
        '<ADS-request dataspace="K"><get>' + "<a/>" * 8_000_000,
        '<ADS-request dataspace="C"><put table="t"><row key="r">'
        + '<col cn="a"/>' * 2_500_000
        + "</row></put></ADS-request>",
        '<ADS-request dataspace="K"><get>' + '<entry z=""/>' * 99_000 + "</get></ADS-request>",
        "<" + "a" * 30_000_000,
        '<ADS-request dataspace="K"><get><entry-range key="">'
        + '<entry z=""/>' * 99_000
        + "</entry-range></get></ADS-request>",
        call("create", tag("dataspace", tag("schema", "<table/>" * 99_000), name="N")),
        request("C", tag("put", tag("row", '<col cn="a"/>' * 1000, key="r") * 2400, table="t")),
        f'<ADS-request dataspace="K"{ATTRIBUTES}><get{ATTRIBUTES}>' + entry("k") * 9000 + "</get></ADS-request>",
    ],
    ids=[
        "entities",
        "late entities",
        "depth",
        "attributes",
        "elements",
        "columns",
        "faults",
        "name",
        "faults in a range",
        "faults in a schema",
        "rows",
        "attributes before items",
    ],
)
def test_bodies_that_would_balloon(server, route, body):
    assert server.admin.post(route, body).error in ("InvalidRequest", "LimitExceeded")


def test_many_compressed_bombs_at_once(server):
    bomb = gzip.compress(bytes(2**25), 9) * 30
    with ThreadPoolExecutor(40) as pool:
        replies = pool.map(lambda _: server.admin.post("request", bomb, {"Content-Encoding": "gzip"}), range(40))
        assert {reply.error for reply in replies} == {"LimitExceeded"}


def test_a_flood_of_wrong_tokens_fills_neither_memory_nor_the_audit_record(server):
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(
            lambda n: Client(server.url, f"{n}" * 500).http("POST", "/v1/request", b"<")[0], range(2000)
        )
        assert set(statuses) == {401}
    assert (server.data_dir / "audit.log").read_text().count("Unauthenticated") < 1200
