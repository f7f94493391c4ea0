"""Tokens carry labels, a service can read its own rights, and a listener shows when it lacks one."""

from datetime import UTC, datetime

import pytest
from lxml import etree

from ads.admin.installation.revocations import _token, narrowed_service
from ads.model.services import Service, TokenNote
from plugdb import Unavailable
from tests.support.embedded import checked
from tests.support.events import listen
from tests.support.wire import grant, grants, service_tag, tag

MARKUP = '<b class="x">Zoë\'s &amp; "CI"</b>\n☃'


def tokens_of(admin, holder):
    return {each.get("token-id"): dict(each.attrib) for each in admin.admin("get-services", holder).ok().root[0]}


def test_a_token_is_listed_with_its_label_and_date(admin):
    began, service = datetime.now(UTC).replace(microsecond=0), admin.register().service
    issued = [admin.admin("issue-token", service_tag(service, label=it)).ok().root[0] for it in (MARKUP, "é" * 200, "")]
    assert admin.admin("issue-token", service_tag(service, label="x" * 201)).error == "InvalidRequest"
    listed = tokens_of(admin, service_tag(service))
    assert [each.get("label") for each in listed.values()] == [None, MARKUP, "é" * 200, None]
    assert all(began <= datetime.fromisoformat(each["issued"]) <= datetime.now(UTC) for each in listed.values())
    assert all(listed[each.get("token-id")].items() <= dict(each.attrib).items() for each in issued)


def test_labels_come_back_with_a_restore(new_ads):
    old, new = (new_ads().start().admin for _ in range(2))
    old.register("Ops.A")
    old.admin("issue-token", service_tag("Ops.A", label=MARKUP)).ok()
    old.admin("issue-token", tag("metrics", label="scraper")).ok()
    new.restore(old.backup()).ok()
    for holder, label in ((service_tag("Ops.A"), MARKUP), ("<metrics/>", "scraper")):
        listed = tokens_of(new, holder)
        assert listed == tokens_of(old, holder) and list(listed.values())[-1]["label"] == label


async def test_a_note_goes_with_its_token(embed):
    ads = await embed()
    first = (await ads.admin("register-service", service_tag("Ops.A"))).ok().root[0].get("token-id")
    second = (await ads.admin("issue-token", service_tag("Ops.A", label="second"))).ok().root[0].get("token-id")
    for revoked, left in (({"token_id": first}, [second]), ({"all": True}, [])):
        (await ads.admin("revoke-token", service_tag("Ops.A", **revoked))).ok()
        await ads.node._catalog.system.refresh()
        assert list(ads.node._catalog.system.services["Ops.A"].token_notes) == left


def test_a_note_goes_with_a_token_that_is_revoked_again_after_a_rewind():
    notes = {"gone": TokenNote(1, "leaked"), "kept": TokenNote(2)}
    service = Service(name="Ops.A", signing_secret="", tokens=dict.fromkeys(notes, b""), token_notes=notes)
    narrowed = narrowed_service(service, {_token(service, "gone"): None})
    assert list(narrowed.tokens) == list(narrowed.token_notes) == ["kept"]


def held_in(reply):
    masks = "data-crud", "schema-crud", "dataspace-crud"
    return {(it.get("dataspace"), it.get("owner")): " ".join(map(it.get, masks)) for it in reply.ok().root[0]}


def test_a_service_reads_its_own_rights_and_no_others(admin):
    reader, other = admin.register(schema_crud="CR"), admin.register()
    shared = admin.new_space(grants(grant(reader.service, "R"), grant(other.service, "CRUD"))).name
    admin.create(shared, owner=reader.service).ok()
    admin.new_space(grants(grant(other.service, "R")))
    admin.new_space(owner=other.service)

    own = reader.admin("get-rights")
    assert held_in(own) == {(shared, None): "0100 0000 0000", (shared, reader.service): "1111 1100 0100"}
    assert (own.root[0].get("holder"), own.root[0].get("schema-crud")) == (reader.service, "1100")
    for caller in (reader, admin):
        assert caller.admin("get-rights", service_tag(reader.service)).body == own.body
    assert reader.admin("get-rights", service_tag(other.service)).error == "AccessDenied"
    assert admin.admin("get-rights", service_tag(reader.service), service_tag(other.service)).error == "InvalidRequest"

    admin.authorize(shared, grant(reader.service), private=False).ok()
    admin.remove(shared, owner=reader.service).ok()
    assert held_in(reader.admin("get-rights")) == {}


def test_the_admin_has_no_list_and_may_name_a_service_that_has_not_registered(admin):
    (own,) = admin.admin("get-rights").ok().root
    assert (own.get("holder"), own.get("dataspace-crud"), len(own)) == ("admin", "1111", 0)
    name = admin.new_space(grants(grant("Ops.NotYet", "C"))).name
    assert held_in(admin.admin("get-rights", service_tag("Ops.NotYet"))) == {(name, None): "1000 0000 0000"}


async def test_rights_on_an_instance_that_is_down_are_marked(embed, monkeypatch):
    ads = await embed(second=True)
    token = (await ads.admin("register-service", service_tag("Ops.A"))).ok().root[0].get("token")
    for name in ("main", "other"):
        wanted = tag("dataspace", grants(grant("Ops.A", "R")), name=name, data_type="key-value", instance_id=name)
        (await ads.admin("create", wanted)).ok()

    async def rights():
        return checked(await ads.node.admin_calls.admin(token, b'<ADS-admin function="get-rights"/>'), "admin")

    async def gone(*_, **__):
        raise Unavailable("gone")

    assert (await rights()).all("available", "held") == [None, None]
    with monkeypatch.context() as outage:
        for method in ("read", "scan", "commit", "log_heads", "read_log"):
            outage.setattr(ads.node._instances[1]._backend, method, gone)
        reply = await rights()
    assert held_in(reply) == {("main", None): "0100 0000 0000", ("other", None): "0100 0000 0000"}
    assert reply.all("available", "held") == [None, "false"]


@pytest.mark.stores("sqlite")
def test_a_listener_is_denied_while_its_service_cannot_read(admin):
    listener = listen("Ops.Deaf", "Ops.Keen")
    name = admin.new_space(grants(grant("Ops.Deaf", "R"), grant("Ops.Keen", "R")), tag("listeners", listener)).name

    def denials():
        replies = [
            admin.definition(name),
            admin.admin("get-listeners", tag("dataspace", name=name)),
            admin.admin("add-listener", listen("Ops.Deaf", "Ops.Keen", dataspace=name)),
        ]
        return [reply.ok().all("denied", "ADS-listen") + reply.all("denied", "service") for reply in replies]

    admin.authorize(name, grant("Ops.Deaf", "C")).ok()
    assert denials() == [["true", "true", None]] * 3
    shown = etree.tostring(admin.definition(name).root[0], encoding=str)
    assert admin.admin("create", shown).ok().root[0].get("action") == "unchanged"
    admin.authorize(name, grant("Ops.Deaf", "R")).ok()
    assert denials() == [[None, None, None]] * 3
