"""A range, query or aggregate shows one moment, though the items change between its pages."""

import json
import random

import pytest

from tests.support.wire import document, indexes, tag

KEYS = [f"k{n:03}" for n in range(120)]
EVEN = tag("match", '{"even": true}')


def expected_of(state, kind, limit, reverse):
    items = sorted(state.items(), reverse=reverse)
    if kind != "range":
        items = [(key, n) for key, n in items if n % 2 == 0]
    return sum(n for _, n in items) if kind == "sum" else (items[:limit], limit is not None and len(items) > limit)


def found_in(reply, kind):
    if kind == "sum":
        return int(reply.root.findtext(".//sum") or 0)
    items = [(each.get("key"), json.loads(each.text)["n"]) for each in reply.root.iter("document")]
    return items, bool(reply.root.xpath("//@more"))


@pytest.mark.parametrize("index", [[], ["even"]])
@pytest.mark.parametrize("reads_one_moment", [True, False])
async def test_the_answer_is_that_of_a_state_during_the_call(embed, monkeypatch, index, reads_one_moment):
    for module in ("query.search", "query.moments"):
        monkeypatch.setattr(f"ads.{module}.PAGE_ROWS", 7)
    monkeypatch.setattr("ads.storage.spool.MEMORY_BYTES", 500)
    ads, chance, states = await embed(), random.Random(1), [{}]
    ads.instance.reads_one_moment = reads_one_moment
    (await ads.create(indexes(*index), data_type="document")).ok()

    async def change(count):
        state, operations = dict(states[-1]), []
        for key in chance.sample(KEYS, count):
            if key in state and chance.random() < 0.4:
                del state[key]
                operations.append(tag("delete", document(key)))
            else:
                state[key] = n = chance.randrange(10**6)
                operations.append(tag("put", document(key, {"n": n, "even": n % 2 == 0})))
        (await ads.request(*operations, atomic=True)).ok()
        states.append(state)

    real = ads.instance.scan

    async def scan(space, start, *rest, **options):
        page = await real(space, start, *rest, **options)
        if start.startswith((b"e/", b"n/")) and chance.random() < odds:
            await change(chance.choice([1, 5, 40]))
        return page

    await change(100)
    ads.instance.scan = scan
    for _ in range(60):
        kind, limit = chance.choice(["range", "query", "sum"]), chance.choice([None, 1, 6, 30])
        reverse, odds = chance.random() < 0.5, chance.choice([0.1, 1])
        del states[:-1]
        operation = {
            "range": tag("get", tag("document-range", key="k", limit=limit, reverse=reverse)),
            "query": tag("query", EVEN, limit=limit, reverse=reverse),
            "sum": tag("query", EVEN, tag("sum", field="n")),
        }[kind]
        found = found_in((await ads.request(operation)).ok(), kind)
        assert found in [expected_of(state, kind, limit, reverse) for state in states], operation


async def test_a_write_before_the_call_does_not_change_how_much_is_examined(embed):
    ads, other = await embed(), await embed()
    (await ads.create(indexes("even"), data_type="document")).ok()
    examined = set()
    for writer in (ads, other) * 5:
        (await writer.request(tag("put", *(document(key, {"even": True}) for key in KEYS)))).ok()
        examined.update((await ads.request(tag("query", EVEN, limit=1))).all("examined", "query"))
    assert examined == {"2"}
