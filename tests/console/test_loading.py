"""What is on screen is what a button acts on, also on a slow or cut connection."""

import pytest
from playwright.sync_api import expect


@pytest.fixture
def tables(client):
    client.admin.create("L", tables={name: {"v": "string"} for name in "abc"})
    for name in "abc":
        client.table("L", name).put("k", {"v": f"in {name}"})
    return lambda: [name for name in "abc" if list(client.table("L", name).range())]


def test_a_slow_answer_for_a_former_choice_is_dropped(user, tables):
    user.visit("dataspace?name=L")
    expect(user.rows).to_contain_text("in a")
    with user.slow('table="b"'):
        user.field("Table").select_option("b")
        expect(user.page.get_by_text("Loading…")).to_be_visible()
        expect(user.rows).to_have_count(0)
        user.field("Table").select_option("c")
        expect(user.rows).to_contain_text("in c")
    user.press("Delete k")
    expect(user.dialog).to_contain_text("Delete k in c?")
    user.submit("Delete")
    assert tables() == ["a", "b"]


def test_a_table_that_is_chosen_during_a_restart_shows_no_old_rows_and_then_its_own(user, server, tables):
    user.visit("dataspace?name=L")
    expect(user.rows).to_contain_text("in a")
    server.kill()
    user.field("Table").select_option("b")
    expect(user.alert.last).to_contain_text("ADS does not answer")
    expect(user.rows).to_have_count(0)
    server.start()
    expect(user.rows).to_contain_text("in b")
    expect(user.alert).to_have_count(0)


def test_run_replaces_a_slow_query_and_an_error_takes_the_old_answer_away(user, tables):
    user.visit("dataspace?name=L&tab=Query")
    conditions = user.page.get_by_label("Conditions")
    with user.slow("nothing"):
        conditions.fill("v = nothing")
        user.press("Run")
        expect(user.page.get_by_text("Loading…")).to_be_visible()
        conditions.fill("v ^= in")
        user.press("Run")
        expect(user.rows).to_contain_text("in a")
    with user.cut("<query"):
        user.press("Run")
        expect(user.alert).to_contain_text("does not answer")
        expect(user.rows).to_have_count(0)
    expect(user.rows).to_contain_text("in a")


def test_a_failing_part_marks_only_itself(user):
    with user.cut("get-packages"):
        user.visit("packages")
        expect(user.alert).to_have_count(1)
        expect(user.page.get_by_text("None.")).to_have_count(1)
    expect(user.page.get_by_text("None.")).to_have_count(2)


def test_the_playground_shows_the_reply_to_the_last_request_even_after_a_visit_elsewhere(user):
    user.follow("Playground")
    with user.slow('"create"'):
        user.press("Send")
        expect(user.page.get_by_role("status")).to_contain_text("Waiting")
        user.follow("Rights")
    expect(user.page.get_by_text("request has ended")).to_be_visible()
    user.follow("Playground")
    expect(user.field("Reply")).to_contain_text('action="created"')
    with user.cut('"create"'):
        user.press("Send")
        expect(user.alert).to_contain_text("may or may not have run")
        expect(user.field("Reply")).to_have_count(0)


def test_live_changes_marks_what_a_move_may_have_hidden(user, client, server):
    entries = client.entries(client.admin.create("D").name)
    user.visit("dataspace?name=D&tab=Live changes")
    status = user.page.get_by_role("status")
    expect(status).to_contain_text("Watching")
    entries.put("before", "v")
    expect(user.rows).to_contain_text(["before"])
    server.admin.move("D", "other")
    expect(user.rows).to_contain_text(["may be missing", "before"])
    expect(status).to_contain_text("Watching")
    entries.put("after", "v")
    expect(user.rows).to_contain_text(["after", "may be missing", "before"])


def test_a_rate_quota_does_not_lock_the_admin_out(user, client):
    client.admin.create("D", max_requests_per_second=1)
    with user.cut("ADS-request"):
        user.visit("dataspace?name=D")
        user.follow("Definition")
        user.press("Settings")
        user.fill("Requests a second", "")
        user.submit("Save")
    assert client.admin.dataspace("D").max_requests_per_second is None
