"""An encrypted value that was altered in the backend fails only itself."""

from http.client import IncompleteRead

import pytest

from plugdb import Record
from tests.support.processes import WITH_KEY, eventually, instance_tag
from tests.support.stored import overwrite, stored
from tests.support.wire import Space, document, entry, row, schema, tag

INSTANCES = "".join(instance_tag(name, "sqlite", {"path": f"{name}.db"}) for name in ("main", "spare"))


@pytest.fixture
def ads(new_ads):
    return new_ads(config=INSTANCES, env=WITH_KEY).start()


def damage(ads, *prefixes):
    for space, records in stored(ads).items():
        if hit := {key: it for key, it in records.items() if space.endswith("x") and key.startswith(prefixes)}:
            overwrite(ads, space, {key: Record(it.stamp, it.expires, b"forged") for key, it in hit.items()})


def errors_by_key(reply):
    return {each.get("key"): each.get("error") for each in reply.root.iter("entry", "row", "document")}


def test_reads_and_takes_go_on_and_copies_name_the_key(ads):
    jobs = ads.admin.new_space(data_type="document", encrypted=True)
    rows = Space(ads.admin, ads.admin.new_space(schema(t="n"), data_type="column", encrypted=True).name, "t")
    jobs.do("put", *(document(key, {"n": 1}) for key in ("a", "bad", "c"))).ok()
    rows.do("put", *(row(key, {"n": 1}) for key in ("a", "bad", "c"))).ok()
    damage(ads, b"e/bad", b"r/t/bad")
    for reply in (
        jobs.do("get", document("a"), document("bad"), document("c")),
        jobs.do("get", tag("document-range", key="")),
        jobs.do("query", tag("match", '{"n": 1}')),
        jobs.do("set", *(document(key, {}) for key in ("a", "bad", "c"))),
        rows.do("get", tag("row-range", key="")),
        rows.do("query", tag("match", '{"n": 1}')),
    ):
        assert errors_by_key(reply) == {"a": None, "bad": "UnknownFatalError", "c": None}
    assert 'key "bad" in table t' in rows.do("query", tag("count")).root[0].text
    assert jobs.request(*[tag("take")] * 3).ok().all("key", "document") == ["a", "c"]
    named = f'dataspace {jobs.name}, the value of key "bad"'
    eventually(lambda: f"passes over a document in dataspace {jobs.name}" in ads.output())
    with pytest.raises(IncompleteRead) as broken:
        ads.admin.backup(dataspace=jobs.name)
    assert named.encode() in broken.value.partial
    ads.admin.admin("move", tag("dataspace", name=jobs.name, instance_id="spare")).ok()
    eventually(lambda: any(named in text for text in ads.admin.definition(jobs.name).root.xpath("//@*")))


def test_damage_to_ads_s_own_records_stops_neither_writes_nor_expiry(ads):
    space = ads.admin.new_space(encrypted=True, max_bytes=1000)
    space.do("put", entry("a", "1", ttl=1), idempotency_key="k").ok()
    damage(ads, b"l/", b"x/", b"i/")
    assert "Idempotency-Key was altered" in space.do("put", entry("a", "1", ttl=1), idempotency_key="k").root.text
    space.put("b", "2", ttl=1)
    eventually(lambda: not any(b"e/b" in records for records in stored(ads).values()))
    space.put("a", "3")
    assert space.contents() == {"a": "3"}
