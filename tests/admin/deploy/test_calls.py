"""deploy and undeploy, called with no package."""

import json

import pytest

from tests.admin.deploy.kit import (
    actions,
    call,
    cautions,
    deploy,
    may,
    package,
    rights_in,
    space,
    table_space,
    undeploy,
    upload,
)
from tests.support.events import listen
from tests.support.wire import Client, Space, entry, grant, grants, row, schema, service_tag, tag, unique


def listeners(*services, listener_id="l", **values):
    contacts = tag("services-to-contact", *map(service_tag, services))
    return tag("listeners", tag("ADS-listen", contacts, listener_id=listener_id, **values))


def heard_by(admin, name):
    return admin.definition(name).ok().all("name", "service")


def test_a_plan_shows_narrow_rights_and_previous_values(boss, app, name):
    rights = grants(grant(app, "R", table="t"), grant(app, "CU", key="a/"))
    needs = table_space(name, schema(t="a"), rights, previous_values=True)
    effects = [each.text for each in deploy(boss, app, needs, dry_run=True).ok().root.iter("effect")]
    assert f'{app} gets data CU on keys that begin "a/" and data R in table t' in effects
    assert "previous-values: false -> true" in effects
    assert deploy(boss, app, needs).ok().all("key", "authorization") == ["a/", None, None]
    assert actions(deploy(boss, app, needs)) == {name: "unchanged"}
    undeploy(boss, app).ok()
    assert rights_in(boss.definition(name)) == {}


def test_a_service_is_deployed_works_and_is_undeployed(admin, app, name):
    needs = (
        space(name, may(app, "CRU"), listeners(app)),
        space("Scratch", private=True, delete_on_undeployment=True),
        space("Kept", private=True),
    )
    plan = deploy(admin, app, *needs, dry_run=True)
    assert actions(plan) == dict.fromkeys([name, "Scratch", "Kept"], "created")
    assert plan.headers["FIPA-Performative"] == "inform-result" and plan.all("token", "service")[0] is None
    assert admin.definition(name).error == "NoSuchDataspace"
    assert admin.admin("get-services", service_tag(app)).error == "DoesNotExist"

    done = deploy(admin, app, *needs, digest=plan.root.get("digest"))
    assert actions(done) == actions(plan) and done.headers["FIPA-Performative"] == "inform-done"
    service = Client(admin.url, done.root.find("service").get("token"))
    for each in (name, "Scratch", "Kept"):
        Space(service, each).put("k", "v")
    again = deploy(admin, app, *needs)
    assert set(actions(again).values()) == {"unchanged"} and again.root.find("service").get("token") is None

    assert actions(undeploy(admin, app, delete_data=True, dry_run=True))["Scratch"] == "removed"
    assert actions(undeploy(admin, app, *needs)) == {name: "updated", "Scratch": "unchanged", "Kept": "unchanged"}
    assert service.request(name).error == "AccessDenied" and not heard_by(admin, name)
    assert Space(service, "Scratch").contents() == {"k": "v"}
    undeploy(admin, app, *needs, delete_data=True).ok()
    assert service.request("Scratch").error == "NoSuchDataspace"
    assert Space(service, "Kept").contents() == Space(admin, name).contents() == {"k": "v"}


def test_only_marked_dataspaces_of_the_service_itself_are_deleted(boss, app, other):
    marked = {"private": True, "delete_on_undeployment": True}
    deploy(boss, other, space("A", **marked)).ok()
    deploy(boss, app, space("A", **marked), space("B", **marked), space("C", private=True)).ok()
    reply = undeploy(boss, app, space("A", **marked), space("C", **marked), delete_data=True)
    assert actions(reply) == {"A": "removed", "B": "unchanged", "C": "unchanged"}
    assert [each.get("subject") for each in reply.root.iterfind("effect[@kind='offer']")] == [f"{app}/B"]
    boss.definition("A", owner=other).ok()


def test_a_newer_major_version_waits_for_the_others(boss, app, other, name):
    old, new = (table_space(name, schema(version, t="a")) for version in ("1.0", "2.0"))
    reader = unique("App.R")
    for service, need in ((app, old), (other, old), (reader, tag("dataspace", name=name))):
        deploy(boss, service, need).ok()
    deploy(boss, app, table_space(name, schema("1.1", t="a b"))).ok()
    refused, plain = deploy(boss, app, new), boss.admin("create", new)
    assert refused.error == plain.error == "SchemaVersionConflict"
    assert [each in refused.root.text for each in (app, other, reader)] == [False, True, True]
    assert all(each in plain.root.text for each in (app, other, reader))

    undeploy(boss, other).ok()
    boss.admin("remove-service", service_tag(reader)).ok()
    assert reader not in boss.admin("get-deployments").all("service", "deployment")
    assert deploy(boss, app, new).error == "SchemaViolation"
    Space(boss, name, "t").do("put", row("r", {"a": "1", "b": "2"})).ok()
    done = deploy(boss, app, table_space(name, schema("2.0", t="a*"), drop_data=True))
    assert cautions(done) == ["drop column t.b, which loses its data"]
    assert Space(boss, name, "t").contents() == {"r": {"a": "1"}} and done.all("building", "column") == [None]
    assert deploy(boss, other, old).error == "SchemaVersionConflict"


def test_a_dataspace_made_again_has_no_users(boss, app, name):
    deploy(boss, app, table_space(name, schema(t="a"))).ok()
    boss.remove(name).ok()
    for version, action in (("1.0", "created"), ("2.0", "updated")):
        assert actions(boss.admin("create", table_space(name, schema(version, t="a")))) == {name: action}
    assert actions(undeploy(boss, app)) == {}


def test_the_config_file_waits_too(new_ads, app):
    ads = new_ads(config=table_space("D", schema(t="a"))).start()
    deploy(ads.admin, app, table_space("D", schema(t="a"))).ok()
    ads.configure(table_space("D", schema("2.0", t="a")))
    assert ads.restart().admin.definition("D").all("version-major", "schema") == ["1"] and app in ads.output()
    undeploy(ads.admin, app).ok()
    assert ads.restart().admin.definition("D").all("version-major", "schema") == ["2"]


def test_a_dry_run_lists_every_blocker_and_a_blocked_deploy_changes_nothing(boss, app, other, name):
    deploy(boss, other, table_space(name, schema(t="a b")), space(name + "kv"), space("Own", private=True)).ok()
    needs = (
        space(name + "fine"),
        space("Own", owner=other),
        table_space(name, schema("2.0", t="a"), listeners(app)),
        space(name + "kv", data_type="document"),
        space(name + "far", instance_id="nowhere"),
        space("Mine", may(other), private=True),
    )
    plan = deploy(boss, app, *needs, dry_run=True).ok()
    assert plan.root.get("blocked") and plan.all("reason", "blocker") == [
        "AccessDenied",
        "SchemaVersionConflict",
        "SchemaViolation",
        "AccessDenied",
        "TypeMismatch",
        "DoesNotExist",
        "InvalidRequest",
    ]
    assert deploy(boss, app, *needs).error == "AccessDenied"
    assert boss.definition(name + "fine").error == "NoSuchDataspace"
    assert boss.admin("get-services", service_tag(app)).error == "DoesNotExist"


def test_the_plan_marks_what_reaches_beyond_the_service(site, boss, app, other, name):
    boss.create(name).ok()
    assert cautions(deploy(boss, app, space(name, may(app, "CRUD")), dry_run=True)) == []
    rights = grants(grant(app, "R", dataspace="U"), grant(other, "R"))
    service = service_tag(app, endpoint="http://127.0.0.1:9/hush", dataspace_crud="CR")
    marked = cautions(call(boss, "deploy", service, space(name, rights, listeners(other), default_ttl=5)))
    expected = [
        "127.0.0.1:9/hush",
        "R -> CR",
        "5 s, so items expire",
        "dataspace U",
        "another service",
        f"tells {other}",
    ]
    assert all(part in text for part, text in zip(expected, marked, strict=True))
    record = (site.data_dir / "audit.log").read_text().splitlines()[-1]
    assert json.loads(record)["function"] == "deploy" and "another service" in record and "hush" not in record


def test_a_plan_that_has_changed_is_not_applied(boss, app, name):
    boss.create(name).ok()
    digest = deploy(boss, app, space(name, may(app)), dry_run=True).root.get("digest")
    assert deploy(boss, app, space(name, may(app, "CRUD")), digest=digest).error == "InvalidRequest"
    boss.authorize(name, grant(app, "CRUD")).ok()
    assert deploy(boss, app, space(name, may(app)), digest=digest).error == "InvalidRequest"
    assert rights_in(boss.definition(name)) == {app: "1111"}


def test_redeploying_replaces_what_the_earlier_deployment_gave(boss, new_receiver, other, name):
    receiver = new_receiver(boss)
    app, dropped, by_hand = receiver.service, name + "dropped", name + "hand"
    boss.create(by_hand, may(app)).ok()
    kept = space(name, may(app), tag("listeners", listen(app)))
    both = grants(grant(app, "R"), grant(other, "R"))
    call(
        boss, "deploy", service_tag(app, dataspace_crud="CRUD"), kept, space(dropped, both, listeners(app, other))
    ).ok()
    receiver.answer = lambda: 500
    Space(boss, name).do("put", entry("early", "v")).ok()

    done = deploy(boss, app, kept)
    assert actions(done) == {name: "unchanged", dropped: "updated"}
    assert done.root.find("service").get("dataspace-crud") == "0100"
    assert list(rights_in(boss.definition(dropped))) == [other] and len(heard_by(boss, dropped)) == 1
    assert list(rights_in(boss.definition(by_hand))) == [app]
    receiver.answer = lambda: 204
    assert receiver.hears("put early")
    undeploy(boss, app).ok()
    assert rights_in(boss.definition(by_hand)) == {}


def test_a_deploy_cuts_no_other_service_off_a_listener(boss, app, other, name):
    deploy(boss, other, space(name, may(other), listeners(other))).ok()
    assert deploy(boss, app, space(name, may(app), listeners(app, key="x"))).error == "AlreadyExists"
    deploy(boss, app, space(name, may(app), listeners(app))).ok()
    assert len(heard_by(boss, name)) == 2
    assert deploy(boss, app, space(name, listeners(app))).error == "AccessDenied"


def test_an_encrypted_dataspace_can_be_deployed(boss, app, name):
    assert deploy(boss, app, space(name, encrypted=True)).all("encrypted", "dataspace") == ["true"]
    assert Space(boss, name).put("k", "v").get("version") == "1"


def test_all_of_it_is_the_admins_alone(boss):
    service = boss.register(dataspace_crud="CRUD")
    itself = service_tag(service.service)
    calls = {"deploy": itself, "undeploy": itself, "get-deployments": "", "get-packages": ""}
    for function, content in (calls | {"remove-package": package("p")}).items():
        assert service.admin(function, content).error == "AccessDenied"
    assert upload(service, "p", b"").error == "AccessDenied"


@pytest.mark.parametrize(
    ("function", "content", "options", "error"),
    [
        ("deploy", space("D"), {}, "InvalidRequest"),
        ("deploy", service_tag("A.B") + service_tag("A.C"), {}, "InvalidRequest"),
        ("deploy", package("p") + space("D"), {}, "InvalidRequest"),
        ("deploy", service_tag("A.B"), {"delete_data": True}, "InvalidRequest"),
        ("deploy", service_tag("A.B") + space("D", delete_on_undeployment=True), {}, "InvalidRequest"),
        ("deploy", service_tag("A.B") + "".join(space(f"D{n}") for n in range(501)), {}, "LimitExceeded"),
        ("deploy", package("absent"), {}, "DoesNotExist"),
        ("undeploy", service_tag("No.Such"), {}, "DoesNotExist"),
        ("create", space("D"), {"dry_run": True}, "InvalidRequest"),
    ],
)
def test_a_malformed_call_is_refused(boss, function, content, options, error):
    assert call(boss, function, content, **options).error == error
