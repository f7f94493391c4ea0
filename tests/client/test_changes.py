"""Counters in rows and documents, and what an event says of a change's cause and of the value before it."""

from decimal import Decimal

import pytest

from ads.client import Counter, DoesNotExist, Item, SchemaViolation, op
from tests.support.wire import unique


@pytest.fixture
def parts(client):
    tables = {"parts": {"name": "string", "onhand": "integer", "price": "decimal"}}
    name = client.admin.create(unique(), tables=tables, previous_values=True).name
    return client.table(name, "parts", types={"onhand": int})


@pytest.fixture
def docs(client):
    made = client.admin.create(unique(), "document", previous_values=True)
    assert made.previous_values
    return client.documents(made.name)


def test_counters_in_a_row(parts):
    with pytest.raises(DoesNotExist):
        parts.count("bolt", "onhand", create=False)
    assert parts.count("bolt", "onhand", 5) == 5
    written = parts.set("bolt", {"name": "Bolt", "onhand": Counter(-2, minimum=0), "price": Counter(0.1)})
    assert written.value == {"onhand": 3, "price": Decimal("0.1")}
    with pytest.raises(SchemaViolation, match="below min"):
        parts.atomic([op.count("nut", field="onhand"), op.count("bolt", -4, field="onhand", minimum=0)])
    assert [item.value for item in parts.range()] == [{"name": "Bolt", "onhand": 3, "price": "0.1"}]


def test_a_counter_in_a_document(docs):
    assert [docs.count("d", "stock.free", by) for by in (2, Decimal("1E-7"))] == [2, Decimal("2.0000001")]
    with pytest.raises(TypeError, match="Counter"):
        docs.set("d", {"stock": {"free": Counter(1)}})


def test_an_event_has_the_origin_and_the_previous_item(client, parts, docs):
    entries = client.entries(client.admin.create(unique(), previous_values=True).name)
    for space, old, new in ((parts, {"onhand": 1}, {}), (docs, {"n": 1}, {}), (entries, b"\xff", "")):
        with space.watch() as events:
            space.put("k", old)
            space.with_origin(actor="<ada>", conversation_id="c1").put("k", new)
            space.delete("k")
            changes = [next(events).changes[0] for _ in range(3)]
        assert [(it.value, it.previous, it.actor, it.conversation_id) for it in changes] == [
            (old, None, None, None),
            (new, Item("k", old, 1), "<ada>", "c1"),
            (None, Item("k", new, 2), None, None),
        ]
