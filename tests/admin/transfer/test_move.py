"""Moving a dataspace that is in use."""

import asyncio
import time
from functools import partial

import pytest

from plugdb import Unavailable
from tests.support.embedded import soon
from tests.support.events import changes_in, listen
from tests.support.load import Scribbler, meanwhile
from tests.support.processes import eventually, instance_tag
from tests.support.wire import Space, document, entry, grant, grants, indexes, row, schema, tag

TWO = instance_tag("main", "sqlite", {"path": "main.db"}) + instance_tag("other", "sqlite", {"path": "other.db"})


@pytest.mark.parametrize("encrypted", [False, True])
def test_there_and_back_under_load_no_request_fails_and_nothing_is_lost(admin, encrypted):
    space = admin.new_space(encrypted=encrypted, max_bytes=10**9 * encrypted)
    space.fill(3000)
    space.put("expiring", "v", ttl=1000)
    before = space.everything()
    scribblers = [Scribbler(space, prefix) for prefix in ("a", "z")]

    def large(n):
        items = [entry(f"m{k}", str(n)) for k in range(1100)]
        reply = space.request(tag("put", *items), tag("delete", tag("entry-range", key="m"))).ok()
        assert reply.all("count", "entry-range") == ["1100"]

    with meanwhile(*scribblers, large):
        admin.move(space.name, "spare")
        admin.move(space.name, "main")
    after = space.everything()
    assert {key: after.pop(key) for key in before} == before
    assert {key: each["value"] for key, each in after.items()} == scribblers[0].values | scribblers[1].values
    definition = admin.definition(space.name).root[0]
    assert definition.get("progress") is None
    if encrypted:
        assert int(definition.get("used-bytes")) == sum(len(key + it) for key, it in space.contents().items())


def test_versions_replies_expiry_and_rights_carry_over(admin, watch):
    service = admin.register()
    space = admin.new_space(grants(grant(service.service, "CRUD")), default_ttl=5000).by(service)
    gone = max(int(space.put("gone", "v").get("version")) for _ in range(3))
    space.do("delete", entry("gone")).ok()
    count = tag("put", entry("n", by=1))
    first = space.request(count, idempotency_key="once").ok()
    watcher = watch(space)
    space.put("brief", "v", ttl=1)
    admin.move(space.name, "spare")

    assert space.request(count, idempotency_key="once").body == first.body
    assert int(space.put("gone", "again").get("version")) > gone and space.get("gone").get("expires")
    watcher.rest()
    assert watch(space, after=watcher.cursor).error == "CursorExpired"
    eventually(lambda: space.get("brief").get("error"))


def test_indexes_and_leases_carry_over(admin):
    rows = Space(admin, admin.new_space(schema(t="a* b"), data_type="column").name, "t")
    rows.do("put", *(row(f"r{n}", {"a": str(n % 10)}) for n in range(50))).ok()
    jobs = admin.new_space(indexes("kind"), data_type="document")
    jobs.do("put", document("j1", {"kind": "a"}), document("j2", {"kind": "a"})).ok()
    taken = jobs.request(tag("take")).item
    for space in (rows, jobs):
        admin.move(space.name, "spare")
    found = rows.do("query", tag("match", '{"a": "3"}')).root[0]
    assert (len(found), found.get("examined")) == (5, "5")
    assert jobs.request(tag("take", tag("match", '{"kind": "a"}'))).item.get("key") == "j2"
    jobs.do("delete", document("j1", version=taken.get("version"))).ok()


def test_each_listener_goes_on_where_it_was(admin, new_receiver):
    live, behind, dead = receivers = [new_receiver(admin) for _ in range(3)]
    services = [each.service for each in receivers]
    space = admin.new_space(grants(*(grant(each, "R") for each in services)), tag("listeners", listen(*services)))
    dead.answer = lambda: 500
    expected = []
    for n in range(12):
        if n == 5:
            behind.hears("put k4")
            behind.answer = lambda: 500
        if n == 9:
            admin.move(space.name, "spare")
        if n == 11:
            admin.move(space.name, "main")
        expected.append(f"put k{n}=v@{space.put(f'k{n}', 'v').get('version')}")
        live.hears(f"put k{n}=")
    for each in receivers:
        each.answer = lambda: 204
    for each in receivers:
        assert list(dict.fromkeys(each.hears("put k11"))) == expected
        cursors = [event.get("cursor") for event in each.events]
        assert cursors == sorted(cursors)
    assert changes_in(*behind.events) == changes_in(*dead.events) == expected
    times = [[change.get("time") for event in each.events for change in event] for each in (dead, behind)]
    assert times[0] == times[1]


def test_only_the_admin_moves_and_only_to_an_instance_that_exists(new_ads):
    admin = new_ads(config=TWO).start().admin
    owner = admin.register(dataspace_crud="CRUD")
    name = owner.new_space(private=True).name

    def move(caller, **values):
        return caller.admin("move", tag("dataspace", name=name, owner=owner.service, **values))

    assert move(owner, instance_id="other").error == "AccessDenied"
    assert move(admin, instance_id="nowhere").error == "DoesNotExist"
    assert move(admin).error == "InvalidRequest"
    assert move(admin, instance_id="main").all("action", "dataspace") == ["unchanged"]
    admin.move(name, "other", owner=owner.service)


def test_the_config_file_follows_a_moved_dataspace_and_the_old_instance_keeps_nothing(new_ads):
    def configured(*content):
        return TWO + tag("dataspace", *content, name="D", data_type="key-value", instance_id="main")

    ads = new_ads(config=configured()).start()
    Space(ads.admin, "D").put("k", "v")
    ads.admin.move("D", "other")
    ads.configure(configured(grants(grant("Ui.New", "R"))))
    definition = ads.restart().admin.definition("D")
    assert definition.all("instance-id", "dataspace") == ["other"]
    assert definition.all("service-name", "authorization") == ["New"] and "instance-id" in ads.output()
    ads.stop()
    for file, names in (("main.db", []), ("other.db", ["D"])):
        system = instance_tag("system", "sqlite", {"path": "new.db"})
        alone = new_ads(config=system + instance_tag("x", "sqlite", {"path": ads.data_dir / file, "adopt": "true"}))
        admin = alone.start().admin
        assert admin.admin("get-dataspaces").all("name", "dataspace") == names


@pytest.mark.stores("redis")
def test_a_move_outlasts_kills_and_an_outage_of_its_target(new_ads, store):
    ads = new_ads("--workers", "2", config=instance_tag("main", "sqlite", {"path": "m.db"}) + store.instance("kv"))
    space = ads.start().admin.new_space()
    space.fill(60_000)

    def shown(attribute):
        return ads.admin.definition(space.name).root[0].get(attribute)

    ads.admin.admin("move", tag("dataspace", name=space.name, instance_id="kv")).ok()
    with store.killed():
        assert "instance kv" in eventually(lambda: shown("move-error"))
        space.put("k0000001", "changed")
    time.sleep(1.2)
    ads.kill()
    ads.start().admin.await_move(space.name, "kv")
    contents = space.by(ads.admin).contents()
    assert len(contents) == 60_000 and contents["k0000001"] == "changed"


def crash_after(ads, count):
    """Lets so many commits through on any instance, not counting the leader's renewals."""
    left = count

    async def commit(real, space, commit):
        nonlocal left
        left -= b"leader/2" not in commit.writes
        if left < 0:
            raise Unavailable("gone")
        await real(space, commit)

    for instance in ads.node._instances:
        instance._backend.commit = partial(commit, instance._backend.commit)
    return lambda: left < 0


async def place_of(ads):
    return (await ads.admin("get-dataspace-schema", tag("dataspace", name="D"))).root[0].get("instance-id")


@pytest.mark.parametrize("commits", range(1, 20))
async def test_a_crash_at_any_step_leaves_exactly_one_whole_copy(embed, monkeypatch, commits):
    monkeypatch.setattr("ads.automation.election.TAKEOVER_SECONDS", 0)
    monkeypatch.setattr("ads.admin.transfer.handover.HandingOver.stalled_seconds", 0.7)
    ads = await embed(second=True)
    (await ads.create(grants(grant("Ops.Dead", "R")), tag("listeners", listen("Ops.Dead")))).ok()
    (await ads.request(tag("put", entry("a", "1"), entry("b", "2")), tag("delete", entry("b")))).ok()
    has_crashed = crash_after(ads, commits)
    (await ads.admin("move", tag("dataspace", name="D", instance_id="other"))).ok()
    main, other = ads.node._catalog.mirrors.values()
    await soon(lambda: has_crashed() or (other.definitions and not main.definitions))
    await ads.node.stop()

    after = await embed(second=True)
    assert int((await after.request(tag("put", entry("b", "3")))).ok().item.get("version")) > 1
    system, (main, other) = after.node._catalog.system, after.node._catalog.mirrors.values()
    await soon(lambda: not (main.definitions or system.handovers or system.retired) and len(other.definitions) == 1)
    assert await place_of(after) == "other" and await after.contents() == {"a": "1", "b": "3"}
    listeners = await after.admin("get-listeners", tag("dataspace", name="D"))
    assert listeners.all("backlog", "ADS-listen") == ["4"]


@pytest.mark.parametrize("change", ["called off", "new schema", "removed"])
async def test_a_change_while_it_copies(embed, change):
    ads = await embed(second=True, timeout=5)
    (await ads.create(schema(t="a b"), data_type="column")).ok()
    (await ads.request(tag("put", row("r", {"a": "1", "b": "2"}), table="t"))).ok()
    target, copying, go_on = ads.node._instances[1]._backend, asyncio.Event(), asyncio.Event()

    async def held(space, commit, real=target.commit):
        if b"r/t/r" in commit.writes:
            copying.set()
            await go_on.wait()
        await real(space, commit)

    target.commit = held
    (await ads.admin("move", tag("dataspace", name="D", instance_id="other"))).ok()
    await copying.wait()
    if change == "called off":
        (await ads.admin("move", tag("dataspace", name="D", instance_id="main"))).ok()
    elif change == "new schema":
        (await ads.create(schema("2.0", t="a*"), data_type="column", drop_data=True)).ok()
    else:
        (await ads.admin("remove", tag("dataspace", name="D"))).ok()
    go_on.set()
    system, (main, other) = ads.node._catalog.system, ads.node._catalog.mirrors.values()
    counts = {"called off": (1, 0), "new schema": (0, 1), "removed": (0, 0)}[change]
    await soon(lambda: (len(main.definitions), len(other.definitions)) == counts and not system.handovers)
    reply = await ads.request(tag("query", tag("match", '{"a": "1"}'), table="t"))
    assert reply.all("cn", "col") == {"called off": ["a", "b"], "new schema": ["a"], "removed": []}[change]


async def test_a_read_that_stalls_until_the_old_copy_is_gone_finds_the_item(embed):
    ads = await embed(timeout=30, second=True)
    (await ads.create()).ok()
    (await ads.request(tag("put", entry("k", "v")))).ok()
    real_read = ads.backend.read

    async def read_with_a_stall(space, keys, **options):
        if b"e/k" not in keys:
            return await real_read(space, keys, **options)
        ads.backend.read = real_read
        first = await real_read(space, keys[:1], **options)
        (await ads.admin("move", tag("dataspace", name="D", instance_id="other"))).ok()

        async def is_dropped():
            return await real_read(space, [b"e/k"], **options) == [None]

        await soon(is_dropped)
        return first + await real_read(space, keys[1:], **options)

    ads.backend.read = read_with_a_stall
    assert (await ads.request(tag("get", entry("k")))).all("value") == ["v"]
