"""What the console can do, in real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from ads.client import Client, Column, Listener, Rights
from tests.support.events import listen
from tests.support.wire import Space, grant, grants, tag

MARKUP = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>&amp;'


def tab_to(page, name):
    for _ in range(60):
        if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {name}")


def test_from_nothing_to_an_edited_item_by_keyboard_alone(user, client):
    page = user.page

    def use(name, *typed):
        page.get_by_text(name, exact=True).or_(page.get_by_label(name)).first.wait_for()
        tab_to(page, name)
        page.keyboard.press("Enter")
        if typed:
            user.dialog.wait_for()
            page.keyboard.type(typed[0])
            for text in typed[1:]:
                page.keyboard.press("Tab")
                page.keyboard.type(text)

    use("Dataspaces")
    use("New dataspace", "Prefs")
    page.keyboard.press("Enter")
    use("New item", "theme", "dark")
    use("Save")
    use("Edit theme", "!")
    use("Save")
    expect(user.rows).to_contain_text("!")
    expect(user.button("Edit theme")).to_be_focused()
    assert sorted(client.entries("Prefs").get("theme").value) == sorted("dark!")


def test_stored_markup_shows_as_text(user, client, server):
    entries = client.entries(client.admin.create("D").name)
    entries.put(MARKUP, MARKUP)
    client.admin.register("A.B")
    client.admin.issue_token("A.B", label=MARKUP)
    user.visit("dataspace?name=D")
    expect(user.page.get_by_text(MARKUP)).to_have_count(2)
    user.follow("Live changes")
    expect(user.page.get_by_role("status")).to_contain_text("Watching")
    entries.put(MARKUP, MARKUP)
    expect(user.page.get_by_text(MARKUP)).to_have_count(2)
    user.visit("service?name=A.B")
    expect(user.page.get_by_text(MARKUP)).to_have_count(1)
    user.visit(f"dataspace?name={MARKUP}")
    expect(user.alert).to_contain_text("InvalidRequest")
    assert user.page.locator("main img, main script").count() == 0
    policy = server.admin.http("GET", "/console/")[1]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_filters_and_pages_live_in_the_url(user, client):
    for n in range(60):
        client.admin.create(f"D{n}")
    client.entries("D59").put_many({f"k{n:03}": "v" for n in range(120)})
    user.visit("dataspaces")
    user.press("Next dataspaces")
    user.page.reload()
    expect(user.page.get_by_role("status")).to_have_text("51–60 of 60 dataspaces")
    user.fill("Filter dataspaces", "d59")
    user.follow("D59")
    for step, first in (
        ("Next", "k050"),
        ("Next", "k100"),
        ("Previous", "k050"),
        ("Previous", "k000"),
        ("Next", "k050"),
    ):
        user.press(step)
        expect(user.rows.first).to_contain_text(first)
    user.page.reload()
    expect(user.rows.first).to_contain_text("k050")
    user.fill("Keys that begin with", "k11")
    user.page.keyboard.press("Enter")
    expect(user.rows).to_have_count(10)
    user.page.go_back()
    expect(user.field("Keys that begin with")).to_have_value("")
    user.page.evaluate("history.go(-6)")
    expect(user.field("Filter dataspaces")).to_have_value("d59")
    expect(user.rows).to_have_count(1)


def test_every_column_of_a_wide_table_can_be_reached(user, client):
    client.admin.create("W", tables={"t": {f"c{n}": "string" for n in range(44)} | {"__proto__": "string"}})
    client.table("W", "t").put("r", {"__proto__": "last"})
    user.visit("dataspace?name=W")
    expect(user.page.get_by_role("status")).to_have_text("1–30 of 45 columns")
    user.press("Next columns")
    expect(user.rows).to_contain_text("last")


@pytest.mark.tls
def test_from_a_new_service_to_its_listener_with_two_workers_behind_tls(user, client, server):
    assert server.url.startswith("https://") and len(server.children()) >= 2
    client.admin.create("D", "document")
    user.visit("services")
    user.press("New service")
    user.fill("Name", "A.B")
    user.press("Save")
    token = user.field("Token").input_value()
    user.page.keyboard.press("Enter")
    user.submit("Close")
    user.follow("A.B")
    user.press("Grant rights")
    user.fill("Public dataspace", "D")
    for right in ("data create", "data read", "schema read"):
        user.field(right).check()
    user.submit("Grant")
    assert client.admin.dataspace("D").rights == {"A.B": Rights("CR", "R")}
    user.follow("D")
    user.open_tab("Listeners")
    user.press("New listener")
    user.fill("Id", "audit")
    user.fill("Services", "A.B")
    user.field("put").uncheck()
    user.submit("Add")
    assert client.admin.listeners("D")[0].operations == ["add", "delete", "expire", "set", "take"]
    user.follow("Live changes")
    expect(user.page.get_by_role("status")).to_contain_text("Watching")
    with Client(server.url, token) as service:
        service.documents("D").add("k", {})
    expect(user.rows).to_contain_text("A.B")
    user.visit("listeners")
    expect(user.rows).to_contain_text("no endpoint")
    expect(user.page.get_by_role("cell", name="1", exact=True)).to_be_visible()


def test_tokens_have_a_label_and_a_date(user, client):
    client.admin.register("A.B")
    user.visit("service?name=A.B")
    user.press("New token for A.B")
    user.fill("Label", "night shift")
    user.press("Issue")
    user.submit("Close")
    first, second = client.admin.services("A.B")[0].tokens
    expect(user.row("night shift")).to_contain_text(f"{second.issued:%Y-%m-%d %H:%M:%S} UTC")
    user.press(f"Revoke {second.id}")
    user.submit("Revoke")
    assert client.admin.services("A.B")[0].tokens == [first]


def test_the_playground_runs_its_examples_and_forgets_its_draft(user, server, client):
    user.follow("Playground")
    for example in user.field("Example").locator("option").all_text_contents():
        user.field("Example").select_option(example)
        with user.page.expect_response(
            lambda it: it.request.post_data == user.page.get_by_role("textbox").input_value()
        ):
            user.page.get_by_role("textbox").press("Control+Enter")
        expect(user.page.get_by_role("status")).to_contain_text("200, 0 failed")
    assert Space(server.admin, "Prefs").contents() == {"in": "1", "out": "-1", "theme": "light"}
    assert [each.value for each in client.documents("History").range()] == [{"to": "light"}]
    user.page.get_by_role("textbox").fill("secret")
    user.press("Sign out")
    user.fill("Token", server.token)
    user.press("Sign in")
    user.follow("Playground")
    expect(user.field("Example")).to_have_value("Create a dataspace")
    expect(user.field("Reply")).to_have_count(0)


def test_a_wrong_or_revoked_token_leads_to_the_sign_in(user, client):
    token = client.admin.register("A.B").token
    user.press("Sign out")
    user.fill("Token", "wrong")
    user.press("Sign in")
    expect(user.alert).to_contain_text("Unauthenticated")
    user.fill("Token", token)
    user.press("Sign in")
    expect(user.page.get_by_role("heading", name="Dataspaces")).to_be_visible()
    client.admin.revoke_token("A.B", everything=True)
    expect(user.page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_tables_columns_and_indexes_need_no_xml(user, client):
    def schema():
        found = client.admin.dataspace("L")
        return found.version, found.tables

    user.visit("dataspaces")
    user.press("New dataspace")
    user.fill("Name", "L")
    user.field("Type").select_option("column")
    user.fill("First table", "t")
    user.fill("Name of column 1", "a")
    user.press("Another column")
    user.fill("Name of column 2", " n ")
    user.field("Type of column 2").select_option("integer")
    user.field("Index of column 2").check()
    user.submit("Create")
    assert schema() == ("1.0", {"t": {"a": Column(), "n": Column("integer", True)}})
    client.table("L", "t").put("r", {"a": "kept", "n": 1})

    user.follow("Schema")
    user.press("New table")
    user.fill("Name", "t")
    user.press("Save")
    user.expect_error_on("Name", "A table of this name exists.")
    user.fill("Name", "u")
    user.submit("Save")
    user.press("Add columns to u")
    user.fill("Name of column 1", "x")
    user.submit("Save")
    user.press("Edit column a of t")
    user.field("Indexed").check()
    user.submit("Save")
    assert schema() == ("1.3", {"t": {"a": Column("string", True), "n": Column("integer", True)}, "u": {"x": Column()}})

    user.press("Edit column n of t")
    user.field("Type").select_option("decimal")
    user.press("Save")
    user.expect_error_on("Delete its values in every row", re.compile("starts empty"))
    user.field("Delete its values in every row").check()
    user.submit("Save")
    expect(user.page.get_by_text("Version 2.0")).to_be_visible()
    user.press("Drop column x of u")
    user.submit("Drop")
    expect(user.page.get_by_text("Version 3.0")).to_be_visible()
    user.press("Drop table u")
    user.fill("Type its name to confirm", "u")
    user.submit("Drop")
    assert schema() == ("4.0", {"t": {"a": Column("string", True), "n": Column("decimal", True)}})
    assert client.table("L", "t").get("r").value == {"a": "kept"}


def test_a_json_schema_and_indexes_need_no_xml(user, client):
    rules = '{"properties": {"n": {"maximum": 1000000000000000000000001}}}'
    client.admin.create("J", "document")
    user.visit("dataspace?name=J&tab=Schema")
    user.press("New index")
    user.fill("Indexed fields", "kind, in.n,")
    user.submit("Save")
    user.press("Edit the JSON Schema")
    user.fill("JSON Schema", '{"type": 5}')
    user.press("Save")
    user.expect_error_on("JSON Schema", re.compile("no JSON Schema"))
    user.fill("JSON Schema", rules)
    user.press("Indent")
    user.submit("Save")
    user.press("Remove the index on kind")
    user.submit("Remove")
    found = client.admin.dataspace("J")
    assert (found.indexes, json.loads(found.json_schema)) == (["in.n"], json.loads(rules))
    user.follow("Data")
    user.press("New item")
    user.fill("Key", "k")
    user.fill("JSON", '{"n": 1e30}')
    user.press("Save")
    user.expect_error_on("JSON", re.compile("breaks the JSON Schema"))


def test_documents_are_queried(user, client):
    client.admin.create("Jobs", indexes=["kind"])
    client.documents("Jobs").put_many({"a": {"kind": MARKUP, "n": 10**30}, "b": {"kind": "b", "n": 0.25}})
    user.visit("dataspace?name=Jobs&tab=Query")

    def run(conditions):
        user.page.get_by_label("Conditions").fill(conditions)
        user.press("Run")

    for typed, keys in {"kind = 'b'\nn <> 1": "b", "n > .5": "a", "n < +5.": "b", "n > -.5": "ab"}.items():
        run(typed)
        expect(user.rows.locator("td:first-child")).to_have_text(list(keys))
    for typed, words in {"kind = b and n > 1": "its own line", "n > 0,5": "plain number", "n = 007": '"007"'}.items():
        run(typed)
        expect(user.alert).to_contain_text(words)
        expect(user.rows).to_have_count(0)
    user.fill("Group by", "kind")
    user.fill("Aggregates", "count, sum(n)")
    run("")
    user.page.reload()
    expect(user.page.get_by_role("cell")).to_have_text([json.dumps(MARKUP), "1", str(10**30), '"b"', "1", "0.25"])


def test_rights_are_read_by_dataspace_and_by_service(user, client):
    client.admin.create("Shared", rights={f"Team.S{n}": "RU" if n % 30 == 0 else "R" for n in range(70)})
    client.admin.create("Second", rights={"Team.S30": "R"})
    client.admin.create("Own", owner="Team.S30")
    user.visit("rights")
    user.fill("Filter dataspaces", "shared")
    user.field("Who may").select_option("write")
    expect(user.rows.get_by_role("link", name="Team")).to_have_text(["Team.S0", "Team.S30", "Team.S60"])
    user.follow("Team.S30")
    expect(user.rows.locator("td:first-child")).to_have_text(["Ownprivate to Team.S30", "Second", "Shared"])
    expect(user.row("Shared").get_by_role("img").first).to_have_accessible_name("read, update")


def test_remove_service_lists_what_goes_and_what_blocks_it(user, client):
    client.admin.register("A.B")
    client.admin.create("D", rights={"A.B": "CR"}, listeners=[Listener("audit", ["A.B"])])
    client.admin.create("Own", owner="A.B")
    user.visit("services")
    user.press("Remove A.B")
    expect(user.dialog.get_by_role("listitem")).to_contain_text(["owns Own", "1 token", "D: data CR", "listener audit"])
    expect(user.button("Remove")).to_be_disabled()
    user.submit("Cancel")
    user.visit("dataspace?name=Own&owner=A.B&tab=Definition")
    user.press("Remove dataspace")
    user.fill("Type its name to confirm", "Own")
    user.submit("Remove")
    user.follow("Services")
    user.press("Remove A.B")
    user.submit("Remove")
    assert not client.admin.services() and not client.admin.dataspace("D").rights


def test_paused_listeners_are_resumed_and_the_system_instance_is_moved(user, server, new_ads):
    production = new_ads().start().admin
    production.new_space(grants(grant("Ops.Audit", "R")), tag("listeners", listen("Ops.Audit")))
    name = server.admin.restore(production.backup()).ok().root[0].get("name")
    user.visit("listeners")
    expect(user.rows).to_contain_text("Paused")
    user.press(f"Resume L of {name}")
    user.submit("Resume")
    expect(user.rows).not_to_contain_text("Paused")
    assert len(server.admin.admin("resume").ok().root) == 0

    user.visit("overview")
    user.press("Make system instance other")
    user.submit("Move")
    expect(user.row("other")).not_to_contain_text("Make")
    assert server.admin.admin("get-dataspace-types").root.xpath("*[1]//*[@system]/@id") == ["other"]


@pytest.mark.parametrize("width", [390, 1280])
def test_long_names_push_no_button_off_the_screen(user, client, width):
    name, service = "D" * 128, f"{'C' * 64}.{'N' * 64}"
    client.admin.register(service, endpoint="http://127.0.0.1:1/" + "e" * 500)
    listeners = [Listener("L" * 128, [service], prefix="p" * 500)]
    client.admin.create(name, tables={name: {name: "string"}}, rights={service: "R"}, listeners=listeners)
    client.table(name, name).put("k" * 1000, {name: "v" * 1000})
    user.page.set_viewport_size({"width": width, "height": 800})
    tabs = [f"dataspace?name={name}&tab={tab}" for tab in ("Data", "Schema", "Rights", "Listeners")]
    for place in ("dataspaces", "rights", "services", f"service?name={service}", "listeners", *tabs):
        user.page.goto("about:blank")
        user.visit(place)
        user.rows.first.wait_for()
        edges = user.page.get_by_role("button").evaluate_all("all => all.map(it => it.getBoundingClientRect().right)")
        assert max(*edges, user.page.evaluate("document.documentElement.scrollWidth")) <= width, place
