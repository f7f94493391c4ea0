"""The client reads whatever the service accepts, writes it back unchanged, and refuses what it would have to change."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from types import MappingProxyType
from uuid import UUID

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ads.client import InvalidRequest, LimitExceeded, where
from ads.client.values import read_cell, spelt, write_json
from ads.model.spellings import DATETIME, IS_VALID
from tests.client.test_data import TEXT
from tests.support.wire import unique

COLUMNS = {"text": "string", "n": "integer", "cost": "decimal", "ratio": "decimal", "ok": "boolean", "at": "datetime"}
TYPES = {"n": int, "cost": Decimal, "ratio": float, "ok": bool, "at": datetime}

ODD_TEXT = TEXT | st.lists(st.sampled_from([*" \t\r\n\x7f\x85\u2028\ufeff\"'<&\\", "]]>", "&quot;", "data: "])).map(
    "".join
)
KEYS = ODD_TEXT.filter(lambda key: 0 < len(key.encode()) <= 1024) | st.sampled_from(["k" * 1024, "\U0010ffff" * 256])


def joined(*parts):
    return st.tuples(*(st.sampled_from(it) if isinstance(it, list) else it for it in parts)).map("".join)


DIGITS = st.text("0123456789", min_size=1, max_size=40) | st.sampled_from(["9" * 400, "1" * 4301, "0" * 5000 + "7"])
INTEGERS = joined(["", "+", "-"], DIGITS)
DECIMALS = INTEGERS | joined(INTEGERS, ["."], DIGITS | st.just("")) | joined([".", "-."], DIGITS)
DATETIMES = joined(
    ["0001", "1970", "2027", "9999", "10000", "20270101", "999999999", "-0001", "-12345"],
    ["-01-01T", "-02-28T", "-12-31T"],
    st.sampled_from(["24:00:00", "24:00:00.000"])
    | joined(["00:00:00", "23:59:59"], st.sampled_from(["", ".5", ".1234560", ".1234567"]) | joined(["."], DIGITS)),
    ["", "Z", "+00:00", "-00:00", "+14:00", "-13:59"],
)
ROWS = st.fixed_dictionaries(
    {},
    optional={
        "text": ODD_TEXT | st.binary(),
        "n": INTEGERS,
        "cost": DECIMALS,
        "ratio": DECIMALS,
        "ok": st.sampled_from(["true", "false", "1", "0"]),
        "at": DATETIMES,
    },
)

LONGEST_NUMBERS = [
    "9" * 4300,
    "-" + "9" * 4299,
    "1." + "1" * 4298,
    "1." + "1" * 4293 + "e4000",
    "1" * 4298 + "e1",
    "1." + "1" * 4295 + "e-6",
    "1" * 4294 + "e-4299",
]
JSON_NUMBERS = st.sampled_from([*LONGEST_NUMBERS, "1e4000", "-1E-4300", "-0", "-0.0", "0e9"]) | st.from_regex(
    r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,3})?", fullmatch=True
)
ESCAPES = [r"\u0000", r"\uffff", r"\ufffe", r"\ud83d\ude00", r"\/", r"\b", r"\u0026", "null", "NaN", "."]
JSON_STRINGS = ODD_TEXT.map(lambda it: json.dumps(it, ensure_ascii=False)) | st.lists(st.sampled_from(ESCAPES)).map(
    lambda it: f'"{"".join(it)}"'
)


def objects_of(values):
    return st.lists(joined(JSON_STRINGS, [":", " :\r\n\t"], values), max_size=4).map(lambda it: f"{{{','.join(it)}}}")


DOCUMENTS = objects_of(
    st.recursive(
        JSON_NUMBERS | JSON_STRINGS | st.sampled_from(["null", "true", "false"]),
        lambda inner: objects_of(inner) | st.lists(inner, max_size=4).map(lambda it: f"[{','.join(it)}]"),
        max_leaves=8,
    )
)


def meaning(column, text):
    """Worked out apart from the client. An instant keeps whether it has a zone."""
    if column == "at":
        year, month, day = map(int, DATETIME.fullmatch(text).groups())
        hours, minutes, seconds, zone = re.search(r"T(..):(..):([0-9.]+)(.*)", text).groups()
        days = year // 400 * 146097 + date(2000 + year % 400, month, day).toordinal()
        offset = int(zone[0] + "1") * (int(zone[1:3]) * 60 + int(zone[4:])) if zone[1:] else 0
        return ((days * 24 + int(hours)) * 60 + int(minutes) - offset) * 60 + Fraction(Decimal(seconds)), bool(zone)
    return text if column == "text" else text in ("true", "1") if column == "ok" else Decimal(text)


def exactly(text):
    return json.loads(
        text, parse_float=lambda it: [Decimal(it), "number"], parse_int=lambda it: [Decimal(it), "number"]
    )


def read_every_way(handle, key, value):
    """Writes it, and gives what a get, a range and a watch all agree on."""
    with handle.watch(key) as events:
        handle.put(key, value)
        (change,) = next(events).changes
    item = handle.get(key)
    assert (change.key, change.value) == (item.key, item.value) and item.key == key
    assert next(handle.range(key)) == item
    return item.value


@pytest.fixture
def table(client):
    return client.admin.create(unique(), tables={"t": COLUMNS}).name


@pytest.fixture
def documents(client):
    return client.admin.create(unique(), "document").name


@settings(max_examples=30)
@given(key=KEYS, value=ODD_TEXT | st.binary())
def test_every_entry_comes_back(entries, key, value):
    assert read_every_way(entries, key, value) == value


@settings(max_examples=60)
@given(key=KEYS, row=ROWS)
def test_every_row_is_read_as_its_types_and_written_back(client, table, key, row):
    plain, typed = client.table(table, "t"), client.table(table, "t", types=TYPES)
    typed.put("copy", read_every_way(typed, key, row))
    assert plain.get(key).value == row
    copy = plain.get("copy").value
    assert {name: meaning(name, copy[name]) for name in copy} == {name: meaning(name, row[name]) for name in row}
    typed.update(key, lambda old: old | {"text": "changed"})
    assert plain.get(key).value == row | {"text": "changed"}


@settings(max_examples=60)
@given(key=KEYS, text=DOCUMENTS)
@example("deep", '{"a":' * 32 + "[" * 32 + "1.5" + "]" * 32 + "}" * 32)
@example("long", '{"a":[' + ",".join(LONGEST_NUMBERS) + "]}")
def test_every_document_is_read_and_written_back(client, documents, key, text):
    plain, decoded = client.documents(documents, as_text=True), client.documents(documents)
    decoded.put("copy", read_every_way(decoded, key, text))
    assert plain.get(key).value == text and exactly(plain.get("copy").value) == exactly(text)
    decoded.update(key, lambda old: old | {"changed": True})
    assert exactly(plain.get(key).value) == exactly(text) | {"changed": True}


@given(text=DATETIMES)
def test_a_datetime_is_read_as_one_whenever_python_can_hold_it(text):
    assert IS_VALID["datetime"](text)
    found = read_cell(text, datetime)
    assert meaning("at", spelt(found)) == meaning("at", text)
    fits = re.fullmatch(r"(0001|1970|2027|9999)-.{14}(\.[0-9]{1,6}0*)?([Z+-].*)?", text)
    assert isinstance(found, datetime) == bool(fits and not text.startswith("9999-12-31T24"))


def test_what_a_type_cannot_hold_comes_in_one_that_can():
    cases = [
        ("1" + "0" * 5000, int, 10**5000),
        ("1" * 100_001, int, Decimal("1" * 100_001)),
        ("1.5", int, Decimal("1.5")),
        ("many", int, "many"),
        ("0.10", float, 0.1),
        ("1" + "0" * 400, float, Decimal("1e400")),
        ("9007199254740993", float, Decimal(2**53 + 1)),
        ("yes", bool, "yes"),
        ("2027-12-31T24:00:00Z", datetime, datetime(2028, 1, 1, tzinfo=UTC)),
    ]
    for text, kind, expected in cases:
        found = read_cell(text, kind)
        assert found == expected and type(found) is type(expected)


def test_aggregates_of_odd_values_can_be_read(client, documents, table):
    docs, rows = client.documents(documents), client.table(table, "t", types=TYPES)
    docs.put_many({key: {"n": 10**4300 - 1} for key in "ab"})
    (group,) = docs.aggregate(sum="n", avg="n", max="n")
    assert group.sum["n"] == 2 * group.avg["n"] == 2 * group.max["n"] == 2 * 10**4300 - 2
    rows.put_many({key: {"n": 10**5000, "at": "-0044-03-15T12:00:00Z"} for key in "ab"})
    (group,) = rows.aggregate(by="at", sum="n")
    assert group.by == {"at": "-0044-03-15T12:00:00Z"} and group.sum["n"] == 2 * 10**5000


@dataclass
class Reading:
    value: object


class Sample(msgspec.Struct, rename="camel"):
    the_value: object
    unused: object = msgspec.UNSET


class Colour(str, Enum):  # noqa: UP042
    RED = "red"


class Level(IntEnum):
    HIGH = 3


WRAPPERS = [
    lambda it: it,
    lambda it: [[it]],
    lambda it: (it,),
    lambda it: MappingProxyType({"a": it}),
    Reading,
    Sample,
    lambda it: Sample([Reading({"a": it})]),
    lambda it: Enum("Wrapped", {"IT": it}).IT,
]
NOT_NUMBERS = [float("nan"), float("inf"), -float("inf"), Decimal("NaN"), Decimal("sNaN"), Decimal("-Infinity")]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_what_json_cannot_hold_is_refused_at_any_depth(wrap):
    for value in NOT_NUMBERS:
        with pytest.raises(ValueError, match="JSON cannot hold"):
            write_json({"a": wrap(value)})
    for value in (
        {1, 2},
        frozenset([1]),
        b"ab",
        bytearray(2),
        {1: "a", "1": "b"},
        {None: 1},
        {1.5: 1},
        1j,
        Fraction(1, 3),
    ):
        with pytest.raises(TypeError, match=r"JSON cannot hold|JSON field is a str"):
            write_json({"a": wrap(value)})


def test_what_has_a_standard_spelling_gets_it():
    amsterdam_1900 = datetime(1900, 1, 1, 0, 19, 32, tzinfo=timezone(timedelta(minutes=19, seconds=32)))
    spellings = [
        (Sample(Reading(Decimal("1.10"))), '{"theValue":{"value":1.10}}'),
        ({Colour.RED: (Colour.RED, Level.HIGH, 0.1, None)}, '{"red":["red",3,0.1,null]}'),
        (datetime(2027, 1, 2, 9, 0, 0, 500000, UTC), '"2027-01-02T09:00:00.500000Z"'),
        (datetime(2027, 1, 2, 9), '"2027-01-02T09:00:00"'),
        (Reading(amsterdam_1900), '{"value":"1900-01-01T00:00:00Z"}'),
        ([date(2027, 1, 2), time(9), timedelta(1)], '["2027-01-02","09:00:00","P1D"]'),
        (UUID(int=0), '"00000000-0000-0000-0000-000000000000"'),
    ]
    assert [write_json(value) for value, _ in spellings] == [text for _, text in spellings]
    assert spelt(amsterdam_1900) == "1900-01-01T00:00:00+00:00"


def test_nothing_is_written_that_was_not_meant(client, entries, table, documents):
    entries.put(Colour.RED, Colour.RED)
    assert [(item.key, item.value) for item in entries.range(Colour.RED)] == [("red", "red")]
    with pytest.raises(TypeError, match="not bytes"):
        entries.delete_range(after=b"z")
    rows, docs = client.table(table, "t", types=TYPES), client.documents(documents)
    rows.put("r", {"text": Colour.RED, "n": Level.HIGH, "at": datetime(2027, 1, 2, 9)})
    for value in [*NOT_NUMBERS, Decimal("1e999999999")]:
        with pytest.raises(ValueError, match=r"cannot hold|at most"):
            rows.set("r", {"text": value})
    assert [row.value for row in rows.query({"text": Colour.RED, "ok": None})] == [
        {"text": "red", "n": 3, "at": datetime(2027, 1, 2, 9)}
    ]
    with pytest.raises(ValueError, match="cannot hold nan"):
        docs.query(where.eq("a", Reading(float("nan"))))
    for value in ("\ud800", 10**4300, Decimal("1e5000")):
        with pytest.raises((ValueError, InvalidRequest, LimitExceeded)):
            docs.put("k", {"a": value})
    assert docs.find("k") is None
