"""What one service can make ADS keep is bounded, and passing a bound harms no other."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ads.observe.tally import MERGE_SERIES, Tally
from tests.support.events import listen
from tests.support.processes import Ads, eventually, setting_tags
from tests.support.wire import document, grant, grants, schema, tag

SETTINGS = {"service-dataspaces": 5, "service-subscriptions": 4, "service-definition-bytes": 20_000, "service-waits": 2}


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    ads = Ads(tmp_path_factory.mktemp("ads"), config=setting_tags(SETTINGS))
    try:
        yield ads.start().admin
    finally:
        ads.kill()


@pytest.fixture
def service(admin):
    return admin.register(dataspace_crud="CRUD", schema_crud="CRUD")


def is_refused(reply, setting):
    return reply.error == "LimitExceeded" and setting in reply.root.text


def test_private_dataspaces(admin, service):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: service.create(f"P{n}", private=True), range(12)))
    made = [f"P{n}" for n, reply in enumerate(replies) if not is_refused(reply, "service-dataspaces")]
    assert len(made) == 5
    service.create(made[0], private=True, default_ttl=5).ok()
    admin.register(dataspace_crud="C").create("P", private=True).ok()
    service.remove(made[0]).ok()
    service.create("New", private=True).ok()
    admin.create("Given", owner=service.service).ok()


def test_listeners_over_all_private_dataspaces(service):
    def listeners(count):
        return tag("listeners", *(listen(service.service, listener_id=f"L{n}") for n in range(count)))

    service.create("A", listeners(3), private=True).ok()
    assert is_refused(service.create("B", listeners(2), private=True), "service-subscriptions")
    service.create("B", listeners(1), private=True).ok()
    more = listen(service.service, dataspace="B", listener_id="More")
    assert is_refused(service.admin("add-listener", more), "service-subscriptions")
    service.remove("A").ok()
    service.admin("add-listener", more).ok()


def test_definitions_over_all_private_dataspaces(service):
    tables = schema(t=" ".join(f"column{n}" for n in range(500)))
    service.create("A", tables, data_type="column", private=True).ok()
    assert is_refused(service.create("B", tables, data_type="column", private=True), "service-definition-bytes")
    service.create("B", private=True).ok()


def test_grants_to_services_that_are_not_registered(admin, service):
    space = admin.new_space(grants(grant(service.service, "R", dataspace="RU")))
    service.authorize(space.name, *(grant(f"Made.Up{n}", "R") for n in range(1000))).ok()
    assert is_refused(service.authorize(space.name, grant("Made.More", "R")), "not registered")
    service.authorize(space.name, grant(admin.register().service, "R")).ok()
    admin.authorize(space.name, grant("Made.More", "R")).ok()
    service.authorize(space.name, grant("Made.Up0")).ok()


def test_granting_and_revoking_for_ever_does_not_fill_the_definition(admin, service):
    space = admin.new_space(grants(grant(service.service, "R", dataspace="RU")))
    for turn in range(20):
        names = [f"{'C' * 64}.{'N' * 56}{turn}x{n}" for n in range(1000)]
        for rights in ("R", None):
            body = tag("dataspace", grants(*(grant(name, rights) for name in names)), name=space.name)
            assert service.http("POST", "/v1/admin", tag("ADS-admin", body, function="authorize"))[0] == 200


def test_watches_and_waiting_requests(admin, service, watch):
    space = admin.new_space(grants(grant(service.service, "CRUD")), data_type="document").by(service)
    first, second = watch(space), watch(space)
    assert watch(space).error == "LimitExceeded" and not watch(space.by(admin)).error
    for operation in ("take", "query"):
        assert space.request(tag(operation, wait=2)).errors == ["LimitExceeded"]
    space.do("put", document("k", {})).ok()
    first.close()
    assert eventually(lambda: space.request(tag("take", wait=5)).items)[0].get("key") == "k"
    assert len(second.take(2)) == 2


def test_the_counts_of_removed_dataspaces_are_folded_without_a_scrape():
    tally = Tally(None, {"Kept"}, {"A.B"})
    for name in ("Kept", *(f"Gone{n}" for n in range(10 * MERGE_SERIES))):
        tally.count_request((name, "A.B", "main", "put", "ok"), 0.001, 0)
    series = tally._counts.requests
    assert len(series) < 2 * MERGE_SERIES and ("Kept", "A.B", "main", "put", "ok") in series
    assert sum(each[0] for each in series.values()) == 10 * MERGE_SERIES + 1
