import pytest

from tests.support.wire import entry, grant, row, tag

KEYS = ["A", "B", "a", "a b", "a/", "ab", "a~", "aé", "a\uffe0", "a😀", "a\U0010ffff", "b"]


@pytest.fixture
def filled(kv):
    kv.do("put", *(entry(key, key) for key in reversed(KEYS))).ok()
    return kv


def keys_in(space, *only, **values):
    found = space.do("get", tag("entry-range", *only, **values)).ok().item
    return [each.get("key") for each in found], found.get("more") == "true"


def test_keys_are_in_the_order_of_their_bytes(filled):
    assert keys_in(filled, key="") == (KEYS, False)
    assert keys_in(filled, key="a", reverse=True) == (KEYS[2:-1][::-1], False)


def test_bounds_are_exclusive_whole_keys(filled):
    assert keys_in(filled, key="a", after="a", before="ab") == (["a b", "a/"], False)
    assert keys_in(filled, key="b", after="A", before="z") == (["b"], False)
    assert keys_in(filled, key="", after="b", before="a") == ([], False)
    assert keys_in(filled, key="", after="") == (KEYS, False)
    assert keys_in(filled, key="nothing") == ([], False)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("limit", [1, 5, 12, 13, 10**20])
def test_paging_says_more_exactly_when_there_is(filled, limit, reverse):
    seen, more = [], True
    while more:
        bound = {"before" if reverse else "after": seen[-1]} if seen else {}
        keys, more = keys_in(filled, key="", limit=limit, reverse=reverse, **bound)
        seen += keys
        assert more == (len(seen) < len(KEYS))
    assert seen == (KEYS[::-1] if reverse else KEYS)


def test_items_narrow_a_range(filled):
    named = [entry(key) for key in ("ab", "b", "absent", "a", "ab")]
    assert keys_in(filled, *named, key="a") == (["a", "ab"], False)
    assert keys_in(filled, *named, key="", limit=2, reverse=True) == (["b", "ab"], True)
    assert filled.do("delete", tag("entry-range", *named, key="")).ok().item.get("count") == "3"


def test_a_key_range_has_no_values(filled):
    (only,) = filled.do("get", tag("entry-key-range", key="b")).ok().item
    assert dict(only.attrib) == {"key": "b", "version": "1"}


def test_a_range_sees_what_came_before_it_and_not_after(kv):
    everything = tag("get", tag("entry-range", key=""))
    reply = kv.request(tag("put", entry("a", "1")), everything, tag("put", entry("b", "2")), everything).ok()
    assert [len(found) for found in reply.root.iter("entry-range")] == [1, 2]


def test_a_range_delete_counts_and_pages(filled):
    deleted = filled.do("delete", tag("entry-range", key="a", limit=2, reverse=True)).ok().item
    assert (deleted.get("count"), deleted.get("more")) == ("2", "true")
    assert [each.get("key") for each in deleted] == ["a\U0010ffff", "a😀"]
    assert list(filled.contents()) == [*KEYS[:-3], "b"]


def test_a_range_delete_lists_keys_only_to_a_reader(admin, filled):
    blind = admin.register()
    admin.authorize(filled.name, grant(blind.service, "D")).ok()
    deleted = filled.by(blind).do("delete", tag("entry-range", key="a")).ok().item
    assert (deleted.get("count"), len(deleted)) == ("9", 0)


def test_deleting_everything_must_be_meant_and_spares_the_bookkeeping(filled):
    for values in ({}, {"after": ""}, {"limit": 5}, {"all": False}):
        assert filled.do("delete", tag("entry-range", key="", **values)).error == "InvalidRequest"
    first = filled.do("add", entry("once", "v"), idempotency_key="k")
    assert filled.do("delete", tag("entry-range", key="", all=True)).ok().item.get("count") == "13"
    assert filled.do("add", entry("once", "v"), idempotency_key="k").body == first.body
    assert filled.contents() == {}
    assert filled.put("a", "v").get("version") == "2"


def test_a_row_range_stays_in_its_table(lines):
    lines.request(tag("put", row("a"), table="other"), tag("put", row("a"), row("b"), table="lines")).ok()
    assert lines.do("delete", tag("row-range", key="", all=True)).ok().all("key", "row") == ["a", "b"]
    assert lines.request(tag("get", tag("row-range", key=""), table="other")).all("key", "row") == ["a"]


def test_a_range_of_many_pages(kv):
    keys = [f"{n:05}" for n in range(3000)]
    kv.do("put", *(entry(key, "v") for key in keys)).ok()
    assert keys_in(kv, key="") == (keys, False)
    assert keys_in(kv, key="", limit=2048, reverse=True) == (keys[::-1][:2048], True)
    assert kv.do("delete", tag("entry-range", key="0")).ok().all("key") == keys
    assert kv.contents() == {}
