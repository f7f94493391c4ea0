"""The console's figures and states are true while a real Redis, or ADS itself, is down."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from ads.client import Listener
from tests.console.conftest import MAIN
from tests.support.metrics import total
from tests.support.processes import eventually
from tests.support.wire import Space, entry, grant, grants


@pytest.fixture
def server(serve, redis, request):
    remote = redis.instance("remote", timeout="30")
    return serve(remote + MAIN if getattr(request, "param", None) == "system" else MAIN + remote)


def headline(user, caption):
    return user.page.get_by_role("figure").filter(has_text=caption).locator("strong")


@pytest.mark.parametrize("server", ["system"], indirect=True)
def test_the_system_instance_shows_as_down_and_pages_recover(user, new_user, redis, server):
    expect(user.row("remote")).to_contain_text("up")
    with redis.killed():
        expect(user.row("remote")).to_contain_text("down")
        latecomer = new_user()
        expect(latecomer.row("remote")).to_contain_text("down")
        latecomer.follow("Dataspaces")
        expect(latecomer.alert).to_contain_text("Unavailable")
    expect(latecomer.page.get_by_text("There is no dataspace yet.")).to_be_visible()
    expect(user.row("remote")).to_contain_text("● up")
    server.kill()
    expect(user.rows.get_by_text("unknown")).to_have_count(2)
    expect(user.page.get_by_role("figure")).to_have_count(0)


def test_refused_writes_show_with_their_error_and_service(user, server):
    service = server.admin.register("A.B")
    space = server.admin.new_space(grants(grant("A.B", "CR")), max_bytes=5)
    expect(headline(user, "Errors")).to_have_text("0")
    space.by(service).do("put", entry("k", "v"))
    space.by(service).do("add", entry("k", "too large"))
    for error, operation in (("AccessDenied", "put"), ("QuotaExceeded", "add")):
        expect(user.row(error).get_by_role("cell")).to_contain_text([error, "A.B", space.name, operation, "1", "UTC"])
    expect(headline(user, "Errors")).to_have_text(re.compile("[1-9]"))


def test_a_slow_request_shows_with_the_time_that_it_took(user, server, redis):
    space = server.admin.new_space(instance_id="remote")
    expect(headline(user, "Requests")).to_have_text("0")
    with ThreadPoolExecutor(1) as pool, redis.paused():
        pool.submit(space.put, "k", "v")
        time.sleep(1.2)
    seconds = eventually(lambda: total(server.admin, "ads_request_seconds_total", operation="put"))
    expect(headline(user, "latency")).to_have_text(f"{float(f'{seconds * 1000:.3g}'):,g}")


def test_live_changes_says_that_it_is_interrupted_and_misses_nothing(user, server, redis):
    space = Space(server.admin, server.admin.new_space(instance_id="remote").name)
    user.visit(f"dataspace?name={space.name}&tab=Live changes")
    status = user.page.get_by_role("status")
    expect(status).to_contain_text("Watching")
    with redis.paused():
        expect(status).to_contain_text("Interrupted")
    space.put("meanwhile", "v")
    expect(user.rows).to_contain_text(["meanwhile"])
    expect(status).to_contain_text("Watching")


def test_listeners_show_a_lost_right_and_go_on_beside_a_dataspace_that_is_down(user, client, redis):
    for name, instance in (("Here", "main"), ("There", "remote")):
        client.admin.create(name, instance_id=instance, rights={"A.B": "R"}, listeners=[Listener("L", ["A.B"])])
    user.visit("listeners")
    expect(user.rows.get_by_text("Nothing was sent yet")).to_have_count(2)
    with redis.paused():
        client.entries("Here").put("k", "v")
        expect(user.alert).to_contain_text("listeners of There")
        expect(user.row("Here")).to_contain_text("not registered")
    client.admin.authorize("There", {"A.B": ""})
    expect(user.row("There")).to_contain_text("events are dropped")
