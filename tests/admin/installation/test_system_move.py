"""`move-system` carries the services, tokens, claims and packages over while ADS serves."""

import asyncio
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ads.model.errors import StartError
from tests.admin.installation.test_ownership import SYSTEM, with_system
from tests.admin.transfer.test_move import crash_after
from tests.support.commands import CommandLine
from tests.support.embedded import soon
from tests.support.processes import eventually, instance_tag
from tests.support.wire import ROOT, entry, grant, grants, service_tag, tag


def test_nodes_go_on_serving_and_the_old_instance_is_needed_no_more(store, new_ads, tmp_path):
    old, new = instance_tag("old", "sqlite", {"path": tmp_path / "old.db"}), store.instance("new")
    first, second = (new_ads(config=old + new).start() for _ in range(2))
    service, ads = first.admin.register(), CommandLine(first)
    space = first.admin.new_space(grants(grant(service.service, "CRUD")), instance_id="new")
    ads("package", "upload", ROOT / "docs" / "example-package")
    package = ads.json("package", "show", "example-package")
    is_done, registered = False, []

    def keep_writing():
        for n in itertools.takewhile(lambda _: not is_done, itertools.count()):
            space.by(service.at(second)).do("put", entry("k", str(n))).ok()

    def keep_registering():
        admin = second.admin.at(second)
        while not is_done:
            registered.append(admin.register())
            time.sleep(0.02)

    with ThreadPoolExecutor() as threads:
        work = [threads.submit(keep_writing), threads.submit(keep_registering)]
        try:
            assert 'Say system-instance="new"' in ads("system", "move", "new")
            assert ads.json("system", "move", "old")["moved"] and ads.json("system", "move", "new")["moved"]
        finally:
            is_done = True
        for each in work:
            each.result()
    assert not ads.json("system", "move", "new")["moved"]
    assert [each["id"] for each in ads.json("backends") if each["is_system"]] == ["new"]
    first.admin.admin("revoke-token", service_tag(service.service, all=True)).ok()
    assert space.by(service.at(second)).request().error == "Unauthenticated"

    second.stop(), first.stop()
    assert "the system instance is new, not old" in first.refusal()
    first.configure(new)
    first.start()
    for each in registered:
        each.at(first).admin("get-dataspaces").ok()
    assert CommandLine(first).json("package", "show", "example-package") == package
    CommandLine(first)("backup", tmp_path / "with-package.ads")
    assert list(space.by(first.admin).contents()) == ["k"]


def test_a_worker_that_is_replaced_follows_the_move(new_ads):
    other = instance_tag("other", "sqlite", {"path": "other.db"})
    ads = new_ads("--workers", "2", config=with_system("system", SYSTEM, other)).start()
    service = ads.admin.register()
    assert ads.admin.admin("move-system", tag("database-instance", id="none")).error == "DoesNotExist"
    assert service.admin("move-system", tag("database-instance", id="other")).error == "AccessDenied"
    ads.admin.admin("move-system", tag("database-instance", id="other")).ok()
    for pid in ads.children():
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: service.at(ads).admin("get-dataspaces").ok(), ignoring=[OSError])


@pytest.mark.parametrize("commits", range(12))
async def test_a_crash_at_any_step_leaves_one_whole_system_instance(embed, monkeypatch, commits):
    monkeypatch.setattr("ads.automation.election.TAKEOVER_SECONDS", 0)
    monkeypatch.setattr("ads.admin.procedures.ROUND_SECONDS", 0.05)
    ads = await embed(second=True)
    (await ads.create()).ok()
    (await ads.admin("register-service", service_tag("Ops.A"))).ok()
    await soon(lambda: ads.node._catalog.lease._stamp)
    crash_after(ads, commits)
    reply = await ads.admin("move-system", tag("database-instance", id="other"))
    await ads.node.stop()

    monkeypatch.setattr("ads.admin.installation.system_move.SystemMove.stalled_seconds", 0)
    starts = await asyncio.gather(*(embed(second=True, system=it) for it in ("main", "other")), return_exceptions=True)
    (after,) = [each for each in starts if not isinstance(each, StartError)]
    is_moved = after is starts[1]
    assert reply.error in ([None, "OutcomeUnknown"] if is_moved else ["Unavailable"])
    assert (await after.admin("get-services")).ok().all("name", "service") == ["A"] and await after.contents() == {}
    former = after.node._instances[not is_moved]

    async def is_emptied():
        return not [rows async for rows in former.pages("catalog", b"c/services/", values=False)]

    await soon(is_emptied)
