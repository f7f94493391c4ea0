"""Counts what came of a run of transfers."""

from tests.rig.counts import failures
from tests.rig.transfers.checks import ranges, reads_of_all_accounts
from tests.rig.transfers.ledger import Ledger, changes_in


def transfer_counts(history):
    ledger = Ledger(history)
    across = [each for each in ledger.requests if len({bank for bank, _ in each.writes}) > 1]
    return {
        "requests": len(history.calls),
        "committed": sum(bool(each.written) for each in across),
        "refused": sum(bool(each.answers) and not each.succeeded for each in across),
        "in doubt": sum(each.is_in_doubt for each in across),
        "of those, committed": sum(each.is_in_doubt and bool(each.written) for each in across),
        "reads of all": len(reads_of_all_accounts(ledger)),
        "ranges and sums": len(ranges(ledger)),
        "backups": len(history.backups),
        **failures(history),
        "events": sum(len(changes_in(stream)) for stream in history.streams),
    }
