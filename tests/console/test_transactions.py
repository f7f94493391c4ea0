"""What the console shows of transactions and previous values."""

import pytest
from playwright.sync_api import expect

from ads.client import SchemaViolation, op
from tests.support.processes import eventually


@pytest.mark.parametrize(
    ("kind", "old", "new", "shown"),
    [
        ("key-value", "old", "new", ["new", "old"]),
        ("document", '{"a": 1}', '{"b": 2}', ['{"b": 2}', '{"a": 1}']),
        ("column", {"a": "1"}, {"b": "2"}, ["b=2", "a=1"]),
    ],
)
def test_live_changes_shows_the_previous_value_and_the_origin(user, client, kind, old, new, shown):
    client.admin.create("D", kind, tables={"t": {"a": "string", "b": "string"}} if kind == "column" else None)
    handle = {"key-value": client.entries("D"), "document": client.documents("D"), "column": client.table("D", "t")}[
        kind
    ]
    handle.put("k", old)
    user.visit("dataspace?name=D&tab=Definition")
    user.press("Settings")
    user.field("Keep previous values").check()
    user.submit("Save")
    expect(user.page.locator("dt:text('Previous values') + dd")).to_have_text("yes")
    user.follow("Live changes")
    expect(user.page.get_by_role("status")).to_contain_text("Watching")
    with handle.watch() as events:
        client.atomic([(handle.with_origin(actor="ada", conversation_id="c7"), op.put("k", new))])
        transaction = next(events).transaction
    cells = user.rows.locator("td")
    expect(cells.nth(1).locator("small")).to_have_text(["for ada", "conversation c7", f"transaction {transaction}"])
    assert cells.all_text_contents()[-2:] == [shown[0], f"{shown[1]}version 1"]
    user.follow("Definition")
    user.press("Settings")
    user.field("Keep previous values").uncheck()
    user.submit("Save")
    assert not client.admin.dataspace("D").previous_values


def test_the_overview_counts_transactions_as_data(user, client):
    first, second = (client.entries(client.admin.create(name).name) for name in "DE")

    def is_counted():
        with pytest.raises(SchemaViolation):
            client.atomic([(first, op.put("k", "v")), (second, op.count("n", -1, minimum=0))])
        return user.row("SchemaViolation").filter(has_text="transaction").count()

    assert eventually(is_counted)
