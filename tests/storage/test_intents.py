"""What other requests, and admins, find while a transaction across dataspaces is stopped between two of its steps."""

import asyncio

import pytest

from ads.admin.transfer.backup import Backup
from ads.storage import layout
from plugdb import OutcomeUnknown, Unavailable
from tests.admin.deploy.kit import pieces
from tests.support.embedded import soon
from tests.support.wire import document, entry, indexes, tag

PREPARED, DECIDED = 1, 2
"""The owner has made so many of its three commits."""
JOB = {"kind": "new"}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr("ads.storage.participants.STALL_SECONDS", 0.3)
    monkeypatch.setattr("ads.automation.maintenance.SWEEP_SECONDS", 3600)


class Pair:
    """P, on the instance `other`, becomes the primary. D, on `main`, gets the intent. The owner is a second node."""

    def __init__(self, node, owner):
        self.node, self.owner = node, owner
        self.goes_on, self.request = asyncio.Event(), None

    def intercept(self, ads, tamper):
        for instance in ads.node._instances:

            async def commit(space, commit, real=instance._backend.commit):
                is_step = any(key.startswith(layout.UNSETTLED) for key in commit.writes)
                await (tamper(lambda: real(space, commit)) if is_step else real(space, commit))

            instance._backend.commit = commit

    def send(self, **values):
        return self.owner.transaction(
            tag("ADS-request", tag("put", entry("p", "v" * 500)), dataspace="P"),
            tag("ADS-request", tag("add", document("new", JOB)), tag("delete", document("old")), dataspace="D"),
            **values,
        )

    async def stop_after(self, commits):
        """Stalls the owner, and returns its request."""
        is_stalled = asyncio.Event()

        async def stall(commit):
            nonlocal commits
            if (commits := commits - 1) < 0:
                is_stalled.set()
                await self.goes_on.wait()
            await commit()

        self.intercept(self.owner, stall)
        self.request = asyncio.create_task(self.send())
        await is_stalled.wait()

    async def keys(self, name="D"):
        kind = "entry" if name == "P" else "document"
        return (await self.node.request(tag("get", tag(f"{kind}-range", key="")), dataspace=name)).ok().all("key", kind)

    async def is_whole(self, commits):
        expected = (["p"], ["free", "new"]) if commits else ([], ["free", "old"])
        return (await self.keys("P"), await self.keys()) == expected

    async def leftovers(self):
        found = []
        for name in "PD":
            participant = self.node.node._catalog.participant(await self.node.node._catalog.find(name))
            found += await participant._keys_under(layout.UNSETTLED) + await participant._keys_under(layout.LOCKS)
        return found


@pytest.fixture
async def pair(embed):
    node = await embed(second=True, timeout=20)
    (await node.create(indexes("kind"), data_type="document", max_bytes=1000)).ok()
    (await node.admin("create", tag("dataspace", name="P", data_type="key-value", instance_id="other"))).ok()
    (await node.request(tag("put", document("old", {}), document("free", {})))).ok()
    pair = Pair(node, await embed(second=True, timeout=20))
    yield pair
    pair.goes_on.set()
    if pair.request:
        await pair.request


MATCH = tag("match", '{"kind": "new"}')


@pytest.mark.parametrize("stop", [PREPARED, DECIDED])
@pytest.mark.parametrize(
    ("operation", "sign"),
    [
        (tag("get", document("new")), b"kind"),
        (tag("get", tag("document-range", key="n")), b"kind"),
        (tag("query", MATCH), b"kind"),
        (tag("query", MATCH, tag("count")), b">1<"),
        (tag("take", MATCH), b"kind"),
        (tag("add", document("new", {})), b"AlreadyExists"),
        (tag("set", document("old", {})), b"DoesNotExist"),
    ],
)
async def test_every_request_sees_a_decided_transaction_and_no_other(pair, stop, operation, sign):
    await pair.stop_after(stop)
    assert (sign in (await pair.node.request(operation)).body) == (stop == DECIDED)


async def test_a_stalled_owner_is_fenced_out_and_then_tries_again(pair):
    await pair.stop_after(PREPARED)
    assert await pair.is_whole(commits=False)
    (await pair.node.request(tag("delete", document("old")))).ok()
    pair.goes_on.set()
    assert (await pair.request).errors == ["NotExecuted", "NotExecuted", "DoesNotExist"]
    assert (await pair.keys("P"), await pair.keys()) == ([], ["free"])
    assert (await pair.node.admin("get-dataspace-schema", tag("dataspace", name="D"))).all(
        "used-bytes", "dataspace"
    ) == ["6"]


@pytest.mark.parametrize("stop", [PREPARED, DECIDED])
async def test_the_leader_settles_what_no_request_meets(pair, stop, monkeypatch):
    monkeypatch.setattr("ads.automation.maintenance.SWEEP_SECONDS", 0.2)
    await pair.stop_after(stop)

    async def is_clean():
        return not await pair.leftovers()

    await soon(is_clean)
    assert await pair.is_whole(stop == DECIDED)


async def test_while_the_primary_is_down_only_the_locked_items_are_unavailable(pair):
    await pair.stop_after(DECIDED)
    backend = pair.node.node._instances[1]._backend
    real = backend.read

    async def fail(*_, **__):
        raise Unavailable("down")

    backend.read = fail
    locked, free, listed = await asyncio.gather(
        pair.node.request(tag("get", document("new"))),
        pair.node.request(tag("set", document("free", {"more": 1}))),
        pair.node.request(tag("get", tag("document-range", key="f"))),
    )
    assert (locked.error, free.errors, listed.errors) == ("Unavailable", [], []) and b"instance other" in locked.body
    (await pair.node.request(tag("delete", document("free")), tag("put", document("zz", {})))).ok()
    assert (await pair.node.request(tag("take"))).all("key", "document") == ["zz"]
    (await pair.node.request(tag("delete", document("zz")), tag("put", document("free", {})))).ok()
    backend.read = real
    assert await pair.is_whole(commits=True)


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("step", [1, 2, 3])
async def test_a_lost_reply_at_any_step_commits_once(pair, step, lands):
    steps = iter(range(1, 100))

    async def lose(commit):
        is_lost = next(steps) == step
        if lands or not is_lost:
            await commit()
        if is_lost:
            raise OutcomeUnknown("lost")

    pair.intercept(pair.owner, lose)
    assert (await pair.send()).ok().all("version") == ["1"]
    assert await pair.is_whole(commits=True)


@pytest.mark.parametrize("stop", [PREPARED, DECIDED])
@pytest.mark.parametrize("name", "PD")
async def test_a_move_takes_a_transaction_along_whole_or_not_at_all(pair, stop, name):
    await pair.stop_after(stop)
    target = "main" if name == "P" else "other"
    (await pair.node.admin("move", tag("dataspace", name=name, instance_id=target))).ok()
    await soon(lambda: pair.node.node._catalog.system.claims[name].instance_id == target)
    await soon(lambda: sum(len(home.definitions) for home in pair.node.node._catalog.mirrors.values()) == 2)
    assert await pair.is_whole(stop == DECIDED)
    pair.goes_on.set()
    (await pair.request).ok()
    assert await pair.is_whole(commits=True)


@pytest.mark.parametrize("stop", [PREPARED, DECIDED])
@pytest.mark.parametrize("name", "PD")
async def test_removing_one_dataspace_leaves_the_other_its_part_if_that_was_decided(pair, stop, name):
    await pair.stop_after(stop)
    (await pair.node.admin("remove", tag("dataspace", name=name))).ok()
    kept = "D" if name == "P" else "P"
    assert (await pair.keys(kept) in (["p"], ["free", "new"])) == (stop == DECIDED)
    pair.goes_on.set()
    reply = await pair.request
    # If only the intent's dataspace went, the decision may still land: the transaction then came before the removal.
    assert (not reply.errors) == (await pair.keys(kept) in (["p"], ["free", "new"]))


async def backup_of(ads, *parameters):
    pieces, _ = ads.node.admin_calls.backup(await ads.node.identify("admin"), parameters)
    return b"".join([piece async for piece in pieces])


async def restore(ads, backup, *parameters):
    caller = await ads.node.identify("admin")
    assert (await ads.node.admin_calls.restore(caller, [("replace", "true"), *parameters], pieces(backup))).changed


@pytest.mark.parametrize("stop", [PREPARED, DECIDED])
async def test_a_backup_holds_a_transaction_whole_or_not_at_all(pair, stop):
    await pair.stop_after(stop)
    await restore(pair.node, await backup_of(pair.node))
    assert await pair.is_whole(stop == DECIDED)


@pytest.mark.parametrize("only", [[], [("dataspace", "D")]])
async def test_a_backup_adds_the_part_of_a_transaction_that_is_decided_just_before_its_cut(pair, monkeypatch, only):
    real = Backup._follow

    async def follow(self, before_ms=None):
        if not before_ms and any(self._scanned.values()) and not pair.request:
            snapshots = [snapshot for each in self._scanned.values() for snapshot, _ in each.values()]
            if all(each.applied is not None for each in snapshots):
                await pair.stop_after(DECIDED)
        async for piece in real(self, before_ms):
            yield piece

    monkeypatch.setattr(Backup, "_follow", follow)
    await restore(pair.node, await backup_of(pair.node, *only))
    assert await pair.is_whole(commits=True)


async def test_restoring_over_the_primary_leaves_the_other_its_decided_part(pair):
    backup = await backup_of(pair.node)
    await pair.stop_after(DECIDED)
    await restore(pair.node, backup, ("dataspace", "P"))
    await soon(lambda: len(pair.node.node._catalog.mirrors["other"].definitions) == 1)
    assert (await pair.keys("P"), await pair.keys()) == ([], ["free", "new"])


async def test_an_index_that_is_added_meanwhile_gets_the_intents_items(pair):
    await pair.stop_after(DECIDED)
    for schema in (indexes(version="2.0"), indexes("kind", version="2.1")):
        (await pair.node.create(schema, data_type="document")).ok()
    await soon(
        lambda: not any(it.backfill_tables for it in pair.node.node._catalog.mirrors["main"].definitions.values())
    )
    found = (await pair.node.request(tag("query", MATCH))).ok()
    assert (found.all("key", "document"), found.all("examined", "query")) == (["new"], ["1"])


@pytest.mark.parametrize("contended", ["item", "usage"])
async def test_a_transaction_gets_through_though_a_write_overtakes_each_attempt(pair, contended):
    """It reserves what it reads after two conflicts, and the single write then has to wait."""
    writes = []

    def write():
        if contended == "item":
            return pair.node.request(tag("put", entry("p", "single")), dataspace="P")
        return pair.node.request(tag("put", document("free", {"n": "x" * (len(writes) % 50)})))

    async def overtake(commit):
        writes.append(asyncio.create_task(write()))
        await asyncio.wait([writes[-1]], timeout=0.05)
        await commit()

    pair.intercept(pair.owner, overtake)
    (await pair.send()).ok()
    assert not any(each.errors for each in await asyncio.gather(*writes))
    assert await pair.is_whole(commits=True)


async def test_transactions_that_wait_for_a_hung_instance_hold_up_no_other_request(pair):
    await pair.stop_after(PREPARED)
    parts = [tag("ADS-request", tag("get", document("free")), dataspace="D"), tag("ADS-request", dataspace="P")]
    waiting = [asyncio.create_task(pair.owner.transaction(*parts)) for _ in range(1500)]
    await asyncio.sleep(0.1)
    (await pair.owner.request(tag("get", document("free")))).ok()
    assert not any(each.done() for each in waiting)
    pair.goes_on.set()
    await asyncio.gather(*waiting)


async def test_a_part_that_is_too_large_with_its_locks_is_refused_and_holds_up_nothing(pair, monkeypatch):
    monkeypatch.setattr("ads.storage.two_phase.MAX_COMMIT_BYTES", 33 * 1024)
    large = [
        tag("ADS-request", tag("get", *(document(f"{n:0500}", absent=True) for n in range(3))), dataspace="D"),
        tag("ADS-request", tag("put", entry("large", "v")), dataspace="P"),
    ]
    refused, small = await asyncio.gather(pair.owner.transaction(*large), pair.send())
    assert (refused.error, small.errors) == ("LimitExceeded", [])
    assert await pair.is_whole(commits=True)


async def test_a_decision_stays_if_another_node_applied_the_intent(pair):
    """That node's commit may be only visible, and a failover would then bring the intent back."""
    await pair.stop_after(DECIDED)
    await pair.keys()
    pair.goes_on.set()
    (await pair.owner.transaction(*(tag("ADS-request", dataspace=name) for name in "PD"))).ok()
    primary = pair.owner.node._catalog.participant(await pair.owner.node._catalog.find("P"))
    assert not primary.spent_decisions and await primary._keys_under(layout.DECISIONS)


async def test_locks_are_read_until_a_write_has_confirmed_that_none_is_left(pair):
    (await pair.send()).ok()
    participant = pair.node.node._catalog.participant(await pair.node.node._catalog.find("D"))

    async def refuse(space, commit):
        if layout.SYNCED in commit.writes:
            refused.append(commit)
            raise Unavailable("no replica")
        await pair.node.real_commit(space, commit)

    async def reading_until(check):
        await pair.node.request(tag("get", document("free")))
        return check()

    refused = []
    pair.node.on_commit(refuse)
    await soon(lambda: reading_until(lambda: refused))
    assert participant.may_have_locks
    pair.node.on_commit(None)
    await soon(lambda: reading_until(lambda: not participant.may_have_locks))
