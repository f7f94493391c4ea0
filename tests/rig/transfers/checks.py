"""Judges a run of transfers. Each check is named after a guarantee, and yields a message for each breach of it."""

from bisect import bisect_left
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from tests.rig.checks import RECOVERY
from tests.rig.history import BANKS, IN_DOUBT
from tests.rig.transfers.ledger import Ledger, Request, changes_in, item_of
from tests.rig.transfers.workload import ACCOUNTS, TOTAL

REFUSALS = ("NewerVersion", "SchemaViolation")


def transactions_are_strictly_serializable(ledger):
    """A version's writer comes before its readers, they before the next writer, and all in the order of real time."""
    order = TopologicalSorter()
    for item, balances in ledger.balances.items():
        last_writers, readers = set(), set()
        for version in sorted(balances):
            if writers := ledger.writers[item].get(version):
                for writer in writers:
                    order.add(writer, *(last_writers | readers) - {writer})
                last_writers, readers = writers, set()
            for reader in ledger.readers[item].get(version, ()):
                order.add(reader, *last_writers - {reader})
                readers.add(reader)
    # A chain of numbers stands for the moments at which requests ended, which spares an edge between every two.
    effective = sorted((each for each in ledger.requests if each.succeeded or each.written), key=lambda each: each.end)
    ends = [each.end for each in effective]
    for moment, request in enumerate(effective):
        order.add(moment, request, moment - 1)
        order.add(request, bisect_left(ends, request.start) - 1)
    try:
        order.prepare()
    except CycleError as error:
        cycle = [str(each) for each in error.args[1] if isinstance(each, Request)]
        yield f"each of these must come before the next, and the last before the first: {', '.join(cycle[:20])}"


def each_version_follows_from_the_last_by_one_write(ledger):
    for item, balances in list(ledger.balances.items()):
        before = set()
        for version in ledger.versions_of(item):
            shown = balances.get(version, set())
            if len(writers := ledger.writers[item].get(version, ())) != 1:
                yield f"{item} at version {version} has {len(writers)} writers: {', '.join(map(str, writers))}"
            else:
                step = next(iter(writers)).writes[item]
                due = {int(step.value)} if step.by is None else {balance + step.by for balance in before}
                if len(shown | due) > 1:
                    yield f"{item} at version {version} showed {sorted(shown)}, where its write makes {sorted(due)}"
                shown = shown or due
            before = shown if len(shown) == 1 else set()


def a_transaction_lands_whole_and_once_or_not_at_all(ledger):
    for request in (each for each in ledger.requests if each.written):
        for item in request.writes:
            if len(versions := request.written.get(item, ())) != 1:
                yield f"{request} took effect, and wrote {item} at the versions {sorted(versions)}"


def a_transaction_fails_exactly_when_a_condition_does(ledger):
    for request in ledger.requests:
        for item, versions in request.written.items():
            step = request.writes[item]
            if step.version and versions != {step.version + 1}:
                yield f"{request} asked for {item} at version {step.version}, and wrote {sorted(versions)}"
            if step.min is not None and any(it < step.min for at in versions for it in ledger.balances[item][at]):
                yield f"{request} took {item} below its minimum"
        for step, result in request.outcomes:
            if step.operation == "get" and step.version and not result.error and result.version != step.version:
                yield f"{request} asked for {item_of(step)} at version {step.version}, and read {result.version}"
            elif result.error in REFUSALS and not _is_earned(ledger, request, step, result.error):
                yield f"{request} was answered {result.error} for {item_of(step)}, which met the condition all along"


def _is_earned(ledger, request, step, error):
    versions = ledger.versions_during(request, item := item_of(step))
    if error == "NewerVersion":
        return step.version and any(version != step.version for version in versions)
    balances = (balance for version in versions for balance in ledger.balances[item].get(version, ()))
    return step.min is not None and any(balance + step.by < step.min for balance in balances)


def a_repeated_transaction_gets_the_same_reply(ledger):
    for request in ledger.requests:
        if any(again.results != request.call.results for again in request.answers):
            yield f"{request} was answered in two ways"


def reads_of_all_accounts(ledger):
    everything = {(bank, key) for bank in BANKS for key in ACCOUNTS}
    reads = (each for each in ledger.requests if each.succeeded and not each.writes)
    return [each for each in reads if everything <= set(map(item_of, each.call.steps))]


def every_read_of_all_accounts_has_the_right_total(ledger):
    for request in reads_of_all_accounts(ledger):
        if (total := sum(int(got.value) for step, got in request.outcomes if step.key in ACCOUNTS)) != TOTAL:
            yield f"{request} read a total of {total}, and not {TOTAL}"


def ranges(ledger):
    return [each for each in ledger.requests if each.succeeded and each.call.prefix is not None]


def every_range_and_sum_shows_its_bank_at_one_moment(ledger):
    for request in ranges(ledger):
        if total := sum(int(result.value) for result in request.call.results):
            yield f"{request} found that {request.call.space} adds up to {total}"


def every_restored_backup_has_the_right_total(ledger):
    for number, backup in enumerate(ledger.history.backups, 1):
        if (total := sum(bank.get(key, 0) for bank in backup.balances.values() for key in ACCOUNTS)) != TOTAL:
            yield f"backup {number} has a total of {total}, and not {TOTAL}"
        for bank, balances in backup.balances.items():
            if total := sum(balances.values()):
                yield f"in backup {number}, {bank} adds up to {total}"


def listeners_hear_each_committed_part_in_order(ledger):
    for stream in (each for each in ledger.history.streams if each.kind == "listener"):
        heard = defaultdict(dict)
        for change in changes_in(stream):
            heard[stream.space, change.key].setdefault(change.version)
        for item in (each for each in ledger.balances if each[0] == stream.space):
            if missed := set(ledger.versions_of(item)) - heard[item].keys():
                yield f"the listener never heard of {item} at the versions {sorted(missed)[:10]}"
            elif list(heard[item]) != sorted(heard[item]):
                yield f"the listener heard of the versions of {item} out of order"
        if any(delivery.gap for delivery in stream.deliveries):
            yield f"the listener of {stream.space} was told of a gap"


def nobody_hears_of_a_transaction_that_failed(ledger):
    yield from (f"no request made the event for {item} at version {change.version}" for item, change in ledger.strays)
    for request in ledger.requests:
        if request.events and not (request.succeeded or request.is_in_doubt):
            yield f"{request} failed with {request.call.error or 'an error on an item'}, yet it made an event"


def a_transactions_events_carry_one_id_of_its_own(ledger):
    owners = {}
    for request in (each for each in ledger.requests if each.call.atomic and each.events):
        if len(ids := {change.transaction for change in request.events}) > 1 or None in ids:
            yield f"the events of {request} carry the ids {ids}"
        elif (owner := owners.setdefault(min(ids), request)) is not request:
            yield f"the events of {owner} and {request} carry the same id"


def nothing_is_left_unsettled(ledger):
    yield from (f"{each} is still stored" for each in ledger.history.unsettled)


def a_transaction_meets_no_error_that_it_did_not_earn(ledger):
    for call in ledger.history.calls:
        errors = [result.error for result in call.results]
        causes = [error for error in errors if error != "NotExecuted"]
        if call.error not in (None, "Unavailable", *IN_DOUBT):
            yield f"request {call.number} was answered {call.error}"
        elif not call.error and len(errors) != len(call.steps):
            yield f"the reply to request {call.number} does not mirror it"
        elif any(errors) and (len(causes) != 1 or causes[0] not in REFUSALS):
            yield f"the items of request {call.number} were answered {errors}"


CHECKS = [
    transactions_are_strictly_serializable,
    each_version_follows_from_the_last_by_one_write,
    a_transaction_lands_whole_and_once_or_not_at_all,
    a_transaction_fails_exactly_when_a_condition_does,
    a_repeated_transaction_gets_the_same_reply,
    every_read_of_all_accounts_has_the_right_total,
    every_range_and_sum_shows_its_bank_at_one_moment,
    every_restored_backup_has_the_right_total,
    listeners_hear_each_committed_part_in_order,
    nobody_hears_of_a_transaction_that_failed,
    a_transactions_events_carry_one_id_of_its_own,
    nothing_is_left_unsettled,
    a_transaction_meets_no_error_that_it_did_not_earn,
]


def violations_in(history):
    """Gives pairs of a check's name and a message."""
    ledger = Ledger(history)
    mishaps = [(RECOVERY, mishap) for mishap in history.mishaps]
    return mishaps + [(check.__name__, message) for check in CHECKS for message in check(ledger)]
