"""ADS-transaction on the wire. One dataspace is on the store under test, and the other on SQLite."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.processes import eventually
from tests.support.wire import Space, document, entry, grant, indexes, row, schema, tag, unique

MIB = 2**20


@pytest.fixture
def other(admin):
    return admin.new_space(instance_id="spare")


def transfer(source, target, amount, **values):
    (first, first_key), (second, second_key) = source, target
    debit, credit = entry(first_key, by=-amount, min=0), entry(second_key, by=amount)
    return first.client.transaction(first.part("set", debit), second.part("set", credit), **values)


@contextmanager
def repeating(*actions):
    """Runs each action again and again in a thread of its own, and gives the counts of their runs."""
    stop, counts = threading.Event(), [0] * len(actions)

    def repeat(n):
        while not stop.is_set():
            actions[n]()
            counts[n] += 1

    with ThreadPoolExecutor(len(actions)) as pool:
        running = [pool.submit(repeat, n) for n in range(len(actions))]
        try:
            yield counts
        finally:
            stop.set()
        for each in running:
            each.result()


def test_stock_is_reserved_and_the_order_made_together(admin):
    stock = Space(admin, admin.new_space(schema(parts="onhand:integer*"), data_type="column").name, "parts")
    orders = admin.new_space(indexes("part"), data_type="document", instance_id="spare")
    stock.do("put", row("bolt", {"onhand": 5})).ok()

    def order(key):
        taken = tag("row", tag("col", cn="onhand", by=-3, min=0), key="bolt")
        return admin.transaction(
            stock.part("set", taken), orders.part("add", document(key, {"part": "bolt"})), conversation_id="c"
        )

    reply = order("o1").ok()
    assert (reply.root.tag, reply.root.get("conversation-id")) == ("ADS-transaction", "c")
    assert reply.all("dataspace", "ADS-response") == [stock.name, orders.name]
    assert reply.root.xpath("//col/text()") == ["2"]
    assert order("o2").errors == ["SchemaViolation", "NotExecuted"]
    stock.do("put", row("bolt", {"onhand": 3})).ok()
    assert order("o1").errors == ["NotExecuted", "AlreadyExists"]
    assert stock.contents() == {"bolt": {"onhand": "3"}}
    assert orders.request(tag("query", tag("match", '{"part": "bolt"}'))).all("key", "document") == ["o1"]


@pytest.mark.parametrize("heavy", [0, 1])
def test_every_kind_of_write_lands_in_either_role(admin, heavy):
    spaces = [admin.new_space(max_bytes=10_000), admin.new_space(max_bytes=10_000, instance_id="spare")]
    for space in spaces:
        space.do("put", entry("gone", "xx"), entry("kept", "1", ttl=1000), entry("read", "r")).ok()
    work = tag("delete", entry("gone")) + tag("get", entry("read", version=1)) + tag("set", entry("kept", by=1))
    sizes = [100 if n == heavy else 1 for n in range(2)]
    parts = [
        tag("ADS-request", work, tag("add", entry("new", "v" * size)), dataspace=space.name)
        for space, size in zip(spaces, sizes, strict=True)
    ]
    assert admin.transaction(*parts).ok().all("value")[1::4] == ["r", "r"]
    for space, size in zip(spaces, sizes, strict=True):
        assert space.contents() == {"kept": "2", "new": "v" * size, "read": "r"}
        assert space.get("kept").get("expires") and space.put("gone", "").get("version") == "2"
        assert admin.definition(space.name).root[0].get("used-bytes") == str(len("kept2newreadrgone") + size)
    too_much = admin.transaction(
        spaces[0].part("put", entry("a", "v")), spaces[1].part("put", entry("a", "v" * 10_000))
    )
    assert too_much.errors == ["NotExecuted", "QuotaExceeded"]


def test_a_get_is_a_condition(admin, kv, other):
    kv.put("k", "v")
    write = other.part("put", entry("w", "v"))
    assert admin.transaction(kv.part("get", entry("k", version=2)), write).errors == ["NewerVersion", "NotExecuted"]
    assert admin.transaction(kv.part("get", entry("k", absent=True)), write).errors == ["AlreadyExists", "NotExecuted"]
    assert not other.contents()
    reply = admin.transaction(kv.part("get", entry("k", version=1), entry("no", absent=True)), write).ok()
    assert reply.all("absent") == [None, "true", None] and other.contents() == {"w": "v"}


def test_events_carry_one_id_and_a_failed_transaction_makes_none(admin, kv, other, watch):
    watchers = [watch(kv), watch(other)]
    assert admin.transaction(kv.part("put", entry("no", "v")), other.part("set", entry("no", "v"))).errors
    for _ in range(2):
        admin.transaction(kv.part("put", entry("k", "v")), other.part("put", entry("k", "v")), actor="Ann").ok()
    admin.transaction(kv.part("put", entry("alone", "v"))).ok()
    first, second = ([each.next()[1][0] for _ in range(2)] for each in watchers)
    ids = [[(it[0].get("key"), it.get("actor"), it.get("transaction")) for it in events] for events in (first, second)]
    assert ids[0] == ids[1] and ids[0][0] != ids[0][1] and ids[0][0][:2] == ("k", "Ann")
    assert watchers[0].next()[1][0].get("transaction")


def test_a_repeat_under_an_idempotency_key_writes_nothing(admin, kv, other):
    kv.put("a", "10"), other.put("b", "0")
    key = unique()
    first, again = (transfer((kv, "a"), (other, "b"), 3, idempotency_key=key).ok() for _ in range(2))
    assert first.body == again.body and (kv.contents(), other.contents()) == ({"a": "7"}, {"b": "3"})
    assert transfer((other, "b"), (kv, "a"), 1, idempotency_key=key).error == "InvalidRequest"


def test_rights_apply_to_each_part(admin, kv, other):
    service = admin.register()
    parts = kv.part("add", entry("k", "v")), other.part("add", entry("k", "v"))
    admin.authorize(kv.name, grant(service.service, "C")).ok()
    assert service.transaction(*parts).error == "AccessDenied"
    admin.authorize(other.name, grant(service.service, "R")).ok()
    assert service.transaction(*parts).errors == ["NotExecuted", "AccessDenied"]
    assert not kv.contents()
    admin.authorize(other.name, grant(service.service, "C")).ok()
    service.transaction(*parts).ok()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("second", "error", "words"),
    [
        ('<ADS-request dataspace="{kv}" private="false"/>', "InvalidRequest", "stands twice"),
        ('<ADS-request dataspace="Absent"/>', "NoSuchDataspace", "Absent"),
        ('<ADS-request dataspace="{other}"/>' * 16, "LimitExceeded", "at most 16 parts"),
        ('<ADS-request dataspace="{other}"><get><entry-range key=""/></get></ADS-request>', "InvalidRequest", "range"),
        ('<ADS-request dataspace="{other}"><query/></ADS-request>', "InvalidRequest", "cannot hold query"),
        ('<ADS-request dataspace="{other}"><take/></ADS-request>', "InvalidRequest", "cannot hold take"),
        ('<ADS-request dataspace="{other}" continue-on-failure="1"/>', "InvalidRequest", "all or nothing"),
        ('<ADS-request dataspace="{other}" deadline-ms="9"/>', "InvalidRequest", "go on ADS-transaction"),
        ('<ADS-request dataspace="{other}" data-type="column"/>', "TypeMismatch", "not column"),
        ("<ADS-transaction/>", "InvalidRequest", "ADS-transaction"),
        ("<put/>", "InvalidRequest", "put"),
        (tag("ADS-request", tag("get", entry("k") * 1000), dataspace="{other}"), "LimitExceeded", "1,000 items"),
        (tag("ADS-request", tag("put", entry("k", "v" * 4 * MIB)), dataspace="{other}"), "LimitExceeded", "4 MiB"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(admin, kv, other, second, error, words):
    reply = admin.transaction(kv.part("put", entry("k", "v")), second.format(kv=kv.name, other=other.name))
    assert (reply.root.tag, reply.error) == ("ADS-transaction", error) and words in reply.root.text
    assert not kv.contents() and not other.contents()


def test_the_largest_transactions_fit(admin, kv, other):
    spaces = [kv, other, *(admin.new_space() for _ in range(14))]
    admin.transaction(*(each.part("put", entry("k", each.name)) for each in spaces)).ok()
    assert all(each.contents() == {"k": each.name} for each in spaces)
    items = [entry(f"{n:0250}", "v" * 4100) for n in range(500)]
    for extra in (kv, other):
        parts = [each.part("put", *items[each is not extra :]) for each in (kv, other)]
        admin.transaction(*parts, idempotency_key=unique()).ok()
    assert len(kv.contents()) == len(other.contents()) == 501


def test_every_read_sees_the_whole_total_and_nobody_starves(admin, kv, other):
    """Transfers move money between the dataspaces and within each, while single writes flood one of the accounts."""
    accounts = [(space, key) for space in (kv, other) for key in "ab"]
    for space, key in accounts:
        space.put(key, "100")
    kv.put("owed", "-200"), other.put("owed", "-200")
    chance = random.Random(1)

    def move():
        (first, second), amount = chance.sample([kv, other], 2), chance.randint(1, 20)
        debit = entry(chance.choice("ab"), by=-amount), entry("owed", by=amount)
        credit = entry(chance.choice("ab"), by=amount), entry("owed", by=-amount)
        admin.transaction(first.part("set", *debit), second.part("set", *credit)).ok()

    def read_both():
        reply = admin.transaction(*(each.part("get", entry("a"), entry("b")) for each in (kv, other))).ok()
        assert sum(map(int, reply.all("value"))) == 400

    def read_ranges():
        assert [sum(map(int, each.contents().values())) for each in (kv, other)] == [0, 0]

    def touch():
        for space in (kv, other):
            space.do("set", entry("a", by=0)).ok()

    with repeating(move, move, move, read_both, read_ranges, touch) as counts:
        eventually(lambda: min(counts) >= 15, 120)
    read_both()
