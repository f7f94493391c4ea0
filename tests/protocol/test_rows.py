import pytest

from tests.support.wire import Space, columns_of, row, schema, tag


def test_columns_come_back_in_schema_order(lines):
    lines.do("put", '<row key="r"><col cn="note">a&#13;\n&lt;</col><col cn="ms">31</col><col cn="level"/></row>').ok()
    assert list(columns_of(lines.get("r")).items()) == [("level", ""), ("ms", "31"), ("note", "a\r\n<")]


def test_put_replaces_a_row_and_set_changes_only_what_it_names(lines):
    lines.do("add", row("r", {"level": "WARN", "ms": 1, "note": "n"}), row("empty")).ok()
    lines.do("set", tag("row", tag("col", "2", cn="ms"), tag("col", cn="note", remove=True), key="r")).ok()
    assert lines.contents() == {"empty": {}, "r": {"level": "WARN", "ms": "2"}}
    lines.do("put", row("r", {"note": "only"})).ok()
    assert lines.contents() == {"empty": {}, "r": {"note": "only"}}


def test_get_picks_columns(lines):
    lines.do("put", *(row(key, {"level": "L", "ms": 1, "note": "n"}) for key in "ab")).ok()
    ms, note = tag("col", "ignored", cn="ms"), tag("col", cn="note")
    narrowed = tag("row-range", ms, tag("row", note, key="b"), row("a"), key="")
    reply = lines.do("get", tag("row", ms, key="a"), tag("row-range", note, key="b"), narrowed).ok()
    assert list(map(columns_of, reply.root.iter("row"))) == [{"ms": "1"}, {"note": "n"}] * 2


def test_an_unknown_column_fails_its_row_alone(lines):
    assert lines.do("put", row("a", {"nope": "x"}), row("b")).all("error", "row") == ["SchemaViolation", None]
    nope = tag("col", cn="nope")
    assert lines.do("get", tag("row", nope, key="b"), tag("row-range", nope, key="")).errors == ["SchemaViolation"] * 2
    assert lines.contents() == {"b": {}}


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("ms", ["0", "-5", "+007", "9" * 40], ["", "1.0", "1e3", "1_0", "٣", "1 2", "0x1"]),
        ("cost", ["1", "-.5", "5.", "+1.250"], ["", ".", "1e3", "NaN", "1,5"]),
        ("ok", ["true", "false", "1", "0"], ["", "True", "yes"]),
        (
            "at",
            ["2027-01-01T09:00:00Z", "2028-02-29T24:00:00", "2027-01-01T09:00:00.123456789-14:00"],
            ["2027-01-01", "2027-02-29T00:00:00", "2027-01-01 09:00:00", "2027-01-01T09:00Z", "2100-02-29T00:00:00Z"],
        ),
    ],
)
def test_values_must_fit_their_type(lines, column, good, bad):
    reply = lines.do("put", *(row(f"k{value}", {column: value}) for value in good + bad))
    assert reply.all("error", "row") == [None] * len(good) + ["SchemaViolation"] * len(bad)
    assert lines.contents() == {f"k{value}": {column: value} for value in good}


def test_white_space_around_a_typed_value_is_layout(lines):
    lines.do("put", '<row key="r"><col cn="ms">\n  31\n</col></row>').ok()
    assert lines.contents() == {"r": {"ms": "31"}}


def test_a_string_column_carries_bytes(lines):
    def binary(column):
        return tag("row", tag("col", "AP8=", cn=column, encoding="base64"), key="r")

    assert lines.do("put", binary("note"), binary("ms")).all("error", "row") == [None, "SchemaViolation"]
    (column,) = lines.get("r")
    assert (column.text, column.get("encoding")) == ("AP8=", "base64")


def test_an_operation_needs_a_table_that_exists(lines):
    reply = lines.request(tag("put", row("r"), table="nope"))
    assert reply.errors == ["NoSuchTable"] and reply.items == []
    assert lines.request(tag("put", row("r"), table="lines"), tag("put", row("r"))).error == "InvalidRequest"
    assert lines.contents() == {}


@pytest.mark.stores("sqlite")
def test_a_sparse_row_of_a_wide_table_comes_in_schema_order(admin):
    space = Space(admin, admin.new_space(schema(t=" ".join(f"c{n}" for n in range(100))), data_type="column").name, "t")
    space.do("put", row("k", {"c70": "b", "c9": "a"})).ok()
    assert list(space.contents()["k"].items()) == [("c9", "a"), ("c70", "b")]
    assert space.do("get", row("k", {"c70": None, "c1": None})).all("cn", "col") == ["c70"]
