"""Conditions with as="datetime", and patterns on tables."""

import json
import operator
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.wire import document, indexes, row, tag

pytestmark = pytest.mark.stores("sqlite")


def query(space, name, text, field="due"):
    return space.request(
        tag("query", tag("where", tag(name, text, field=field, **{"as": "datetime"})), table=space.table)
    )


@pytest.mark.parametrize("schema", ["", indexes("due")])
def test_texts_compare_as_the_instants_that_they_name(admin, schema):
    rng, start = random.Random(1), datetime(2026, 12, 28, tzinfo=UTC)

    def spelled(moment):
        return moment.astimezone(timezone(timedelta(hours=rng.choice((-14, -5, 0, 5.5, 14))))).isoformat()

    moments = [start + timedelta(hours=7 * rng.randrange(30), seconds=rng.choice((0, 0.5))) for _ in range(80)]
    instants = {f"k{n}": moment for n, moment in enumerate(moments)}
    texts = {key: spelled(moment) for key, moment in instants.items()}
    texts |= {"far": "10000-01-01T00:00:00Z", "old": "-3000-01-01T00:00:00Z", "midnight": "2026-12-31T24:00:00"}
    instants |= {"far": start.replace(9999), "old": start.replace(1), "midnight": datetime(2027, 1, 1, tzinfo=UTC)}
    others = {"word": "soon", "number": 852076800, "null": None, "day": "2027-02-30T00:00:00Z"}
    space = admin.new_space(schema, data_type="document")
    space.do("put", document("none", {}), *(document(key, {"due": due}) for key, due in (texts | others).items())).ok()
    for moment in (*moments[:6], instants["midnight"]):
        for name in ("eq", "ne", "lt", "le", "gt", "ge"):
            expected = [key for key, each in instants.items() if getattr(operator, name)(each, moment)]
            found = query(space, name, json.dumps(spelled(moment))).ok().all("key", "document")
            assert found == sorted(expected + list(others) * (name == "ne"))


@pytest.mark.parametrize(("name", "text"), [("lt", '"soon"'), ("eq", "5"), ("prefix", '"2027-01-31T09:00:00Z"')])
def test_what_cannot_be_compared_as_a_datetime_is_refused(admin, name, text):
    reply = query(admin.new_space(data_type="document"), name, text)
    assert reply.error == "InvalidRequest" and "datetime" in reply.root.text


def test_on_a_table_it_takes_a_datetime_column(lines):
    lines.do("put", row("r", {"at": "2027-01-31T09:00:00Z"})).ok()
    assert query(lines, "lt", "2027-01-31T09:00:00.5Z", "at").all("key", "row") == ["r"]
    assert query(lines, "lt", "2027-01-31T09:00:00.5Z", "note").errors == ["SchemaViolation"]


@pytest.mark.parametrize("column", ["level", "note", "ms"])
def test_null_in_a_pattern_matches_the_rows_that_lack_the_column(lines, column):
    lines.do("put", row("full", {"level": "null", "note": "null", "ms": "1"}), row("empty")).ok()
    assert lines.do("query", tag("match", json.dumps({column: None}))).all("key", "row") == ["empty"]
    assert lines.do("query", tag("match", json.dumps({column: []}))).errors == ["SchemaViolation"]
