"""Backend servers that die, hang or lose a reply."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import eventually, instance_tag
from tests.support.proxy import Proxy
from tests.support.stores import SERVER_STORES
from tests.support.wire import Space, entry, tag

LOCAL = instance_tag("local", "sqlite", {"path": "local.db"})
DATASPACES = "".join(
    tag("dataspace", name=name, data_type="key-value", instance_id=name.lower()) for name in ("Local", "Remote")
)
COUNT = entry("n", by=1)


@pytest.fixture
def mixed(store, new_ads):
    ads = new_ads(config=LOCAL + store.instance("remote", timeout="1.5") + DATASPACES)
    yield ads
    assert "Traceback" not in ads.output()


def works(space):
    return not space.do("put", entry("probe", "v")).errors


@pytest.mark.stores(*SERVER_STORES)
@pytest.mark.parametrize("outage", ["killed", "paused"])
def test_an_instance_that_goes_down_takes_only_its_own_dataspaces_and_comes_back(store, mixed, outage):
    admin = mixed.start().admin
    local, remote = Space(admin, "Local"), Space(admin, "Remote")
    eventually(lambda: works(remote))
    remote.put("kept", "v")
    with getattr(store, outage)(), ThreadPoolExecutor(12) as pool:
        failing = [pool.submit(remote.do, "put", COUNT) for _ in range(12)]
        assert works(local) and works(admin.new_space())
        assert admin.http("GET", "/readyz")[0] == 200
        assert {each.result().error for each in failing} == {"Unavailable"}
        assert b"127.0.0.1" not in failing[0].result().body
        assert admin.admin("get-dataspaces").root.xpath("//dataspace[@available='false']/@name") == ["Remote"]
    eventually(lambda: works(remote), 60)
    assert remote.contents() == {"kept": "v", "probe": "v"}


@pytest.mark.stores(*SERVER_STORES)
def test_an_instance_that_is_down_at_the_start_joins_later(store, mixed):
    with store.killed():
        admin = mixed.start().admin
        assert works(Space(admin, "Local"))
        assert admin.request("Remote").error == admin.create("New", instance_id="remote").error == "Unavailable"
    assert eventually(lambda: works(Space(admin, "Remote")), 60)


@pytest.mark.stores(*SERVER_STORES)
def test_without_the_system_instance_no_old_right_is_trusted(store, mixed):
    mixed.configure(store.instance("remote", timeout="1.5") + LOCAL + DATASPACES)
    admin = mixed.start().admin
    local = Space(admin, "Local")
    eventually(lambda: works(local))
    with store.paused():
        eventually(lambda: local.do("get", entry("probe")).error == "Unavailable")
        assert [admin.http("GET", path)[0] for path in ("/readyz", "/healthz")] == [503, 200]
    assert eventually(lambda: works(local), 60)


@pytest.mark.stores("redis", "postgresql", "hbase")
def test_whichever_reply_is_lost_nothing_is_written_twice(store, new_ads):
    with Proxy(store.port) as proxy:
        ads = new_ads(config=LOCAL + store.instance("remote", port=proxy.port) + DATASPACES).start()
        remote = Space(ads.admin, "Remote")
        eventually(lambda: works(remote))
        count = survived = 0
        for nth in [*range(1, 13)] * 2:
            proxy.cut_at = proxy.replies + nth
            reply = remote.do("put", COUNT)
            was_cut, proxy.cut_at = proxy.replies >= proxy.cut_at, None
            assert reply.error in (None, "Unavailable")
            count += not reply.error
            survived += was_cut and not reply.error
            assert remote.get("n").get("value", "0") == str(count)
        assert survived, "no commit lost its reply"
