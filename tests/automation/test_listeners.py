"""Listeners. A test whose name is a sentence of the manual's guarantees holds that guarantee."""

import threading

import pytest
from standardwebhooks import Webhook

from tests.support.events import changes_in, listen
from tests.support.processes import eventually
from tests.support.wire import Space, entry, grant, grants, row, schema, service_tag, tag


@pytest.fixture
def receiver(admin, new_receiver):
    return new_receiver(admin)


def heard_by(admin, receiver, *content, data_type="key-value", **values):
    listeners = tag("listeners", listen(receiver.service, **values))
    return admin.new_space(grants(grant(receiver.service, "R")), listeners, *content, data_type=data_type)


def standing(space):
    return space.client.admin("get-listeners", tag("dataspace", name=space.name)).ok().root


def test_an_event_names_its_source_and_carries_whole_values(admin, receiver):
    space = heard_by(admin, receiver)
    writer = admin.register()
    admin.authorize(space.name, grant(writer.service, "CRUD")).ok()
    operations = [tag("add", entry("n", 1)), tag("set", entry("n", by=2)), tag("put", entry("<&\n", "é\r\n]]>"))]
    space.by(writer).request(*operations, tag("get", entry("n")), tag("delete", entry("n"))).ok()
    assert receiver.hears("delete") == ["add n=1@1", "set n=3@2", "put <&\n=é\r\n]]>@1", "delete n@2"]
    (event,) = receiver.events
    assert (event.get("dataspace"), event.get("listener-id")) == (space.name, "L")
    assert {operation.get("service") for operation in event} == {writer.service}


def test_only_what_was_committed_makes_an_event(admin, receiver):
    space = heard_by(admin, receiver)
    space.do("add", entry("a", 1), entry("a", 2))
    space.request(tag("put", entry("b", 1)), tag("set", entry("absent", 1)), atomic=True)
    for _ in range(2):
        space.do("put", entry("c", 1), idempotency_key="once").ok()
    space.do("delete", tag("entry-range", key="c")).ok()
    assert receiver.hears("delete") == ["add a=1@1", "put c=1@1", "delete c@1"]


def test_a_listener_is_narrowed_by_operation_key_and_table(admin, receiver):
    tables = schema(t="a b", u="a")
    space = heard_by(admin, receiver, tables, data_type="column", operations=["set"], key="x/", table="t")
    for table in "ut":
        rows = Space(admin, space.name, table)
        rows.do("put", row("x/1", {"a": 1}), row("y/1")).ok()
        rows.do("set", row("y/1"), row("x/1", {"b": 2} if table == "t" else {})).ok()
    assert receiver.hears("set") == ["set x/1=a:1,b:2@2"]
    assert receiver.events[0][0].get("table") == "t"


def test_reads_are_heard_when_asked_for(admin, receiver):
    space = heard_by(admin, receiver, operations=["get", "delete"], key="a")
    space.do("put", entry("a1", 1), entry("a2", 1), entry("b", 1)).ok()
    space.do("get", entry("a1"), entry("b"), entry("absent"))
    space.do("get", tag("entry-range", key="", after="a1")).ok()
    space.do("delete", entry("a1")).ok()
    assert receiver.hears("delete") == ["get a1@1", "get a2@1", "delete a1@1"]


def test_an_item_that_expires_makes_one_event(admin, receiver):
    space = heard_by(admin, receiver, operations=["expire"])
    space.do("put", entry("kept", 1, ttl=0.05), entry("kept", 2), entry("gone", 1, ttl=0.1)).ok()
    assert receiver.hears("expire") == ["expire gone@1"]
    assert space.contents() == {"kept": "2"} and int(space.put("gone", 2).get("version")) > 1


def test_a_listener_begins_when_it_is_added_and_ends_when_removed(admin, kv, receiver):
    kv.put("before", 1)
    assert admin.admin("add-listener", listen(receiver.service, dataspace=kv.name)).error == "AccessDenied"
    admin.authorize(kv.name, grant(receiver.service, "R")).ok()
    admin.admin("add-listener", listen(receiver.service, dataspace=kv.name)).ok()
    kv.put("during", 1)
    receiver.hears("put during")
    admin.admin("remove-listener", tag("ADS-listen", dataspace=kv.name, listener_id="L")).ok()
    kv.put("between", 1)
    assert len(standing(kv)) == 0
    admin.admin("add-listener", listen(receiver.service, dataspace=kv.name)).ok()
    kv.put("again", 1)
    assert receiver.hears("put again") == ["put during=1@1", "put again=1@1"]


def test_a_delivery_is_retried_until_it_is_taken(admin, receiver):
    space = heard_by(admin, receiver)
    receiver.answer = lambda: 307
    space.put("a", 1)
    eventually(lambda: receiver.posts)
    space.put("b", 1)
    eventually(lambda: len(receiver.posts) > 2 and standing(space)[0].get("last-error"))
    (listener,) = standing(space)
    assert listener.get("backlog") == "2" and "307" in listener.get("last-error") and not listener.get("last-success")
    receiver.answer = lambda: 200
    assert receiver.hears("put b") == ["put a=1@1", "put b=1@1"]
    assert len({post.headers["webhook-id"] for post in receiver.posts[:-1]}) == 1
    assert {post.path for post in receiver.posts} == {"/hook"}
    eventually(lambda: standing(space)[0].get("backlog") == "0" and standing(space)[0].get("last-success"))


def test_an_atomic_requests_events_travel_together(admin, receiver):
    space = heard_by(admin, receiver)
    space.do("put", *(entry(f"k{n}", "x" * 3000) for n in range(1000)), atomic=True).ok()
    assert len(receiver.hears("put k999")) == 1000 and len(receiver.posts) == 1


def test_a_slow_or_dead_listener_delays_nobody_else(admin, receiver, new_receiver):
    slow, dead, release = new_receiver(admin), new_receiver(admin), threading.Event()
    slow.answer = lambda: release.wait(60) and 200
    dead.close()
    services = [each.service for each in (slow, dead, receiver)]
    space = admin.new_space(grants(*(grant(each, "R") for each in services)), tag("listeners", listen(*services)))
    for key in "abc":
        space.put(key, 1)
        receiver.hears(f"put {key}")
    assert not slow.events
    release.set()
    assert slow.hears("put c") == receiver.hears("put c")
    eventually(lambda: "connect" in standing(space).findall(".//service")[1].get("last-error", ""))


def test_a_service_without_the_right_hears_nothing_and_then_of_the_gap(admin, receiver):
    space = heard_by(admin, receiver)
    space.put("before", 1)
    receiver.hears("put before")
    admin.authorize(space.name, grant(receiver.service, "C")).ok()
    space.put("secret", 1)
    eventually(lambda: standing(space)[0].get("backlog") == "0")
    admin.authorize(space.name, grant(receiver.service, "R")).ok()
    receiver.hears("gap")
    space.put("after", 1)
    assert receiver.hears("put after") == ["put before=1@1", "gap", "put after=1@1"]


@pytest.mark.stores("sqlite")
def test_a_new_secret_and_endpoint_are_used_at_once(admin, receiver, new_receiver):
    space, moved = heard_by(admin, receiver), new_receiver(admin)
    secret = admin.admin("rotate-secret", service_tag(receiver.service)).ok().root[0].get("signing-secret")
    change = service_tag(receiver.service, endpoint=moved.endpoint)
    assert receiver.client.admin("register-service", change).error == "AccessDenied"
    admin.admin("register-service", change).ok()
    space.put("k", 1)
    (post,) = eventually(lambda: moved.posts)
    Webhook(secret).verify(post.body, post.headers, json_parse=False)
    assert not receiver.posts


@pytest.mark.stores("sqlite")
def test_an_owner_listens_to_its_private_dataspace_and_nobody_else_can(admin, receiver, new_receiver):
    admin.admin("register-service", service_tag(receiver.service, dataspace_crud="CRU")).ok()
    space = receiver.client.new_space(private=True)
    stranger = listen(new_receiver(admin).service, dataspace=space.name, owner=receiver.service)
    assert admin.admin("add-listener", stranger).error == "AccessDenied"
    receiver.client.admin("add-listener", listen(receiver.service, dataspace=space.name)).ok()
    space.put("k", 1)
    assert receiver.hears("put") == ["put k=1@1"] and receiver.events[0].get("owner") == receiver.service


@pytest.mark.stores("sqlite")
def test_listener_calls_need_their_rights(admin, receiver):
    space = heard_by(admin, receiver)
    calls = {
        "add-listener": listen(receiver.service, dataspace=space.name, listener_id="own"),
        "remove-listener": tag("ADS-listen", dataspace=space.name, listener_id="L"),
        "get-listeners": tag("dataspace", name=space.name),
    }
    for right, allowed in {"CD": [], "R": ["get-listeners"], "U": ["add-listener", "remove-listener"]}.items():
        admin.authorize(space.name, grant(receiver.service, "R", dataspace=right)).ok()
        errors = {function: receiver.client.admin(function, content).error for function, content in calls.items()}
        assert errors == {function: None if function in allowed else "AccessDenied" for function in calls}


@pytest.mark.stores("sqlite")
def test_a_removed_service_takes_its_listeners_along(admin, receiver):
    space = heard_by(admin, receiver)
    admin.admin("remove-service", service_tag(receiver.service)).ok()
    assert len(standing(space)) == 0


def test_a_listener_from_the_config_file_waits_for_its_service(new_ads, new_receiver):
    content = grants(grant("Ops.Audit", "R")), tag("listeners", listen("Ops.Audit"))
    ads = new_ads(config=tag("dataspace", *content, name="D", data_type="key-value")).start()
    Space(ads.admin, "D").put("early", 1)
    receiver = new_receiver(ads.restart().admin)
    ads.admin.register("Ops.Audit", endpoint=receiver.endpoint)
    assert changes_in(*eventually(lambda: receiver.events)) == ["put early=1@1"]
