"""Rights on a table or a prefix. test_rights.py has each of them against every operation."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.events import listen
from tests.support.processes import eventually
from tests.support.wire import Space, document, entry, grant, grants, indexes, row, schema, service_tag, tag, unique


@pytest.fixture
def service(admin):
    return admin.register()


def narrowed(space, service, data="CRUD", **values):
    space.client.authorize(space.name, grant(service.service, data, **values)).ok()
    return space.by(service)


def shown(reply):
    return [tuple(map(each.get, ("table", "key", "data-crud"))) for each in reply.ok().root.iter("authorization")]


def test_replies_show_each_scope_and_then_the_whole(admin, lines, service):
    name = service.service
    given = grant(name, "C", key="a"), grant(name, "R", "R", table="lines"), grant(name, "U", key="a")
    reply = admin.authorize(lines.name, *given)
    assert shown(reply) == [(None, "a", "1010"), ("lines", None, "0100"), (None, None, "0000")]
    (held,) = service.admin("get-rights").ok().root.iter("held")
    assert (held.get("data-crud"), held.get("schema-crud")) == ("0000", "0100")
    assert [dict(it.attrib) for it in held] == [
        {"key": "a", "data-crud": "1010"},
        {"table": "lines", "data-crud": "0100"},
    ]
    assert admin.authorize(lines.name, *given[::-1]).root[0].get("action") == "unchanged"
    changed = admin.authorize(lines.name, grant(name, "R", key="b"))
    assert shown(changed) == [(None, "b", "0100"), (None, None, "0000")]
    assert int(changed.root[0].get("revision")) > int(reply.root[0].get("revision"))
    admin.admin("remove-service", service_tag(name)).ok()
    assert shown(admin.definition(lines.name)) == []


def test_bad_scopes_are_refused(admin, kv, lines, service):
    name = service.service
    assert admin.authorize(kv.name, grant(name, "R", table="t")).error == "InvalidRequest"
    assert admin.authorize(lines.name, grant(name, "R", table="absent")).error == "DoesNotExist"
    assert admin.authorize(kv.name, grant(name, "R", key="k" * 1025)).error == "LimitExceeded"
    many = [grant(name, "R", key=n) for n in range(101)]
    assert admin.authorize(kv.name, *many).error == "LimitExceeded"
    admin.authorize(kv.name, *many[1:]).ok()
    assert admin.create(unique(), grants(many[0]), owner=name).error == "InvalidRequest"


def test_a_table_outside_looks_like_one_that_is_absent(lines, service):
    mine = narrowed(lines, service, table="lines", key="a")
    assert mine.do("put", row("a1"), row("b", {"absent": "1"}), row("a2")).errors == ["AccessDenied"]
    assert list(lines.contents()) == ["a1", "a2"]
    for table in ("other", "absent"):
        assert Space(service, lines.name, table).do("get", row("a1")).root[0].get("error") == "AccessDenied"


def test_an_auto_key_lies_inside_by_what_is_given(kv, service):
    mine = narrowed(kv, service, key="a/0")
    assert kv.do("add", entry("a/", "v", auto_key=True)).ok().item.get("key").startswith("a/0")
    assert mine.do("add", entry("a/", "v", auto_key=True)).errors == ["AccessDenied"]
    mine.do("add", entry("a/0", "v", auto_key=True)).ok()


def test_a_range_may_lie_inside_by_its_bounds_or_items(kv, service):
    kv.do("put", *(entry(key, "v") for key in ("a", "a/1", "a/2", "a0"))).ok()
    mine = narrowed(kv, service, key="a/")

    def keys(*items, **bounds):
        reply = mine.do("get", tag("entry-range", *items, key="", **bounds))
        return reply.errors or reply.all("key")

    assert keys(after="a/", before="a0") == keys(entry("a/1"), entry("a/2")) == ["a/1", "a/2"]
    for outside in (keys(after="a/"), keys(after="a", before="a0"), keys(after="a/", before="a00"), keys(entry("a"))):
        assert outside == ["AccessDenied"]


def test_a_range_delete_lists_only_keys_that_may_be_read(admin, kv, service):
    admin.authorize(kv.name, grant(service.service, "D"), grant(service.service, "R", key="a/")).ok()
    kv.do("put", entry("a/1", "v"), entry("ab", "v")).ok()
    for prefix, listed in (("a/", ["a/1"]), ("a", [])):
        assert kv.by(service).do("delete", tag("entry-range", key=prefix)).ok().all("key") == listed


def test_an_atomic_request_with_an_item_outside_writes_nothing(kv, service):
    reply = narrowed(kv, service, key="a").do("put", entry("a", "v"), entry("b", "v"), atomic=True)
    assert reply.errors == ["NotExecuted", "AccessDenied"] and kv.contents() == {}


def test_a_stored_reply_follows_the_rights(kv, service):
    def repeat(key="first", *items):
        return kv.by(service).do("put", *items or (entry("a", by=1), entry("b", by=1)), idempotency_key=key)

    narrowed(kv, service, key="a")
    first = repeat()
    assert first.errors == ["AccessDenied"] and repeat().body == first.body
    assert repeat("refused", entry("c", "v")).errors == ["AccessDenied"]
    narrowed(kv, service, key="c")
    repeat("refused", entry("c", "v")).ok()
    assert repeat().errors == ["AccessDenied", "NotExecuted"]
    narrowed(kv, service)
    assert repeat().body == first.body and kv.contents() == {"a": "1", "c": "v"}


def test_no_reply_depends_on_the_keys_outside(admin, service):
    """The same seeded requests go to two dataspaces, of which one also holds many documents outside the right."""
    rights = grants(grant(service.service, "CRUD", key="m/"))
    bare, crowded = (admin.new_space(rights, indexes("n", "kind"), data_type="document") for _ in range(2))
    crowded.do("put", *(document(f"{side}/{n}", {"n": n % 9, "kind": 1}) for side in "az" for n in range(1500))).ok()
    for space in (bare, crowded):
        space.do("put", *(document(f"m/{n}", {"n": n % 9, "kind": n % 2}) for n in range(15))).ok()
    chance = random.Random(17)

    def operation():
        key = f"{chance.choice('ammmz')}/{chance.randrange(20)}"
        prefix, value = (
            key[: chance.choice((0, 1, 2, 2, 2, 3))],
            {"n": chance.randrange(9), "kind": chance.randrange(2)},
        )
        test = tag(chance.choice(("eq", "ge", "lt")), str(value["n"]), field="n")
        where = tag("where", test, tag("eq", "1", field="kind") * chance.randrange(2))
        page = {"key": prefix, "limit": chance.choice((1, 50)), "reverse": chance.random() < 0.5}
        return chance.choice(
            [
                tag(chance.choice(("add", "put", "set")), document(key, value)),
                tag("put", document(key, value), document("m/0", field="n", by=1)),
                tag("get", document(key, version=chance.choice((None, 1, 2)))),
                tag("get", tag("document-range", **page)),
                tag("query", where, **page),
                tag("query", where, tag("sum", field="n"), key=prefix),
                tag("delete", document(key)),
            ]
        )

    examined = 0
    for _ in range(10):
        operations = [operation() for _ in range(40)]
        one, other = (it.by(service).request(*operations, continue_on_failure=True) for it in (bare, crowded))
        assert one.body == other.body.replace(crowded.name.encode(), bare.name.encode())
        assert "AccessDenied" in one.errors
        examined += one.root.xpath("sum(query/@examined)")
    assert examined > 100


def test_figures_about_other_keys_are_left_out(admin, service):
    name, other = service.service, unique("Test.S")
    listeners = tag("listeners", listen(other, listener_id="all"), listen(other, listener_id="own", key="a/"))
    rights = grants(grant(name, "R", dataspace="R", key="a/"), grant(other, "R"))
    space = admin.new_space(rights, listeners, max_bytes=1000)
    space.put("b", "v")
    for caller, backlogs, used in ((admin, ["1", "0"], "2"), (service, [None, "0"], None)):
        assert caller.admin("get-listeners", tag("dataspace", name=space.name)).all("backlog", "ADS-listen") == backlogs
        assert caller.definition(space.name).ok().root[0].get("used-bytes") == used


@pytest.mark.parametrize("operation", ["query", "take"])
def test_a_waiting_request_notices_that_its_right_was_narrowed(admin, service, operation):
    space = admin.new_space(data_type="document")
    mine = narrowed(space, service, key="a")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(mine.request, tag("put", document("a/2/began", {})), tag(operation, key="a/1", wait=60))
        eventually(space.everything)
        narrowed(space, service, key="a/2")
        space.do("put", document("a/1", {})).ok()
        reply = waiting.result()
    assert reply.errors == ["AccessDenied"] and not len(reply.root[1])


def test_a_watch_and_a_listener_notice_that_their_right_was_narrowed(admin, kv, watch, new_receiver):
    receiver = new_receiver(admin)
    watcher = watch(narrowed(kv, receiver.client, key="a"), key="a")
    admin.admin("add-listener", listen(receiver.service, dataspace=kv.name, key="a")).ok()
    kv.do("put", entry("b", "v"), entry("a1", "v")).ok()
    assert watcher.take(1) == receiver.hears("put a1") == ["put a1=v@1"]
    narrowed(kv, receiver.client, key="a1")
    kv.put("a2", "v")
    assert watcher.rest() == []

    def listener():
        return admin.admin("get-listeners", tag("dataspace", name=kv.name)).root[0]

    eventually(lambda: listener().get("backlog") == "0")
    assert listener().get("denied") == "true"
    narrowed(kv, receiver.client, key="a")
    kv.put("a3", "v")
    assert receiver.hears("put a3") == ["put a1=v@1", "gap", "put a3=v@1"]


def test_a_gap_does_not_show_whether_a_key_outside_changed(admin, kv, new_receiver):
    receiver = new_receiver(admin)
    narrowed(kv, receiver.client, key="a")
    admin.admin("add-listener", listen(receiver.service, dataspace=kv.name, key="a")).ok()
    kv.put("a1", "v")
    receiver.hears("put a1")
    narrowed(kv, receiver.client, key="a1")
    admin.admin("add-listener", listen(receiver.service, dataspace=kv.name, key="a1")).ok()
    assert receiver.hears("gap") == ["put a1=v@1", "gap"]


def test_nobody_grants_beyond_its_own_scopes(lines, service):
    narrowed(lines, service, "CR", dataspace="U", table="lines", key="a/")
    for data, table, key in (("R", None, None), ("R", "lines", "a"), ("R", None, "a/"), ("U", "lines", "a/")):
        assert service.authorize(lines.name, grant("Some.One", data, table=table, key=key)).error == "AccessDenied"
    service.authorize(lines.name, grant("Some.One", "R", table="lines", key="a/1")).ok()


def test_a_right_on_a_dropped_table_does_not_open_its_successor(admin, lines, service, watch):
    mine = narrowed(lines, service, table="lines")
    mine.do("put", row("r")).ok()
    watcher = watch(mine, table="lines")
    admin.create(lines.name, schema("2.0", other="level"), data_type="column", drop_data=True).ok()
    assert watcher.take(1) == ["delete r@1"]
    assert mine.do("get", row("r")).errors == ["NoSuchTable"]
    admin.authorize(lines.name, grant(service.service, "CRUD", table="lines"), grant("Some.One", "R")).ok()
    admin.restore(admin.backup(dataspace=lines.name), replace="true").ok()
    admin.create(lines.name, schema("2.1", other="level", lines="secret"), data_type="column").ok()
    assert mine.do("get", row("r")).error == "AccessDenied"


def test_the_config_file_leaves_alone_what_an_admin_has_narrowed(new_ads):
    rights = grants(grant("A.One", "R", key="a"), grant("A.Two", "R", key="a"))
    ads = new_ads(config=tag("dataspace", rights, name="D", data_type="key-value", previous_values=True)).start()
    ads.admin.authorize("D", grant("A.Two", "R", key="a1")).ok()
    ads.stop()
    definition = ads.start().admin.definition("D").ok()
    assert definition.all("key", "authorization") == ["a", None, "a1", None]
    assert definition.root[0].get("previous-values") == "true"


def test_scopes_survive_a_move_and_a_restore(admin, kv, service):
    mine = narrowed(kv, service, key="a")
    admin.move(kv.name, "spare")
    admin.restore(admin.backup(dataspace=kv.name), replace="true").ok()
    assert mine.do("put", entry("a", "v"), entry("b", "v")).all("error") == [None, "AccessDenied"]
