"""Takers with many distinct patterns, and with more documents than they may remember."""

import asyncio
import random

import pytest

from ads.operations import candidates, dispatcher
from ads.runtime.sandbox import TooCostly
from tests.support.wire import document, tag


def take(ads, kind, **values):
    return ads.request(tag("take", tag("match", f'{{"kind": {kind}}}'), **values))


@pytest.mark.parametrize("unseen_bytes", [candidates.UNSEEN_BYTES, 0])
async def test_each_of_many_patterns_gets_its_own_document(embed, monkeypatch, unseen_bytes):
    monkeypatch.setattr(candidates, "UNSEEN_BYTES", unseen_bytes)
    monkeypatch.setattr(dispatcher, "ROUND_SECONDS", 0.001)
    ads, kinds = await embed(timeout=10), random.Random(1).sample(range(100), 100)
    (await ads.create(data_type="document")).ok()
    others = [document(f"a{n}", {"kind": -1}) for n in range(200)]
    (await ads.request(tag("put", *others, *(document(f"b{n}", {"kind": n}) for n in kinds[:30])))).ok()
    waiting = [asyncio.create_task(take(ads, n, wait=60)) for n in range(100)]
    for n in kinds[30:]:
        (await ads.request(tag("put", document(f"{'0z'[n % 2]}{n}", {"kind": n})))).ok()
    assert [reply.ok().item.text for reply in await asyncio.gather(*waiting)] == [
        f'{{"kind": {n}}}' for n in range(100)
    ]
    assert not (await take(ads, 5)).ok().items


async def test_leases_that_were_not_remembered_still_lapse(embed, monkeypatch):
    monkeypatch.setattr(dispatcher, "KEPT_DOCUMENTS", 4)
    monkeypatch.setattr(dispatcher, "LEAST_KEPT_DOCUMENTS", 4)
    ads, keys = await embed(timeout=10), [f"k{n:02}" for n in range(20)]
    (await ads.create(data_type="document")).ok()
    (await ads.request(tag("put", *(document(key, {"kind": 1}) for key in keys)))).ok()
    for _ in keys:
        (await take(ads, 1, lease=1)).ok()
    again = await asyncio.gather(*(take(ads, 1, wait=20, lease=60) for _ in keys))
    assert sorted(reply.item.get("key") for reply in again) == keys


async def test_large_documents_are_matched_like_small_ones(embed):
    ads = await embed(timeout=10)
    (await ads.create(data_type="document")).ok()
    large = [document(f"k{n}", {"kind": n, "values": [1.5] * 30_000}) for n in range(3)]
    (await ads.request(tag("put", *large[:2]))).ok()
    waiting = asyncio.create_task(take(ads, 2, wait=60))
    assert (await take(ads, 1)).item.get("key") == "k1"
    (await ads.request(tag("put", large[2]))).ok()
    assert (await waiting).item.get("key") == "k2" and not (await take(ads, 3)).ok().items


async def test_a_pattern_that_is_too_costly_fails_only_its_own_takers(embed, monkeypatch):
    ads = await embed(timeout=10)
    (await ads.create(data_type="document")).ok()
    (await ads.request(tag("put", document("large", {"text": "x" * 100_000})))).ok()
    other = asyncio.create_task(take(ads, 1, key="small", wait=60))

    def too_costly(*_):
        raise TooCostly

    with monkeypatch.context() as patch:
        patch.setattr(candidates.Candidates, "_test", too_costly)
        assert (await take(ads, 2, wait=60)).errors == [TooCostly().error.name]
    (await ads.request(tag("put", document("small", {"kind": 1})))).ok()
    assert (await other).item.get("key") == "small" and not (await take(ads, 2)).ok().items
