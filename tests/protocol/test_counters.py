"""Counters on columns and on documents' fields. test_entries.py has those on entries."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.wire import columns_of, document, indexes, row, tag, unique


def col(name, by=None, **values):
    return tag("col", cn=name, by=by, **values)


def counting(*columns, key="r", **values):
    return tag("row", *columns, key=key, **values)


@pytest.fixture
def docs(admin):
    rules = {"properties": {"capped": {"maximum": 5}}}
    return admin.new_space(indexes("stock.free", rules=rules), data_type="document")


def text_of(docs, key="d"):
    return docs.do("get", document(key)).ok().item.text


def test_several_counters_and_a_plain_column_in_one_row(lines):
    assert lines.do("set", counting(col("ms", 1))).errors == ["DoesNotExist"]
    lines.do("put", row("r", {"ms": "+007", "note": "kept"}, ttl=1000)).ok()
    for operation, totals in (("set", {"ms": "4", "cost": "0.10"}), ("put", {"ms": "1", "cost": "0.20"})):
        change = counting(col("ms", -3, min=0), col("level", value=operation), col("cost", ".10"))
        done = lines.do(operation, change).ok().item
        assert (done.get("success"), columns_of(done)) == ("true", totals)
        assert lines.contents() == {"r": totals | {"level": operation, "note": "kept"}}
    assert lines.get("r").get("expires")
    assert columns_of(lines.do("put", counting(col("ms", "-0"), key="new")).ok().item) == {"ms": "0"}


def test_sums_are_exact_up_to_the_last_digit(lines):
    lines.do("put", row("r", {"cost": "1" + "0" * 500})).ok()
    total = columns_of(lines.do("set", counting(col("cost", "0." + "0" * 400 + "1"))).ok().item)["cost"]
    assert total == "1" + "0" * 500 + "." + "0" * 400 + "1"
    assert "1000 digits" in lines.do("set", counting(col("cost", "0." + "0" * 600 + "1"))).item.text


@pytest.mark.parametrize(
    ("counter", "cause"),
    [
        (col("ms", -6, min=0), "below min"),
        (col("ms", 1, max="5.5"), "above max"),
        (col("ms", "0.5"), "is an integer"),
        (col("note", 1), "note is string"),
        (col("absent", 1), "no column absent"),
    ],
)
def test_a_failed_counter_changes_nothing_in_its_row(lines, counter, cause):
    lines.do("put", row("r", {"ms": "5", "note": "1"})).ok()
    before = lines.everything()
    failed = lines.do("put", counting(col("cost", 1), col("level", value="x"), counter)).item
    assert failed.get("error") == "SchemaViolation" and cause in failed.text
    assert lines.everything() == before


@pytest.mark.parametrize(
    ("operation", "item", "cause"),
    [
        ("add", counting(col("ms", 1)), "set and put"),
        ("set", counting(col("ms", 1, value=2)), "instead of a value"),
        ("set", counting(col("ms", 1, remove=True)), "no counter"),
        ("set", counting(col("ms", min=1)), "go with by"),
        ("set", counting(col("ms", 1, min=2, max=1)), "min is above max"),
        ("set", counting(col("ms", "1e3")), "such as -3"),
        ("set", counting(col("ms", 1), col("ms", 1)), "twice"),
        ("set", document("d", by=1), "field and by"),
        ("set", document("d", {}, field="n"), "field and by"),
        ("set", document("d", {"a": 1}, field="n", by=1), "instead of a value"),
        ("set", document("d", field="n", by=1, replace=True), "without replace"),
        ("put", document("d", field="a." * 64 + "a", by=1), "64 levels"),
    ],
)
def test_a_malformed_counter_is_refused(lines, operation, item, cause):
    reply = lines.do(operation, item)
    assert reply.error in ("InvalidRequest", "LimitExceeded") and cause in reply.root.text


def test_a_counter_changes_one_field_and_its_index(docs):
    docs.do("put", document("d", '{"a": 1.50, "stock": {"b": 1E2, "free": 1e1}, "n": null}')).ok()
    for operation, total in (("set", "9.9"), ("put", "9.8")):
        assert docs.do(operation, document("d", field="stock.free", by="-0.1")).ok().item.get("value") == total
    assert text_of(docs) == '{"a":1.50,"stock":{"b":1E2,"free":9.8},"n":null}'
    for number, keys in (("9.8", ["d"]), ("10", [])):
        assert docs.do("query", tag("where", tag("eq", number, field="stock.free"))).ok().all("key", "document") == keys
    assert docs.do("set", document("new", field="x.y", by=2)).errors == ["DoesNotExist"]
    docs.do("put", document("new", field="x.y", by=2)).ok()
    assert text_of(docs, "new") == '{"x":{"y":2}}'


def test_a_name_with_dots_is_the_field_that_a_query_would_read(docs):
    docs.do("put", document("d", {"a.b": 1}), document("d", field="a.b", by=1)).ok()
    assert text_of(docs) == '{"a.b":2}'


@pytest.mark.parametrize("field", ["text", "nothing", "flag", "list", "text.inner", "list.0", "huge", "capped"])
def test_a_field_that_cannot_be_counted(docs, field):
    text = '{"text": "1", "nothing": null, "flag": true, "list": [1], "huge": 1e2000, "capped": 5}'
    docs.do("put", document("d", text)).ok()
    assert docs.do("put", document("d", field=field, by=1)).errors == ["SchemaViolation"]
    assert text_of(docs) == text


def test_a_counter_keeps_the_lease(docs):
    docs.do("put", document("d", {})).ok()
    lease_id = docs.do("take").ok().item.get("lease-id")
    docs.do("put", document("d", field="n", by=1)).ok()
    assert docs.do("set", document("d", field="n", by=1, lease_id=lease_id)).ok().item.get("value") == "2"
    assert docs.do("set", document("d", field="n", by=1, lease_id="other")).errors == ["NewerVersion"]


def test_a_counter_in_a_costly_document(docs):
    docs.do("put", document("d", {"n": 1} | {f"f{n}": n for n in range(100_000)})).ok()
    assert docs.do("set", document("d", field="n", by=1)).ok().item.get("value") == "2"
    assert docs.do("set", document("d", field="n", by=1, max=2)).errors == ["SchemaViolation"]


def test_a_counter_stays_within_the_quota(admin):
    docs = admin.new_space(data_type="document", max_bytes=8)
    docs.do("put", document("d", field="n", by=9)).ok()
    assert docs.do("put", document("d", field="n", by=1)).errors == ["QuotaExceeded"]


def test_a_repeat_gives_the_same_numbers(lines, docs):
    for space, item in ((lines, counting(col("ms", 1))), (docs, document("d", field="n", by=1))):
        key = unique()
        assert len({space.do("put", item, idempotency_key=key).ok().body for _ in range(2)}) == 1


def test_racing_counters_never_pass_their_bound(lines):
    lines.do("put", row("r", {"ms": "20"})).ok()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: lines.do("set", counting(col("ms", -1, min=0))), range(30)))
    assert sorted(int(each.item[0].text) for each in replies if not each.errors) == list(range(20))
