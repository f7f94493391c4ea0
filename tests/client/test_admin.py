"""Revisions, labels and rights through the client."""

import pytest

from ads.client import AlreadyExists, Client, HeldRights, Listener, NewerVersion, NoSuchDataspace, Rights, Scope, op
from ads.client.admin import Admin
from tests.support.wire import grant, grants, unique


def test_every_change_can_be_made_under_a_revision(client):
    admin, name, service = client.admin, unique(), unique("Test.S")
    assert admin.create(name, "document", only_new=True).revision == admin.dataspace(name).revision
    assert admin.register(service, only_new=True).revision == admin.services(service)[0].revision
    on_dataspace = [
        lambda **options: admin.create(name, default_ttl=60, **options),
        lambda **options: admin.set_quotas(name, max_bytes=100, **options),
        lambda **options: admin.authorize(name, {service: "R"}, **options),
        lambda **options: admin.add_listener(name, Listener("L", [service]), **options),
        lambda **options: admin.remove_listener(name, "L", **options),
        lambda **options: admin.move(name, "main", **options),
        lambda **options: admin.remove(name, **options),
    ]
    on_service = [
        lambda **options: admin.register(service, priority=1, **options),
        lambda **options: admin.issue_token(service, **options),
        lambda **options: admin.revoke_token(service, everything=True, **options),
        lambda **options: admin.rotate_secret(service, **options),
        lambda **options: admin.remove_service(service, **options),
    ]
    for calls, read in (
        (on_dataspace, lambda: admin.dataspace(name)),
        (on_service, lambda: admin.services(service)[0]),
    ):
        for call in calls:
            revision = read().revision
            with pytest.raises(NewerVersion):
                call(if_revision=revision - 1)
            call(if_revision=revision)
    assert name not in [each.name for each in admin.dataspaces()]
    assert service not in [each.name for each in admin.services()]


def test_only_new(client, name):
    admin, service = client.admin, client.admin.register(unique("Test.S")).name
    admin.authorize(name, {service: "R"})
    admin.add_listener(name, listener := Listener("L", [service]), only_new=True)
    for call, *arguments in ((admin.create, name), (admin.register, service), (admin.add_listener, name, listener)):
        with pytest.raises(AlreadyExists):
            call(*arguments, only_new=True)


def after_the_first_read(monkeypatch, meddle):
    real, pending = Admin._call, [meddle]

    async def call(self, function, *arguments, **options):
        reply = await real(self, function, *arguments, **options)
        if function == "get-dataspace-schema" and pending:
            pending.pop()()
        return reply

    monkeypatch.setattr(Admin, "_call", call)


def test_set_quotas_does_not_bring_back_a_removed_dataspace(client, service, name, monkeypatch):
    after_the_first_read(monkeypatch, lambda: service.admin.remove(name).ok())
    with pytest.raises(NoSuchDataspace):
        client.admin.set_quotas(name, max_bytes=100)
    assert service.admin.definition(name).error == "NoSuchDataspace"


def test_set_quotas_acts_on_what_the_name_means_when_it_writes(client, service, name, monkeypatch):
    owner = client.admin.register(unique("Test.S"), dataspace_rights="CRU")
    client.admin.authorize(name, {owner.name: Rights(dataspace="RU")})

    def meddle():
        service.admin.remove(name).ok()
        service.admin.create(name, grants(grant(owner.name, dataspace="RU"))).ok()
        service.admin.create(name, owner=owner.name).ok()

    after_the_first_read(monkeypatch, meddle)
    with Client(service.url, owner.token) as own:
        changed = own.admin.set_quotas(name, max_bytes=100)
    assert (changed.owner, changed.max_bytes) == (owner.name, 100) and not client.admin.dataspace(name).max_bytes


def test_tokens_rights_and_denied_listeners(client, service, name):
    admin, first = client.admin, client.admin.register(unique("Test.S"))
    second = admin.issue_token(first.name, label="<CI>")
    (listed,) = admin.services(first.name)
    assert listed.tokens == first.tokens + second.tokens and listed.token_ids == [first.token_id, second.token_id]
    assert [each.label for each in listed.tokens] == [None, "<CI>"] and listed.tokens[0].issued.tzinfo

    admin.authorize(name, {first.name: "R"})
    assert admin.add_listener(name, Listener("L", [first.name])).denied == []
    admin.authorize(name, {first.name: "C"})
    assert admin.listeners(name)[0].denied == [first.name]
    with Client(service.url, second.token) as own:
        holdings = own.admin.rights()
    assert holdings == admin.rights(first.name) and holdings.private == Rights("CRUD", "R", "R")
    assert holdings.held == [HeldRights(name, None, "key-value", Rights("C"), True)]


def test_no_expiry_and_replace(client):
    entries = client.entries(client.admin.create(unique(), default_ttl=600).name)
    entries.add("add", "v", ttl="none")
    entries.put("put", "v", ttl="none")
    entries.put_many({"many": "v"}, ttl="none")
    entries.count("count", ttl="none")
    entries.atomic([op.put("set", "v"), op.set("set", "v", ttl="none")])
    assert [item.expires for item in entries.range()] == [None] * 5

    jobs = client.documents(client.admin.create(unique(), "document").name)
    jobs.put("j", {"old": 1}, ttl=600)
    taken = jobs.lease()
    jobs.set("j", {"new": None}, replace=True, lease_id=taken.lease_id)
    now = jobs.get("j")
    assert (now.value, now.expires, now.leased_until) == ({"new": None}, taken.expires, taken.leased_until)


def test_narrow_rights_come_back_as_they_were_given(client, name):
    rights = Rights("C", "R", scopes=(Scope("R", prefix="a/"), Scope("UD", prefix="b/")))
    holder = unique("Test.S")
    assert client.admin.authorize(name, {holder: rights}).rights == {holder: rights}
    assert [each.rights for each in client.admin.rights(holder).held] == [rights]
