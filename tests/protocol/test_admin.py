from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from lxml import etree

from tests.support.stores import STORES
from tests.support.wire import Client, Space, entry, grant, grants, indexes, row, schema, service_tag, tag, unique


def action(reply):
    return reply.error or reply.root[0].get("action")


def test_create_says_what_it_did(admin):
    name = unique()
    first = admin.create(name, grants(grant("A.One", "CR")))
    assert action(first) == "created" and first.headers["FIPA-Performative"] == "inform-done"
    assert action(admin.create(name, grants(grant("A.One", "1100")))) == "unchanged"
    assert action(admin.create(name, grants(grant("A.Two", "R", "R")), default_ttl=1.5)) == "updated"
    stored = admin.definition(name)
    assert stored.headers["FIPA-Performative"] == "inform-result"
    assert stored.root[0].attrib.pop("encrypted", None) == ("true" if admin.encrypts else None)
    assert dict(stored.root[0].attrib) == {
        "revision": ANY,
        "name": name,
        "data-type": "key-value",
        "private": "false",
        "instance-id": "main",
        "default-ttl": "1.5",
    }
    assert stored.all("data-crud", "authorization") == ["1100", "0100"]
    assert action(admin.admin("create", etree.tostring(stored.root[0], encoding=str))) == "unchanged"


def test_what_create_refuses(admin, kv):
    assert admin.create(kv.name, data_type="column").error == "TypeMismatch"
    assert admin.create(kv.name, instance_id="other").error == "AlreadyExists"
    name = unique()
    assert admin.create(name, instance_id="other").error == "DoesNotExist"
    assert admin.create(name, data_type=None).error == "InvalidRequest"
    assert admin.create(name, delete_on_undeployment=True).error == "InvalidRequest"
    assert admin.create(name, schema(t="a")).error == "InvalidRequest"
    assert admin.create(name, schema(t="a a"), data_type="column").error == "InvalidRequest"
    assert admin.create(name, indexes("a"), encrypted=False).error == "InvalidRequest"
    for bad in ("", "a b", "a/b", "x" * 129, "😀"):
        assert admin.create(bad).error == "InvalidRequest"
    assert admin.definition(name).error == "NoSuchDataspace"


def test_racing_creates_make_one_dataspace(admin):
    name = unique()
    with ThreadPoolExecutor(6) as pool:
        actions = sorted(pool.map(lambda _: action(admin.create(name)), range(6)))
    assert actions == ["created"] + ["unchanged"] * 5


@pytest.mark.parametrize(
    ("requested", "drop_data", "expected", "version"),
    [
        (schema("2.0", t="z"), False, "unchanged", "2.1"),
        (schema("2.1", t="a b*"), False, "unchanged", "2.1"),
        (schema("2.1", t="a b* c"), False, "SchemaVersionConflict", "2.1"),
        (schema("2.2", t="a* b* c", u=""), False, "updated", "2.2"),
        (schema("2.2", t="b*"), True, "SchemaViolation", "2.1"),
        (schema("2.2", t="a b"), True, "SchemaViolation", "2.1"),
        (schema("2.2", t="a:integer b*"), True, "SchemaViolation", "2.1"),
        (schema("1.9", t="a b*"), True, "SchemaVersionConflict", "2.1"),
        (schema("3.0", t="a b c"), False, "updated", "3.0"),
        (schema("3.0", t="b*"), False, "SchemaViolation", "2.1"),
        (schema("3.0", t="a:integer b*"), False, "SchemaViolation", "2.1"),
        (schema("3.0", u="a"), False, "SchemaViolation", "2.1"),
        (schema("3.0", u="a"), True, "updated", "3.0"),
    ],
)
@pytest.mark.stores(*STORES)
def test_the_schema_version_rules(admin, requested, drop_data, expected, version):
    name = admin.new_space(schema("2.1", t="a b*"), data_type="column").name
    assert action(admin.create(name, requested, data_type="column", drop_data=drop_data)) == expected
    stored = admin.definition(name).root.find("*/schema")
    assert f"{stored.get('version-major')}.{stored.get('version-minor')}" == version


def test_dropped_data_never_comes_back(admin):
    name = admin.new_space(schema(t="keep gone retyped", u="a"), data_type="column").name
    t, u = Space(admin, name, "t"), Space(admin, name, "u")
    keys = [f"{n:04}" for n in range(600)]
    t.do("put", *(row(key, {"keep": "k", "gone": "g", "retyped": "text"}) for key in keys)).ok()
    u.do("put", *(row(key, {"a": "a"}) for key in [*keys, keys[0]])).ok()

    def upgrade(version, **tables):
        admin.create(name, schema(version, **tables), data_type="column", drop_data=True).ok()

    upgrade("2.0", t="keep retyped:integer")
    assert u.do("get", row("0000")).errors == ["NoSuchTable"]
    t.do("set", row("0000", {"retyped": 5})).ok()
    upgrade("2.1", t="keep gone retyped:integer", u="a")
    assert t.contents() == {key: {"keep": "k"} for key in keys} | {"0000": {"keep": "k", "retyped": "5"}}
    assert u.contents() == {}
    assert int(u.do("add", row("0000")).ok().item.get("version")) > 2
    upgrade("3.0", t="keep gone retyped", u="a")
    assert t.contents() == {key: {"keep": "k"} for key in keys}


def test_a_dataspace_made_again_starts_empty(admin):
    service = admin.register()
    space = admin.new_space(grants(grant(service.service, "CRUD")))
    space.do("put", entry("k", "v"), idempotency_key="key").ok()
    admin.remove(space.name).ok()
    assert space.do("get", entry("k")).error == admin.remove(space.name).error == "NoSuchDataspace"
    admin.create(space.name).ok()
    assert space.contents() == {}
    assert space.do("put", entry("k", "other"), idempotency_key="key").ok().item.get("version") == "1"
    assert space.by(service).do("get", entry("k")).error == "AccessDenied"


def test_the_listings(admin, kv, lines, store):
    everything = admin.admin("get-dataspaces").ok().root
    assert kv.name in everything.xpath("space-type[@name='key-value']/dataspace[@instance-id='main']/@name")
    columns = admin.admin("get-dataspaces", tag("space-type", name="Column")).ok()
    assert columns.all("name", "space-type") == ["column"]
    assert {kv.name, lines.name} & set(columns.all("name", "dataspace")) == {lines.name}
    types = admin.admin("get-dataspace-types").ok()
    assert types.all("name", "space-type") == ["key-value", "column", "document"]
    assert set(types.all("name", "database-impl")) == {store.plugin, "sqlite"}
    assert types.all("id", "database-instance") == ["main", "spare"] * 3


def test_a_repeated_registration_changes_only_what_it_gives(admin):
    service = admin.register(endpoint="http://127.0.0.1:9/a?b&c", dataspace_crud="CR", priority=3)
    assert service.registration.get("signing-secret") and service.registration.get("token-id")
    again = admin.admin("register-service", service_tag(service.service, priority=0)).ok().root[0]
    assert dict(again.attrib) == {
        "revision": ANY,
        "category": "Test",
        "name": service.service.split(".")[1],
        "endpoint": "http://127.0.0.1:9/a?b&c",
        "schema-crud": "0100",
        "dataspace-crud": "1100",
        "priority": "0",
    }
    assert admin.admin("register-service", etree.tostring(again, encoding=str)).ok().root[0].attrib == again.attrib
    service.admin("get-dataspaces").ok()
    rotated = admin.admin("rotate-secret", service_tag(service.service)).ok().root[0].get("signing-secret")
    assert rotated not in (None, service.registration.get("signing-secret"))


def test_tokens_are_issued_and_revoked(admin):
    first = admin.register()
    issued = admin.admin("issue-token", service_tag(first.service)).ok().root[0]
    second = Client(admin.url, issued.get("token"))
    listing = admin.admin("get-services", service_tag(first.service)).ok()
    assert listing.all("token-id", "token") == [first.registration.get("token-id"), issued.get("token-id")]
    assert b"ads_" not in listing.body and b"whsec_" not in listing.body

    def revoke(**values):
        error = admin.admin("revoke-token", service_tag(first.service, **values)).error
        return error, [client.admin("get-dataspaces").status for client in (first, second)]

    assert revoke() == ("InvalidRequest", [200, 200])
    assert revoke(token_id="unknown") == ("DoesNotExist", [200, 200])
    assert revoke(token_id=issued.get("token-id")) == (None, [200, 401])
    assert revoke(all=True) == (None, [401, 401])


def test_a_removed_service_takes_its_tokens_and_rights_along(admin):
    service = admin.register(dataspace_crud="CRUD")
    public = admin.new_space(grants(grant(service.service, "CRUD")))
    private = service.new_space(private=True)
    assert admin.admin("remove-service", service_tag(service.service)).error == "AlreadyExists"
    service.remove(private.name).ok()
    admin.admin("remove-service", service_tag(service.service)).ok()
    assert admin.admin("issue-token", service_tag(service.service)).error == "DoesNotExist"
    assert public.by(service).do("get", entry("k")).error == "Unauthenticated"
    assert public.by(admin.register(service.service)).do("get", entry("k")).error == "AccessDenied"


@pytest.mark.parametrize(
    ("function", "content", "error"),
    [
        ("frobnicate", "<anything/>", "UnknownOperation"),
        (None, "", "InvalidRequest"),
        ("create", "", "InvalidRequest"),
        ("create", '<dataspace name="a" data-type="column"/>' * 2, "InvalidRequest"),
        ("create", '<dataspace name="a" data-type="column" privat="true"/>', "InvalidRequest"),
        ("remove", '<dataspace name="a" instance-id="main"/>', "InvalidRequest"),
        ("authorize", '<dataspace name="a"/>', "InvalidRequest"),
        ("register-service", '<service category="a" name="b" token="mine"/>', "InvalidRequest"),
        ("register-service", '<service category="a.b" name="c"/>', "InvalidRequest"),
        ("register-service", '<service category="a" name="b" endpoint="file:///x"/>', "InvalidRequest"),
        ("get-dataspaces", "Prefs", "InvalidRequest"),
    ],
)
def test_a_malformed_call_is_refused(admin, function, content, error):
    reply = admin.admin(function, content)
    assert reply.error == error and reply.root.text.startswith("line 1: ")


def test_a_line_break_may_stand_inside_an_empty_element(admin):
    content = grants(grant("A.B", "R").replace("><", ">\n<")), schema(t="a").replace("><", ">\n<")
    assert action(admin.create(unique(), *content, data_type="column")) == "created"


def test_an_older_minor_version_says_what_stands(admin):
    space = admin.new_space(schema("1.2", t="a b"), data_type="column")
    older = admin.create(space.name, schema("1.1", t="a"), data_type="column").ok().root[0]
    assert older.get("action") == "unchanged"
    assert older.get("note") == "schema version 1.2 stands, because the given 1.1 is an older minor version"
    assert admin.create(space.name, schema("1.2", t="a b"), data_type="column").ok().root[0].get("note") is None
