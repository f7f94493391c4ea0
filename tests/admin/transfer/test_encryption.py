"""Encrypted dataspaces. The protocol and query suites also run on them."""

import base64

import pytest

from ads.model.config import InstanceConfig
from ads.storage.instance import Instance
from plugdb import Record
from tests.support.events import listen
from tests.support.processes import MASTER_KEY, WITH_KEY
from tests.support.stored import overwrite, stored
from tests.support.wire import Space, document, entry, grant, grants, indexes, row, schema, tag, unique

SECRET = "a-secret-that-must-not-show"
OTHER_KEY = base64.b64encode(b"\xfb" * 32).decode()


def with_keys(ads, *keys):
    ads.options["env"]["ADS_MASTER_KEY"] = ",".join(keys)
    return ads.restart()


async def test_no_value_is_in_the_clear_in_a_backend_or_a_backup(store, new_ads, tmp_path):
    namespace = unique("t")
    admin = new_ads(config=store.instance(namespace=namespace), env=WITH_KEY).start().admin
    audience = grants(grant("Ops.Dead", "R")), tag("listeners", listen("Ops.Dead"))
    entries = admin.new_space(*audience, encrypted=True, max_bytes=1000)
    entries.request(
        tag("put", entry("visible", SECRET, ttl=100)), tag("get", entry("visible")), idempotency_key="k"
    ).ok()
    rows = Space(admin, admin.new_space(schema(t="a"), data_type="column", encrypted=True).name, "t")
    rows.do("put", row("r", {"a": SECRET})).ok()
    admin.new_space(data_type="document", encrypted=True).do("put", document("d", {"a": SECRET})).ok()

    raw = Instance(InstanceConfig("raw", store.plugin, "raw", store.settings() | {"namespace": namespace}), tmp_path)
    await raw.open()
    backend, bounds = raw._backend, {"limit": 1000, "budget": 2**20}
    catalog = await backend.scan("catalog", b"c/definitions/", b"c/definitions0", reverse=False, values=True, **bounds)
    stored = [catalog]
    for space in (key.decode().rpartition("/")[2] for key, _ in catalog.rows):
        stored += [await backend.scan(space, b"a", b"z", reverse=False, values=True, **bounds)]
        stored += [await backend.read_log(space, 0, **bounds)]
    await raw.close()
    assert len(stored) == 7 and "visible" in repr(stored) and SECRET not in repr(stored)
    assert SECRET.encode() not in admin.backup()


def test_a_missing_or_wrong_key_is_named_and_loses_nothing(new_ads):
    ads = new_ads().start()
    assert ads.admin.create("D", encrypted=True).error == "OperationNotSupported"
    with_keys(ads, MASTER_KEY).admin.create("D", encrypted=True).ok()
    Space(ads.admin, "D").put("k", SECRET)
    plain = ads.admin.new_space().name
    for keys, cause in (([], "is not set"), ([OTHER_KEY], "does not hold its master key")):
        admin = with_keys(ads, *keys).admin
        for reply in (Space(admin, "D").do("get", entry("k")), Space(admin, "D").do("put", entry("k", "v"))):
            assert reply.error == "Unavailable" and f"$ADS_MASTER_KEY {cause}" in reply.root.text
        assert cause in admin.http("GET", "/v1/watch?dataspace=D")[2].decode()
        assert cause in admin.http("GET", "/v1/backup")[2].decode() and cause in ads.output()
        Space(admin, plain).put("k", "v")
    assert Space(with_keys(ads, MASTER_KEY).admin, "D").contents() == {"k": SECRET}
    with_keys(ads).admin.remove("D").ok()


def test_the_master_key_rotates_without_rewriting_data(new_ads):
    ads = new_ads(env=WITH_KEY).start()
    space = ads.admin.new_space(encrypted=True)
    space.put("k", SECRET)
    backup = ads.admin.backup()

    def sealed():
        return [records[b"e/k"] for records in stored(ads).values() if b"e/k" in records]

    before = sealed()
    with_keys(ads, f" {OTHER_KEY.replace('+', '-').replace('/', '_').rstrip('=')}", f" {MASTER_KEY}\n")
    assert space.by(with_keys(ads, OTHER_KEY).admin).contents() == {"k": SECRET}
    assert sealed() == before != []
    assert "master key" in ads.admin.restore(backup, replace=1).root.text
    with_keys(ads, OTHER_KEY, MASTER_KEY).admin.restore(backup, replace=1).ok()
    assert space.by(with_keys(ads, OTHER_KEY).admin).contents() == {"k": SECRET}


@pytest.mark.parametrize("text", ["short", MASTER_KEY[4:], "00" * 32, f"{MASTER_KEY};{OTHER_KEY}"])
def test_a_malformed_key_stops_the_start_without_being_shown(new_ads, text):
    complaint = new_ads(env={"ADS_MASTER_KEY": text}).refusal()
    assert "is not 32 bytes in base64" in complaint and text not in complaint


def test_a_value_that_is_moved_or_altered_is_refused_and_can_be_overwritten(new_ads):
    ads = new_ads(env=WITH_KEY).start()
    first, second = (ads.admin.new_space(encrypted=True) for _ in range(2))
    first.do("put", *(entry(key, key) for key in "abcd")).ok()
    second.put("a", "own")
    (one, records), (other, _) = (each for each in stored(ads).items() if b"e/a" in each[1])
    overwrite(ads, one, {b"e/b": records[b"e/a"], b"e/c": Record(1, 0, "forged")})
    overwrite(ads, other, {b"e/a": records[b"e/a"]})
    for space, key in ((first, "b"), (first, "c"), (second, "a")):
        assert "altered" in space.do("get", entry(key)).item.text
        space.put(key, "new")
    assert first.contents() == {"a": "a", "b": "new", "c": "new", "d": "d"}


def test_encryption_cannot_be_switched_or_indexed(new_ads):
    admin = new_ads(env=WITH_KEY).start().admin
    for encrypted in (True, False):
        name = admin.new_space(encrypted=encrypted).name
        assert admin.create(name, encrypted=not encrypted).error == "AlreadyExists"
        assert admin.create(name).all("encrypted", "dataspace") == ["true" if encrypted else None]
    assert admin.create("A", schema(t="a*"), data_type="column", encrypted=True).error == "OperationNotSupported"
    admin.create("B", data_type="document", encrypted=True).ok()
    assert admin.create("B", indexes("a"), data_type="document").error == "OperationNotSupported"
