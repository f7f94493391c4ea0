import itertools

import pytest

from tests.support.events import listen
from tests.support.stores import STORES
from tests.support.wire import document, entry, grant, grants, schema, service_tag, tag, unique

MASKS = ["".join(letters) for size in range(5) for letters in itertools.combinations("CRUD", size)]

DATA_OPERATIONS = [
    (tag("add", entry("", "v", auto_key=True)), "C"),
    (tag("put", entry("k", "1")), "CU"),
    (tag("set", entry("k", "1")), "U"),
    (tag("get", entry("k")), "R"),
    (tag("get", tag("entry-range", key="k")), "R"),
    (tag("get", tag("entry-key-range", key="k")), "R"),
    (tag("put", entry("k", by=0)), "CRU"),
    (tag("set", entry("k", by=0)), "RU"),
    (tag("delete", entry("absent")), "D"),
    (tag("delete", tag("entry-range", key="absent")), "D"),
]


def digits(mask):
    return "".join(str(int(letter in mask)) for letter in "CRUD")


def holds(mask, needed):
    return set(needed) <= set(mask)


@pytest.mark.parametrize("data", MASKS)
def test_data_rights_against_every_operation(admin, kv, data):
    """The other two levels are tried at none and at all; test_policy has their every combination."""
    service = admin.register()
    kv.put("k", "1")
    for others in ("0000", "1111"):
        admin.authorize(kv.name, grant(service.service, digits(data), others, others)).ok()
        reply = kv.by(service).request(*(xml for xml, _ in DATA_OPERATIONS), continue_on_failure=True)
        if not data and others == "0000":
            assert reply.error == "AccessDenied"
            continue
        for answer, (_, needed) in zip(reply.root, DATA_OPERATIONS, strict=True):
            expected = (None, 1) if holds(data, needed) else ("AccessDenied", 0)
            assert (answer.get("error"), len(answer)) == expected
    assert (kv.get("k").get("version") == "1") == ("U" not in data)
    assert (len(kv.contents()) == 1) == ("C" not in data)


def narrow_operations(key):
    """Each operation on documents with this prefix, and the rights that it needs."""
    return [
        (tag("add", document(key, {}, auto_key=True)), "C"),
        (tag("put", document(key, {})), "CU"),
        (tag("set", document(key, {})), "U"),
        (tag("get", document(key)), "R"),
        (tag("get", tag("document-range", key=key)), "R"),
        (tag("put", document(key, field="n", by=0)), "CRU"),
        (tag("set", document(key, field="n", by=0)), "RU"),
        (tag("query", key=key), "R"),
        (tag("query", tag("count"), key=key), "R"),
        (tag("take", key=key), "RD"),
        (tag("delete", document(key + "absent")), "D"),
        (tag("delete", tag("document-range", key=key + "absent")), "D"),
    ]


@pytest.mark.parametrize("narrow", MASKS[1:])
def test_narrow_rights_against_every_operation(admin, watch, narrow):
    service, space = admin.register(), admin.new_space(data_type="document")
    space.do("put", document("in/", {}), document("out/", {})).ok()
    for wide in ("", "C", "R", "U", "D"):
        rights = grant(service.service, digits(wide)), grant(service.service, narrow, key="in/")
        admin.authorize(space.name, *rights).ok()
        for key, held in (("in/", wide + narrow), ("out/", wide), ("in", wide)):
            operations = narrow_operations(key)
            reply = space.by(service).request(*(xml for xml, _ in operations), continue_on_failure=True)
            denied = ["AccessDenied" in answer.xpath(".//@error") for answer in reply.root]
            assert denied == [not holds(held, needed) for _, needed in operations], (wide, key)
            expected = None if "R" in held else "AccessDenied"
            assert watch(space.by(service), key=key).error == expected
            listener = listen(service.service, dataspace=space.name, key=key, listener_id=unique())
            assert admin.admin("add-listener", listener).error == expected


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.stores(*STORES)
def test_schema_rights_against_every_change(admin, mask):
    service = admin.register()
    name = admin.new_space(
        grants(grant(service.service, "CRUD", mask or None)), schema(t="a b c", u="a"), data_type="column"
    ).name
    assert service.definition(name).error == (None if "R" in mask else "AccessDenied")
    changes = [
        ("C", schema("1.1", t="a b c d", u="a")),
        ("C", schema("1.2", t="a b c d", u="a", v="a")),
        ("U", schema("1.3", t="a* b c d", u="a", v="a")),
        ("U", schema("2.0", t="a* b:integer c d", u="a", v="a")),
        ("D", schema("3.0", t="a* b:integer d", u="a", v="a")),
        ("CD", schema("4.0", t="a* b:integer d", w="a")),
    ]
    for needed, changed in changes:
        reply = service.create(name, changed, data_type="column", drop_data=True)
        assert reply.error == (None if holds(mask, needed) else "AccessDenied")
        assert (reply.root.find("*/schema") is not None) == holds(mask, needed + "R")
        assert admin.create(name, changed, data_type="column", drop_data=True).all("action", "dataspace") == [
            "updated" if reply.error else "unchanged"
        ]


@pytest.mark.parametrize("mask", MASKS)
def test_dataspace_rights_against_every_function(admin, mask):
    service = admin.register(dataspace_crud=digits(mask), schema_crud="0000")
    public = admin.new_space(grants(grant(service.service, "R", dataspace=mask or None))).name
    private = admin.new_space(private=True, owner=service.service).name

    def expected(letter):
        return None if letter in mask else "AccessDenied"

    assert service.create(unique(), private=True).error == expected("C")
    assert service.create(unique()).error == "AccessDenied"
    assert service.authorize(public, grant("Some.One", "R")).error == expected("U")
    assert service.create(public, grants(grant("Some.Two", "R"))).error == expected("U")
    for name, is_private in ((public, False), (private, True)):
        assert (name in service.admin("get-dataspaces").ok().all("name", "dataspace")) == ("R" in mask)
        assert service.definition(name).error == expected("R")
        assert service.create(name, private=is_private, default_ttl=5).error == expected("U")
        assert service.remove(name).error == expected("D")


def test_nobody_grants_more_than_it_holds(admin):
    service = admin.register()
    name = admin.new_space(grants(grant(service.service, "CR", "R", "RU"))).name
    for more in ({"data": "CRU"}, {"schema": "C"}, {"dataspace": "D"}):
        for receiver in ("Some.One", service.service):
            assert service.authorize(name, grant(receiver, **more)).error == "AccessDenied"
            assert service.create(name, grants(grant(receiver, **more))).error == "AccessDenied"
    service.authorize(name, grant("Some.One", "R", "R", "U")).ok()


@pytest.mark.parametrize("mask", ["4", "15", "0x4", "100", "01000", "1200", "X", "C R", ""])
def test_a_mask_in_any_other_notation_is_refused(admin, kv, mask):
    reply = admin.authorize(kv.name, grant("Some.One", mask))
    assert reply.error == "InvalidRequest" and "binary digits" in reply.root.text


def test_the_rest_is_the_admins_alone(admin):
    service = admin.register(dataspace_crud="CRUD", schema_crud="CRUD")
    itself = service_tag(service.service)
    for function in ("register-service", "issue-token", "rotate-secret", "get-services", "remove-service"):
        assert service.admin(function, itself).error == "AccessDenied"
    assert service.admin("revoke-token", service_tag(service.service, all=True)).error == "AccessDenied"
    assert service.admin("get-dataspace-types").error == "AccessDenied"


def test_rights_may_come_before_the_service_and_go_at_once(admin):
    name = unique("Late.S")
    space = admin.new_space(grants(grant(name, "CRUD")))
    space = space.by(admin.register(name))
    space.put("k", "v")
    admin.authorize(space.name, grant(name)).ok()
    assert space.do("get", entry("k")).error == "AccessDenied"


def test_a_name_means_the_private_dataspace_first(admin):
    service = admin.register(dataspace_crud="CRUD")
    public = admin.new_space(grants(grant(service.service, "CRUD")))
    mine = public.by(service)
    mine.put("k", "public")
    assert mine.do("get", entry("k"), private=True).error == "NoSuchDataspace"
    service.create(public.name, private=True).ok()
    assert mine.do("put", entry("k", "private")).ok().root.get("owner") == service.service

    def value(space, **values):
        return space.do("get", entry("k"), **values).ok().item.get("value")

    assert [value(mine), value(mine, private=True), value(mine, owner=service.service)] == ["private"] * 3
    assert [value(mine, private=False), value(public)] == ["public"] * 2
    assert value(public, owner=service.service) == "private"
    for caller in (admin, service):
        assert caller.remove(public.name).error == "InvalidRequest"
    admin.remove(public.name, private=False).ok()
    assert value(mine) == "private"


def test_a_private_dataspace_is_closed_to_everyone_else(admin):
    owner, other = admin.register(dataspace_crud="CRUD"), admin.register(dataspace_crud="CRUD")
    space = owner.new_space(private=True)
    assert space.by(other).do("get", entry("k")).error == "NoSuchDataspace"
    assert other.definition(space.name).error == other.remove(space.name).error == "NoSuchDataspace"
    assert space.name not in other.admin("get-dataspaces").all("name", "dataspace")
    for name in (space.name, "absent"):
        assert other.request(name, owner=owner.service).error == "AccessDenied"
        assert other.create(name, private=True, owner=owner.service).error == "AccessDenied"
    assert owner.authorize(space.name, grant(other.service, "R")).error == "AccessDenied"
    assert admin.authorize(space.name, grant(other.service, "R"), owner=owner.service).error == "InvalidRequest"


def test_a_private_dataspace_takes_its_owner_from_its_one_authorization(admin):
    one, two = grant("A.One", "R"), grant("A.Two", "R")
    assert admin.create(unique(), grants(one), private=True).ok().all("owner", "dataspace") == ["A.One"]
    for content in ("", grants(one, two)):
        assert admin.create(unique(), content, private=True).error == "InvalidRequest"
