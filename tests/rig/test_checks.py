"""Ways to corrupt a history that keeps every guarantee, each of which a named check must catch."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig.checks import CHECKS, violations_in
from tests.rig.history import JOB, NOT_SHOWN, PUBLIC, Change, Delivery, History, Result, Step
from tests.rig.stories import ABSENT, COUNTER, FLOOR, Entries, Jobs, LossyFailover, Queries
from tests.support.wire import ROOT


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


def take_twice(story):
    story.idle.steps, story.idle.error = [Step("take", JOB, lease=1)], "NoReply"
    for version in (5, 6):
        tell(story.watch, 40, "take", f"{JOB}1", version, "jobs-1")


def miss_a_job(story):
    change(story.idle, steps=story.too_early.steps)


def never_expire(story):
    story.watch.expired, story.history.streams[2].began = False, 99
    story.watch.deliveries.append(told(story.listener, story.after))


CORRUPTIONS = {}
CORRUPTIONS[Entries] = {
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
CORRUPTIONS[Queries] = {
    "a_query_shows_what_matches_and_nothing_else": {
        "left out": lambda it: answer(it.query, Result(NOT_SHOWN)),
        "no match": lambda it: answer(it.other_query, Result(None, 1, it.value)),
    },
    "an_index_names_only_the_items_that_match": {"stale entry": lambda it: change(it.last_query, examined=2)},
}
CORRUPTIONS[Jobs] = {
    "a_document_is_under_one_lease_at_a_time": {
        "renewed": lambda it: change(it.renewal.steps[0], lease=6),
        "attempt not counted": lambda it: change(it.second_take.results[0], attempts=1),
    },
    "a_lease_id_holds_exactly_as_long_as_its_lease": {
        "after another take": lambda it: answer(it.too_late, Result(None, 5)),
        "after its end": lambda it: change(it.second_take.steps[0], lease=0.5),
        "refused": lambda it: answer(it.finish, Result("NewerVersion", 4)),
    },
    "a_take_leases_one_document_at_most": {"twice": take_twice},
    "a_taker_is_given_a_job_that_is_free": {"missed": miss_a_job},
    "an_item_lasts_until_it_expires_and_no_longer": {
        "early": lambda it: answer(it.present, ABSENT),
        "late": lambda it: answer(it.gone, Result(None, 1, "jobs-2")),
        "early event": lambda it: change(it.watch.deliveries[-1], at=it.present.end),
    },
    "every_expiry_makes_an_event": {"none": lambda it: it.listener.deliveries.pop()},
    "an_acknowledged_write_is_seen_by_every_later_read": {
        "job gone unfinished": lambda it: answer(it.finish, Result("DoesNotExist"))
    },
}
CORRUPTIONS[LossyFailover] = {
    "ads_serves_again_within_10_s_of_a_promotion": {"slow": lambda it: change(it.other_node, end=30)},
    "a_loss_is_never_silent": {
        "no gap": lambda it: it.listener.deliveries.remove(it.gap),
        "watch goes on": never_expire,
        "not audited": lambda it: change(it.history, audited_rewinds=0),
    },
    "versions_only_grow_across_a_rewind": {"not raised": lambda it: answer(it.raised, Result(None, 2, "public-2"))},
    "a_rewind_keeps_what_the_older_copy_held": {
        "older value": lambda it: answer(it.raised, Result(None, FLOOR, "public-1"))
    },
    "a_version_is_never_used_twice": {"that of a lost write": lambda it: answer(it.after, Result(None, 3))},
    "an_acknowledged_write_is_seen_by_every_later_read": {
        "from before the copy": lambda it: it.last.results.__setitem__(1, ABSENT),
        "from after the rewind": lambda it: it.last.results.__setitem__(3, ABSENT),
        "with no rewind to excuse it": lambda it: it.history.rewinds.clear(),
    },
    "every_write_is_delivered_at_least_once": {"after the gap": lambda it: forget(it.listener, it.after)},
    "an_admin_change_is_in_force_for_every_later_request": {
        "token is back": lambda it: answer(it.denied, Result(None, FLOOR, "public-2"))
    },
}


@pytest.mark.parametrize(
    ("story_type", "check", "corrupt"),
    [
        pytest.param(story_type, check, way, id=f"{check}-{name}")
        for story_type, checks in CORRUPTIONS.items()
        for check, ways in checks.items()
        for name, way in ways.items()
    ],
)
def test_a_corrupted_history_is_caught(story_type, check, corrupt):
    corrupt(story := story_type())
    assert check in story.fired()


def test_every_check_has_a_corruption_and_is_documented():
    manual = (ROOT / "docs" / "faults.md").read_text()
    names = {check.__name__ for check in CHECKS}
    assert {check for checks in CORRUPTIONS.values() for check in checks} == names
    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("story_type", CORRUPTIONS)
def test_a_good_history_passes_also_once_saved(story_type):
    assert violations_in(msgspec.json.decode(msgspec.json.encode(story_type().history), type=History)) == []


def test_what_the_guarantees_allow_raises_no_alarm():
    story = Entries()
    story.listener.deliveries += story.listener.deliveries[:3]
    story.watch.expired, story.history.moves_asked = True, {PUBLIC: 1}
    forget(story.watch, story.again)
    # A write lands long after its sender gave up, and a read that overlaps a write misses it.
    change(story.doubted, start=0.1, end=0.2)
    story.read.start = story.second.start
    answer(story.read, Result(None, 1, "public-1"))
    assert story.fired() == set()
