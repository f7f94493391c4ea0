"""Short runs of the rig: ADS as it is passes, and ADS with a planted bug does not."""

import sys
from pathlib import Path

import pytest

from tests.rig.checks import violations_in
from tests.rig.counts import counts
from tests.rig.failovers import PROMOTIONS, RESTORES, RIG_STORES
from tests.rig.run import Plan, record
from tests.support.stores import running

PLANTED = {
    "commit_ignores_its_checks": "a_version_is_never_used_twice",
    "lost_reply_is_called_unavailable": "unavailable_means_that_nothing_was_written",
    "commit_is_repeated_after_a_lost_reply": "a_write_lands_at_most_once",
    "log_entry_is_left_out": "every_write_is_delivered_at_least_once",
    "rights_are_cached_too_long": "an_admin_change_is_in_force_for_every_later_request",
    "index_misses_a_change": "a_query_shows_what_matches_and_nothing_else",
    "take_ignores_leases": "a_document_is_under_one_lease_at_a_time",
}
SEEDS = {"sqlite": 36, "redis": 24, "postgresql": 18}
"""Between them, their first four faults are of most kinds."""
FAILOVERS = {
    "postgresql-sync": PROMOTIONS,
    "redis-sentinel": ["promote killed", "promote lagging"],
    "redis-cluster-replicas": ["promote frozen"],
    "postgresql-async": ["promote lagging"],
    "redis": RESTORES,
}
PLANTED_IN_FAILOVERS = [
    ("rewind_goes_unnoticed", "redis", "restore running", "a_loss_is_never_silent"),
    (
        "replica_is_not_awaited",
        "redis-sentinel",
        "promote lagging",
        "an_acknowledged_write_is_seen_by_every_later_read",
    ),
]


def ads_with(bug):
    return [sys.executable, str(Path(__file__).with_name("planted.py")), bug]


async def fail_over(store_name, folder, kinds, **options):
    with running(RIG_STORES[store_name]) as store:
        return await record(store, folder, Plan(faults=len(kinds), seed=1, only=tuple(kinds), **options))


@pytest.mark.stores(*SEEDS)
async def test_the_guarantees_hold_under_faults(store, tmp_path):
    history = await record(store, tmp_path, Plan(faults=4, seed=SEEDS[store.plugin]))
    assert violations_in(history) == []
    found = counts(history)
    assert len(history.faults) == 4 and found["events"] >= 2 * found["acknowledged writes"] > 0


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("bug", "check"), PLANTED.items(), ids=PLANTED)
async def test_a_planted_bug_is_caught(store, tmp_path, bug, check):
    for seed, seconds in enumerate((1.5, 4, 10)):  # A busy machine gets through fewer requests.
        plan = Plan(faults=0, seed=seed, pause=0.01, calm_seconds=seconds, workers=(1, 1), program=ads_with(bug))
        if check in (fired := dict(violations_in(await record(store, tmp_path, plan)))):
            break
    assert check in fired


@pytest.mark.parametrize(("store_name", "kinds"), FAILOVERS.items(), ids=FAILOVERS)
async def test_the_guarantees_hold_when_the_backend_is_replaced(tmp_path, store_name, kinds):
    history = await fail_over(store_name, tmp_path, kinds)
    assert violations_in(history) == []
    assert sorted(kind for kind, _, _ in history.faults) == sorted(kinds)
    assert history.audited_rewinds == len(history.rewinds)


@pytest.mark.parametrize(("bug", "store_name", "kind", "check"), PLANTED_IN_FAILOVERS)
async def test_a_planted_bug_is_caught_when_the_backend_is_replaced(tmp_path, bug, store_name, kind, check):
    history = await fail_over(store_name, tmp_path, [kind], workers=(1, 1), program=ads_with(bug))
    assert check in dict(violations_in(history))
