import base64
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.processes import eventually
from tests.support.wire import entry, tag


def test_the_protocols_own_example(kv):
    reply = kv.request(
        '<add><entry key="theme" value="dark"/></add>',
        '<set><entry key="theme" value="light" version="1"/></set>',
        '<get><entry key="font"/><entry-range key="th"/></get>',
        "<frobnicate/>",
        data_type="KeyVal",
        continue_on_failure=True,
        conversation_id='a"<b>',
    )
    assert dict(reply.root.attrib) == {"dataspace": kv.name, "data-type": "key-value", "conversation-id": 'a"<b>'}
    assert [(each.tag, dict(each.attrib)) for each in reply.root.iterdescendants()] == [
        ("add", {}),
        ("entry", {"key": "theme", "success": "true", "version": "1"}),
        ("set", {}),
        ("entry", {"key": "theme", "success": "true", "version": "2"}),
        ("get", {}),
        ("entry", {"key": "font", "error-code": "1", "error": "DoesNotExist"}),
        ("entry-range", {"key": "th"}),
        ("entry", {"key": "theme", "value": "light", "version": "2"}),
        ("frobnicate", {"error-code": "7", "error": "UnknownOperation"}),
    ]
    assert reply.headers["FIPA-Performative"] == "inform-result"


@pytest.mark.parametrize(
    ("operation", "if_present", "if_absent", "after"),
    [
        ("add", "AlreadyExists", None, {"here": "old", "gone": "new"}),
        ("put", None, None, {"here": "new", "gone": "new"}),
        ("set", None, "DoesNotExist", {"here": "new"}),
        ("get", None, "DoesNotExist", {"here": "old"}),
        ("delete", None, "DoesNotExist", {}),
    ],
)
def test_each_operation_on_a_present_and_an_absent_item(kv, operation, if_present, if_absent, after):
    kv.put("here", "old")
    value = None if operation in ("get", "delete") else "new"
    assert kv.do(operation, entry("gone", value), entry("here", value)).all("error") == [if_absent, if_present]
    assert kv.contents() == after


def test_a_failure_stops_later_operations_but_not_its_own(kv):
    reply = kv.request(tag("set", entry("x", "1")), tag("put", entry("a", "1")), tag("nonsense"), tag("get"))
    assert reply.errors == ["DoesNotExist", "NotExecuted", "NotExecuted", "NotExecuted"]
    assert kv.contents() == {}


@pytest.mark.parametrize("operation", ["query", "take"])
def test_entries_cannot_be_queried_or_taken(kv, operation):
    assert kv.request(tag(operation, "<match>{}</match>")).errors == ["OperationNotSupported"]


@pytest.mark.parametrize("operation", ["put", "set", "get", "delete"])
def test_a_version_guards_the_item(kv, operation):
    kv.put("k", "1"), kv.put("k", "2")
    value = None if operation in ("get", "delete") else "3"
    reply = kv.do(
        operation, *(entry(key, value, version=n) for key, n in [("k", 1), ("k", 10**30), ("x", 1), ("k", 2)])
    )
    assert reply.all("error") == ["NewerVersion", "NewerVersion", "DoesNotExist", None]
    assert reply.all("version") == ["2", "2", None, "3" if value else "2"]


def test_a_version_is_never_used_twice(kv):
    versions = []
    for _ in range(3):
        versions.append(kv.put("k", "v").get("version"))
        kv.do("delete", entry("k")).ok()
    versions += kv.request(*[tag("add", entry("k", "v")), tag("delete", entry("k"))] * 2).ok().all("version")[::2]
    versions.append(kv.put("k", "v", ttl=0.05).get("version"))
    eventually(lambda: kv.get("k").get("error"))
    versions.append(kv.do("add", entry("k", "v")).ok().item.get("version"))
    kv.do("delete", tag("entry-range", key="k")).ok()
    versions.append(kv.put("k", "v").get("version"))
    numbers = list(map(int, versions))
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("text", ["", " ", " a\tb\r\n ", "<&>\"']]>", "é😀\u2028\x85\ufeff", "&amp;", "a/b%2F"])
def test_text_is_kept_exactly(kv, text):
    kv.put("k" + text, text)
    assert kv.contents() == {"k" + text: text}


def test_a_value_may_be_the_elements_text(kv):
    texts = '<entry key="a"> x<!-- no -->y\n</entry><entry key="b"><![CDATA[<&>]]></entry>'
    kv.do("put", texts, '<entry value="v" key="c">\n</entry>').ok()
    assert kv.contents() == {"a": " xy\n", "b": "<&>", "c": "v"}


def test_bytes_come_back_as_base64(kv):
    data = bytes(range(256))
    wrapped = tag("entry", base64.encodebytes(data).decode(), key="a", encoding="base64")
    kv.do("put", wrapped, entry("b", "aGk=", encoding="base64"), entry("c", "", encoding="base64")).ok()
    reply = kv.do("get", entry("a"), tag("entry-range", key="b"), entry("c"))
    assert [base64.b64decode(value) for value in reply.all("value")] == [data, b"hi", b""]
    assert reply.all("encoding") == ["base64"] * 3


def test_counters(kv):
    reply = kv.request(
        tag("put", entry("n", by=5), entry("n", by=-7, min=0), entry("n", by="+2", max=7), entry("n", by=1, max=7)),
        tag("set", entry("n", by=10**30), entry("absent", by=1)),
        continue_on_failure=True,
    )
    assert reply.all("value") == ["5", None, "7", None, str(10**30 + 7), None]
    assert reply.all("error") == [None, "SchemaViolation", None, "SchemaViolation", None, "DoesNotExist"]
    assert kv.get("n").get("version") == "3"


@pytest.mark.parametrize("value", ["", "1.0", "1_000", "٣", "x", pytest.param("9" * 5000, id="huge")])
def test_only_an_integer_can_be_counted(kv, value):
    kv.put("n", value)
    assert kv.do("set", entry("n", by=1)).errors == ["SchemaViolation"]
    assert kv.contents() == {"n": value}


def test_racing_counters_lose_nothing(kv):
    with ThreadPoolExecutor(8) as pool:
        values = pool.map(lambda _: int(kv.put("n", None, by=1).get("value")), range(100))
    assert sorted(values) == list(range(1, 101))


def test_automatic_keys_are_unique_and_in_order(kv):
    keys = [key for _ in range(3) for key in kv.do("add", entry("log/", "v", auto_key=True) * 20).ok().all("key")]
    assert keys == list(kv.contents()) and len(keys) == 60
    assert all(key.startswith("log/") for key in keys)
    assert kv.get(kv.do("add", entry("", "bare", auto_key=True)).ok().item.get("key")).get("value") == "bare"


def seconds_left(item):
    expires = item.get("expires")
    return expires and (datetime.fromisoformat(expires) - datetime.now(UTC)).total_seconds()


def test_set_keeps_an_expiry_and_put_clears_it(kv):
    kv.put("k", "v", ttl=1000)
    first = kv.get("k")
    assert 900 < seconds_left(first) <= 1000
    kv.do("set", entry("k", "w")).ok()
    assert kv.get("k").get("expires") == first.get("expires")
    kv.do("set", entry("k", "w", ttl=5000)).ok()
    assert seconds_left(kv.get("k")) > 4000
    kv.put("k", "x")
    assert kv.get("k").get("expires") is None


def test_the_default_ttl_applies_to_add_and_put(admin):
    space = admin.new_space(default_ttl=1000)
    space.request(tag("add", entry("a", "v")), tag("put", entry("b", "v"), entry("c", "v", ttl=9000))).ok()
    assert [round(seconds_left(space.get(key)), -3) for key in "abc"] == [1000, 1000, 9000]


def test_an_expired_item_is_absent_for_every_operation(kv):
    kv.do("put", *(entry(key, "41", ttl=0.05) for key in "abcdefg")).ok()
    time.sleep(0.06)
    reply = kv.request(
        tag("get", entry("a"), tag("entry-range", key="", limit=1)),
        tag("set", entry("b", "v")),
        tag("delete", entry("c"), tag("entry-range", key="g")),
        tag("put", entry("d", "v", version=1), entry("e", by=1)),
        tag("add", entry("f", "v")),
        continue_on_failure=True,
    )
    assert reply.errors == ["DoesNotExist"] * 4
    assert reply.all("more", "entry-range") == [None, None] and reply.all("count", "entry-range") == [None, "0"]
    assert kv.contents() == {"e": "1", "f": "v"}


def test_a_request_past_its_deadline_never_runs(kv):
    assert kv.do("put", entry("late", "v"), deadline_ms=0).error == "DeadlineExceeded"
    kv.do("put", entry("early", "v"), deadline_ms=60_000).ok()
    assert kv.contents() == {"early": "v"}


def test_the_data_type_is_checked(kv, lines):
    assert kv.do("get", entry("k"), data_type="COLUMN").error == "TypeMismatch"
    assert kv.request(tag("put", entry("k", "v")), tag("get", tag("row", key="k"))).error == "TypeMismatch"
    assert lines.do("get", tag("entry-range", key="")).error == "TypeMismatch"
    assert kv.request(tag("get", entry("k"), table="t")).errors == ["NoSuchTable"]
    assert kv.contents() == {}
