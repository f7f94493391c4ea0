"""Narrow rights are shown and edited, and a service's views stay inside them."""

import re

import pytest
from playwright.sync_api import expect

from ads.client import Rights, Scope

TABLES = {"a": {"n": "integer"}, "b": {"n": "integer"}}
PREFIX = "Keys that begin with"


def narrow(*scopes, **whole):
    return Rights(**whole, scopes=scopes)


def held(client):
    return client.admin.dataspace("D").rights.get("A.B")


def test_they_are_shown_wherever_rights_are(user, client):
    client.admin.register("A.B")
    client.admin.create("D", tables=TABLES, rights={"A.B": narrow(Scope("RU", table="a", prefix="x/")), "C.D": "R"})
    user.visit("rights?may=write")
    expect(user.rows).to_contain_text(['RU· in table a on keys that begin "x/"'])
    expect(user.rows).to_have_count(1)
    words = 'data RU in table a on keys that begin "x/"'
    user.visit("service?name=A.B")
    user.press("Grant rights")
    user.fill("Public dataspace", "D")
    user.field("data read").check()
    user.press("Grant")
    expect(user.alert).to_contain_text(f"already holds rights on D: {words}")
    user.submit("Cancel")
    user.press("Remove service")
    expect(user.dialog).to_contain_text(words)


def test_they_are_granted_kept_and_removed(user, client):
    client.admin.create("D", tables=TABLES)
    user.visit("dataspace?name=D&tab=Rights")
    user.press("Grant rights")
    user.fill("Service", "A.B")
    user.press("Add a narrow right")
    user.field("narrow right 1 read").check()
    user.press("Grant")
    user.expect_error_on("Table, narrow right 1", re.compile("would hold on all data"))
    user.fill("Table, narrow right 1", "c")
    user.press("Grant")
    user.expect_error_on("Table, narrow right 1", re.compile("has no table c"))
    user.fill("Table, narrow right 1", "b")
    user.press("Add a narrow right")
    user.fill(f"{PREFIX}, narrow right 2", "x ")
    user.press("Grant")
    expect(user.alert).to_contain_text("Tick what narrow right 2 allows")
    user.field("narrow right 2 delete").check()
    user.submit("Grant")
    scopes = Scope("D", prefix="x "), Scope("R", table="b")
    assert held(client) == narrow(*scopes)
    user.press("Edit A.B on D")
    user.field("schema read").check()
    user.submit("Save")
    assert held(client) == narrow(*scopes, schema="R")
    expect(user.rows.get_by_role("img", name="read")).to_have_count(2)
    user.press("Edit A.B on D")
    user.press("Remove narrow right 1")
    user.submit("Save")
    assert held(client) == narrow(scopes[1], schema="R")


def test_a_merge_gives_back_nothing_that_another_admin_withdrew(user, client):
    client.admin.create("D", rights={"A.B": narrow(*(Scope("RU", prefix=each) for each in "abc"))})
    user.visit("rights")
    user.press("Edit A.B on D")
    client.admin.authorize("D", {"A.B": narrow(Scope("R", prefix="a"), Scope("C", prefix="d"))})
    user.field("narrow right 1 delete").check()
    user.fill(f"{PREFIX}, narrow right 3", "c/narrower")
    user.press("Save")
    assert user.conflict()[0][-1].splitlines() == ['RD on keys that begin "a"', 'C on keys that begin "d"']
    user.submit("Save yours")
    assert held(client) == narrow(Scope("RD", prefix="a"), Scope("C", prefix="d"))


@pytest.mark.parametrize("schema", ["", "R"])
def test_a_service_starts_inside_its_rights_and_meets_no_refusal(client, new_user, server, schema):
    scopes = Scope("R", table="b", prefix="x/"), Scope("CUD", table="b", prefix="x/own/"), Scope("R", "b", "y/")
    client.admin.create("D", tables=TABLES, rights={"A.B": narrow(*scopes, schema=schema)})
    rows = client.table("D", "b")
    rows.put_many({key: {"n": 1} for key in ("x/1", "x/own/1", "y/1", "z/1")})
    user = new_user(client.admin.register("A.B").token)
    expect(user.rows).to_contain_text(['data R in table b on keys that begin "x/"'])
    user.follow("D")
    expect(user.rows.get_by_role("button")).to_have_text(["View", "Edit", "Delete"])
    expect(user.field("Table")).to_have_value("b")
    user.press("New item")
    expect(user.field("Key")).to_have_value("x/own/")
    user.fill("Key", "x/own/2")
    user.submit("Save")
    expect(user.rows).to_have_count(3)
    user.fill(PREFIX, "z")
    user.press("Show")
    expect(user.page.get_by_text("You may not read all of these keys")).to_be_visible()
    last = 'R in table b on keys that begin "y/"'
    user.field("Within your right").select_option(label=last)
    expect(user.rows).to_contain_text(["y/1"])
    user.follow("Query")
    user.press("Run")
    expect(user.rows).to_contain_text(["x/1", "x/own/1", "x/own/2"])
    user.follow("Live changes")
    for key in ("x/2", "y/2"):
        expect(user.field(PREFIX)).to_have_value(key[:2])
        expect(user.page.get_by_role("status")).to_contain_text("Watching")
        rows.put(key, {})
        expect(user.rows).to_contain_text([key])
        user.field("Within your right").select_option(label=last)
    assert "AccessDenied" not in (server.data_dir / "audit.log").read_text()
