"""Commits that fail, hang, lose their reply or meet another node's."""

import asyncio

import pytest

from ads.storage.layout import decode_entry
from plugdb import Conflict, OutcomeUnknown, Unavailable
from tests.support.embedded import soon
from tests.support.wire import entry, row, schema, tag

COUNT = tag("put", entry("n", by=1))


@pytest.fixture
async def ads(embed):
    ads = await embed()
    (await ads.create()).ok()
    return ads


def is_data(space):
    return space != "catalog"


def once(ads, tamper):
    """Tampers with the next commit to a dataspace."""

    async def commit(space, commit):
        if not is_data(space):
            return await ads.real_commit(space, commit)
        ads.on_commit(None)
        return await tamper(space, commit)

    ads.on_commit(commit)


async def test_a_commit_that_hangs_is_fenced_out_before_the_retry(ads):
    held = []

    async def hang(space, commit):
        held.append((space, commit))
        await asyncio.Event().wait()

    once(ads, hang)
    assert (await ads.request(tag("add", entry("k", "v")), tag("delete", entry("k")))).ok().all("version") == ["1"] * 2
    with pytest.raises(Conflict):
        await ads.real_commit(*held[0])


async def test_an_idempotency_key_settles_an_unknown_outcome(ads):
    async def land_and_vanish(space, commit):
        await ads.real_commit(space, commit)
        ads.fail_after(0)
        raise OutcomeUnknown("reply lost")

    once(ads, land_and_vanish)
    assert (await ads.request(COUNT, key=b"k")).error == "OutcomeUnknown"
    ads.on_commit(None)
    assert (await ads.request(COUNT, key=b"k")).ok().all("value") == ["1"]
    assert (await ads.request(COUNT)).ok().all("value") == ["2"]


async def test_an_outage_is_no_conflict_and_names_no_address(ads):
    async def refuse(space, commit):
        raise Unavailable("secret.example:6379 refused")

    once(ads, refuse)
    reply = await ads.request(COUNT)
    assert reply.error == "Unavailable" and b"secret" not in reply.body
    assert await ads.contents() == {}


async def test_an_outage_after_a_commit_stands_on_the_items(ads):
    ads.fail_after(1, is_data)
    items = [entry(f"{n:04}", "v") for n in range(2500)]
    reply = await ads.request(tag("put", *items), tag("get", entry("0000")), continue_on_failure=True)
    assert reply.error is None and reply.root[1].get("error") == "NotExecuted"
    assert reply.all("error") == [None] * 1000 + ["Unavailable"] * 1000 + ["NotExecuted"] * 500
    assert len(await ads.contents()) == 1000


async def test_a_request_that_waits_past_its_deadline_never_runs(ads):
    async def slowly(space, commit):
        await asyncio.sleep(0.1)
        await ads.real_commit(space, commit)

    once(ads, slowly)
    first = asyncio.create_task(ads.request(COUNT))
    await asyncio.sleep(0.01)
    assert (await ads.request(COUNT, deadline_ms=20)).error == "DeadlineExceeded"
    assert (await first).ok() and await ads.contents() == {"n": "1"}


async def test_concurrent_requests_share_commits_and_fail_alone(ads):
    commits = []

    async def count(space, commit):
        commits.append(space)
        await ads.real_commit(space, commit)

    await ads.contents()
    ads.on_commit(count)
    failing = tag("put", entry("n", by=1000), entry("absent", "v", version=1))
    replies = await asyncio.gather(*(ads.request(failing if n % 2 else COUNT, atomic=True) for n in range(40)))
    assert [bool(reply.errors) for reply in replies] == [False, True] * 20
    assert await ads.contents() == {"n": "20"}
    assert len(list(filter(is_data, commits))) <= 3


async def test_a_version_is_not_reused_after_another_node_adds_and_deletes(ads, embed):
    other = await embed()

    async def overtaken(space, commit):
        (await other.request(tag("add", entry("k", "theirs")), tag("delete", entry("k")))).ok()
        await ads.real_commit(space, commit)

    once(ads, overtaken)
    assert (await ads.request(tag("add", entry("k", "mine")))).ok().all("version") == ["2"]


async def test_an_atomic_read_is_validated(ads, embed):
    other = await embed()

    async def overtaken(space, commit):
        (await other.request(tag("put", entry("k", "new")))).ok()
        await ads.real_commit(space, commit)

    once(ads, overtaken)
    assert (await ads.request(tag("get", entry("k")), atomic=True)).all("value") == ["new"]


async def test_a_contended_key_does_not_hold_up_its_neighbours(embed):
    ads, other = await embed(timeout=5), await embed(timeout=5)
    (await ads.create()).ok()

    async def always_overtaken(space, commit):
        if b"e/n" in commit.checks:
            (await other.request(COUNT)).ok()
        await ads.real_commit(space, commit)

    await ads.contents()
    ads.on_commit(always_overtaken)
    contended = asyncio.create_task(ads.request(COUNT))
    (await asyncio.create_task(ads.request(tag("put", entry("calm", "v"))))).ok()
    assert not contended.done()
    ads.on_commit(None)
    assert (await contended).all("value") == [(await ads.contents())["n"]]


async def test_a_write_cannot_land_in_a_dataspace_that_was_removed(embed):
    ads, other = await embed(timeout=5), await embed(timeout=5)
    (await ads.create()).ok()
    spaces = []

    async def overtaken(space, commit):
        spaces.append(space)
        (await other.admin("remove", tag("dataspace", name="D"))).ok()
        await ads.real_commit(space, commit)

    once(ads, overtaken)
    assert (await ads.request(COUNT)).error == "NoSuchDataspace"
    assert (await ads.instance.scan(spaces[0], b"", b"\xff", reverse=False, limit=9, values=False)).rows == []


async def test_each_commit_logs_what_succeeded(ads):
    await ads.request(tag("add", entry("a", "1"), entry("a", "2")), tag("delete", entry("a")), continue_on_failure=True)
    await ads.request(tag("put", entry("b", "1")), tag("get", entry("absent")), atomic=True)
    (claim,) = ads.node._catalog.system.claims.values()
    ((_, data),) = (await ads.instance.read_log(claim.dataspace_id, 0)).entries
    (changes,) = decode_entry(data).change_sets
    logged = [(name, key, record.stamp, record.value) for name, key, record in changes.changes]
    assert changes.service == "admin" and logged == [("add", b"e/a", 1, "1"), ("delete", b"e/a", 1, None)]


@pytest.mark.parametrize("commits", range(6))
async def test_a_create_that_is_cut_short_is_whole_or_absent(embed, commits):
    ads = await embed()
    ads.fail_after(commits)
    error = (await ads.create()).error
    after = await embed()
    exists = (await after.request()).error is None
    assert exists == (error != "Unavailable")
    assert (await after.create()).all("action", "dataspace") == ["unchanged" if exists else "created"]
    assert len(after.node._catalog.system.home.definitions) == 1


@pytest.mark.parametrize("commits", range(6))
async def test_a_remove_that_is_cut_short_is_finished_in_the_background(ads, embed, commits):
    (await ads.request(COUNT)).ok()
    ads.fail_after(commits)
    removed = (await ads.admin("remove", tag("dataspace", name="D"))).error is None
    after = await embed()
    assert (await after.request()).error == ("NoSuchDataspace" if removed else None)
    ads.on_commit(None)
    await ads.node.stop()
    await soon(lambda: len(after.node._catalog.system.home.definitions) == (not removed))


@pytest.mark.parametrize("commits", range(1, 5))
async def test_dropped_rows_stay_gone_when_clearing_is_cut_short(embed, commits):
    ads = await embed()
    (await ads.create(schema(t="a"), data_type="column")).ok()
    (await ads.request(tag("put", *(row(f"{n}") for n in range(700)), table="t"))).ok()
    ads.fail_after(commits)
    assert (await ads.create(schema("2.0"), data_type="column", drop_data=True)).error == "OutcomeUnknown"
    ads.on_commit(None)
    (await ads.create(schema("2.1", t="a"), data_type="column")).ok()
    assert (await ads.request(tag("get", tag("row-range", key=""), table="t"))).ok().all("key", "row") == []


@pytest.mark.parametrize("overtaken", [False, True])
async def test_a_request_that_queues_behind_a_commit_builds_on_what_really_landed(embed, overtaken):
    ads, other = await embed(timeout=5), await embed(timeout=5)
    (await ads.create()).ok()
    (await ads.request(tag("put", entry("gone", "v")))).ok()
    behind = []

    async def hold(space, commit):
        behind.append(asyncio.create_task(ads.request(COUNT, tag("add", entry("gone", "again")))))
        await asyncio.sleep(0.05)
        if overtaken:
            (await other.request(tag("put", entry("n", by=100)))).ok()
        await ads.real_commit(space, commit)

    once(ads, hold)
    (await ads.request(COUNT, tag("delete", entry("gone")))).ok()
    reply = (await behind[0]).ok()
    assert (reply.all("value")[0], reply.all("version")[1]) == ("102" if overtaken else "2", "2")
