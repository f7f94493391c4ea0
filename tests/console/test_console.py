"""The console, in real Chromium."""

import json

import pytest
from playwright.sync_api import expect

from ads.client import Client, Rights
from tests.support.browser import chromium, sign_in
from tests.support.events import listen
from tests.support.processes import instance_tag
from tests.support.wire import Space, grant, grants, tag

MARKUP = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>&amp;'


@pytest.fixture
def browser():
    """For one test at a time: while Playwright runs, no other event loop can."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def server(new_ads):
    return new_ads().start()


@pytest.fixture
def client(server):
    with Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def page(browser, server):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    page.set_default_timeout(20_000)
    sign_in(page, server.admin)
    page.visit = lambda place: page.goto(f"{server.url}/console/#{place}")
    yield page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def submit(page, name):
    press(page, name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def tab_to(page, name):
    for _ in range(60):
        if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {name}")


def test_from_nothing_to_an_edited_item_by_keyboard_alone(page, client):
    def use(name, *typed):
        page.get_by_text(name).or_(page.get_by_label(name)).first.wait_for()
        tab_to(page, name)
        page.keyboard.press("Enter")
        if typed:
            page.get_by_role("dialog").wait_for()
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
    expect(page.get_by_role("row").last).to_contain_text("!")
    expect(page.get_by_label("Edit theme")).to_be_focused()
    assert sorted(client.entries("Prefs").get("theme").value) == sorted("dark!")


def test_stored_markup_shows_as_text(page, client, server):
    entries = client.entries(client.admin.create("D").name)
    entries.put(MARKUP, MARKUP)
    page.visit("dataspace?name=D")
    expect(page.get_by_text(MARKUP)).to_have_count(2)
    page.get_by_role("link", name="Live changes").click()
    expect(page.get_by_role("status")).to_contain_text("Watching")
    entries.put(MARKUP, MARKUP)
    expect(page.get_by_text(MARKUP)).to_have_count(2)
    page.visit(f"dataspace?name={MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text("InvalidRequest")
    assert page.locator("main img, main script").count() == 0
    policy = server.admin.http("GET", "/console/")[1]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_the_editor_changes_only_what_was_edited_and_never_an_unseen_change(page, client):
    rows = client.table(
        client.admin.create("L", tables={"t": {"a": "string", "b": "string", "n": "integer"}}).name, "t"
    )
    rows.put("r", {"a": "x\r\ny", "b": b"\0", "n": 1})
    page.visit("dataspace?name=L")
    press(page, "Edit r")
    page.get_by_label("n (integer)").fill("many")
    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("SchemaViolation")
    page.get_by_label("n (integer)").fill("2")
    submit(page, "Save")
    assert rows.get("r").value == {"a": "x\r\ny", "b": b"\0", "n": "2"}
    expect(page.get_by_role("cell", name="2", exact=True)).to_have_count(2)
    rows.set("r", {"n": 3})
    press(page, "Delete r")
    press(page, "Delete")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("NewerVersion")


def test_long_lists_are_paged(page, client):
    for n in range(60):
        client.admin.create(f"D{n}")
    client.entries("D59").put_many({f"k{n:03}": "v" for n in range(120)})
    page.visit("dataspaces")
    expect(page.get_by_role("status")).to_have_text("1–50 of 60")
    page.get_by_label("Filter dataspaces").fill("d59")
    page.get_by_role("link", name="D59").click()
    for step, first in (("Next", "k050"), ("Next", "k100"), ("Previous", "k050")):
        expect(page.get_by_role("button", name=step, exact=True)).to_have_attribute("aria-disabled", "false")
        press(page, step)
        expect(page.locator("tbody tr").first).to_contain_text(first)
    page.get_by_label("Keys that begin with").fill("k11")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(10)


def test_services_rights_and_listeners(page, client, server):
    client.admin.create("D")
    page.visit("services")
    press(page, "New service")
    page.get_by_label("Name").fill("A.B")
    press(page, "Save")
    token = page.get_by_role("dialog").get_by_label("Token").input_value()
    submit(page, "Close")
    page.visit("rights")
    press(page, "A.B on D")
    for right in ("data create", "data read", "schema read"):
        page.get_by_label(right).check()
    submit(page, "Save")
    assert client.admin.dataspace("D").rights == {"A.B": Rights("CR", "R")}
    page.visit("dataspace?name=D&tab=Listeners")
    press(page, "New listener")
    page.get_by_label("Id", exact=True).fill("audit")
    page.get_by_label("Services").fill("A.B")
    submit(page, "Add")
    with Client(server.url, token) as service:
        service.entries("D").add("k", "v")
    page.visit("listeners")
    expect(page.get_by_role("row").last).to_contain_text("no endpoint", timeout=20_000)
    expect(page.get_by_role("cell", name="1", exact=True)).to_be_visible()


def test_the_overview_and_the_playground(page, server):
    expect(page.get_by_role("row", name="main")).to_contain_text("up")
    page.get_by_role("link", name="Playground").click()
    for example in page.get_by_label("Example").locator("option").all_text_contents():
        page.get_by_label("Example").select_option(example)
        with page.expect_response("**/v1/*") as sent:
            page.get_by_role("textbox").press("Control+Enter")
        assert sent.value.headers["ads-failures"] == "0"
        expect(page.get_by_role("status")).to_contain_text("200, 0 failed")
    assert Space(server.admin, "Prefs").contents() == {"in": "1", "out": "-1", "theme": "dark"}
    page.get_by_role("link", name="Overview").click()
    page.wait_for_selector("figure:first-child strong:text-matches('[1-9]')")


def test_a_wrong_or_revoked_token_leads_to_the_sign_in(page, client):
    token = client.admin.register("A.B").token
    press(page, "Sign out")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Unauthenticated")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("AccessDenied")
    client.admin.revoke_token("A.B", everything=True)
    page.get_by_role("link", name="Dataspaces").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_documents_are_edited_and_queried_and_a_quota_is_set(page, client):
    page.visit("dataspaces")
    press(page, "New dataspace")
    page.get_by_label("Name", exact=True).fill("Jobs")
    page.get_by_label("Type", exact=True).select_option("document")
    page.get_by_label("Indexed fields").fill("kind, in.n")
    submit(page, "Create")
    jobs = client.documents("Jobs")
    jobs.put_many({"a": {"kind": MARKUP, "n": 1, "gone": 1}, "b": {"kind": "b", "n": 2}}, ttl=1000)
    press(page, "Show")
    press(page, "Edit a")
    page.get_by_label("JSON").fill(json.dumps({"kind": MARKUP, "n": 10**30}))
    submit(page, "Save")
    assert jobs.get("a").value == {"kind": MARKUP, "n": 10**30} and jobs.get("a").expires

    page.get_by_role("link", name="Query").click()
    page.get_by_label("Conditions").fill("kind = b and n > 1")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("its own line")
    page.get_by_label("Conditions").fill("kind = 'b'\nn <> 1")
    press(page, "Run")
    expect(page.get_by_role("status")).to_have_text("Examined 1.")
    page.get_by_label("Conditions").fill("")
    page.get_by_label("Group by").fill("kind")
    page.get_by_label("Aggregates").fill("count, sum(n)")
    press(page, "Run")
    expect(page.get_by_role("cell")).to_have_text([json.dumps(MARKUP), "1", str(10**30), '"b"', "1", "2"])

    page.get_by_role("link", name="Definition").click()
    press(page, "Quotas")
    page.get_by_label("Bytes of keys").fill("5000")
    submit(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("of 5,000 bytes")
    press(page, "Move to")
    submit(page, "Move")


def test_paused_listeners_are_resumed_and_the_system_instance_is_moved(browser, new_ads):
    production = new_ads().start().admin
    production.new_space(grants(grant("Ops.Audit", "R")), tag("listeners", listen("Ops.Audit")))
    copy = new_ads(config="".join(instance_tag(it, "sqlite", {"path": f"{it}.db"}) for it in ("main", "other"))).start()
    name = copy.admin.restore(production.backup()).ok().root[0].get("name")
    page = browser.new_page()
    sign_in(page, copy.admin)
    page.goto(f"{copy.url}/console/#listeners")
    expect(page.get_by_role("cell", name="0, paused")).to_be_visible(timeout=20_000)
    press(page, f"Resume L of {name}")
    press(page, "Resume")
    expect(page.get_by_role("cell", name="0, paused")).to_be_hidden(timeout=20_000)
    assert len(copy.admin.admin("resume").ok().root) == 0

    page.goto(f"{copy.url}/console/#overview")
    press(page, "Make system instance")
    press(page, "Move")
    expect(page.get_by_role("row", name="other")).not_to_contain_text("Make", timeout=20_000)
    assert copy.admin.admin("get-dataspace-types").root.xpath("*[1]//*[@system]/@id") == ["other"]
