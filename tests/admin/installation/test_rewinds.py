"""A store that goes back in time is noticed, and every follower is told."""

import json
import shutil
import signal

import pytest

from tests.support.events import changes_in, listen
from tests.support.processes import WITH_KEY, eventually, instance_tag
from tests.support.stores import redis_says, running
from tests.support.wire import Space, document, entry, grant, grants, indexes, service_tag, tag

SYSTEM = instance_tag("system", "sqlite", {"path": "system.db"})


@pytest.fixture(params=["redis"])
def own_store(request):
    with running(request.param) as store:
        yield store


def on(*names):
    return pytest.mark.parametrize("own_store", names, indirect=True)


def audited(ads):
    path = ads.data_dir / "audit.log"
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return [line["about"] for line in lines if line["function"] == "rewind"]


def put(space, key, value="v"):
    """The version, once the store is back."""
    return int(eventually(lambda: space.do("put", entry(key, value)).root.xpath("//@version"))[0])


def heard_space(admin, receiver, **values):
    return admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)), **values)


@on("sqlite", "redis", "redis-cluster", "postgresql")
@pytest.mark.parametrize("stops", [False, True])
def test_every_follower_is_told_and_no_version_is_used_twice(own_store, stops, new_ads, new_receiver, watch):
    ads = new_ads(config=own_store.instance(), env=WITH_KEY).start()
    receiver = new_receiver(ads.admin)
    space = heard_space(ads.admin, receiver, encrypted=True)
    put(space, "kept"), put(space, "k")
    copy = own_store.take_copy()
    watcher = watch(space)
    lost = [put(space, "k") for _ in range(20)] + [put(space, "new")]
    receiver.hears("put new")
    watcher.take(21)

    if stops:
        ads.kill()
    own_store.go_back_to(copy)
    if stops:
        space = space.by(ads.start().admin)
    later = [put(space, "k"), put(space, "new"), *(put(space, f"n{n}") for n in range(40))]

    assert min(later) > max(lost)
    assert all(int(version) > max(lost) for version in space.do("get", tag("entry-range", key="")).all("version"))
    assert space.do("set", entry("kept", "x", version=1)).errors == ["NewerVersion"]
    space.do("set", entry("kept", "x", version=space.get("kept").get("version"))).ok()
    heard = receiver.hears("set kept")
    after_gap = [each.split("@")[0] for each in heard[heard.index("gap") :]]
    assert heard.count("gap") == 1 and after_gap[-43:-41] == ["put k=v", "put new=v"]
    cursors = [event.get("cursor") for event in receiver.events]
    assert cursors == sorted(cursors)
    assert stops or watcher.rest() == []
    assert watch(space, last_id=watcher.cursor).error == "CursorExpired"
    fresh = watch(space)
    assert fresh.cursor > watcher.cursor and (put(space, "last"), fresh.take(1)[0].split("@")[0])[1] == "put last=v"
    assert "has gone back in time" in ads.output() and len(audited(ads)) == 1


@on("redis", "postgresql")
def test_a_restart_that_loses_nothing_changes_nothing(own_store, new_ads, watch):
    ads = new_ads(config=own_store.instance()).start()
    space, gone = ads.admin.new_space(), ads.admin.new_space()
    watcher = watch(space)
    put(space, "k"), put(gone, "k")
    ads.admin.remove(gone.name).ok()
    with own_store.killed():
        pass
    assert put(space, "k") == 2 and watcher.take(1) == ["put k=v@1"]
    space = space.by(ads.restart().admin)
    assert watch(space, last_id=watcher.cursor).take(1) == ["put k=v@2"] and audited(ads) == []


def test_it_is_noticed_after_an_unaware_node_has_regrown_the_log(own_store, new_ads, watch):
    config = own_store.instance()
    first = new_ads(config=config).start()
    space = first.admin.new_space()
    copy = own_store.take_copy()
    lost = [put(space, "k") for _ in range(5)]
    cursor = watch(space).cursor
    first.kill()
    own_store.go_back_to(copy)
    there = space.by(new_ads(config=config).start().admin)
    for _ in range(30):
        put(there, "k")
    first.start()
    eventually(lambda: watch(there, last_id=cursor).error == "CursorExpired")
    assert put(there, "k") > max(lost) + 30


def test_a_node_that_only_read_notices_a_regrown_log(own_store, new_ads, watch):
    config = own_store.instance()
    writer, reader = new_ads(config=config).start(), new_ads(config=config).start()
    space = writer.admin.new_space()
    copy = own_store.take_copy()
    watcher = watch(space.by(reader.admin))
    put(space, "k", "lost")
    watcher.take(1)
    writer.kill(), reader.kill()
    own_store.go_back_to(copy)
    shutil.rmtree(writer.data_dir)
    put(space.by(writer.start().admin), "k", "other")
    assert watch(space.by(reader.start().admin), last_id=watcher.cursor).error == "CursorExpired"


def test_two_nodes_begin_one_era(own_store, new_ads, new_receiver):
    config = own_store.instance()
    nodes = [new_ads("--workers", "2", config=config).start(), new_ads(config=config).start()]
    receiver = new_receiver(nodes[0].admin)
    space = heard_space(nodes[0].admin, receiver)
    copy = own_store.take_copy()
    lost = [put(space.by(node.admin), "k") for node in nodes * 4]
    own_store.go_back_to(copy)
    later = [put(space.by(node.admin), "k") for node in nodes * 4]
    put(space, "last")
    assert len({*lost, *later}) == 16 and receiver.hears("put last").count("gap") == 1


def test_going_back_to_one_copy_twice_raises_versions_twice(own_store, new_ads):
    ads = new_ads(config=own_store.instance()).start()
    space, versions = ads.admin.new_space(), []
    copy = own_store.take_copy()
    for _ in range(3):
        versions += [put(space.by(ads.admin), "k") for _ in range(2)]
        ads.kill()
        own_store.go_back_to(copy)
        ads.start()
    assert versions == sorted(set(versions))


def test_takers_and_indexes_go_on(own_store, new_ads):
    ads = new_ads(config=own_store.instance()).start()
    jobs = ads.admin.new_space(indexes("n"), data_type="document", max_bytes=10**6)
    jobs.do("put", document("old", {"n": 0})).ok()
    copy = own_store.take_copy()
    for n in range(5):
        jobs.do("put", document(f"lost{n}", {"n": 1})).ok()
        jobs.request(tag("take")).ok()
    own_store.go_back_to(copy)
    jobs.do("put", document("new", {"n": 1})).ok()
    assert [jobs.request(tag("take", wait=10)).item.get("key") for _ in range(2)] == ["new", "old"]
    assert jobs.request(tag("query", tag("match", '{"n": 1}'))).all("key", "document") == ["new"]


@pytest.mark.parametrize("stops", [False, True])
def test_revocations_are_applied_again(own_store, stops, new_ads):
    ads = new_ads(config=own_store.instance()).start()
    admin = ads.admin
    revoked, removed, narrowed, regranted = (admin.register(f"Ops.S{n}") for n in range(4))
    space = admin.new_space(grants(*(grant(f"Ops.S{n}", "CRUD") for n in range(4))))
    admin.admin("add-listener", listen("Ops.S3", dataspace=space.name)).ok()
    copy = own_store.take_copy()
    admin.admin("revoke-token", service_tag("Ops.S0", all=True)).ok()
    admin.admin("remove-service", service_tag("Ops.S1")).ok()
    admin.admin("remove-listener", tag("ADS-listen", dataspace=space.name, listener_id="L")).ok()
    admin.authorize(space.name, grant("Ops.S2", "R"), grant("Ops.S3")).ok()
    admin.authorize(space.name, grant("Ops.S3", "CRUD")).ok()
    if stops:
        ads.kill()
    own_store.go_back_to(copy)
    if stops:
        ads.start()

    def errors():
        replies = [space.by(it.at(ads)).do("put", entry("k", "v")) for it in (revoked, removed, narrowed, regranted)]
        return [reply.error or reply.errors for reply in replies]

    for _ in range(3):
        assert errors() == ["Unauthenticated", "Unauthenticated", ["AccessDenied"], []]
    assert ads.admin.admin("get-services").all("name", "service") == ["S0", "S2", "S3"]
    assert ads.admin.admin("get-listeners", tag("dataspace", name=space.name)).all("listener-id", "ADS-listen") == []
    assert {"service": "Ops.S0", "revoked-again": True} in audited(ads)[0]


def test_rights_that_were_narrowed_stay_so(own_store, new_ads):
    ads = new_ads(config=own_store.instance()).start()
    admin = ads.admin
    services = [admin.register(f"Ops.S{n}") for n in range(3)]
    space = admin.new_space(
        grants(grant("Ops.S0", "CU"), grant("Ops.S1", "CU", key="a"), grant("Ops.S2", "CU", key="a"))
    )
    copy = own_store.take_copy()
    admin.authorize(
        space.name, grant("Ops.S0", "CU", key="a"), grant("Ops.S1", "CU", key="a1"), grant("Ops.S2", "CU")
    ).ok()
    ads.kill()
    own_store.go_back_to(copy)
    ads.start()
    replies = (space.by(it.at(ads)).do("put", entry("a1", "v"), entry("a2", "v"), entry("b", "v")) for it in services)
    assert [reply.root.xpath("//entry[@success]/@key") for reply in replies] == [["a1", "a2"], ["a1"], ["a1", "a2"]]


def test_a_right_that_was_given_again_while_the_node_was_down_stays(own_store, new_ads):
    config = own_store.instance()
    ads, other = new_ads(config=config).start(), new_ads(config=config).start()
    service = ads.admin.register("Ops.A")
    space = ads.admin.new_space(grants(grant("Ops.A", "CRUD")))
    ads.admin.authorize(space.name, grant("Ops.A")).ok()
    ads.stop()
    other.admin.authorize(space.name, grant("Ops.A", "CRUD")).ok()
    other.stop()
    copy = own_store.take_copy()
    ads.start().admin.register("Ops.Lost")
    own_store.go_back_to(copy)
    eventually(lambda: audited(ads))
    space.by(service.at(ads)).put("k", "v")


@on("redis")
def test_an_emptied_store_is_noticed_and_the_config_fills_it_again(own_store, new_ads, new_receiver, watch):
    configured = tag("dataspace", name="Conf", data_type="key-value", instance_id="main")
    ads = new_ads(config=SYSTEM + own_store.instance() + configured).start()
    receiver = new_receiver(ads.admin)
    space = heard_space(ads.admin, receiver, instance_id="main")
    watcher = watch(space)
    put(space, "k")
    receiver.hears("put k")
    assert redis_says(own_store.port, "flushall").strip() == "OK"
    assert receiver.hears("gap") == ["put k=v@1", "gap"] and changes_in(*receiver.events[-1:]) == ["gap"]
    assert watcher.rest() == ["put k=v@1"] and space.request().error == "NoSuchDataspace"
    assert {"dataspace": space.name, "gone": True} in audited(ads)[0] and space.name in ads.output()
    put(Space(ads.admin, "Conf"), "k")
    assert Space(ads.restart().admin, "Conf").contents() == {"k": "v"} and len(audited(ads)) == 1


def test_a_dataspace_whose_claim_is_lost_comes_back_unharmed(own_store, new_ads):
    ads = new_ads(config=own_store.instance() + instance_tag("data", "sqlite", {"path": "data.db"})).start()
    copy = own_store.take_copy()
    space = ads.admin.new_space(instance_id="data")
    put(space, "k")
    own_store.go_back_to(copy)
    eventually(lambda: audited(ads))
    assert put(space, "k") == 2


def test_raised_versions_outlast_a_move_and_a_restore(own_store, new_ads, watch):
    ads = new_ads(config=own_store.instance() + instance_tag("other", "sqlite", {"path": "other.db"})).start()
    space = ads.admin.new_space()
    put(space, "old")
    copy = own_store.take_copy()
    put(space, "old")
    ads.signal(signal.SIGSTOP)
    own_store.go_back_to(copy)
    ads.signal(signal.SIGCONT)
    put(space, "new")
    raised, cursor = int(space.get("old").get("version")), watch(space).cursor
    ads.admin.move(space.name, "other")
    assert int(space.get("old").get("version")) == raised > 2 and watch(space).cursor > cursor
    backup = ads.admin.backup()
    newest = put(space, "old")
    ads.admin.restore(backup, replace="true").ok()
    assert int(space.get("old").get("version")) > newest


def test_the_transactions_that_a_loss_has_torn_are_named(own_store, new_ads, watch):
    ads = new_ads(config=SYSTEM + own_store.instance()).start()
    kept, lost = ads.admin.new_space(), ads.admin.new_space(instance_id="main")
    watcher = watch(kept)

    def transact(kept_value):
        ads.admin.transaction(kept.part("put", entry("k", kept_value)), lost.part("put", entry("k", "vv"))).ok()
        lost.get("k")
        return watcher.next()[1][0].get("transaction")

    transact("whole")
    copy = own_store.take_copy()
    torn = [transact("v"), transact("the primary")]
    own_store.go_back_to(copy)
    put(lost, "other")
    named = eventually(lambda: [each for about in audited(ads) for each in about if "transaction" in each])
    assert [(each["transaction"], each["kept-in"], each["lost-in"]) for each in named] == [
        (each, kept.name, lost.name) for each in torn
    ]
    assert all(each in ads.output() for each in torn)
