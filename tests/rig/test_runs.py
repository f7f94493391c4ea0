"""Short runs of the rig: ADS as it is passes, and ADS with a planted bug does not."""

import sys
from pathlib import Path

import pytest

from tests.rig.checks import violations_in
from tests.rig.counts import counts
from tests.rig.run import Plan, record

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


@pytest.mark.stores(*SEEDS)
async def test_the_guarantees_hold_under_faults(store, tmp_path):
    history = await record(store, tmp_path, Plan(faults=4, seed=SEEDS[store.plugin]))
    assert violations_in(history) == []
    found = counts(history)
    assert len(history.faults) == 4 and found["events"] >= 2 * found["acknowledged writes"] > 0


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("bug", "check"), PLANTED.items(), ids=PLANTED)
async def test_a_planted_bug_is_caught(store, tmp_path, bug, check):
    program = [sys.executable, str(Path(__file__).with_name("planted.py")), bug]
    for seed, seconds in enumerate((1.5, 4, 10)):  # A busy machine gets through fewer requests.
        plan = Plan(faults=0, seed=seed, pause=0.01, calm_seconds=seconds, workers=(1, 1), program=program)
        if check in (fired := dict(violations_in(await record(store, tmp_path, plan)))):
            break
    assert check in fired
