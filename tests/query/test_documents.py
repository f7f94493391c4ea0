"""Document dataspaces."""

import json
from contextlib import closing

import apsw
import pytest
from hypothesis import given, strategies

from ads.model.json_values import merge_patch
from tests.support.events import listen
from tests.support.wire import document, entry, grant, grants, indexes, tag

EXACT = '{"big": 123456789012345678901234567890, "fine": 0.1000000000000000055511151231257827, "e": 1E+400, "z": 1.10}'


@pytest.fixture
def docs(admin):
    return admin.new_space(data_type="document")


def text_of(space, key):
    return space.do("get", document(key)).item.text


def test_documents_behave_as_entries_do(docs):
    reply = docs.request(
        tag("add", document("a", EXACT), document("a", {}), document("b", '\n {"<&>": "\\uffff\\u0000]]>"} ', ttl=100)),
        tag("put", document("a", {}, version=7)),
        tag("set", document("a", {"new": [1, None]}, version=1), document("none", {}), document("b", {"x": 1})),
        tag("get", tag("document-range", key="")),
        tag("delete", document("a", version=2), tag("document-range", tag("document", key="b"), key="")),
        continue_on_failure=True,
    )
    assert reply.errors == ["AlreadyExists", "NewerVersion", "DoesNotExist"]
    a, b = reply.root.find("get/document-range")
    assert a.text == EXACT.replace(" ", "")[:-1] + ',"new":[1, null]}' and b.get("expires")
    assert json.loads(b.text) == {"<&>": "\uffff\0]]>", "x": 1}
    assert docs.everything() == {}
    undone = docs.request(tag("put", document("c", EXACT)), tag("get", document("a")), atomic=True)
    assert undone.errors == ["NotExecuted", "DoesNotExist"] and docs.everything() == {}
    docs.do("add", document("c", EXACT)).ok()
    assert text_of(docs, "c") == EXACT
    assert docs.do("get", entry("c")).error == "TypeMismatch"


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("text", "error"),
    [
        *(
            (text, "InvalidRequest")
            for text in ("", "[]", "1", "{a: 1}", '{"a": NaN}', '{"a": 1} {}', '{"a": "\\ud800"}')
        ),
        ('{"a":' * 65 + "1" + "}" * 65, "LimitExceeded"),
        ('{"a":' + "[" * 100_000, "LimitExceeded"),
        ('{"a": 1e999999999}', "LimitExceeded"),
        ('{"a": 1e-99999999999999999999999}', "LimitExceeded"),
        ('{"a": ' + "9" * 5000 + "}", "LimitExceeded"),
        ('{"a": "' + "x" * 2**22 + '"}', "LimitExceeded"),
        ('{"a":' * 64 + "1" + "}" * 64, None),
        ('{"a": "' + "[" * 100 + '"}', None),
    ],
)
def test_what_is_no_document_is_refused_before_anything_runs(docs, text, error):
    reply = docs.do("put", document("first", {}), document("k", text))
    assert reply.error == error and len(docs.everything()) == (0 if error else 2)
    assert not error or reply.root.text.startswith("line 1: ")


def test_a_json_schema_checks_what_would_be_stored(admin):
    rules = {"required": ["n"], "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"multipleOf": 0.01}}}
    docs = admin.new_space(indexes(rules=rules), data_type="document")
    reply = docs.do("put", document("a", '{"n": 19.99}'), document("b", '{"n": 0.001}'), document("c", {}))
    assert [item.get("error") for item in reply.items] == [None, "SchemaViolation", "SchemaViolation"]
    assert "at n" in reply.items[1].text and "0.001" not in reply.items[1].text
    assert docs.do("set", document("a", {"n": None})).errors == ["SchemaViolation"]
    docs.do("set", document("a", {"m": 1})).ok()

    def create(version, rules):
        reply = admin.create(docs.name, indexes(version=version, rules=rules), data_type="document")
        return reply.error or reply.root[0].get("action")

    assert create("1.0", dict(reversed(rules.items()))) == "unchanged"
    assert [create("1.0", None), create("1.1", None), create("2.0", None)] == [
        "SchemaVersionConflict",
        "SchemaViolation",
        "updated",
    ]
    docs.do("put", document("c", {})).ok()


@pytest.mark.stores("sqlite")
def test_a_json_schema_never_fetches(admin, new_receiver, tmp_path):
    receiver = new_receiver(admin)
    (tmp_path / "s.json").write_text("{}")
    for rules in (
        {"$ref": receiver.endpoint},
        {"$schema": receiver.endpoint},
        {"$ref": (tmp_path / "s.json").as_uri()},
        {"type": 3},
    ):
        assert admin.create("Fetching", indexes(rules=rules), data_type="document").error == "InvalidRequest"
    assert receiver.posts == []


def test_listeners_hear_of_documents_takes_and_what_a_query_read(admin, new_receiver):
    receiver = new_receiver(admin)
    listener = listen(receiver.service, operations=("put", "take", "get", "delete"))
    docs = admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listener), data_type="document")
    docs.request(
        tag("put", document("k", '{\n"a": 1.0}')), tag("take"), tag("query"), tag("delete", document("k"))
    ).ok()
    assert receiver.hears("delete") == ["put k@1", "take k@2", "get k@2", "delete k@2"]
    put, taken, *_ = (item for event in receiver.events for item in event.iter("document"))
    assert put.text == taken.text == '{\n"a": 1.0}' and taken.get("attempts") == "1"


VALUES = strategies.recursive(
    strategies.none() | strategies.integers() | strategies.text(max_size=2),
    lambda inner: strategies.lists(inner, max_size=2) | strategies.dictionaries(strategies.sampled_from('ab"é'), inner),
)
OBJECTS = strategies.dictionaries(strategies.sampled_from("abc"), VALUES)


@given(OBJECTS, OBJECTS)
def test_a_merge_patch_agrees_with_sqlites(old, patch):
    with closing(apsw.Connection(":memory:")) as db:
        texts = json.dumps(old, indent=1), json.dumps(patch, indent=1)
        (expected,) = db.execute("SELECT json_patch(?, ?)", texts).fetchone()
    assert json.loads(merge_patch(*texts)) == json.loads(expected)
