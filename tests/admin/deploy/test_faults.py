"""Crashes at every commit, outages, and calls that race with a deploy."""

import asyncio
import itertools
import random
from functools import partial

import pytest

from ads.admin.existence import RESERVED
from ads.model.errors import Error
from plugdb import Unavailable
from tests.admin.deploy.kit import (
    call_on,
    files_in,
    manifest,
    may,
    package,
    pieces,
    rights_in,
    space,
    table_space,
    upload_to,
    zipped,
)
from tests.admin.transfer.test_move import crash_after
from tests.support.embedded import Embedded, soon
from tests.support.events import listen
from tests.support.wire import schema, service_tag, tag

APP = "Ui.App"
NEEDS = (
    table_space("D", schema("2.0", t="a"), may(APP), tag("listeners", listen(APP)), drop_data=True),
    space("New", may(APP), instance_id="other"),
    space("Own", private=True, delete_on_undeployment=True),
)
FILES = {"manifest.xml": manifest(APP, *NEEDS, archives=["app.war"]), "app.war": b"war"}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("ads.automation.election.TAKEOVER_SECONDS", 0)
    monkeypatch.setattr("ads.catalog.catalog.LEASE_SECONDS", 0.005)
    monkeypatch.setattr("ads.admin.deploy.folder.ROUND_SECONDS", 0.02)
    monkeypatch.setattr("ads.admin.procedures.ROUND_SECONDS", 0.02)


async def state_of(ads):
    """All that a deploy changes, as an admin sees it."""
    state = {}
    for each in (await ads.admin("get-dataspaces")).ok().root.iter("dataspace"):
        found = await ads.admin(
            "get-dataspace-schema", tag("dataspace", name=each.get("name"), owner=each.get("owner"))
        )
        state[each.get("name")] = rights_in(found), found.all("version-major", "schema"), found.all("name", "service")
    for function, attribute, element in (
        ("get-services", "name", "service"),
        ("get-deployments", "service", "deployment"),
    ):
        state[function] = (await ads.admin(function)).all(attribute, element)
    return state


async def prepared(embed, **options):
    ads = await embed(second=True, **options)
    (await ads.create(schema(t="a b"), data_type="column")).ok()
    (await upload_to(ads, "app", FILES)).ok()
    return ads


BEFORE = {"D": ({}, ["1"], []), "get-services": [], "get-deployments": []}
READS = {APP: "0100"}
DEPLOYED = {
    "D": (READS, ["2"], ["App"]),
    "New": (READS, [], []),
    "Own": ({}, [], []),
    "get-services": ["App"],
    "get-deployments": [APP],
}
UNDEPLOYED = {"D": ({}, ["2"], []), "New": ({}, [], []), "get-services": ["App"], "get-deployments": []}


@pytest.mark.parametrize(
    ("function", "before", "after"), [("deploy", BEFORE, DEPLOYED), ("undeploy", DEPLOYED, UNDEPLOYED)]
)
async def test_after_a_crash_at_any_commit_all_of_it_stands_or_none(tmp_path, function, before, after):
    options, outcomes = {"delete_data": True} if function == "undeploy" else {}, []
    for commits in itertools.count():
        (folder := tmp_path / str(commits)).mkdir()

        async def start(folder=folder, **_):
            await (ads := Embedded(folder, timeout=5, second=True, deploy_folder="webapps")).node.start()
            return ads

        ads = await prepared(start)
        if function == "undeploy":
            (await call_on(ads, "deploy", package("app"))).ok()
        has_crashed = crash_after(ads, commits)
        reply = await call_on(ads, function, package("app"), **options)
        await ads.node.stop()

        ads = await start()
        try:
            outcomes.append(state := await state_of(ads))
            assert state == {None: after, "OutcomeUnknown": after, "Unavailable": before}[reply.error]
            archives = {"app.war": b"war"} if state == DEPLOYED else {}
            await soon(partial(lambda path, wanted: files_in(path) == wanted, folder / "webapps", archives))
            assert all(each.dataspace_id != RESERVED for each in ads.node._catalog.system.claims.values())
            if state == before:
                (await call_on(ads, function, package("app"), **options)).ok()
                assert await state_of(ads) == after
        finally:
            await ads.node.stop()
        if not has_crashed():
            break
    assert outcomes.count(before) >= 2 and outcomes.count(after) >= 4


def intercept(ads, applies, action, instance=0):
    """Awaits the action before the first commit that applies."""
    backend = ads.node._instances[instance]._backend
    real = backend.commit

    async def commit(space, commit):
        if applies(commit):
            backend.commit = real
            await action()
        await real(space, commit)

    backend.commit = commit


def writes(prefix):
    return lambda commit: any(key.startswith(prefix) for key in commit.writes)


async def test_the_leader_finishes_once_an_instance_is_back_and_only_its_dataspaces_wait(embed, monkeypatch):
    monkeypatch.setattr("ads.admin.deploy.rollouts.RollingOut.stalled_seconds", 0.2)
    monkeypatch.setattr("ads.admin.deploy.rollouts.RollingOut.decided_seconds", 0.2)
    monkeypatch.setattr("ads.admin.schema_locks.PATIENCE_SECONDS", 0.05)
    ads = await prepared(embed, timeout=5)
    backend = ads.node._instances[1]._backend

    async def down(space, commit):
        raise Unavailable("gone")

    real, backend.commit = backend.commit, down
    reply = await call_on(ads, "deploy", package("app"))
    assert reply.error == "OutcomeUnknown" and "issue-token" in reply.root.text
    assert (await ads.admin("create", space("New"))).error == "Unavailable"
    assert (await call_on(ads, "deploy", service_tag("Ui.Next"))).error == "Unavailable"
    (await ads.admin("authorize", tag("dataspace", may(APP, "CR"), name="D"))).ok()
    backend.commit = real
    await soon(lambda: not ads.node._catalog.system.rollout.id)
    assert await state_of(ads) == DEPLOYED | {"D": ({APP: "1100"}, ["2"], ["App"])}


RIVALS = {
    "a newer schema": ("create", table_space("D", schema("3.0", t="a b")), "SchemaVersionConflict"),
    "the new name": ("create", space("New", data_type="document"), "TypeMismatch"),
    "the package": ("remove-package", package("app"), "DoesNotExist"),
    "a deploy": ("deploy", service_tag("Ui.Rival") + table_space("D", schema(t="a b")), "SchemaVersionConflict"),
}


@pytest.mark.parametrize("moment", [b"c/rollouts", b"c/definitions", b"c/deployments"])
@pytest.mark.parametrize("rival", RIVALS)
async def test_of_a_deploy_and_a_call_that_contradicts_it_exactly_one_succeeds(embed, rival, moment):
    ads, second = await prepared(embed, timeout=5), await embed(second=True, timeout=5)
    function, content, error = RIVALS[rival]
    calls = []

    async def cut_in():
        calls.append(asyncio.create_task(call_on(second, function, content)))
        await asyncio.wait(calls, timeout=0.1)

    intercept(ads, writes(moment), cut_in)
    deployed, rivalled = await call_on(ads, "deploy", package("app")), await calls[0]
    assert bool(deployed.error) != bool(rivalled.error) and deployed.error in (None, error)
    state = await state_of(ads)
    assert "Own" not in state and APP not in state["get-deployments"] if deployed.error else state == DEPLOYED


@pytest.mark.parametrize("rival", ["a newer schema", "the new name"])
async def test_a_call_that_was_about_to_commit_when_the_deploy_began_is_worked_out_again(embed, rival):
    ads, second = await prepared(embed, timeout=5), await embed(second=True, timeout=5)
    function, content, error = RIVALS[rival]
    waiting, decided = asyncio.Event(), asyncio.Event()

    async def pause(done, until):
        done.set()
        await until.wait()

    async def let_it_land():
        decided.set()
        await asyncio.wait([late], timeout=0.1)

    intercept(second, writes(b"c/definitions"), partial(pause, waiting, decided))
    late = asyncio.create_task(call_on(second, function, content))
    await waiting.wait()
    intercept(ads, writes(b"c/deployments"), let_it_land)
    (await call_on(ads, "deploy", package("app"))).ok()
    assert (await late).error == error and await state_of(ads) == DEPLOYED


async def test_a_dataspace_that_moves_between_plan_and_decision_gets_its_changes(embed):
    ads, second = await prepared(embed, timeout=5), await embed(second=True, timeout=5)
    (await ads.admin("create", space("Far", instance_id="other"))).ok()
    main = second.node._catalog.system
    await ads.node.stop()

    async def move():
        (await second.admin("move", tag("dataspace", name="Far", instance_id="main"))).ok()
        await soon(lambda: main.claims["Far"].instance_id == "main")

    await soon(lambda: all(each._election._stamp for each in second.node._leaders.values()))
    third = await embed(second=True, timeout=20)
    intercept(third, writes(b"c/deployments"), move)
    (await call_on(third, "deploy", service_tag(APP), space("Far", may(APP), instance_id="other"))).ok()
    found = await second.admin("get-dataspace-schema", tag("dataspace", name="Far"))
    assert rights_in(found) == READS and found.all("instance-id", "dataspace") == ["main"]


async def test_no_deploy_begins_while_a_restore_runs(embed):
    ads = await prepared(embed, timeout=5)
    caller = await ads.node.identify("admin")
    backup = b"".join([piece async for piece in ads.node.admin_calls.backup(caller, [])[0]])

    async def slowly():
        yield backup[:50]
        assert (await call_on(ads, "deploy", package("app"))).error == "Unavailable"
        yield backup[50:]

    await ads.node.admin_calls.restore(caller, [("replace", "true")], slowly())
    assert await state_of(ads) == BEFORE
    (await call_on(ads, "deploy", package("app"))).ok()


@pytest.mark.parametrize("commits", range(4))
async def test_an_upload_that_a_crash_cuts_short_leaves_nothing(embed, monkeypatch, commits):
    monkeypatch.setattr("ads.admin.deploy.spaces.Upload.stalled_seconds", 0)
    ads = await embed()
    await ads.node.check_ready()
    await soon(lambda: ads.node._catalog.lease._stamp)  # Or signing in would count as one of the commits.
    crash_after(ads, commits)
    assert (await upload_to(ads, "app", FILES)).error == "Unavailable"
    await ads.node._catalog.system.refresh()
    spaces = list(ads.node._catalog.system.loose)
    assert len(spaces) == bool(commits)
    await ads.node.stop()
    after = await embed()
    await soon(lambda: not after.node._catalog.system.loose)
    assert len((await after.admin("get-packages")).root) == 0
    assert [page for each in spaces async for page in after.instance.pages(each, b"p", values=False)] == []


async def test_a_zip_past_the_limit_is_refused_as_it_arrives(embed, monkeypatch):
    monkeypatch.setattr("ads.model.limits.PACKAGE_BYTES", 100)
    ads = await embed()
    caller = await ads.node.identify("admin")
    reply = await ads.node.admin_calls.upload(caller, [("name", "p")], pieces(zipped(FILES), None))
    assert reply.error is Error.LimitExceeded


@pytest.mark.parametrize("seed", range(3))
async def test_under_random_concurrent_calls_each_deployed_service_has_what_it_asked_for(embed, seed):
    nodes, chance = [await embed(timeout=5) for _ in range(2)], random.Random(seed)
    names, asked, errors = ["A", "B", "C"], {}, set()

    async def act(service, top):
        node = chance.choice(nodes)
        if service in asked and chance.random() < 0.4:
            (await call_on(node, "undeploy", service_tag(service))).ok()
            del asked[service]
            return
        majors = {name: top[name] + (chance.random() < 0.4) for name in chance.sample(names, chance.randint(1, 2))}
        needs = (table_space(name, schema(f"{it}.0", t="a"), may(service)) for name, it in majors.items())
        errors.add(error := (await call_on(node, "deploy", service_tag(service), *needs)).error)
        if not error:
            asked[service] = majors

    top = dict.fromkeys(names, 1)
    for _ in range(12):
        bump = table_space(name := chance.choice(names), schema(f"{top[name] + 1}.0", t="a"))
        await asyncio.gather(*(act(f"App.S{n}", top) for n in range(3)), chance.choice(nodes).admin("create", bump))
        state = await state_of(nodes[0])
        assert state["get-deployments"] == sorted(asked)
        for name in state.keys() & names:
            rights, (major,), _ = state[name]
            top[name] = int(major)
            users = {service: majors[name] for service, majors in asked.items() if name in majors}
            assert users == dict.fromkeys(rights, top[name])
    assert errors == {None, "SchemaVersionConflict"}
