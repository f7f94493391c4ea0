"""The logs of an instance have a bound together, and give way to the items."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ads.automation import maintenance
from ads.automation.retention import level
from ads.storage import layout
from tests.support.embedded import soon
from tests.support.events import listen
from tests.support.processes import eventually
from tests.support.stores import redis_says, running
from tests.support.wire import entry, grant, grants, tag

VALUE = "x" * 100_000


@given(st.dictionaries(st.integers(), st.integers(0, 1000), max_size=8), st.integers(0, 4000))
def test_only_the_largest_are_cut_and_no_further_than_needed(sizes, total):
    cuts = level(sizes, total)
    assert sum((sizes | cuts).values()) <= total
    assert all(share < sizes[key] and share == max((sizes | cuts).values()) for key, share in cuts.items())
    assert not cuts or sum((sizes | cuts).values()) > total - len(sizes)


@pytest.mark.stores("sqlite", "redis")
def test_one_services_many_logs_give_way_before_a_small_one(store, new_ads, watch):
    admin = new_ads(config=store.instance(**{"total-log-bytes": 3_000_000})).start().admin
    quiet, service = admin.new_space(), admin.register(dataspace_crud="CRUD")
    quiet_cursor = watch(quiet).cursor
    for n in range(8):
        quiet.put("k", f"{n}{VALUE}")
    spaces = [service.new_space(private=True) for _ in range(10)]
    cursors = [watch(space).cursor for space in spaces]
    for space in spaces * 5:
        space.put("k", VALUE)
    for space, cursor in zip(spaces, cursors, strict=True):
        eventually(lambda: watch(space, after=cursor).error == "CursorExpired")  # noqa: B023
    assert len(watch(quiet, after=quiet_cursor).take(8)) == 8


@pytest.fixture
def small_redis():
    """A server of its own, because on the shared one another service may free memory at any time."""
    with running("redis") as store:
        used = int(redis_says(store.port, "info", "memory").split("used_memory:")[1].split()[0])
        redis_says(store.port, "config", "set", "maxmemory", str(used + 20_000_000))
        yield store


def test_a_full_redis_comes_back_once_its_items_are_deleted(small_redis, new_ads, new_receiver, watch):
    admin = new_ads(config=small_redis.instance()).start().admin
    receiver = new_receiver(admin)
    space = admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)))
    receiver.answer, cursor = lambda: 503, watch(space).cursor
    for _ in range(400):  # Twice what the store holds.
        eventually(lambda: not space.do("put", entry("k", VALUE)).error)
    count = next(n for n in range(400) if space.do("put", entry(f"k{n}", VALUE)).error)
    space.do("delete", *(entry(f"k{n}") for n in range(count))).ok()
    other = admin.new_space()
    for n in range(100):  # Half of what it holds.
        eventually(lambda: not other.do("put", entry(f"k{n}", VALUE)).error)  # noqa: B023
    assert watch(space, after=cursor).error == "CursorExpired"
    receiver.answer = lambda: 204
    space.put("end", 1)
    assert receiver.hears("put end")[0] == "gap"


async def test_the_catalogues_log_is_bounded(embed, monkeypatch):
    monkeypatch.setattr(maintenance, "CATALOG_LOG_BYTES", 20_000)
    ads = await embed(timeout=10)
    for n in range(30):
        (await ads.create(grants(grant(f"Made.Up{n}{'x' * 60}", "R")))).ok()

    async def size():
        return sum(len(entry) for _, entry in (await ads.instance.read_log(layout.CATALOG, 0)).entries)

    async def is_trimmed():
        return (await ads.instance.read_log(layout.CATALOG, 0, limit=0)).trimmed and await size() < 30_000

    await soon(is_trimmed)
    assert (
        len((await ads.admin("get-dataspace-schema", tag("dataspace", name="D"))).all("data-crud", "authorization"))
        == 30
    )
