"""A service is offered what its rights allow, and nothing else."""

import pytest
from playwright.sync_api import expect

from ads.client import Rights


@pytest.fixture
def service(client, new_user):
    client.admin.create("L", tables={"t": {"a": "string", "b": "string"}})
    client.admin.create("Hidden")
    client.table("L", "t").put("r", {"a": "shown"})
    token = client.admin.register("A.B").token

    def holding(rights):
        client.admin.authorize("L", {"A.B": rights})
        return new_user(token)

    return holding


def links(user, name):
    return user.page.get_by_role("navigation", name=name).get_by_role("link")


def test_a_read_only_token_sees_its_data_and_meets_no_refusal(service, server):
    user = service("R")
    expect(links(user, "Pages")).to_have_text(["Dataspaces", "Rights", "Playground"])
    expect(user.rows).to_contain_text(["data R"])
    expect(user.page.get_by_role("button")).to_have_text(["Sign out"])
    user.follow("L")
    expect(links(user, "Views")).to_have_text(["Data", "Query", "Live changes"])
    user.fill("Table", "t")
    user.press("Show")
    expect(user.page.get_by_role("button")).to_have_text(["Sign out", "Show", "Previous", "Next", "View"])
    user.press("View r")
    expect(user.dialog).to_contain_text("shown")
    user.submit("Close")
    for place in ("overview", "services", "rights"):
        user.visit(place)
        expect(user.rows).to_have_count(1)
        expect(user.alert).to_have_count(0)
    assert "AccessDenied" not in (server.data_dir / "audit.log").read_text()


def test_a_service_that_may_only_add_can_do_that(service, client):
    user = service("C")
    user.visit("dataspace?name=L&table=t")
    expect(user.page.get_by_text("You may add items, but not read them.")).to_be_visible()
    user.press("New item")
    user.fill("Key", "new")
    user.fill("Other columns", "b = x=1")
    user.submit("Save")
    assert client.table("L", "t").get("new").value == {"b": "x=1"}


def test_the_buttons_follow_the_rights_as_they_change(service, client):
    user = service(Rights("RU", "CR", "RU"))
    user.visit("dataspace?name=L&tab=Schema")
    expect(user.page.get_by_role("button")).to_have_text(["Sign out", "New table", "Add columns"])
    user.open_tab("Rights")
    user.press("Grant rights")
    expect(user.field("data read")).to_be_enabled()
    expect(user.field("data delete")).to_be_disabled()
    user.submit("Cancel")
    user.follow("Data")
    expect(user.button("Edit r")).to_be_visible()
    client.admin.authorize("L", {"A.B": Rights("R", "R")})
    expect(user.button("View r")).to_be_visible()
    expect(links(user, "Views")).to_have_text(["Data", "Query", "Live changes", "Schema"])


def test_a_service_makes_a_private_dataspace_if_it_may(client, new_user):
    user = new_user(client.admin.register("A.B", dataspace_rights="CR").token)
    user.press("New dataspace")
    user.fill("Name", "Own")
    user.submit("Create")
    expect(user.page.get_by_role("heading")).to_contain_text("private to A.B")
    expect(user.button("New item")).to_be_visible()
    assert client.admin.dataspaces()[0].owner == "A.B"
