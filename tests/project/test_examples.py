"""Every file in config/ starts a service that works."""

from contextlib import ExitStack

from tests.support.replicated_redis import RedisSentinel
from tests.support.stores import STORES, running
from tests.support.wire import ROOT, Space, row


def example(name):
    return (ROOT / "config" / f"{name}.xml").read_text()


def environment(*stores):
    return {
        f"{store.plugin}_{name}".upper().replace("-", "_"): value
        for store in stores
        for name, value in store.settings().items()
    }


def test_no_example_goes_untried():
    tried = {*STORES, "dataconfig", "mixed", "redis-sentinel"} - {"sqlite"}
    assert {path.stem for path in (ROOT / "config").iterdir()} == tried


def test_the_example_for_each_store(store, new_ads, request):
    name = request.node.callspec.params["store"].replace("sqlite", "dataconfig")
    admin = new_ads(config=example(name), env=environment(store)).start().admin
    space = admin.new_space()
    assert space.put("k", "v").get("version") == "1"
    admin.remove(space.name).ok()


def test_the_sentinel_example(new_ads):
    with running(RedisSentinel) as store:
        admin = new_ads(config=example("redis-sentinel"), env=environment(store)).start().admin
        assert admin.new_space().put("k", "v").get("version") == "1"


def test_the_dataspaces_of_the_first_example(new_ads):
    admin = new_ads(config=example("dataconfig")).start().admin
    portal, audit = admin.register("Ui.Portal"), admin.register("Ops.Audit")
    Space(portal, "Prefs").put("theme", "dark")
    Space(portal, "Logs", "lines").do("add", row("r", {"ms": 3})).ok()
    assert Space(audit, "Logs", "lines").contents() == {"r": {"ms": "3"}}


def test_the_mixed_example(new_ads):
    with ExitStack() as stack:
        stores = [stack.enter_context(running(name)) for name in ("postgresql", "redis")]
        ads = new_ads(config=example("mixed"), env=environment(*stores)).start()
        Space(ads.admin.register("Ui.Portal"), "Sessions").put("k", "v")
        ads.admin.create("Other").ok()
        assert ads.admin.admin("get-dataspaces").all("instance-id", "dataspace") == ["main", "kv"]
