"""Which replies are stored under Idempotency-Keys, and how they are bounded."""

import re
import time

import pytest

from ads.automation import cleanup
from ads.model.limits import IDEMPOTENCY_MS, Limits
from ads.operations import idempotency
from ads.storage import layout
from tests.support.processes import eventually
from tests.support.stored import stored
from tests.support.stores import redis_says
from tests.support.wire import entry, grant, grants, tag

COUNT = tag("put", entry("n", by=1))


async def replies_in(ads):
    dataspace = await ads.node._catalog.find("D")
    pages = ads.instance.pages(dataspace.definition.id, layout.REPLIES, values=True)
    return [record async for rows in pages for _, record in rows]


def test_neither_reads_nor_a_service_without_write_rights_store_any(new_ads):
    ads = new_ads().start()
    reader = ads.admin.register()
    space = ads.admin.new_space(grants(grant(reader.service, "R")))
    space.put("k", "old")
    reading = tag("get", entry("k"))
    for number, others in enumerate(([], [tag("put", entry("k", "v"))], [tag("put")], [tag("unknown")])):
        for client in (reader, ads.admin)[: 1 if number == 1 else 2]:
            space.by(client).request(reading, *others, idempotency_key=str(number))
    assert not [key for records in stored(ads).values() for key in records if key.startswith(layout.REPLIES)]
    space.put("k", "new")
    assert space.by(reader).request(reading, idempotency_key="0").item.get("value") == "new"


async def test_past_the_bound_keys_get_a_shorter_life_and_then_a_refusal_but_none_is_pushed_out(embed):
    ads = await embed(timeout=5, limits=Limits(stored_reply_bytes=8000))
    (await ads.create()).ok()
    request = COUNT, tag("put", *(entry(f"k{n}", "v") for n in range(30)))
    replies = []
    while not (reply := await ads.request(*request, key=b"%d" % len(replies))).error:
        replies.append(reply.body)
    assert reply.error == "RateLimited" and "stored-reply-bytes" in reply.root.text
    assert [(await ads.request(*request, key=b"%d" % n)).body for n in range(len(replies))] == replies
    assert (await ads.contents())["n"] == str(len(replies))
    records = await replies_in(ads)
    assert {round((each.expires - layout.now_ms()) / 60_000) for each in records} == {2, 60}
    assert sum(len(each.value) for each in records) < 8000
    (await ads.request(*request)).ok()


def test_a_tally_forgets_replies_once_they_have_expired(monkeypatch):
    tally, start = idempotency.Tally(120_000), time.monotonic()
    for second in range(1000):
        monkeypatch.setattr(idempotency.time, "monotonic", lambda now=start + second: now)
        tally.add(10)
        assert 10 * min(second + 1, 120) <= tally.total() <= 1230


@pytest.mark.parametrize("operation", [COUNT, tag("take")])
async def test_a_replay_is_answered_only_after_a_write(embed, operation):
    ads = await embed(timeout=5)
    (await ads.create(data_type="key-value" if operation is COUNT else "document")).ok()
    if operation is not COUNT:
        (await ads.request(tag("put", tag("document", "{}", key="k")))).ok()
    first, written = await ads.request(operation, key=b"k"), []

    async def commit(space, commit):
        written.extend(commit.writes if space != layout.CATALOG else ())
        await ads.real_commit(space, commit)

    ads.on_commit(commit)
    assert (await ads.request(operation, key=b"k")).body == first.body
    assert any(key.startswith(layout.REPLIES) for key in written)


async def test_a_full_instance_sheds_replies_without_running_a_request_twice(embed, monkeypatch):
    ads = await embed(timeout=5)
    (await ads.create()).ok()
    dataspace = await ads.node._catalog.find("D")
    large = COUNT, tag("put", entry("big", "x" * 5000)), tag("get", entry("big"))
    (await ads.request(*large, key=b"large")).ok()
    (await ads.request(COUNT, key=b"small")).ok()

    async def shed():
        await cleanup.shed_replies(ads.node._engine.queues_of(dataspace), dataspace.definition)
        return sorted(len(each.value) > 1000 for each in await replies_in(ads))

    assert await shed() == [False, True]
    monkeypatch.setattr(cleanup, "SPARED_REPLY_BYTES", 0)
    assert await shed() == [False, False]
    monkeypatch.setattr(cleanup, "IDEMPOTENCY_MS", 2 * IDEMPOTENCY_MS)
    assert await shed() == [False]
    assert (await ads.request(*large, key=b"large")).error == "OutcomeUnknown"
    assert (await ads.contents())["n"] == "2"


@pytest.mark.stores("redis")
def test_a_redis_that_stored_replies_have_filled_comes_back_by_itself(new_ads, store):
    space = new_ads(config=store.instance()).start().admin.new_space()
    space.put("big", "x" * 500_000)
    used = int(re.search(r"used_memory:(\d+)", redis_says(store.port, "info", "memory"))[1])
    redis_says(store.port, "config", "set", "maxmemory", str(used + 20 * 2**20))
    try:
        done = 0
        while not (reply := space.request(COUNT, tag("get", entry("big")), idempotency_key=f"k{done}")).error:
            done += 1
        assert "is full" in reply.root.text
        eventually(lambda: not space.do("put", entry("more", "v")).error)
        repeats = {space.request(COUNT, tag("get", entry("big")), idempotency_key=f"k{n}").error for n in range(done)}
        assert repeats == {None, "OutcomeUnknown"} and space.get("n").get("value") == str(done)
    finally:
        redis_says(store.port, "config", "set", "maxmemory", "0")
