"""Receivers that refuse large posts, that are dead, and whose secret is rotated."""

import asyncio
import random

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from ads.automation import post_limiter
from tests.support.events import changes_in, listen
from tests.support.processes import eventually
from tests.support.wire import entry, grant, grants, service_tag, tag

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def heard(admin, new_receiver):
    receiver = new_receiver(admin)
    return receiver, admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)))


def keys_in(changes):
    return [change.split("=")[0].removeprefix("put ") for change in changes]


@on_sqlite
def test_a_batch_that_is_too_large_is_cut_between_requests(heard):
    receiver, space = heard
    receiver.most_bytes, receiver.answer = 100_000, lambda: 503
    for n in range(20):
        space.do("put", entry(f"{n}a", "x" * 8000), entry(f"{n}b", "x" * 8000), atomic=True).ok()
    receiver.answer = lambda: 204
    assert keys_in(receiver.hears("put 19b")) == [f"{n}{half}" for n in range(20) for half in "ab"]
    assert any(post.status == 413 for post in receiver.posts)
    assert all(len(changes_in(event)) % 2 == 0 and not event.get("more") for event in receiver.events)


@on_sqlite
def test_a_request_that_is_too_large_comes_in_marked_pieces(heard):
    receiver, space = heard
    receiver.most_bytes = 100_000
    space.do("put", *(entry(f"k{n:03}", "x" * 4000) for n in range(100)), atomic=True).ok()
    assert keys_in(receiver.hears("put k099")) == [f"k{n:03}" for n in range(100)]
    *pieces, last = receiver.events
    assert {piece.get("more") for piece in pieces} == {"true"} and not last.get("more")
    assert {piece.get("cursor") for piece in pieces} == {pieces[0].get("cursor")} != {last.get("cursor")}
    taken = [post.headers["webhook-id"] for post in receiver.posts if post.status == 204]
    assert len(set(taken)) == len(taken)


@on_sqlite
@pytest.mark.parametrize("seed", range(3))
def test_every_item_is_delivered_in_order_or_has_a_gap_in_its_place(heard, seed):
    (receiver, space), chance, expected = heard, random.Random(seed), []
    receiver.most_bytes = 5000
    for request in range(8):
        sizes = {f"{request}/{n}": chance.choice([10, 10, 1000, 3000, 6000]) for n in range(chance.randint(1, 8))}
        space.do("put", *(entry(key, "x" * size) for key, size in sizes.items())).ok()
        expected += [key if size < 5000 else "gap" for key, size in sizes.items()]
    space.put("end", 1)
    assert keys_in(receiver.hears("put end")) == [*expected, "end"]


@on_sqlite
def test_a_receiver_that_refuses_everything_as_too_large_loses_nothing(heard):
    receiver, space = heard
    receiver.most_bytes = 0
    space.do("put", entry("a", 1), entry("b", 1)).ok()
    eventually(lambda: sum(b"<gap/>" in post.body for post in receiver.posts) >= 4)
    receiver.most_bytes = 1000
    assert receiver.hears("put b") == ["put a=1@1", "put b=1@1"]


@on_sqlite
def test_former_secrets_sign_until_their_overlap_ends(admin, heard):
    receiver, space = heard
    secrets = [receiver.secret]

    def valid_after_rotating(**values):
        rotated = admin.admin("rotate-secret", service_tag(receiver.service, **values)).ok()
        secrets.append(rotated.root[0].get("signing-secret"))
        assert not any(secret.encode() in rotated.body for secret in secrets[:-1])
        return valid()

    def valid():
        count = len(receiver.posts)
        space.put("k", 1)
        post = eventually(lambda: receiver.posts[count:])[0]
        return [is_valid(secret, post) for secret in secrets]

    assert valid_after_rotating() == [True, True]
    assert valid_after_rotating() == [True, True, True]
    assert valid_after_rotating(overlap=0) == [False, False, False, True]
    valid_after_rotating(overlap=1)
    eventually(lambda: valid() == [False, False, False, False, True])


def is_valid(secret, post):
    try:
        Webhook(secret).verify(post.body, post.headers, json_parse=False)
    except WebhookVerificationError:
        return False
    return True


async def test_dead_endpoints_share_one_rate_of_retries_and_a_new_failure_goes_first():
    shared = post_limiter.PostLimiter()
    dead = [asyncio.create_task(shared.await_retry(f"Dead.S{n // 2}", 0, 0)) for n in range(2000)]
    await asyncio.sleep(0)
    await shared.await_retry("Brief.Failure", 1, 0)
    assert post_limiter.RETRY_BURST <= sum(task.done() for task in dead) < 2 * post_limiter.RETRY_BURST
    shared.note_recovery("Dead.S999")
    await asyncio.sleep(0)
    assert [task.done() for task in dead[-3:]] == [False, True, True]
    for task in dead:
        task.cancel()
