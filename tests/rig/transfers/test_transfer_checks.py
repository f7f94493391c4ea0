"""Ways to corrupt a good history of transfers, each of which a named check must catch."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig.history import BANKS, NO_REPLY, Backup, Change, Delivery, History, Result, Step, Stream
from tests.rig.test_checks import answer, change
from tests.rig.transfers.checks import CHECKS, violations_in
from tests.rig.transfers.workload import ACCOUNTS, CLEARING, Transfers
from tests.support.wire import ROOT

FIRST, SECOND, THIRD = BANKS
SKIPPED = Result("NotExecuted")


def pay(source, target, amount, key=ACCOUNTS[0], **conditions):
    return [
        Step("set", key, by=-amount, min=0, bank=source, **conditions),
        Step("set", CLEARING[0], by=amount, bank=source),
        Step("set", key, by=amount, bank=target),
        Step("set", CLEARING[0], by=-amount, bank=target),
    ]


class Story:
    """Plays calls one after the other against a model of the banks. Each takes half a second."""

    def __init__(self):
        self.listeners = {bank: Stream("listener", bank, bank) for bank in BANKS}
        self.history, self._stored = History(streams=list(self.listeners.values())), {}
        make = self._make = Transfers()
        for bank in BANKS:
            self.play(make.opening(bank))
        self.payment = self.play(make.call(*pay(FIRST, SECOND, 30), atomic=True, idempotent=True))
        self.again = self.send(replace(self.payment))
        self.single = self.play(make.call(Step("get", ACCOUNTS[0], bank=SECOND)))
        self.overdraft = self.refuse(pay(FIRST, THIRD, 80), "SchemaViolation")
        self.outdated = self.refuse(pay(FIRST, THIRD, 1, version=1), "NewerVersion")
        self.doubted = self.play(make.call(*pay(SECOND, THIRD, 5, version=2), atomic=True))
        change(self.doubted, error=NO_REPLY, results=[])
        self.lost = self.send(make.call(*pay(THIRD, FIRST, 7), atomic=True, error="OutcomeUnknown"))
        self.left, self.right = self.guarded(FIRST, SECOND), self.guarded(SECOND, FIRST)
        self.range = self.play(make.call(*(Step("get", key, bank=FIRST) for key in ACCOUNTS + CLEARING), prefix=""))
        self.sum = self.send(make.call(Step("get", "", bank=SECOND), prefix="", is_sum=True))
        answer(self.sum, Result(value="0"))
        self.last = self.play(make.read_all())
        self.backup = {bank: {key: self._stored[bank, key][1] for key in ACCOUNTS + CLEARING} for bank in BANKS}
        self.history.backups.append(Backup(0, self.backup))

    def send(self, call):
        change(call, start=len(self.history.calls), end=len(self.history.calls) + 0.5)
        self.history.calls.append(call)
        return call

    def play(self, call):
        for step in self.send(call).steps:
            version, balance = self._stored.get((step.bank, step.key), (0, 0))
            if step.operation != "get":
                version, balance = version + 1, int(step.value) if step.by is None else balance + step.by
                self._stored[step.bank, step.key] = version, balance
                event = Change(step.operation, step.key, version, str(balance), f"t{call.number}", str(call.number))
                self.listeners[step.bank].deliveries.append(Delivery(call.end, "", [event]))
            call.results.append(Result(None, version, str(balance)))
        return call

    def refuse(self, steps, error):
        return self.send(self._make.call(*steps, atomic=True, results=[Result(error), SKIPPED, SKIPPED, SKIPPED]))

    def guarded(self, read, written):
        steps = Step("get", ACCOUNTS[1], bank=read), Step("set", ACCOUNTS[1], by=0, bank=written)
        return self.play(self._make.call(*steps, atomic=True))

    def events(self, call, bank):
        deliveries = self.listeners[bank].deliveries
        return [each.changes[0] for each in deliveries if each.changes[0].actor == str(call.number)]

    def forget(self, call, bank):
        lost, listener = self.events(call, bank), self.listeners[bank]
        listener.deliveries = [each for each in listener.deliveries if each.changes[0] not in lost]

    def tell(self, bank, event):
        self.listeners[bank].deliveries.append(Delivery(99, "", [event]))


def write_skew(story):
    story.right.start = story.left.start
    story.right.results[0] = Result(None, 1, "100")


def half_of_a_payment_is_read(story):
    change(story.last, start=story.payment.start)
    story.last.results[0] = Result(None, 1, "100")


def both_halves_are_missing_from_one_bank(story):
    story.backup[SECOND][ACCOUNTS[0]] -= 30
    story.backup[SECOND][CLEARING[0]] += 30


def change_events(story, call, banks, **values):
    for bank in banks:
        for event in story.events(call, bank):
            change(event, **values)


CORRUPTIONS = {
    "transactions_are_strictly_serializable": {
        "write skew": write_skew,
        "a fractured read": half_of_a_payment_is_read,
        "a stale read": lambda it: answer(it.single, Result(None, 1, "100")),
        "a read from the future of a call in doubt": lambda it: answer(it.single, Result(None, 3, "125")),
        "writes against real time": lambda it: change(it.doubted, start=20, end=21),
    },
    "each_version_follows_from_the_last_by_one_write": {
        "a wrong sum": lambda it: change(it.payment.steps[0], by=-31),
        "two balances": lambda it: answer(it.single, Result(None, 2, "131")),
        "no writer": lambda it: change(it.last.results[2], version=2),
        "two writers": lambda it: it.tell(THIRD, Change("set", ACCOUNTS[0], 2, "105", "t", str(it.lost.number))),
    },
    "a_transaction_lands_whole_and_once_or_not_at_all": {
        "half": lambda it: it.forget(it.doubted, THIRD),
        "twice": lambda it: it.tell(FIRST, replace(it.events(it.payment, FIRST)[0], version=3, value="40")),
    },
    "a_transaction_fails_exactly_when_a_condition_does": {
        "an ignored version": lambda it: change(it.doubted.steps[0], version=1),
        "an ignored version on a get": lambda it: change(it.right.steps[0], version=1),
        "an ignored minimum": lambda it: change(it.payment.steps[0], min=71),
        "a false overdraft": lambda it: change(it.overdraft.steps[0], by=-70),
        "a false conflict": lambda it: change(it.outdated.steps[0], version=2),
    },
    "a_repeated_transaction_gets_the_same_reply": {
        "another reply": lambda it: answer(it.again, Result("SchemaViolation"), SKIPPED, SKIPPED, SKIPPED),
    },
    "every_read_of_all_accounts_has_the_right_total": {"a fractured read": half_of_a_payment_is_read},
    "every_range_and_sum_shows_its_bank_at_one_moment": {
        "a range": lambda it: change(it.range.results[0], version=1, value="100"),
        "a sum": lambda it: answer(it.sum, Result(value="30")),
    },
    "every_restored_backup_has_the_right_total": {
        "a part is missing": both_halves_are_missing_from_one_bank,
        "a part is torn": lambda it: it.backup[FIRST].update({CLEARING[0]: -100}),
        "a bank is empty": lambda it: it.backup[THIRD].clear(),
    },
    "listeners_hear_each_committed_part_in_order": {
        "an acknowledged part": lambda it: it.forget(it.payment, SECOND),
        "a part in doubt": lambda it: it.forget(it.doubted, THIRD),
        "the order": lambda it: it.listeners[FIRST].deliveries.reverse(),
        "a gap": lambda it: change(it.listeners[FIRST].deliveries[0], gap=True),
    },
    "nobody_hears_of_a_transaction_that_failed": {
        "Unavailable": lambda it: change(it.doubted, error="Unavailable"),
        "refused": lambda it: it.tell(THIRD, Change("set", ACCOUNTS[0], 3, "185", "t", str(it.overdraft.number))),
        "never sent": lambda it: it.tell(THIRD, Change("set", ACCOUNTS[0], 3, "185", "t", "999")),
    },
    "a_transactions_events_carry_one_id_of_its_own": {
        "two ids": lambda it: change_events(it, it.payment, [SECOND], transaction="other"),
        "none": lambda it: change_events(it, it.payment, BANKS, transaction=None),
        "shared": lambda it: change_events(it, it.doubted, BANKS, transaction=f"t{it.payment.number}"),
    },
    "nothing_is_left_unsettled": {"a lock": lambda it: it.history.unsettled.append("k/e/account/0")},
    "a_transaction_meets_no_error_that_it_did_not_earn": {
        "on the root": lambda it: change(it.lost, error="UnknownFatalError"),
        "on an item": lambda it: answer(it.single, Result("DoesNotExist")),
        "beside a success": lambda it: answer(it.overdraft, Result("SchemaViolation"), SKIPPED, SKIPPED, Result()),
        "a short reply": lambda it: it.overdraft.results.pop(),
    },
}


@pytest.mark.parametrize(
    ("check", "corrupt"),
    [
        pytest.param(check, way, id=f"{check}: {name}")
        for check, ways in CORRUPTIONS.items()
        for name, way in ways.items()
    ],
)
def test_a_corrupted_history_of_transfers_is_caught(check, corrupt):
    corrupt(story := Story())
    assert check in dict(violations_in(story.history))


def test_every_check_of_transfers_has_a_corruption_and_is_documented():
    manual = (ROOT / "docs" / "faults.md").read_text()
    assert list(CORRUPTIONS) == [check.__name__ for check in CHECKS]
    assert [name for name in CORRUPTIONS if f"`{name}`" not in manual] == []


def test_a_good_history_of_transfers_passes_also_once_saved():
    assert violations_in(msgspec.json.decode(msgspec.json.encode(Story().history), type=History)) == []


def test_what_transactions_allow_raises_no_alarm():
    story = Story()
    story.listeners[FIRST].deliveries += story.listeners[FIRST].deliveries[:3]
    # A transfer lands long after its sender gave up, and a read that overlaps a transfer misses it.
    change(story.doubted, start=2.6, end=2.7)
    story.single.start = story.payment.start
    answer(story.single, Result(None, 1, "100"))
    assert violations_in(story.history) == []
