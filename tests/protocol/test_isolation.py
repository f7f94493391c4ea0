"""No choice of names or keys lets two dataspaces or tables meet."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.wire import Space, entry, row, schema, tag, unique

names = st.text("aA._-é1日", min_size=1, max_size=3)
fragments = st.sampled_from(["/", "a", ".", "_", "..", "e/", "r/a/", "t/", "guard", "floor", "%", "*", "\U0010ffff"])
keys = st.lists(st.lists(fragments, min_size=1, max_size=3).map("".join), min_size=1, max_size=4, unique=True)


def check_apart(places, keys):
    """Each place is a space and the attributes that pick it. Emptying one must leave the others whole."""
    for n, (space, picking) in enumerate(places):
        items = (row(key, {"c": n}) if space.table else entry(key, n) for key in keys)
        space.do("add", *items, **picking).ok()
    for n, (space, picking) in enumerate(places):
        everything = tag("row-range" if space.table else "entry-range", key="", all=True)
        found = space.do("get", everything, **picking).ok().item
        assert {each.get("key"): each.get("value") or each[0].text for each in found} == dict.fromkeys(keys, str(n))
        assert space.do("delete", everything, **picking).ok().item.get("count") == str(len(keys))


@settings(max_examples=10)
@given(st.lists(st.tuples(names, st.sampled_from([None, "A_B.C", "A.B_C", "a.B_C"])), max_size=4, unique=True), keys)
@example([("a", "A_B.C"), ("a", "A.B_C"), ("a", None), ("A", None)], ["a"])
def test_dataspaces_never_meet(server, dataspaces, keys):
    start = unique()
    places = []
    for name, owner in dataspaces:
        server.admin.create(start + name, owner=owner, private=bool(owner)).ok()
        places.append((Space(server.admin, start + name), {"owner": owner}))
    check_apart(places, keys)


@settings(max_examples=10)
@given(st.lists(names, min_size=2, max_size=4, unique=True), keys)
@example(["a", "a.", "a-", "a1", "A", "日" * 128], ["a", "/a", "./a", "k" * 1024])
def test_tables_never_meet(server, tables, keys):
    name = server.admin.new_space(schema(**dict.fromkeys(tables, "c")), data_type="column").name
    check_apart([(Space(server.admin, name, table), {}) for table in tables], keys)
