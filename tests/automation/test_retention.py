"""What is kept, and for how long."""

import asyncio
import time

from ads.model.limits import Limits
from tests.support.events import listen
from tests.support.processes import eventually, setting_tags
from tests.support.wire import entry, grant, grants, tag

VALUE = "x" * 10_000


def test_the_log_is_kept_for_a_listener_up_to_the_backlog_limit(store, new_ads, new_receiver, watch):
    config = store.instance(**{"backlog-bytes": 400_000}) + setting_tags({"log-retention-bytes": 50_000})
    admin = new_ads(config=config).start().admin
    receiver = new_receiver(admin)
    space = admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)))

    def write_while_down(prefix, count):
        cursor = watch(space).cursor
        receiver.answer = lambda: 503
        for n in range(count):
            space.put(f"{prefix}{n}", VALUE)
        return cursor

    cursor = write_while_down("a", 20)
    time.sleep(1.2)  # Two rounds of trimming.
    receiver.answer = lambda: 200
    assert len(receiver.hears("put a19")) == 20
    eventually(lambda: watch(space, after=cursor).error == "CursorExpired")

    cursor = write_while_down("b", 60)
    eventually(lambda: watch(space, after=cursor).error == "CursorExpired")
    receiver.answer = lambda: 200
    gap, *rest = (change.partition("=")[0] for change in receiver.hears("put b59")[20:])
    assert gap == "gap" and 38 <= len(rest) < 60 and rest == [f"put b{n}" for n in range(60 - len(rest), 60)]


async def test_storage_stays_flat_under_overwrites_and_short_lived_keys(store, embed):
    ads = await embed(timeout=10, store=store, limits=Limits(log_retention_seconds=0.2))
    (await ads.create()).ok()
    for turn in range(5):
        keys = [f"{turn}/{n}" for n in range(100)]
        writes = tag("put", entry("hot", VALUE), *(entry(f"ttl{key}", 1, ttl=0.1) for key in keys))
        added, deleted = tag("add", *(entry(key, 1) for key in keys)), tag("delete", *map(entry, keys))
        (await ads.request(writes, added, deleted)).ok()
    (claim,) = ads.node._catalog.system.claims.values()

    async def stored():
        page = await ads.instance.scan(claim.dataspace_id, b"", b"\xff", reverse=False, limit=1000, values=False)
        log = await ads.instance.read_log(claim.dataspace_id, 0)
        return [key for key, _ in page.rows if not key.startswith(b"w/")], log.entries

    async with asyncio.timeout(30):
        while await stored() != ([b"e/hot", b"epoch", b"floor"], []):
            await asyncio.sleep(0.1)
    again = (await ads.request(tag("add", entry("0/0", 1), entry("ttl0/0", 1)))).ok()
    assert min(map(int, again.all("version"))) > 1


async def test_closed_watches_leave_no_task(embed):
    ads = await embed()
    (await ads.create()).ok()
    await asyncio.sleep(0.1)
    before = len(asyncio.all_tasks())
    streams = [ads.node.watch("admin", [("dataspace", "D")], None) for _ in range(200)]
    for stream in streams:
        await anext(stream)
    waiting = [asyncio.ensure_future(anext(stream)) for stream in streams]
    await asyncio.sleep(0.05)
    for each in waiting:
        each.cancel()
    async with asyncio.timeout(10):
        while len(asyncio.all_tasks()) > before or ads.instance.on_logged:
            await asyncio.sleep(0.05)
