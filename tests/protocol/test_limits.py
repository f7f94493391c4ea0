import base64
import gzip

import pytest

from tests.support.wire import columns_of, entry, row, tag

MIB = 2**20
FIRST = tag("put", entry("first", "v"))


def test_a_key_holds_1024_bytes(kv):
    longest = "é" * 512
    kv.put(longest, "v")
    for item in (entry(longest + "x"), tag("entry-range", key=longest + "x")):
        assert kv.request(FIRST, tag("get", item)).error == "LimitExceeded"
    assert kv.do("add", entry("x" * 999, "v", auto_key=True)).error == "LimitExceeded"
    assert kv.contents() == {longest: "v"}
    assert len(kv.do("add", entry("x" * 998, "v", auto_key=True)).ok().item.get("key")) == 1024


@pytest.mark.parametrize("unit", ["x", "'\"", "😀"])
def test_a_value_holds_4_mib(kv, unit):
    largest = unit * (4 * MIB // len(unit.encode()))
    assert kv.request(FIRST, tag("put", entry("k", largest + "x"))).error == "LimitExceeded"
    kv.do("put", entry("k", largest), atomic=True, idempotency_key="k").ok()
    assert kv.contents() == {"k": largest}


def test_bytes_are_measured_after_decoding(kv):
    largest, larger = (base64.b64encode(b"\xff" * size).decode() for size in (4 * MIB, 4 * MIB + 1))
    assert kv.do("put", entry("k", larger, encoding="base64")).error == "LimitExceeded"
    kv.put("k", largest, encoding="base64")
    assert kv.get("k").get("value") == largest


def test_a_row_holds_4_mib_however_it_grows(lines):
    half = "x" * (2 * MIB)
    assert lines.do("put", row("r", {"level": half, "note": half + "x"})).error == "LimitExceeded"
    lines.do("put", row("small"), row("r", {"level": half, "note": half})).ok()
    assert lines.do("set", row("small", {"ms": 1}), row("r", {"ms": 1})).error == "LimitExceeded"
    assert lines.contents() == {"small": {}, "r": {"level": half, "note": half}}


def test_the_largest_atomic_request_fits_and_no_larger(kv):
    def items(count=1000, key_bytes=262, value_bytes=4194):
        return [entry(f"{n:0{key_bytes}}", "v" * value_bytes) for n in range(count)]

    for larger in (items(1001, 9, 1), items(key_bytes=263), items(value_bytes=4195)):
        assert kv.do("put", *larger, atomic=True).error == "LimitExceeded"
    assert kv.contents() == {}
    kv.do("add", *items(), atomic=True, idempotency_key="k").ok()
    assert len(kv.contents()) == 1000


def test_an_atomic_request_counts_resulting_rows_and_the_stored_reply(lines):
    big = {"note": "x" * (3 * MIB)}
    lines.do("put", row("a", big), row("b", big)).ok()
    assert lines.do("set", row("a", {"ms": 1}), row("b", {"ms": 1}), atomic=True).error == "LimitExceeded"
    writes_and_reads = tag("put", row("c"), table="lines"), tag("get", row("a"), row("b"), table="lines")
    assert lines.request(*writes_and_reads, idempotency_key="k").error == "LimitExceeded"
    assert list(map(columns_of, lines.do("get", row("a"), row("b"), atomic=True).ok().items)) == [big, big]
    lines.do("set", row("a", {"ms": 1}), row("b", {"ms": 1})).ok()
    lines.do("delete", row("a"), row("b"), atomic=True).ok()


def test_a_reply_holds_64_mib(kv):
    quotes = "'\"" * (2 * MIB)  # 14 MiB once escaped.
    for n in range(5):
        kv.put(f"k{n}", quotes)
    assert kv.do("get", tag("entry-range", key="k")).errors == ["LimitExceeded"]
    page = kv.do("get", tag("entry-range", key="k", limit=100)).ok()
    assert (len(page.item), page.item.get("more")) == (4, "true") and len(page.body) <= 64 * MIB
    repeated = kv.request(tag("get", entry("k0") * 500), FIRST)
    assert repeated.errors == ["LimitExceeded"] * 496 + ["NotExecuted"] and len(repeated.body) <= 64 * MIB
    assert len(kv.do("get", tag("entry-key-range", key="")).ok().item) == 5


def test_a_request_and_a_reply_hold_100000_items(kv):
    items = [f'<entry key="{n:06}" value=""/>' for n in range(100_001)]
    assert kv.do("put", *items).error == "LimitExceeded"
    assert kv.contents() == {}
    assert len(kv.do("put", *items[:-1]).ok().items) == 100_000
    assert len(kv.contents()) == 100_000
    kv.do("put", items[-1]).ok()
    assert kv.do("delete", tag("entry-range", key="", all=True)).errors == ["LimitExceeded"]
    assert kv.do("get", tag("entry-key-range", key="")).errors == ["LimitExceeded"]
    assert kv.get("000000").get("version") == "1"


def test_a_body_holds_32_mib_after_decompression(kv):
    body = tag("ADS-request", FIRST, dataspace=kv.name).encode()
    larger = body.ljust(32 * MIB + 1)
    assert kv.client.post("request", larger).error == "LimitExceeded"
    assert kv.client.post("request", iter([larger])).error == "LimitExceeded"
    assert kv.client.post("request", gzip.compress(larger), {"Content-Encoding": "gzip"}).error == "LimitExceeded"
    assert kv.contents() == {}
    kv.client.post("request", larger[:-1]).ok()


@pytest.mark.parametrize("padding", [0, 100_000])
def test_elements_nest_64_deep(kv, padding):
    def nested(depth, name="x"):
        return tag(name, "<x>" * (depth - 2), "</x>" * (depth - 2)) + " " * padding

    for operation in (nested(65), nested(5000), nested(65, "get")):
        assert kv.request(FIRST, operation).error == "LimitExceeded"
    assert kv.request(nested(64)).errors == ["UnknownOperation"]
    assert kv.contents() == {}
