"""A call under `if-revision` or `only-new` never undoes a change that its caller has not seen."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.admin.deploy.kit import deploy, may, space, undeploy
from tests.support.embedded import TOKEN, checked, soon
from tests.support.events import listen
from tests.support.processes import eventually, instance_tag
from tests.support.wire import Space, entry, grant, grants, row, schema, service_tag, tag, unique

HEARER = "Ops.Hearer"
RACERS = 12


def dataspace(name, *content, **values):
    return tag("dataspace", *content, name=name, **values)


ON_A_DATASPACE = {
    "create": lambda name: dataspace(name, data_type="key-value", default_ttl=60),
    "authorize": lambda name: dataspace(name, grants(grant("Ops.Other", "R"))),
    "move": lambda name: dataspace(name, instance_id="spare"),
    "add-listener": lambda name: listen(HEARER, dataspace=name, listener_id="new"),
    "remove-listener": lambda name: tag("ADS-listen", dataspace=name, listener_id="L"),
    "remove": dataspace,
}
ON_A_SERVICE = {
    "register-service": {"priority": 7},
    "issue-token": {},
    "revoke-token": {"all": True},
    "rotate-secret": {},
    "remove-service": {},
}


def revision_in(reply):
    return int(reply.ok().root[0].get("revision"))


def of_dataspace(admin, name, **values):
    return revision_in(admin.definition(name, **values))


def of_service(admin, service):
    return revision_in(admin.admin("get-services", service_tag(service)))


def heard_space(admin):
    return admin.new_space(grants(grant(HEARER, "R")), tag("listeners", listen(HEARER)))


@pytest.fixture
def two_instances(tmp_path):
    return "".join(instance_tag(name, "sqlite", {"path": tmp_path / f"{name}.db"}) for name in ("main", "spare"))


@pytest.mark.parametrize("function", ON_A_DATASPACE)
def test_a_call_on_a_dataspace_needs_its_present_revision(admin, function):
    name = heard_space(admin).name
    content, stale = ON_A_DATASPACE[function](name), of_dataspace(admin, name)
    present = revision_in(admin.authorize(name, grant("Ops.Third", "R")))
    before = admin.definition(name).body
    for wrong in (stale, present + 1):
        refused = admin.admin(function, content, if_revision=wrong)
        assert refused.error == "NewerVersion" and str(present) in refused.root.text
    assert admin.definition(name).body == before

    admin.admin(function, content, if_revision=present).ok()
    if function != "remove":
        assert of_dataspace(admin, name) > present > stale
        admin.remove(name).ok()
    assert admin.admin(function, content, if_revision=present).error == "NoSuchDataspace"
    assert admin.definition(name).error == "NoSuchDataspace"
    assert revision_in(admin.create(name)) > present
    assert admin.admin(function, content, if_revision=present).error == "NewerVersion"


@pytest.mark.parametrize("function", ON_A_SERVICE)
def test_a_call_on_a_service_needs_its_present_revision(admin, function):
    client = admin.register()
    named, stale = service_tag(client.service), int(client.registration.get("revision"))
    kv = admin.new_space(grants(grant(client.service, "CU")))
    content = service_tag(client.service, **ON_A_SERVICE[function])
    present = revision_in(admin.admin("issue-token", named))
    before = admin.admin("get-services", named).body
    assert admin.admin(function, content, if_revision=stale).error == "NewerVersion"
    assert admin.admin("get-services", named).body == before
    kv.by(client).put("k", "The token and the right are still there.")

    done = admin.admin(function, content, if_revision=present).ok()
    if function != "remove-service":
        assert revision_in(done) == of_service(admin, client.service) > present > stale
        admin.admin("remove-service", named).ok()
    assert admin.admin(function, content, if_revision=present).error == "DoesNotExist"
    assert admin.admin("get-services", named).error == "DoesNotExist"
    assert revision_in(admin.admin("register-service", named)) > present
    assert admin.admin(function, content, if_revision=present).error == "NewerVersion"


@pytest.mark.stores("sqlite")
def test_the_tokens_for_metrics_have_a_revision(admin):
    first = revision_in(admin.admin("get-services", "<metrics/>"))
    second = revision_in(admin.admin("issue-token", "<metrics/>", if_revision=first))
    assert admin.admin("revoke-token", tag("metrics", all=True), if_revision=first).error == "NewerVersion"
    admin.admin("revoke-token", tag("metrics", all=True), if_revision=second).ok()


def test_only_new_changes_nothing_that_exists(admin):
    name, service = unique(), unique("Test.S")
    calls = [
        ("create", lambda n: dataspace(name, grants(grant(HEARER, "R")), data_type="key-value", default_ttl=n)),
        ("add-listener", lambda n: listen(HEARER, dataspace=name, key=n)),
        ("register-service", lambda n: service_tag(service, priority=n)),
    ]
    for function, content in calls:
        admin.admin(function, content(1), only_new=True).ok()
    before = of_dataspace(admin, name), of_service(admin, service)
    for function, content in calls:
        assert [admin.admin(function, content(n), only_new=True).error for n in (1, 2)] == ["AlreadyExists"] * 2
    assert (of_dataspace(admin, name), of_service(admin, service)) == before
    second = listen(HEARER, dataspace=name, listener_id="second")
    admin.admin("add-listener", second, only_new=True, if_revision=before[0]).ok()
    admin.admin("register-service", service_tag(service, priority=2), only_new=False).ok()


@pytest.mark.stores("sqlite")
def test_a_precondition_is_refused_where_it_would_be_ignored(admin, kv):
    for function, content, options in [
        ("create", dataspace(kv.name), {"only_new": True, "if_revision": 1}),
        ("create", dataspace(kv.name), {"if_revision": "latest"}),
        ("remove", dataspace(kv.name), {"only_new": True}),
        ("get-dataspace-schema", dataspace(kv.name), {"if_revision": 1}),
        ("resume", dataspace(kv.name), {"if_revision": 1}),
        ("deploy", service_tag("Ops.Tool"), {"if_revision": 1}),
    ]:
        assert admin.admin(function, content, **options).error == "InvalidRequest", function


def test_a_revision_ignores_data_repeated_calls_and_bookkeeping(admin):
    lines = Space(admin, admin.new_space(schema(lines="level"), data_type="column").name, "lines")
    first = of_dataspace(admin, lines.name)
    lines.do("put", *(row(f"r{n}", {"level": n}) for n in range(100))).ok()
    indexed = dataspace(lines.name, schema("1.1", lines="level*"), max_bytes=10**6)
    second = revision_in(admin.admin("create", indexed, if_revision=first))
    eventually(lambda: b"building" not in admin.definition(lines.name).body)
    repeated = admin.admin("create", indexed, if_revision=second)
    assert repeated.root[0].get("action") == "unchanged"
    assert revision_in(repeated) == of_dataspace(admin, lines.name) == second > first

    client = admin.register(priority=3)
    again = admin.admin("register-service", service_tag(client.service, priority=3))
    assert revision_in(again) == int(client.registration.get("revision"))


async def test_building_an_index_leaves_the_revision_alone(embed, monkeypatch):
    monkeypatch.setattr("ads.admin.listings.BACKFILL_SECONDS", 0)
    ads = await embed()
    (await ads.create(schema(lines="level"), data_type="column")).ok()
    (await ads.request(tag("put", *(row(f"r{n}", {"level": n}) for n in range(3000)), table="lines"))).ok()
    changed = revision_in(await ads.create(schema("1.1", lines="level*"), data_type="column"))

    async def built():
        reply = await ads.admin("get-dataspace-schema", dataspace("D"))
        return b"building" not in reply.body and reply

    assert revision_in(await soon(built)) == changed


@pytest.mark.stores("sqlite")
def test_a_refusal_tells_a_service_without_rights_nothing(admin):
    stranger, owner = admin.register(dataspace_crud="CRUD"), admin.register().service
    name, hidden = heard_space(admin).name, admin.new_space(owner=owner).name
    present = of_dataspace(admin, name)
    for function, content in ON_A_DATASPACE.items():
        right, wrong = (stranger.admin(function, content(name), if_revision=n) for n in (present, 1))
        assert right.error == "AccessDenied" and right.body == wrong.body
    assert stranger.admin("create", dataspace(name), only_new=True).error == "AccessDenied"
    assert stranger.admin("add-listener", listen(HEARER, dataspace=name), only_new=True).error == "AccessDenied"
    for options in ({"only_new": True}, {"if_revision": 1}):
        there, absent = (stranger.admin("create", dataspace(it, owner=owner), **options) for it in (hidden, "Absent"))
        assert there.error == "AccessDenied" and there.body == absent.body
    for function, values in ON_A_SERVICE.items():
        assert stranger.admin(function, service_tag(owner, **values), if_revision=1).error == "AccessDenied"


def test_one_of_many_racing_callers_wins(store, new_ads):
    config = store.instance()
    nodes = [new_ads(config=config).start().admin for _ in range(2)]
    admin, name, service = nodes[0], unique(), unique("Test.S")

    def winner(function, content, *errors, **options):
        start = threading.Barrier(RACERS)

        def call(n):
            start.wait()
            return nodes[n % 2].admin(function, content(n + 1), **options).error

        with ThreadPoolExecutor(RACERS) as threads:
            results = list(threads.map(call, range(RACERS)))
        assert results.count(None) == 1 and set(results) <= {None, *errors}, (function, results)
        return str(results.index(None) + 1)

    def defined(n):
        return dataspace(name, grants(grant(HEARER, "R")), data_type="key-value", default_ttl=n)

    def stored(attribute, element):
        return admin.definition(name).all(attribute, element)

    def under_revision(function, content, *errors):
        is_on_service = function in ON_A_SERVICE
        revision = of_service(admin, service) if is_on_service else of_dataspace(admin, name)
        return winner(function, content, "NewerVersion", *errors, if_revision=revision)

    assert [winner("create", defined, "AlreadyExists", only_new=True)] == stored("default-ttl", "dataspace")
    assert [under_revision("create", lambda n: defined(f"{n}00")) + "00"] == stored("default-ttl", "dataspace")
    won = winner("add-listener", lambda n: listen(HEARER, dataspace=name, key=n), "AlreadyExists", only_new=True)
    assert stored("key", "ADS-listen") == [won]
    won = under_revision("authorize", lambda n: dataspace(name, grants(grant(f"Ops.N{n}", "R"))))
    assert stored("service-name", "authorization") == ["Hearer", f"N{won}"]
    under_revision("remove", lambda n: dataspace(name), "NoSuchDataspace")

    def registered(n):
        return service_tag(service, endpoint=f"http://127.0.0.1/{n}")

    won = winner("register-service", registered, "AlreadyExists", only_new=True)
    under_revision("issue-token", lambda n: service_tag(service))
    (listed,) = admin.admin("get-services", service_tag(service)).root
    assert listed.get("endpoint").endswith(f"/{won}") and len(listed) == 2
    under_revision("rotate-secret", lambda n: service_tag(service))
    under_revision("remove-service", lambda n: service_tag(service), "DoesNotExist")


def test_revisions_outlast_restarts_and_moves(new_ads, two_instances):
    ads = new_ads(config=two_instances).start()
    name, service = ads.admin.new_space().name, ads.admin.register().service

    def revisions():
        return of_dataspace(ads.admin, name), of_service(ads.admin, service)

    before = revisions()
    ads.restart()
    assert revisions() == before
    ads.admin.admin("move-system", tag("database-instance", id="spare")).ok()
    assert revisions() == before

    moving = revision_in(ads.admin.admin("move", dataspace(name, instance_id="spare")))
    ads.admin.await_move(name, "spare")
    moved = of_dataspace(ads.admin, name)
    assert moved > moving > before[0]
    ads.admin.admin("remove", dataspace(name), if_revision=moved).ok()


def assert_current_or_absent(admin, reply):
    shown = list(reply.ok().root.iterchildren("dataspace", "service"))
    assert shown
    for each in shown:
        if revision := each.get("revision"):
            if each.tag == "service":
                assert int(revision) == of_service(admin, f"{each.get('category')}.{each.get('name')}")
            else:
                assert int(revision) == of_dataspace(admin, each.get("name"), owner=each.get("owner"))


def test_a_restore_repeats_no_revision(new_ads):
    admin = new_ads().start().admin
    name, service = admin.new_space().name, admin.register().service
    backup = admin.backup()
    last = revision_in(admin.create(name, default_ttl=60))
    last_of_service = revision_in(admin.admin("issue-token", service_tag(service)))
    admin.admin("remove-service", service_tag(service)).ok()
    assert_current_or_absent(admin, admin.restore(backup, replace="true"))
    assert of_dataspace(admin, name) > last and of_service(admin, service) > last_of_service


@pytest.mark.stores("sqlite")
async def test_a_revision_grows_though_the_dataspace_changes_while_a_restore_loads(admin, embed):
    kv, ads, changed = admin.new_space(), await embed(), []
    kv.do("put", entry("k", "v")).ok()
    (await ads.create()).ok()

    async def body():
        yield admin.backup(dataspace=kv.name)
        changed.append(revision_in(await ads.create(default_ttl=60)))

    options = [("as", "D"), ("replace", "true")]
    reply = checked(await ads.node.admin_calls.restore(await ads.node.identify(TOKEN), options, body()), "admin")
    assert revision_in(reply) == revision_in(await ads.admin("get-dataspace-schema", dataspace("D"))) > changed[0]


@pytest.mark.stores("sqlite")
def test_a_deployment_raises_revisions_and_shows_no_outdated_one(admin):
    app, name = unique("App.A"), unique()
    assert deploy(admin, app, space(name, may(app)), dry_run=True).ok().root.xpath("//@revision") == []
    seen = []
    for rights in ("R", "R", "CR"):
        assert_current_or_absent(admin, deploy(admin, app, space(name, may(app, rights))))
        seen.append(of_dataspace(admin, name))
    assert_current_or_absent(admin, undeploy(admin, app))
    assert seen[0] == seen[1] < seen[2] < of_dataspace(admin, name)
