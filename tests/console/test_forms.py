"""A form changes only what its user changed, whatever a second admin or the network does meanwhile."""

import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from ads.client import Column, Listener, Rights
from tests.support.wire import Space, document, tag


def test_saving_rights_does_not_give_back_what_another_admin_withdrew(user, client):
    client.admin.create("D", rights={"A.B": "CRU"})
    user.visit("rights")
    user.press("Edit A.B on D")
    client.admin.authorize("D", {"A.B": "R"})
    user.field("schema read").check()
    user.field("data delete").check()
    user.press("Save")
    assert user.conflict() == [
        ["Data", "create, read, update", "read", "read, delete"],
        ["Schema", "none", "none", "read"],
    ]
    assert client.admin.dataspace("D").rights == {"A.B": Rights("R")}
    user.submit("Save yours")
    assert client.admin.dataspace("D").rights == {"A.B": Rights("RD", "R")}


def test_a_change_of_something_else_is_kept_and_needs_no_question(user, client):
    client.admin.create("D", max_bytes=1000)
    user.visit("dataspace?name=D&tab=Definition")
    user.press("Settings")
    client.admin.authorize("D", {"A.B": "R"})
    user.fill("Requests a second", " 5,000 ")
    user.submit("Save")
    found = client.admin.dataspace("D")
    assert (found.max_bytes, found.max_requests_per_second, found.rights) == (1000, 5000, {"A.B": Rights("R")})
    sent = user.last_sent('"create"')
    assert "if-revision" in sent and "max-bytes" not in sent


def test_a_conflict_can_be_given_up(user, client):
    client.admin.create("D", max_bytes=1000)
    user.visit("dataspace?name=D&tab=Definition")
    user.press("Settings")
    client.admin.set_quotas("D", max_bytes=2000)
    user.fill("Bytes of keys and values", "3000")
    user.press("Save")
    assert user.conflict() == [["Bytes of keys and values", "1000", "2000", "3000"]]
    user.press("Keep what is stored")
    expect(user.field("Bytes of keys and values")).to_have_value("2000")
    user.submit("Save")
    assert client.admin.dataspace("D").max_bytes == 2000


def test_editing_a_service_keeps_others_changes_and_revives_nothing(user, client):
    client.admin.register("A.B", dataspace_rights="CR")
    user.visit("services")
    user.press("Edit A.B")
    client.admin.register("A.B", dataspace_rights="R")
    user.field("Priority").select_option("7")
    user.press("Save")
    user.submit("Save yours")
    (found,) = client.admin.services()
    assert (found.dataspace_rights, found.priority) == ("R", 7)
    user.press("Edit A.B")
    client.admin.remove_service("A.B")
    user.fill("Endpoint", "http://127.0.0.1:1/")
    user.press("Save")
    expect(user.alert).to_contain_text("No service A.B is registered")
    assert not client.admin.services()


def test_something_new_never_replaces_what_just_took_its_name(user, client):
    user.visit("dataspaces")
    user.press("New dataspace")
    client.admin.create("D", rights={"A.B": "R", "C.D": "R"})
    user.fill("Name", "D")
    user.fill("Default time to live, in seconds", "5")
    user.press("Create")
    user.expect_error_on("Name", re.compile("D exists already"))

    user.visit("dataspace?name=D&tab=Listeners")
    user.press("New listener")
    client.admin.add_listener("D", Listener("audit", ["A.B"]))
    user.fill("Id", "audit")
    user.fill("Services", "C.D")
    user.press("Add")
    user.expect_error_on("Id", re.compile("audit exists already"))

    user.visit("services")
    user.press("New service")
    client.admin.register("A.B", priority=3)
    user.fill("Name", "A.B")
    user.press("Save")
    user.expect_error_on("Name", re.compile("A.B exists already"))

    user.visit("dataspace?name=D&tab=Rights")
    user.press("Grant rights")
    user.fill("Service", "A.B")
    user.field("data create").check()
    user.press("Grant")
    user.press("Edit those")
    expect(user.field("data read")).to_be_checked()
    found = client.admin.dataspace("D")
    assert (found.default_ttl, found.listeners[0].services, found.rights["A.B"]) == (None, ["A.B"], Rights("R"))
    assert client.admin.services()[0].priority == 3


def test_editing_a_listener_keeps_a_service_that_another_admin_added(user, client):
    client.admin.create("D", rights=dict.fromkeys(("A.A", "B.B", "C.C"), "R"), listeners=[Listener("L", ["A.A"])])
    user.visit("listeners")
    user.press("Edit L of D")
    client.admin.add_listener("D", Listener("L", ["A.A", "B.B"]))
    user.fill("Services", "C.C")
    user.press("Save")
    user.submit("Save yours")
    assert client.admin.listeners("D")[0].services == ["B.B", "C.C"]


def test_a_schema_edit_keeps_a_column_that_another_admin_added(user, client):
    client.admin.create("L", tables={"t": {"a": "string", "b": "string"}})
    user.visit("dataspace?name=L&tab=Schema")
    user.press("Drop column b of t")
    client.admin.create("L", tables={"t": {"a": "string", "b": "string", "theirs": "integer"}}, version="1.1")
    user.press("Drop")
    user.submit("Drop anyway")
    assert client.admin.dataspace("L").tables == {"t": {"a": Column(), "theirs": Column("integer")}}


def test_a_dataspace_that_was_made_again_is_not_removed_unseen(user, client):
    client.admin.create("D")
    user.visit("dataspace?name=D&tab=Definition")
    user.press("Remove dataspace")
    client.admin.remove("D")
    client.admin.create("D", "document")
    user.fill("Type its name to confirm", "D")
    user.press("Remove")
    assert user.conflict() == [["Type", "key-value, on main", "document, on main"]]
    assert client.admin.dataspace("D").data_type == "document"


def test_a_row_changes_only_in_the_edited_column(user, client):
    client.admin.create("L", tables={"t": {"a": "string", "b": "string", "n": "integer", "gone": "string"}})
    rows = client.table("L", "t")
    rows.put("r", {"a": "x\r\ny", "b": b"\0", "n": 1, "gone": ""})
    user.visit("dataspace?name=L")
    user.press("Edit r")
    user.fill("n (integer)", "many")
    user.page.keyboard.press("Enter")
    user.expect_error_on("n (integer)", re.compile("takes the type integer"))
    user.fill("n (integer)", "2")
    user.press("Clear gone")
    rows.set("r", {"a": "theirs", "n": 9})
    user.field("n (integer)").press("Enter")
    assert user.conflict() == [
        ["a (string)", "x\r\ny", "theirs", "theirs"],
        ["n (integer)", "1", "9", "2"],
        ["gone (string)", "empty", "empty", "no value"],
    ]
    user.submit("Save yours")
    assert rows.get("r").value == {"a": "theirs", "b": b"\0", "n": "2"}
    assert user.last_sent("<set").count("<col") == 2

    expect(user.rows).not_to_contain_text("9")
    user.press("Delete r")
    rows.set("r", {"n": 3})
    user.press("Delete")
    assert "n=3" in user.conflict()[0][2]
    user.submit("Delete anyway")
    assert not list(rows.range())


def test_an_item_that_was_deleted_meanwhile_comes_back_only_on_request(user, client):
    entries = client.entries(client.admin.create("D").name)
    entries.put("k", "old")
    user.visit("dataspace?name=D")
    user.press("Edit k")
    entries.delete("k")
    user.fill("Value", "typed")
    user.press("Save")
    user.press("Add it again")
    assert not list(entries.range())
    user.submit("Save")
    assert entries.get("k").value == "typed"


def test_saving_a_document_keeps_its_expiry_and_its_lease(user, client, server):
    client.admin.create("J", "document", default_ttl=500)
    jobs, wire = client.documents("J"), Space(server.admin, "J")
    jobs.put("leased", {"n": 1}, ttl=1000)
    jobs.put("permanent", {"n": 1}, ttl="none")
    lease_id = wire.request(tag("take", lease=600)).item.get("lease-id")
    before = wire.everything()
    user.page.clock.set_fixed_time(datetime.now(UTC) + timedelta(minutes=10))
    user.visit("dataspace?name=J")
    for key in before:
        user.press(f"Edit {key}")
        user.fill("JSON", text := '{"n": 1000000000000000000000001, "none": null}')
        user.submit("Save")
        assert wire.everything()[key] == before[key] | {"text": text, "version": str(int(before[key]["version"]) + 1)}
    user.press("Edit leased")
    user.field("Expires").select_option("never")
    user.submit("Save")
    assert jobs.get("leased").expires is None
    user.press("Edit permanent")
    user.field("Expires").select_option("after a time")
    user.fill("Seconds from now", "90")
    user.submit("Save")
    assert jobs.get("permanent").expires < datetime.now(UTC) + timedelta(seconds=91)
    wire.do("delete", document("leased", lease_id=lease_id)).ok()


def test_typing_leaves_the_other_line_endings_alone(user, client):
    entries = client.entries(client.admin.create("D").name)
    entries.put("k", "a\r\nb\nc\rd\r\n")
    user.visit("dataspace?name=D")
    user.press("Edit k")
    for place, typed in (("Control+Home", "<"), ("Control+End", ">")):
        user.field("Value").press(place)
        user.page.keyboard.type(typed)
    user.submit("Save")
    assert entries.get("k").value == "<a\r\nb\nc\rd\r\n>"


def test_any_edit_of_a_text_keeps_its_other_characters(user):
    rng, cases, expected = random.Random(1), [], []
    while len(cases) < 500:
        units = rng.choices(["a", "b", "\n", "\r\n", "\r"], k=rng.randrange(8))
        start, stop = sorted(rng.choices(range(len(units) + 1), k=2))
        typed = "x" * rng.randrange(2)
        edited = [*units[:start], *typed, *units[stop:]]
        if any(("\r", "\n") in zip(each, each[1:], strict=False) for each in (units, edited)):  # noqa: RUF007
            continue
        shown = "".join(each if each.isalpha() else "\n" for each in edited)
        cases.append(["".join(units), shown, start + len(typed)])
        expected.append("".join(edited))
    script = (
        "async cases => { const { spliced } = await import('./fields.js'); return cases.map(it => spliced(...it)) }"
    )
    assert user.page.evaluate(script, cases) == expected


@pytest.mark.parametrize(
    ("place", "button", "label", "typed", "words"),
    [
        ("dataspaces", "New dataspace", "Name", "my data", "1 to 128 letters"),
        ("dataspaces", "New dataspace", "Name", "a€", "1 to 128 letters"),
        ("services", "New service", "Name", "Portal", "Category.Name"),
        ("services", "Edit A.B", "Endpoint", "localhost:80", "an http or https URL"),
        ("dataspace?name=D&tab=Definition", "Settings", "Bytes of keys and values", "10 MB", "no unit"),
        ("dataspace?name=D&tab=Definition", "Settings", "Default time to live, in seconds", "1,5", "no comma"),
        ("dataspace?name=D", "New item", "Key", "a\x01", "control character U\\+0001"),
        ("listeners", "Edit L of D", "Services", "A.B, C.D", "C.D needs the right to read the data"),
    ],
)
def test_an_error_names_its_field_in_plain_words(user, client, place, button, label, typed, words):
    client.admin.register("A.B")
    client.admin.create("D", rights={"A.B": "R"}, listeners=[Listener("L", ["A.B"])])
    user.visit(place)
    user.press(button)
    user.fill(label, typed)
    user.page.keyboard.press("Enter")
    user.expect_error_on(label, re.compile(words))
    expect(user.field(label)).to_be_focused()


def test_a_call_under_way_cannot_be_dismissed_and_its_token_is_shown(user, client):
    user.visit("services")
    user.press("New service")
    user.fill("Name", "A.B")
    with user.slow("register-service"):
        user.press("Save")
        expect(user.dialog).to_contain_text("Working")
        for name in ("Save", "Cancel"):
            user.button(name).click(force=True)
        for _ in range(3):
            user.page.keyboard.press("Escape")
        user.page.go_back()
        expect(user.page.get_by_role("heading", name="Overview", include_hidden=True)).to_be_attached()
        expect(user.dialog).to_contain_text("Working")
    expect(user.field("Token")).to_have_value(re.compile("^ads_"))
    assert sum("register-service" in body for body in user.sent) == 1
    user.submit("Close")


def test_after_a_lost_reply_the_outcome_is_in_doubt_and_sending_again_is_safe(user, client):
    entries = client.entries(client.admin.create("D").name)
    entries.put("k", "old")
    user.visit("dataspace?name=D")
    user.press("Edit k")
    user.fill("Value", "new")
    with user.cut("<set", after_delivery=True):
        user.press("Save")
        expect(user.alert).to_contain_text("may or may not have been made")
    user.submit("Save")
    expect(user.page.get_by_text("already what is stored")).to_be_visible()
    assert (entries.get("k").value, entries.get("k").version) == ("new", 2)
