"""Events say what they replaced or removed, and for whom."""

import base64
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.events import listen, parse
from tests.support.processes import WITH_KEY
from tests.support.wire import Space, document, entry, grant, grants, row, schema, tag, unique

MIB = 2**20


def value_of(item):
    if item.get("omitted"):
        return "omitted"
    return {col.get("cn"): col.text for col in item.iterchildren("col")} or item.get("value") or item.text


def told(*events):
    """Each item as its operation, key and value, and its previous value and version if it has them."""

    def previous(item):
        old = item.find("previous")
        return () if old is None else (value_of(old), int(old.get("version")))

    return [
        (operation.tag, item.get("key"), value_of(item), *previous(item))
        for event in events
        for operation in event
        for item in operation
    ]


def heard(watcher, count):
    changes = []
    while len(changes) < count:
        changes += told(watcher.next()[1])
    return changes


def large(seed, size=4 * MIB):
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def test_every_change_of_an_entry(admin, watch):
    watcher = watch(space := admin.new_space(previous_values=True))
    operations = [
        tag("add", entry("a", "1")),
        tag("put", entry("a", by=1)),
        tag("set", entry("a", "/w==", encoding="base64")),
        tag("delete", entry("a")),
        tag("put", entry("a", "<\n")),
    ]
    space.request(*operations, atomic=True).ok()
    space.do("delete", tag("entry-range", key="a")).ok()
    space.put("b", "brief", ttl=0.05)
    assert heard(watcher, 8) == [
        ("add", "a", "1"),
        ("put", "a", "2", "1", 1),
        ("set", "a", "/w==", "2", 2),
        ("delete", "a", None, "/w==", 3),
        ("put", "a", "<\n"),
        ("delete", "a", None, "<\n", 4),
        ("put", "b", "brief"),
        ("expire", "b", None, "brief", 1),
    ]


def test_documents_and_take(admin, watch):
    watcher = watch(space := admin.new_space(data_type="document", previous_values=True))
    space.request(tag("put", document("d", '{"n": 1}')), tag("take"), tag("set", document("d", field="n", by=1))).ok()
    space.do("delete", document("d")).ok()
    assert heard(watcher, 4)[1:] == [
        ("take", "d", '{"n": 1}', '{"n": 1}', 1),
        ("set", "d", '{"n":2}', '{"n": 1}', 2),
        ("delete", "d", None, '{"n":2}', 3),
    ]


def test_rows_and_what_a_schema_drops(admin, watch):
    name = admin.new_space(schema(t="a b"), data_type="column", previous_values=True).name
    watcher = watch(space := Space(admin, name, "t"))
    space.request(tag("put", row("r", {"a": "1"}), table="t"), tag("set", row("r", {"b": "2"}), table="t")).ok()
    for later in (schema("2.0", t="a"), schema("3.0", u="a")):
        admin.create(name, later, data_type="column", drop_data=True).ok()
    assert heard(watcher, 4)[1:] == [
        ("set", "r", {"a": "1", "b": "2"}, {"a": "1"}, 1),
        ("put", "r", {"a": "1"}, {"a": "1", "b": "2"}, 2),
        ("delete", "r", None, {"a": "1"}, 3),
    ]


def test_the_setting_goes_on_and_off(admin, kv, watch):
    watcher, revisions = watch(kv), set()
    for value, setting, shown in (("1", None, None), ("2", True, "true"), ("3", None, "true"), ("4", False, None)):
        definition = admin.create(kv.name, previous_values=setting).ok().root[0]
        assert definition.get("previous-values") == shown
        revisions.add(definition.get("revision"))
        kv.put("k", value)
    assert [each[3:] for each in heard(watcher, 4)] == [(), ("1", 1), ("2", 2), ()] and len(revisions) == 3


def test_the_largest_values_are_told_whole(admin, watch):
    watcher = watch(space := admin.new_space(previous_values=True))
    one, two = large(1), large(2)
    space.do("put", entry("a", one), entry("b", one), entry("c", one, ttl=0.05)).ok()
    assert heard(watcher, 4)[3] == ("expire", "c", None, one, 1)
    space.do("put", entry("a", two), idempotency_key=unique()).ok()
    refused = space.do("delete", entry("a"), entry("b"), atomic=True)
    assert refused.error == "LimitExceeded" and "previous-values" in refused.root.text
    space.do("delete", tag("entry-range", key="", all=True)).ok()
    assert heard(watcher, 3) == [
        ("put", "a", two, one, 1),
        ("delete", "a", None, two, 2),
        ("delete", "b", None, one, 1),
    ]


def test_a_write_over_an_expired_item_replaces_nothing(admin, watch):
    watcher = watch(space := admin.new_space(previous_values=True))
    space.put("k", "old", ttl=0.001)
    while space.do("add", entry("k", "new"), actor="ada").errors:
        pass
    events = [watcher.next()[1], watcher.next()[1]]
    events += [watcher.next()[1]] if len(told(*events)) < 3 else []
    assert told(*events)[1:] == [("expire", "k", None, "old", 1), ("add", "k", "new")]
    assert [operation.get("actor") for event in events for operation in event] == [None, None, "ada"]


def test_each_request_keeps_its_own_actor(admin, new_receiver):
    receiver = new_receiver(admin)
    listeners = tag("listeners", listen(receiver.service, operations=("put", "take", "get")))
    space = admin.new_space(grants(grant(receiver.service, "R")), listeners, data_type="document")

    def request(n):
        operations = tag("put", document(f"{n}/", {})), tag("take", key=f"{n}/"), tag("query", key=f"{n}/")
        space.request(*operations, actor=f"<{n}/\n", conversation_id=f"{n}/").ok()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(request, range(24)))
    space.do("put", document("last", {})).ok()
    receiver.hears("put last")
    *named, last = (operation for event in receiver.events for operation in event)
    assert len(named) == 72 and {"actor", "conversation-id"}.isdisjoint(last.attrib)
    for operation in named:
        (key,) = operation.xpath("*/@key")
        assert (operation.get("actor"), operation.get("conversation-id")) == (f"<{key}\n", key)


def test_a_long_conversation_id_is_cut_and_a_long_actor_refused(kv, watch):
    watcher, long_id = watch(kv), "c" * 100_000
    assert kv.do("put", entry("k", "v"), conversation_id=long_id).ok().root.get("conversation-id") == long_id
    assert watcher.next()[1][0].get("conversation-id") == long_id[:1024]
    refused = kv.do("put", entry("k", "v"), actor="a" * 257)
    assert refused.error == "InvalidRequest" and "256 characters" in refused.root.text


def test_a_move_carries_the_backlog_and_a_restore_the_setting(admin, new_receiver):
    receiver = new_receiver(admin)
    receiver.answer = lambda: 500
    content = grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service))
    space = admin.new_space(*content, previous_values=True)
    space.do("put", entry("k", "1"), entry("k", "2"), actor="ada").ok()
    admin.move(space.name, "spare")
    receiver.answer = lambda: 204
    receiver.hears("put k")
    assert told(*receiver.events) == [("put", "k", "1"), ("put", "k", "2", "1", 1)]
    assert receiver.events[0][0].get("actor") == "ada"
    admin.restore(admin.backup(dataspace=space.name), replace="true").ok()
    assert admin.definition(space.name).root[0].get("previous-values") == "true"


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_the_log_hides_them_where_it_hides_values(new_ads, is_encrypted):
    ads = new_ads(env=WITH_KEY).start()
    space = ads.admin.new_space(previous_values=True, encrypted=is_encrypted)
    space.put("k", "old-secret")
    space.do("put", entry("k", "new"), actor="actor-secret", conversation_id="id-secret").ok()
    ads.stop()
    stored = b"".join(path.read_bytes() for path in ads.data_dir.rglob("*") if path.is_file())
    assert {secret in stored for secret in (b"old-secret", b"actor-secret", b"id-secret")} == {not is_encrypted}


async def test_a_backend_with_a_short_log_omits_only_what_does_not_fit(embed):
    ads = await embed(timeout=20)
    ads.instance.max_log_bytes = 6 * MIB
    (await ads.create(previous_values=True)).ok()
    (await ads.request(tag("put", entry("small", "1"), entry("large", large(1))))).ok()
    events = ads.node.watch("admin", [("dataspace", "D")], None)
    await anext(events)
    (await ads.request(tag("put", entry("small", "2"), entry("large", large(2))))).ok()
    data = (await anext(events)).partition(b"data: ")[2]
    await events.aclose()
    assert [each[3:] for each in told(parse(data))] == [("1", 1), ("omitted", 1)]
