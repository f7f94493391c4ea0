"""A small history that keeps every guarantee, and ways to corrupt it, each of which a named check must catch."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig.checks import CHECKS, violations_in
from tests.rig.history import NO_REPLY, PUBLIC, Call, Change, Delivery, History, Result, Ruling, Step, Stream
from tests.support.wire import ROOT

ABSENT, SKIPPED = Result("DoesNotExist"), Result("NotExecuted")
COUNTER, RECEIPT = "counter/0", "receipt/1"


def get(key, version, value):
    return Step("get", key), Result(None, version, value and f"public-{value}")


def put(key, value, version, operation="put", on=None):
    return Step(operation, key, f"public-{value}", on), Result(None, version)


def increment(by, version=None, total=None):
    return Step("put", COUNTER, by=by), Result(None, version, total)


class Story:
    """Each call takes half a second, and the next begins half a second later. Events come as their calls end."""

    def __init__(self):
        self.history = History(settled_at=50)
        self.listener, self.watch = Stream("listener", PUBLIC, "member"), Stream("watch", PUBLIC, "member", "m")
        self.guest_listener = Stream("listener", PUBLIC, "guest", is_guest=True)
        self.guest_watch = Stream("watch", PUBLIC, "guest", "g", is_guest=True)
        self.history.streams = [self.listener, self.watch, self.guest_listener, self.guest_watch]
        guest = {"service": "guest", "token": "g"}

        self.first = self.write(put("a", 1, 1))
        self.second = self.write(put("a", 2, 2, "set", on=1))
        self.read = self.call(get("a", 2, 2))
        self.refused = self.call(put("a", 3, None), error="Unavailable")
        self.doubted = self.write(put("b", 4, 1), error="OutcomeUnknown")
        self.read_of_doubted = self.call(get("b", 1, 4))
        self.counted = self.write(increment(1, 1, "1"), idempotent=True)
        self.repeat = self.call(increment(1, 1, "1"), idempotent=True, number=self.counted.number)
        self.unheard = self.write(increment(10, 2, "11"), error=NO_REPLY)
        self.dropped = self.call(increment(100), error=NO_REPLY)
        self.last_count = self.write(increment(1000, 3, "1011"))
        self.atomic = self.write(put(RECEIPT, 5, 1, "add"), get("b", 1, 4), put("a", 6, 3), atomic=True)
        self.rival = self.write(get("a", 3, 6), put("b", 7, 2), atomic=True)
        self.failed = self.call((Step("add", "a", "public-8"), Result("AlreadyExists")))
        self.undone = self.call((Step("put", "b", "public-9"), SKIPPED), (Step("get", "c"), ABSENT), atomic=True)
        self.delete = self.write((Step("delete", "a", version=3), Result(None, 3)))
        self.miss = self.call((Step("get", "a"), ABSENT))
        self.range = self.call((Step("get", "a"), ABSENT), get("b", 2, 7), prefix="")
        self.trespass = self.call(get("a", None, None), trespass={"private": "true"}, error="NoSuchDataspace")

        self.history.rulings.append(Ruling("guest", "g", "right", False, self.now() - 0.1, self.now() + 1.9))
        self.denied = self.call(get("b", None, None), error="AccessDenied", **guest)
        self.hidden = self.write(put("b", 10, 3), to=(self.listener, self.watch))
        self.history.rulings.append(Ruling("guest", "g", "right", True, self.now() - 0.05))
        self.guest_listener.deliveries.append(Delivery(self.now(), "", [], gap=True))
        self.admitted = self.call(get("b", 3, 10), **guest)
        self.again = self.write(put("a", 11, 7, "add"))

        counter = Step("get", COUNTER), Result(None, 3, "1011")
        self.last = self.call(get("a", 7, 11), get("b", 3, 10), counter, get(RECEIPT, 1, 5), prefix="")
        self.history.last_reads[PUBLIC] = self.last.number
        self.history.used_bytes[PUBLIC] = len(f"apublic-11bpublic-10{COUNTER}1011{RECEIPT}public-5")

    def now(self):
        return len(self.history.calls) + 1

    def call(self, *outcomes, **options):
        steps, results = map(list, zip(*outcomes, strict=True))
        call = Call(self.now(), PUBLIC, steps, start=self.now(), end=self.now() + 0.5)
        self.history.calls.append(replace(call, results=[] if "error" in options else results, **options))
        return self.history.calls[-1]

    def write(self, *outcomes, to=None, **options):
        call = self.call(*outcomes, **options)
        for stream in to or self.history.streams:
            changes = [
                Change(step.operation, step.key, result.version, step.value or result.value)
                for step, result in outcomes
                if step.operation != "get"
            ]
            stream.deliveries.append(Delivery(call.end, f"{call.number:03}", changes))
        return call

    def fired(self):
        return {check for check, _ in violations_in(self.history)}


def told(stream, call):
    (delivery,) = (each for each in stream.deliveries if each.cursor == f"{call.number:03}")
    return delivery


def change(target, **values):
    for name, value in values.items():
        setattr(target, name, value)


def answer(call, *results):
    change(call, error=None, results=list(results))


def forget(stream, call):
    stream.deliveries.remove(told(stream, call))


def swap(stream, one, other):
    first, second = told(stream, one), told(stream, other)
    first.changes, second.changes = second.changes, first.changes


def tell(stream, at, *details):
    stream.deliveries.append(Delivery(at, "999", [Change(*details)]))


def write_skew(story):
    story.rival.start = story.atomic.start
    story.rival.results[0] = Result(None, 2, "public-2")


def half_of_a_request_in_doubt(story):
    change(story.atomic, error="OutcomeUnknown", results=[])
    story.last.results[-1] = ABSENT


def split_events(story):
    whole = told(story.listener, story.atomic)
    story.listener.deliveries.append(replace(whole, changes=[whole.changes.pop()]))


def expire_after_a_hole(story):
    story.watch.expired, story.history.moves_asked = True, {PUBLIC: 1}
    forget(story.watch, story.second)


CORRUPTIONS = {
    "an_acknowledged_write_is_seen_by_every_later_read": {
        "stale read": lambda it: answer(it.read, Result(None, 1, "public-1")),
        "lost item": lambda it: it.last.results.__setitem__(1, ABSENT),
    },
    "each_item_is_linearizable": {
        "read from the future": lambda it: answer(it.read, Result(None, 3, "public-6")),
        "value from nowhere": lambda it: answer(it.read_of_doubted, Result(None, 1, "public-99")),
        "false absence": lambda it: answer(it.read, ABSENT),
        "deleted item is back": lambda it: answer(it.miss, Result(None, 3, "public-6")),
        "condition ignored": lambda it: change(it.rival.steps[1], version=5),
        "add over an item": lambda it: change(it.hidden.steps[0], operation="add"),
        "add refused for nothing": lambda it: change(it.failed, start=it.miss.start, end=it.miss.end),
        "right version refused": lambda it: answer(it.second, Result("NewerVersion", 1)),
        "lost increment": lambda it: answer(it.last_count, Result(None, 3, "1010")),
    },
    "a_version_is_never_used_twice": {
        "two writers": lambda it: answer(it.second, Result(None, 1)),
        "after a delete": lambda it: answer(it.again, Result(None, 1)),
    },
    "a_range_shows_every_item_that_stood_unchanged": {"item left out": lambda it: answer(it.range, ABSENT, ABSENT)},
    "used_bytes_counts_the_live_keys_and_values": {"drift": lambda it: it.history.used_bytes.update(public=1)},
    "unavailable_means_that_nothing_was_written": {
        "read": lambda it: change(it.doubted, error="Unavailable"),
        "counted": lambda it: change(it.unheard, error="Unavailable"),
        "only heard": lambda it: tell(it.watch, 40, "put", "a", 5, "public-3"),
        "failed atomic request": lambda it: answer(it.admitted, Result(None, 4, "public-9")),
    },
    "a_write_lands_at_most_once": {
        "increment": lambda it: answer(it.last_count, Result(None, 4, "1021")),
        "put": lambda it: answer(it.admitted, Result(None, 4, "public-4")),
    },
    "an_idempotent_request_gets_the_same_reply_again": {
        "new reply": lambda it: answer(it.repeat, Result(None, 2, "1"))
    },
    "an_atomic_request_happens_whole_or_not_at_all": {
        "in doubt": half_of_a_request_in_doubt,
        "mixed reply": lambda it: answer(it.undone, Result(None, 9), ABSENT),
    },
    "atomic_requests_are_serializable": {"write skew": write_skew},
    "a_fault_shows_only_as_unavailable_or_outcome_unknown": {
        "root": lambda it: change(it.refused, error="NoSuchDataspace"),
        "item": lambda it: answer(it.miss, Result("UnknownFatalError")),
    },
    "only_what_was_committed_makes_an_event": {
        "refused write": lambda it: tell(it.listener, 40, "put", "a", 5, "public-3"),
        "write in doubt that did not land": lambda it: tell(it.listener, 40, "put", COUNTER, 4, "1111"),
        "delete that nobody sent": lambda it: tell(it.listener, 40, "delete", "b", 2, None),
        "other value": lambda it: change(told(it.watch, it.second).changes[0], value="public-1"),
    },
    "every_write_is_delivered_at_least_once": {
        "acknowledged": lambda it: forget(it.listener, it.first),
        "last": lambda it: forget(it.listener, it.again),
        "delete": lambda it: forget(it.listener, it.delete),
        "in doubt, and read": lambda it: forget(it.listener, it.doubted),
        "in doubt, and counted": lambda it: forget(it.listener, it.unheard),
        "gap": lambda it: it.listener.deliveries.append(Delivery(40, "999", [], gap=True)),
    },
    "first_deliveries_are_in_commit_order": {
        "one key": lambda it: swap(it.listener, it.first, it.second),
        "two keys": lambda it: swap(it.listener, it.delete, it.hidden),
        "cursors": lambda it: change(told(it.listener, it.second), cursor="000"),
    },
    "a_watch_resumes_with_nothing_missed_or_repeated": {
        "missed": lambda it: forget(it.watch, it.second),
        "repeated": lambda it: it.watch.deliveries.append(told(it.watch, it.again)),
        "out of order": lambda it: swap(it.watch, it.first, it.second),
        "expired with no move": lambda it: change(it.watch, expired=True),
        "missed before a move": expire_after_a_hole,
    },
    "an_atomic_requests_events_travel_together": {"split": split_events},
    "a_listener_is_told_of_what_it_lost_by_a_gap": {"no gap": lambda it: it.guest_listener.deliveries.pop(-2)},
    "an_admin_change_is_in_force_for_every_later_request": {
        "revocation": lambda it: answer(it.denied, Result(None, 2, "public-7")),
        "grant": lambda it: change(it.admitted, error="AccessDenied", results=[]),
    },
    "a_service_without_the_right_hears_nothing": {
        "heard": lambda it: it.guest_listener.deliveries.append(told(it.listener, it.hidden))
    },
    "a_watch_ends_when_the_right_or_the_token_goes": {
        "heard": lambda it: it.guest_watch.deliveries.append(told(it.watch, it.hidden))
    },
    "two_dataspaces_never_meet": {
        "read": lambda it: answer(it.read, Result(None, 2, "private-2")),
        "heard": lambda it: tell(it.watch, 40, "put", "a", 9, "private-2"),
        "trespass": lambda it: answer(it.trespass, ABSENT),
    },
}


@pytest.mark.parametrize(
    ("check", "corrupt"),
    [
        pytest.param(check, way, id=f"{check}-{name}")
        for check, ways in CORRUPTIONS.items()
        for name, way in ways.items()
    ],
)
def test_a_corrupted_history_is_caught(check, corrupt):
    corrupt(story := Story())
    assert check in story.fired()


def test_every_check_has_a_corruption_and_is_documented():
    manual = (ROOT / "docs" / "faults.md").read_text()
    assert list(CORRUPTIONS) == [check.__name__ for check in CHECKS if f"`{check.__name__}`" in manual]
    assert len(CORRUPTIONS) == len(CHECKS)


def test_a_good_history_passes_also_once_saved():
    assert violations_in(msgspec.json.decode(msgspec.json.encode(Story().history), type=History)) == []


def test_what_the_guarantees_allow_raises_no_alarm():
    story = Story()
    story.listener.deliveries += story.listener.deliveries[:3]
    story.watch.expired, story.history.moves_asked = True, {PUBLIC: 1}
    forget(story.watch, story.again)
    # A write lands long after its sender gave up, and a read that overlaps a write misses it.
    change(story.doubted, start=0.1, end=0.2)
    story.read.start = story.second.start
    answer(story.read, Result(None, 1, "public-1"))
    assert story.fired() == set()
