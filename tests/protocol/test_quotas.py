"""max-bytes and max-requests-per-second."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import eventually
from tests.support.wire import Space, entry, grant, grants, row, schema, tag


def used(space):
    return int(space.client.definition(space.name).ok().root[0].get("used-bytes"))


def test_a_full_dataspace_refuses_growth_and_nothing_else(admin):
    space = admin.new_space(max_bytes=20)
    reply = space.do("put", entry("a", "x" * 9), entry("é", "x" * 9), entry("b", "x" * 9), entry("c", ""))
    assert [item.get("error") for item in reply.items] == [None, "QuotaExceeded", None, "QuotaExceeded"]
    assert used(space) == 20
    assert space.get("a").get("value") == "x" * 9
    space.put("a", "y" * 9)
    assert space.do("put", entry("n", by=1)).errors == ["QuotaExceeded"]
    assert space.request(tag("delete", entry("a")), tag("put", entry("c", "x" * 10)), atomic=True).errors == [
        "NotExecuted",
        "QuotaExceeded",
    ]
    space.request(tag("delete", entry("a")), tag("put", entry("c", "x" * 9)), idempotency_key="k").ok()
    admin.create(space.name, max_bytes=5).ok()
    space.put("b", "shorter")
    space.do("delete", tag("entry-range", key="", all=True)).ok()
    assert used(space) == 0


def test_expiry_gives_the_room_back(admin):
    space = admin.new_space(max_bytes=10)
    space.put("a", "x" * 9, ttl=0.05)
    eventually(lambda: not space.do("put", entry("b", "x" * 9)).errors)
    assert used(space) == 10


def test_usage_follows_the_items_however_often_the_quota_comes_and_goes(admin):
    chance, model = random.Random(6), {}
    space = admin.new_space()
    for turn in range(6):
        admin.create(space.name, max_bytes=10**6 * (turn % 2)).ok()
        for _ in range(4):
            puts = {f"k{chance.randrange(40)}": "ü" * chance.randrange(9) for _ in range(10)}
            deletes = chance.sample(sorted(model | puts), 4)
            space.request(tag("put", *map(entry, puts, puts.values())), tag("delete", *map(entry, deletes))).ok()
            model = {key: value for key, value in (model | puts).items() if key not in deletes}
        if turn % 2:
            eventually(lambda model=model: used(space) == sum(len((key + it).encode()) for key, it in model.items()))
        else:
            assert admin.definition(space.name).root[0].get("used-bytes") is None


def test_dropped_tables_and_columns_stop_counting(admin):
    name = admin.new_space(schema(t="a b", u="a"), data_type="column", max_bytes=100).name
    Space(admin, name, "t").do("put", row("r", {"a": "12", "b": "3456"})).ok()
    Space(admin, name, "u").do("put", row("r", {"a": "12"})).ok()
    assert used(Space(admin, name)) == 10
    admin.create(name, schema("2.0", t="a"), data_type="column", drop_data=True).ok()
    assert used(Space(admin, name)) == 3


def test_a_service_cannot_lift_its_own_quota(admin):
    service = admin.register()
    space = admin.new_space(grants(grant(service.service, "CRUD", dataspace="R")), max_bytes=10)
    assert service.create(space.name, max_bytes=0).error == "AccessDenied"
    assert service.admin("get-dataspaces").all("max-bytes", "dataspace") == ["10"]


@pytest.mark.stores("sqlite", "redis")
def test_both_quotas_hold_across_nodes(new_ads, store):
    config = store.instance()
    nodes = [new_ads(config=config).start().admin for _ in range(2)]
    space = nodes[0].new_space(max_bytes=500)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: space.by(nodes[n % 2]).do("put", entry(f"{n:03}", "x" * 7)), range(120)))
        assert sum(not reply.errors for reply in replies) == len(space.contents()) == 50

        nodes[0].create(space.name, max_requests_per_second=10).ok()
        began = time.monotonic()
        replies = list(pool.map(lambda n: space.by(nodes[n % 2]).do("get", entry("none")), range(100)))
    refused = [reply for reply in replies if reply.error]
    assert 10 <= len(replies) - len(refused) <= 10 + 10 * (time.monotonic() - began)
    assert {(reply.error, reply.headers["Retry-After"]) for reply in refused} == {("RateLimited", "1")}
    eventually(lambda: not space.request().error)
    nodes[0].create(space.name, max_requests_per_second=0).ok()
    assert not any(space.by(nodes[1]).request().error for _ in range(30))
    assert f'ads_used_bytes{{dataspace="{space.name}"}} 500' in nodes[1].http("GET", "/metrics")[2].decode()
