"""Transactions that find out which keys they need as they run."""

import asyncio

import pytest

from ads.model.errors import Error, Refusal
from ads.storage import layout
from ads.storage.commit_queue import ROUNDS, CommitQueue
from plugdb import Record
from tests.support.wire import entry, tag


class Links:
    """Holds a dataspace in which each entry's value is the key of the next."""

    def __init__(self, ads, definition):
        self.ads, self.definition = ads, definition
        self.queue = CommitQueue(ads.node._catalog.participants.of(ads.instance, definition.id))

    async def link(self, *keys):
        (await self.ads.request(tag("put", *map(entry, keys, keys[1:])))).ok()

    def append(self, start, new):
        """Follows the links to their end, and adds one more."""

        def walk(transaction):
            key = layout.ENTRIES + start.encode()
            while transaction.need([key], values=True) or (record := transaction.get(key)):
                key = layout.ENTRIES + record.value.encode()
            transaction.store(key, None, Record(transaction.first_version(key), 0, new), len(new), "put")
            return layout.split_item_key(key)[1]

        return self.queue.run(walk, self.definition)


@pytest.fixture
async def links(embed):
    ads = await embed()
    (await ads.create()).ok()
    return Links(ads, (await ads.node._catalog.find("D")).definition)


async def test_a_transaction_asks_for_the_keys_that_it_comes_upon(links):
    await links.link("a", "b", "c")
    assert await links.append("a", "d") == "c"
    assert await links.ads.contents() == {"a": "b", "b": "c", "c": "d"}


async def test_the_transactions_of_one_batch_see_each_others_writes(links):
    await links.link("a", "b")
    ends = await asyncio.gather(*(links.append("a", new) for new in "cde"))
    assert ends == ["b", "c", "d"]
    assert await links.ads.contents() == {"a": "b", "b": "c", "c": "d", "d": "e"}


async def test_a_key_that_was_asked_for_late_is_checked_by_the_commit(links):
    await links.link("a", "b", "c")

    async def relink_first(space, commit):
        if space == links.definition.id:
            links.ads.on_commit(None)
            await links.link("b", "x")
        await links.ads.real_commit(space, commit)

    links.ads.on_commit(relink_first)
    assert await links.append("a", "d") == "x"
    assert await links.ads.contents() == {"a": "b", "b": "x", "x": "d"}


async def test_a_transaction_that_keeps_asking_fails_alone_and_writes_nothing(links):
    keys = [f"k{number}" for number in range(ROUNDS + 2)]
    await links.link(*keys)
    endless, short = await asyncio.gather(links.append("k0", "x"), links.append("a", "b"), return_exceptions=True)
    assert isinstance(endless, Refusal) and endless.error is Error.LimitExceeded and short == "a"
    assert keys[-1] not in await links.ads.contents()


async def test_a_transaction_that_raises_leaves_none_of_its_writes(links):
    def fail(transaction):
        transaction.store(layout.ENTRIES + b"half", None, Record(1, 0, "done"), 4, "put")
        raise Refusal(Error.SchemaViolation, "no")

    failed, _ = await asyncio.gather(
        links.queue.run(fail, links.definition), links.append("a", "b"), return_exceptions=True
    )
    assert failed.error is Error.SchemaViolation
    assert await links.ads.contents() == {"a": "b"}
