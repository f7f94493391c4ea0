"""The present service opens whatever the release stored, and goes on from it."""

import io
import time
import zipfile
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.support.events import Receiver, Watcher, listen, parse
from tests.support.processes import WITH_KEY, eventually
from tests.support.wire import (
    Client,
    Reply,
    Space,
    document,
    entry,
    grant,
    grants,
    indexes,
    row,
    schema,
    service_tag,
    tag,
)

TABLES = {"Shop": "parts", "Prefs": None, "Jobs": None, "Secrets": None, "Small": None, "Sessions": None}
PARTS = "name* stock:integer* price:decimal sold:boolean due:datetime*"
COUNT_ONCE = tag("put", entry("visits", by=1))
LISTINGS = ("get-services", "get-packages", "get-deployments")


class ReleaseCaller(Client):
    """Leaves out the checks against the present XSDs, which the release's replies need not meet."""

    def post(self, route, body, headers=None):
        status, headers, data = self.http("POST", f"/v1/{route}", body.encode() if type(body) is str else body, headers)
        return Reply(status, headers, data, parse(data))


@dataclass
class Written:
    """What the release's callers were given and shown."""

    receiver: Receiver
    owner: Client = None
    deployed_token: str = None
    revoked_token: str = None
    cursor: str = None
    stored_reply: bytes = None
    deleted_version: int = 0
    lease_version: str = None
    brief_until: float = 0
    shown: dict = None
    backup: bytes = None


def write_everything(admin, written):
    receiver = written.receiver
    written.owner = owner = admin.register("Ui.Portal", dataspace_crud="CR", schema_crud="CR", priority=3)
    extra = admin.admin("issue-token", service_tag(owner.service)).ok().root[0]
    admin.admin("revoke-token", service_tag(owner.service, token_id=extra.get("token-id"))).ok()
    written.revoked_token = extra.get("token")
    owner = ReleaseCaller(admin.url, owner.token)
    owner.create("Notes", private=True).ok()
    Space(owner, "Notes").put("mine", "private")

    rights = grants(grant(receiver.service, "R"), grant("Ui.Portal", "CRU"))
    admin.create("Prefs", rights, tag("listeners", listen(receiver.service, key="heard/"))).ok()
    prefs = Space(admin, "Prefs")
    prefs.fill(1200)
    prefs.do("put", entry("é\n☃", ""), entry("bytes", "AP8=", encoding="base64"), entry("large", "x" * 300_000)).ok()
    prefs.put("lasting", "v", ttl=86400)
    written.deleted_version = max(int(prefs.put("deleted", n).get("version")) for n in range(3))
    prefs.do("delete", entry("deleted")).ok()
    written.stored_reply = owner.request("Prefs", COUNT_ONCE, idempotency_key="once").ok().body

    # The second major version retypes a column, so its cells are stored under another name.
    shop = Space(admin, "Shop", "parts")
    admin.create("Shop", schema(parts="name* stock"), data_type="column").ok()
    shop.do("put", row("old", {"name": "washer", "stock": "many"})).ok()
    admin.create("Shop", schema("2.0", parts=PARTS), data_type="column", drop_data=True).ok()
    bolt = {"name": "bolt", "stock": -3, "price": "0.250", "sold": True, "due": "2027-01-31T09:00:00.5+02:00"}
    shop.do("put", row("b", bolt), row("none"), *(row(f"n{n}", {"name": "nut", "stock": n}) for n in range(50))).ok()
    eventually(lambda: b"building" not in admin.definition("Shop").body)

    admin.create("Jobs", indexes("kind", rules={"required": ["kind"]}), data_type="document").ok()
    jobs = Space(admin, "Jobs")
    jobs.do("put", document("j1", {"kind": "mail"}), document("j2", '{"kind": "resize", "by": 1.50}')).ok()
    written.lease_version = jobs.request(tag("take", lease=3600)).ok().item.get("version")

    admin.create("Secrets", encrypted=True).ok()
    Space(admin, "Secrets").put("pin", "1234")
    admin.create("Small", max_bytes=100, max_requests_per_second=1000).ok()
    Space(admin, "Small").put("k", "v" * 79)
    admin.create("Sessions", default_ttl=86400).ok()
    Space(admin, "Sessions").put("s1", "v")

    admin.post("package?name=shop", package()).ok()
    plan = admin.admin("deploy", tag("package", name="shop")).ok()
    (written.deployed_token,) = plan.root.xpath("//@token")

    with closing(Watcher(admin, "Prefs")) as watcher:
        written.cursor = watcher.cursor
    prefs.put("heard/1", "taken")
    receiver.hears("put heard/1")
    receiver.answer = lambda: 503
    prefs.do("put", entry("heard/2", "waiting"), entry("heard/3", "waiting")).ok()

    written.shown = shown_by(admin)
    Space(admin, "Sessions").put("brief", "v", ttl=1)
    written.brief_until = time.time() + 1
    written.backup = admin.backup()


def package():
    carts = tag("dataspace", name="Carts", data_type="key-value", private=True, delete_on_undeployment=True)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.xml", tag("ADS-package", service_tag("Shop.Checkout"), carts))
    return file.getvalue()


def shown_by(admin):
    """Every item, definition, service, package and deployment, as XML."""
    shown = {function: admin.admin(function).ok().root for function in LISTINGS}
    for name, table in TABLES.items():
        shown[f"definition of {name}"] = definition = admin.definition(name).ok().root[0]
        kind = {"key-value": "entry", "column": "row", "document": "document"}[definition.get("data-type")]
        shown[f"items of {name}"] = Space(admin, name, table).do("get", tag(f"{kind}-range", key="")).ok().item
    return shown


def assert_shows(new, old, place, ignored=()):
    """The new element has all that the old one had. It may have more attributes, and children of other names."""
    kept = {name: value for name, value in old.attrib.items() if name not in ignored}
    assert (new.tag, new.text, {name: new.get(name) for name in kept}) == (old.tag, old.text, kept), place
    names = {child.tag for child in old}
    for new_child, old_child in zip([child for child in new if child.tag in names], old, strict=True):
        assert_shows(new_child, old_child, place, ignored)


def assert_whole(admin, written, ignored=()):
    time.sleep(max(0, written.brief_until - time.time()))
    for place, new in shown_by(admin).items():
        assert_shows(new, written.shown[place], place, ignored)


def assert_goes_on(ads, written):
    admin, owner = ads.admin, written.owner.at(ads)
    assert Space(owner, "Notes").contents() == {"mine": "private"}
    assert owner.request("Prefs", tag("delete", entry("bytes"))).errors == ["AccessDenied"]
    assert Client(ads.url, written.revoked_token).request("Prefs").error == "Unauthenticated"

    prefs = Space(admin, "Prefs")
    assert int(prefs.put("deleted", "again").get("version")) > written.deleted_version
    assert owner.request("Prefs", COUNT_ONCE, idempotency_key="once").body == written.stored_reply
    assert prefs.get("visits").get("value") == "1"

    shop = Space(admin, "Shop", "parts")
    shop.do("set", row("n7", {"name": "bolt", "due": "2027-01-31T07:00:01Z"})).ok()
    for condition, keys in [
        (tag("eq", "bolt", field="name"), ["b", "n7"]),
        (tag("lt", "1", field="stock"), ["b", "n0"]),
        (tag("gt", "2027-01-31T07:00:00Z", field="due"), ["b", "n7"]),
    ]:
        found = shop.do("query", tag("where", condition)).ok()
        assert found.all("key", "row") == keys and int(found.root[0].get("examined")) < 10
    assert len(shop.do("query", tag("where", tag("eq", "nut", field="name"))).ok().items) == 49

    jobs = Space(admin, "Jobs")
    assert jobs.do("put", document("j3", {})).errors == ["SchemaViolation"]
    assert jobs.do("query", tag("where", tag("eq", '"mail"', field="kind"))).ok().all("key", "document") == ["j1"]
    assert [jobs.request(tag("take", lease=60)).ok().all("key", "document") for _ in range(2)] == [["j2"], []]

    secrets = Space(admin, "Secrets")
    secrets.put("puk", "5678")
    assert secrets.contents() == {"pin": "1234", "puk": "5678"}
    small = Space(admin, "Small")
    assert small.do("put", entry("l", "v" * 20)).errors == ["QuotaExceeded"]
    small.put("l", "v" * 19)
    Space(admin, "Sessions").put("s2", "v")
    assert Space(admin, "Sessions").get("s2").get("expires")

    for function, content, shown in [
        ("create", tag("dataspace", name="Small", default_ttl=600), admin.definition("Small")),
        ("issue-token", service_tag("Ui.Portal"), admin.admin("get-services", service_tag("Ui.Portal"))),
    ]:
        revision = shown.root[0].get("revision")
        assert int(admin.admin(function, content, if_revision=revision).ok().root[0].get("revision")) > int(revision)
        assert admin.admin(function, content, if_revision=revision).error == "NewerVersion"
    dates = admin.admin("get-services", service_tag("Ui.Portal")).all("issued", "token")
    assert list(map(bool, dates)) == [False, True]

    Space(Client(ads.url, written.deployed_token), "Carts").put("cart", "bolt")
    admin.post("admin", tag("ADS-admin", tag("package", name="shop"), function="undeploy", delete_data=True)).ok()
    assert admin.definition("Carts", owner="Shop.Checkout").error == "NoSuchDataspace"
    admin.admin("deploy", tag("package", name="shop")).ok()
    admin.definition("Carts", owner="Shop.Checkout").ok()


@pytest.fixture
def installation(release, new_ads, new_receiver):
    """Has the release fill an installation, and gives its running service and what it wrote."""

    def fill(config):
        old = new_ads(config=config, token=None, program=[release.program], env=WITH_KEY | release.env).start()
        admin = ReleaseCaller(old.url, old.admin.token)
        write_everything(admin, written := Written(new_receiver(admin)))
        return old, written

    return fill


def check_upgrade(old, written, config, new_ads, watch):
    written.receiver.answer = lambda: 204
    ads = new_ads(config=config, token=None, data_dir=old.data_dir, env=WITH_KEY).start()
    assert ads.admin.token == old.admin.token
    assert_whole(ads.admin, written)

    prefs = Space(ads.admin, "Prefs")
    prefs.put("heard/4", "new")
    watcher = watch(prefs, after=written.cursor)
    changes = watcher.take(4)
    assert [each.split("@")[0] for each in changes] == [
        "put heard/1=taken",
        "put heard/2=waiting",
        "put heard/3=waiting",
        "put heard/4=new",
    ]
    # A delivery may repeat. `hears` also checks each signature against the secret that the release gave out.
    assert list(dict.fromkeys(written.receiver.hears("put heard/4"))) == changes

    assert_goes_on(ads, written)
    Space(ads.admin, "Jobs").do("delete", document("j1", version=written.lease_version)).ok()
    before = shown_by(ads.admin)
    for place, after in shown_by(ads.restart().admin).items():
        assert_shows(after, before[place], place)
    assert ads.stop() == 0 and "Traceback" not in ads.output()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_data_directory_is_opened(installation, new_ads, watch, ending):
    old, written = installation(None)
    getattr(old, ending)()
    check_upgrade(old, written, None, new_ads, watch)


@pytest.mark.stores("redis", "postgresql")
def test_a_backend_is_opened(store, installation, new_ads, watch):
    old, written = installation(config := store.instance())
    assert old.stop() == 0
    check_upgrade(old, written, config, new_ads, watch)


@pytest.mark.stores("sqlite", "redis", "postgresql")
def test_a_backup_is_restored(store, installation, new_ads):
    old, written = installation(None)
    assert old.stop() == 0
    written.receiver.answer = lambda: 204
    ads = new_ads(config=store.instance(), env=WITH_KEY).start()
    assert ads.admin.restore(written.backup).ok().root.get("paused") == "true"
    assert_whole(ads.admin, written, ignored=("version", "instance-id"))
    assert int(Space(ads.admin, "Prefs").get("large").get("version")) > 1
    assert_goes_on(ads, written)

    Space(ads.admin, "Prefs").put("heard/4", "new")
    assert len(written.receiver.events) == 1
    ads.admin.admin("resume").ok()
    heard = [each.split("@")[0] for each in written.receiver.hears("put heard/4")]
    assert list(dict.fromkeys(heard)) == ["put heard/1=taken", "gap", "put heard/4=new"]
