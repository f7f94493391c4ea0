"""`ttl="none"` removes an expiry, and `replace` writes a whole document without touching its expiry or lease."""

import pytest

from tests.support.processes import eventually
from tests.support.wire import Space, document, entry, indexes, row, schema, tag

ITEMS = {
    "key-value": lambda key, **values: entry(key, "1", **values),
    "column": lambda key, **values: row(key, {"n": 1}, **values),
    "document": lambda key, **values: document(key, {"n": 1}, **values),
}


@pytest.mark.parametrize("data_type", ITEMS)
def test_an_item_written_with_no_ttl_outlives_its_former_expiry_and_the_default(admin, data_type):
    table, item = "t" if data_type == "column" else None, ITEMS[data_type]
    tables = [schema(t="n")] if table else []
    space = Space(admin, admin.new_space(*tables, data_type=data_type, default_ttl=1).name, table)
    writes = [(name, item(name, ttl="none")) for name in ("put", "set")]
    if data_type == "key-value":
        writes += [(name, entry(f"counter in {name}", by=1, ttl="none")) for name in ("put", "set")]
    if data_type == "document":
        writes.append(("set", document("empty", ttl="none")))
    keys = [written.split('"')[1] for _, written in writes]

    # One request does it all, so that nothing expires between an item's two writes.
    space.request(
        tag("add", *map(item, keys), item("add", ttl="none"), table=table),
        *(tag(name, written, table=table) for name, written in writes),
        tag("add", item("brief"), table=table),
        atomic=True,
    ).ok()
    eventually(lambda: "brief" not in space.everything())
    left = space.everything()
    assert sorted(left) == sorted([*keys, "add"]) and not any("expires" in each for each in left.values())


def test_the_expiry_sweep_spares_an_item_whose_expiry_was_removed(kv, watch):
    watcher = watch(kv)
    kv.put("kept", "v", ttl=0.5)
    kv.do("put", entry("kept", "v", ttl="none"), entry("later", "v", ttl=0.6)).ok()
    eventually(lambda: watcher.take(1)[-1].startswith("expire later"))
    assert kv.contents() == {"kept": "v"}


def test_a_set_without_a_ttl_keeps_having_no_expiry(admin):
    kv = admin.new_space(default_ttl=600)
    kv.do("put", entry("k", by=1, ttl="none")).ok()
    kv.do("set", entry("k", by=1)).ok()
    assert kv.get("k").get("expires") is None
    kv.put("k", "v")
    assert kv.get("k").get("expires")


@pytest.fixture
def jobs(admin):
    return admin.new_space(indexes("kind", rules={"required": ["kind"]}), data_type="document", default_ttl=600)


def test_replace_writes_the_whole_text_and_keeps_the_expiry_and_the_lease(jobs):
    jobs.do("put", document("j", {"kind": "mail", "old": 1})).ok()
    lease_id = jobs.request(tag("take", lease=600)).ok().item.get("lease-id")
    before, text = jobs.everything()["j"], '{"kind": "post", "to": null, "n": 1.50}'
    version = jobs.do("set", document("j", text, replace=True, lease_id=lease_id)).ok().item.get("version")
    assert {"expires", "leased-until", "attempts"} <= before.keys()
    assert jobs.everything()["j"] == before | {"text": text, "version": version}
    assert jobs.request(tag("take", lease=600)).ok().items == []
    for kind, keys in (('"mail"', []), ('"post"', ["j"])):
        assert jobs.do("query", tag("where", tag("eq", kind, field="kind"))).ok().all("key", "document") == keys
    jobs.do("delete", document("j", lease_id=lease_id)).ok()


def test_a_replace_that_is_refused_changes_nothing(jobs):
    whole = {"kind": "post"}
    jobs.do("put", document("j", {"kind": "mail"})).ok()
    before = jobs.everything()
    for operation, item, error in [
        ("set", document("j", {}, replace=True), "SchemaViolation"),
        ("set", document("j", whole, replace=True, version=99), "NewerVersion"),
        ("set", document("absent", whole, replace=True), "DoesNotExist"),
        ("set", document("j", replace=True, ttl="none"), "InvalidRequest"),
        ("set", document("j", "[]", replace=True), "InvalidRequest"),
        ("put", document("j", whole, replace=True), "InvalidRequest"),
        ("put", document("j", ttl="none"), "InvalidRequest"),
        ("put", document("j", whole, ttl="never"), "InvalidRequest"),
        ("put", document("j", whole, ttl=0), "InvalidRequest"),
    ]:
        assert jobs.do(operation, item).errors == [error], item
    assert jobs.everything() == before


def test_a_set_of_only_a_ttl_leaves_the_text(jobs):
    jobs.do("put", document("j", '{ "kind": 1.50 }')).ok()
    before = jobs.everything()["j"]
    jobs.do("set", document("j", ttl=6000)).ok()
    after = jobs.everything()["j"]
    assert after["text"] == before["text"] and after["expires"] > before["expires"]
