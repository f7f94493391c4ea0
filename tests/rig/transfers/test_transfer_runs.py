"""Short runs of transfers: ADS as it is passes, and ADS with a planted bug does not."""

from contextlib import ExitStack

import pytest

from ads.automation.maintenance import SWEEP_SECONDS
from tests.rig.run import Plan
from tests.rig.test_runs import ads_with
from tests.rig.transfers import checks
from tests.rig.transfers.counts import transfer_counts
from tests.rig.transfers.ledger import Ledger
from tests.rig.transfers.run import DEFAULT_STORES, record_transfers
from tests.support.stores import running

PLANTED = {
    "settler_aborts_without_changing_the_fence": checks.every_read_of_all_accounts_has_the_right_total,
    "settler_ignores_the_decision": checks.every_read_of_all_accounts_has_the_right_total,
    "settler_commits_without_a_decision": checks.every_read_of_all_accounts_has_the_right_total,
    "readers_ignore_locks": checks.transactions_are_strictly_serializable,
    "move_does_not_wait_for_intents": checks.every_read_of_all_accounts_has_the_right_total,
    "backup_does_not_wait_for_intents": checks.every_restored_backup_has_the_right_total,
}


async def run_on(store_names, folder, plan):
    with ExitStack() as stack:
        return await record_transfers([stack.enter_context(running(name)) for name in store_names], folder, plan)


def has_done_everything(history):
    found = transfer_counts(history)
    return history.moves_done and all(
        found[name] for name in ("committed", "reads of all", "ranges and sums", "backups")
    )


async def test_transfers_keep_the_guarantees_under_faults(tmp_path):
    """Its owners are as unreliable as with the planted bugs, which shows that it is the bugs that are caught."""
    kinds, program = ("kill node", "drop backend"), ads_with("owners_are_unreliable")
    plan = Plan(len(kinds), 1, moves=True, only=kinds, workers=(1, 1), program=program, until=has_done_everything)
    history = await run_on(DEFAULT_STORES, tmp_path, plan)
    assert checks.violations_in(history) == []
    assert len(history.faults) == len(kinds) and has_done_everything(history)


@pytest.mark.parametrize(("bug", "check"), PLANTED.items(), ids=PLANTED)
async def test_a_planted_bug_in_transactions_is_caught(tmp_path, bug, check):
    """The run lasts until the check fails, however slow the machine. These checks need nothing to have settled."""

    def is_caught(history):
        return any(check(Ledger(history)))

    plan = Plan(0, 1, moves=bug.startswith("move"), pause=0.01, workers=(1, 1), program=ads_with(bug))
    plan.until, plan.calm_seconds, plan.settle_seconds = is_caught, 0, 0
    assert check.__name__ in dict(checks.violations_in(await run_on(["sqlite"] * 3, tmp_path, plan)))


async def test_what_the_leader_leaves_unsettled_is_found(tmp_path):
    """The last decision waits for a sweep. The run's wait is as long as two sweeps, which would have deleted it."""
    plan = Plan(0, 1, workers=(1, 1), program=ads_with("leader_does_not_sweep"), settle_seconds=2 * SWEEP_SECONDS)
    history = await run_on(["sqlite"] * 3, tmp_path, plan)
    assert checks.nothing_is_left_unsettled.__name__ in dict(checks.violations_in(history))
