"""What random queries do not reach: types, refusals, indexes at work, and limits."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given, strategies

from ads.model.limits import Limits
from ads.query import instants
from tests.support.load import meanwhile
from tests.support.processes import eventually
from tests.support.stores import STORES
from tests.support.wire import Space, document, grant, indexes, row, schema, tag


def where(*conditions):
    """Each as "operator field text"."""
    parts = (each.split(" ", 2) for each in conditions)
    return tag("where", *(tag(name, *text, field=field) for name, field, *text in parts))


def keys(space, *content, **values):
    return [each.get("key") for each in space.request(tag("query", *content, table=space.table, **values)).ok().root[0]]


def figures(space, *content):
    return [
        [None if it.get("missing") else it.text or "" for it in group]
        for group in space.do("query", *content).ok().items
    ]


def test_columns_compare_and_add_up_by_their_types(lines):
    huge = "9" * 5000
    lines.do(
        "put",
        row("a", {"ms": "+09", "cost": "0.1", "ok": "1", "at": "2027-01-01T10:00:00+02:00"}),
        row("b", {"ms": "10", "cost": ".20", "ok": "true", "at": "2027-01-01T08:30:00.50"}),
        row("c", {"ms": huge, "ok": "0", "at": "-0044-03-15T24:00:00Z", "level": ""}),
        tag("row", tag("col", "AP8=", cn="level", encoding="base64"), key="d"),
    ).ok()
    assert keys(lines, where("lt ms 9.5")) == keys(lines, where("eq at 2027-01-01T08:00:00Z")) == ["a"]
    assert keys(lines, where("eq ok  true ")) == keys(lines, where("ge cost 0.10")) == ["a", "b"]
    assert keys(lines, tag("match", '{"ms": 10, "ok": true, "cost": 2e-1}')) == ["b"]
    assert keys(lines, where("ne level x")) == ["c", "d"] and keys(lines, where("lt level x")) == ["c"]
    sums = [tag(name, field=field) for name, field in (("sum", "cost"), ("avg", "cost"), ("sum", "ms"), ("avg", "ms"))]
    times = [tag(name, field="at") for name in ("min", "max")]
    assert figures(lines, tag("group-by", field="ok"), *sums, *times) == [
        [None] * 7,
        ["false", None, None, huge, huge, "-0044-03-16T00:00:00Z", "-0044-03-16T00:00:00Z"],
        ["true", "0.30", "0.15", "19", "9.5", "2027-01-01T08:00:00Z", "2027-01-01T08:30:00.50Z"],
    ]
    assert figures(lines, tag("group-by", field="level"), tag("count")) == [[None, "2"], ["", "1"], ["AP8=", "1"]]
    assert figures(lines, where("eq ms 0"), tag("count"), *sums[:1]) == [["0", None]]
    assert lines.do("query", tag("col", cn="ok")).all("cn", "col") == ["ok"] * 3


def test_json_types_never_pass_for_one_another(admin):
    docs = admin.new_space(indexes("v"), data_type="document")
    values = ["1", "1.0", "true", '"1"', "null", "[1]", "[true]", '{"a": 1, "b": 2}', "0", "false", "2"]
    docs.do(
        "put", *(document(f"{n:x}", f'{{"v": {text}}}') for n, text in enumerate(values)), document("z", {"v.a": 1})
    ).ok()
    for text, expected in {"1": "01", "true": "2", '"1"': "3", "null": "4", "[1.0]": "5", '{"b":2,"a":1}': "7"}.items():
        assert keys(docs, where(f"eq v {text}")) == keys(docs, tag("match", f'{{"v": {text}}}')) == list(expected)
        assert sorted(keys(docs, where(f"ne v {text}")) + list(expected)) == keys(docs, where("exists v"))
    assert keys(docs, where("gt v 0")) == ["0", "1", "a"] and keys(docs, where("eq v.a 1")) == ["7", "z"]
    assert figures(docs, *(tag(name, field="v") for name in ("count", "sum", "min", "max"))) == [
        ["11", "4.0", "0", '"1"']
    ]
    assert len(figures(docs, tag("group-by", field="v"))) == 11


@pytest.mark.stores("sqlite")
def test_what_a_query_refuses(admin, lines, kv):
    docs = admin.new_space(data_type="document")
    for content in (
        where("eq nope 1"),
        where("eq ms x"),
        where("prefix ms 1"),
        tag("sum", field="note"),
        tag("col", cn="no"),
    ):
        assert lines.do("query", content).root[0].get("error") == "SchemaViolation"
    for content in (
        where("eq kind resize"),
        where("prefix a 1"),
        where("lt a null"),
        tag("match", "[]"),
        where("like a 1"),
    ):
        reply = docs.request(tag("put", document("k", {})), tag("query", content))
        assert reply.error == "InvalidRequest" and reply.root.text.startswith("line 1") and not docs.everything()
    assert docs.do("query", where(*["exists a"] * 1001)).error == "LimitExceeded"
    assert (
        docs.do("query", tag("where", "<not>" * 70, tag("exists", field="a"), "</not>" * 70)).error == "LimitExceeded"
    )
    assert kv.do("query").errors == lines.do("take").errors == ["OperationNotSupported"]
    assert lines.request(tag("query")).error == docs.do("query", atomic=True).error == "InvalidRequest"
    assert docs.request(tag("query", table="t")).errors == ["NoSuchTable"]
    service = admin.register()
    for rights, errors in (("CUD", ["AccessDenied"] * 2), ("R", ["AccessDenied"]), ("RD", [])):
        admin.authorize(docs.name, grant(service.service, rights)).ok()
        assert (
            docs.by(service).request(tag("query", tag("count")), tag("take"), continue_on_failure=True).errors == errors
        )


@pytest.mark.stores(*STORES)
def test_an_index_added_under_writes_becomes_whole_and_spares_the_scan(admin):
    space = Space(admin, admin.new_space(schema(t="a n:integer b"), data_type="column").name, "t")
    space.do("put", *(row(f"{n:04}", {"a": str(n % 100), "n": str(n), "b": "all"}) for n in range(3000))).ok()

    def found(*conditions, **values):
        reply = space.request(tag("query", where(*conditions), table="t", **values)).ok().root[0]
        return len(reply), int(reply.get("examined"))

    def swap(n):
        space.do("set", row("0007", {"a": str(7 + n % 2)}), row("2908", {"a": str(8 - n % 2)})).ok()

    def ask(n):
        assert found("eq a 9")[0] == 30

    assert found("eq a 7") == (30, 3000)
    with meanwhile(swap, ask):
        admin.create(space.name, schema("1.1", t="a* n:integer* b*"), data_type="column").ok()
        eventually(lambda: b"building" not in admin.definition(space.name).body, 120)
    assert found("eq a 7") == found("eq a 8") == found("eq b all", "eq a 7") == (30, 30)
    assert found("gt n 10", "lt n 21") == (10, 10) and found("prefix a 99") == (30, 30)
    assert found("ge n 0", limit=5) == found("eq b all", limit=5, reverse=True) == (5, 6)
    matches, examined = found("ge n 1500")
    assert matches == 1500 and examined < 3000


@pytest.mark.stores(*STORES)
def test_an_atomic_request_of_the_most_items_keeps_several_indexes(admin):
    space = Space(admin, admin.new_space(schema(t="a* b* c* d*"), data_type="column").name, "t")
    for value in "xy":
        space.do(
            "put", *(row(f"{n}", dict.fromkeys("abcd", value), ttl=100 + n) for n in range(1000)), atomic=True
        ).ok()
    assert space.do("query", where("eq d x")).root[0].get("examined") == "0"
    assert figures(space, where("eq d y"), tag("count")) == [["1000"]]


async def test_dropping_an_index_or_its_table_leaves_no_record_behind(embed):
    ads = await embed()
    (await ads.create(schema(t="a* b*", u="a*"), data_type="column")).ok()
    (await ads.request(*(tag("put", row("r", {"a": "1"}), table=table) for table in "tu"))).ok()
    (await ads.create(schema("2.0", t="a b"), data_type="column", drop_data=True)).ok()
    (space,) = ads.node._catalog.system.home.definitions
    page = await ads.instance.scan(space, b"h", b"w", reverse=False, limit=100, values=False)
    assert [key for key, _ in page.rows] == [b"r/t/r"]


async def test_groups_past_the_replys_limit_are_refused_or_paged(embed):
    ads = await embed(limits=Limits(reply_items=10))
    (await ads.create(data_type="document")).ok()
    (await ads.request(tag("put", *(document(f"{n}", {"n": n * 7 % 3000}) for n in range(3000))))).ok()
    by = tag("group-by", field="n")
    assert (await ads.request(tag("query", by))).errors == (await ads.request(tag("query"))).errors == ["LimitExceeded"]
    page = (await ads.request(tag("query", by, tag("count"), limit=3, reverse=True))).root[0]
    assert page.xpath("*/*/text()") == ["2999", "1", "2998", "1", "2997", "1"] and page.get("more")


async def test_a_query_stops_when_its_client_leaves(embed):
    ads = await embed()
    (await ads.create(data_type="document")).ok()
    (await ads.request(tag("put", *(document(f"{n}", {}) for n in range(5000))))).ok()
    scans = []

    async def scan(space, start, *more, real=ads.backend.scan, **options):
        scans.extend([start] * start.startswith(b"e/"))
        return await real(space, start, *more, **options)

    ads.backend.scan = scan
    reply = await ads.request(tag("query", tag("count")), is_over=lambda: len(scans) == 2)
    assert reply.error == "Unavailable" and len(scans) == 2


def test_a_waiting_query_returns_once_something_matches(admin):
    docs = admin.new_space(data_type="document")
    pattern = tag("match", '{"kind": "a"}')
    assert len(docs.request(tag("query", pattern, tag("count"), wait=0.05)).ok().root[0]) == 0
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(keys, docs, pattern, key="in", wait=60)
        for key, kind in (("in1", "b"), ("out", "a"), ("in2", "a")):
            assert not waiting.done()
            docs.do("put", document(key, {"kind": kind})).ok()
        assert waiting.result(30) == ["in2"]


@given(strategies.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1)), strategies.integers(-840, 840))
def test_instants_agree_with_the_standard_library(local, minutes):
    moment = local.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    seconds = instants.to_seconds(moment.isoformat())
    assert Decimal(seconds) * 10**6 == (moment - datetime(2000, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    assert datetime.fromisoformat(instants.to_text(seconds)) == moment
