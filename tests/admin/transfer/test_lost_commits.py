"""A commit that never arrives is fenced out and made again, at every step of a move, restore or deploy."""

import re

import pytest

from plugdb import OutcomeUnknown
from tests.admin.deploy.kit import manifest, pieces, upload_to
from tests.support.embedded import soon
from tests.support.wire import entry, tag


def lose_every_first_try(ads):
    for instance in ads.node._instances:
        tried = set()

        async def commit(space, commit, real=instance._backend.commit, tried=tried):
            # Only a commit with a writer's mark can be settled. A retry may come with new ids.
            own = frozenset(re.sub(rb"[0-9a-f]{16,}", b"", key) for key in commit.writes if not key.startswith(b"w/"))
            if own and any(key.startswith(b"w/") for key in commit.writes) and own not in tried:
                tried.add(own)
                raise OutcomeUnknown("lost")
            await real(space, commit)

        instance._backend.commit = commit


@pytest.mark.parametrize("call", ["move", "restore", "deploy"])
async def test_it_succeeds_all_the_same(embed, caplog, call):
    ads = await embed(second=True, timeout=5)
    (await ads.create()).ok()
    (await ads.request(tag("put", entry("k", "v")))).ok()
    calls, caller = ads.node.admin_calls, await ads.node.identify("admin")
    backup = b"".join([piece async for piece in calls.backup(caller, [])[0]])
    lose_every_first_try(ads)
    if call == "move":
        (await ads.admin("move", tag("dataspace", name="D", instance_id="other"))).ok()
        await soon(lambda: ads.node._catalog.system.claims["D"].instance_id == "other")
    elif call == "restore":
        assert (await calls.restore(caller, [("replace", "true")], pieces(backup))).changed
    else:
        needs = tag("dataspace", name="New", data_type="key-value", private=True)
        (
            await upload_to(ads, "p", {"manifest.xml": manifest("Shop.App", needs, archives=["a.war"]), "a.war": b"a"})
        ).ok()
        for function in ("deploy", "undeploy", "remove-package"):
            (await ads.admin(function, tag("package", name="p"))).ok()
    assert await ads.contents() == {"k": "v"} and "unexpectedly" not in caplog.text
