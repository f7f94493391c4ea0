"""Watch streams."""

import os
import socket
import struct
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.processes import eventually
from tests.support.wire import Client, Space, entry, grant, row, schema, service_tag, tag


def test_a_watch_tells_what_changes_after_ready(kv, watch):
    kv.put("user/before", 1)
    watcher = watch(kv, key="user/")
    kv.do("put", entry("other", 1), entry("user/é\n", "a\n\nb"), entry("user/b", "AP8=", encoding="base64")).ok()
    kv.do("get", entry("user/b")).ok()
    kv.do("delete", entry("user/before")).ok()
    assert watcher.take(3) == ["put user/é\n=a\n\nb@1", "put user/b=AP8=@1", "delete user/before@1"]


def test_a_watch_on_rows(lines, watch):
    of_table, of_prefix = watch(lines, table="other"), watch(lines, key="b")
    lines.do("put", row("a", {"ms": 1}), row("b", {"ms": 2, "level": "WARN"})).ok()
    Space(lines.client, lines.name, "other").do("add", row("b2")).ok()
    assert of_table.take(1) == ["add b2@1"]
    assert of_prefix.take(2) == ["put b=level:WARN,ms:2@1", "add b2@1"]


def test_a_watch_ends_when_the_right_the_token_or_the_dataspace_goes(admin, kv, watch):
    first, second = admin.register(), admin.register()
    admin.authorize(kv.name, grant(first.service, "R"), grant(second.service, "R")).ok()
    watchers = [watch(kv.by(client)) for client in (first, second, admin)]
    admin.authorize(kv.name, grant(first.service, "C")).ok()
    admin.admin("revoke-token", service_tag(second.service, all=True)).ok()
    kv.put("secret", 1)
    assert watchers[2].take(1) == ["put secret=1@1"]
    admin.remove(kv.name).ok()
    assert [watcher.rest() for watcher in watchers] == [[], [], []]
    admin.create(kv.name).ok()
    assert watch(kv, after=watchers[2].cursor).error == "CursorExpired"


@pytest.mark.stores("sqlite")
def test_what_a_watch_refuses(admin, kv, watch):
    writer = admin.register()
    admin.authorize(kv.name, grant(writer.service, "CUD")).ok()
    assert watch(kv.by(Client(admin.url, "wrong"))).error == "Unauthenticated"
    assert watch(kv.by(writer)).error == "AccessDenied"
    assert watch(Space(admin, "Absent")).error == "NoSuchDataspace"
    assert watch(kv, table="t").error == "DoesNotExist"
    for wrong in ({"after": "7"}, {"after": ""}, {"prefix": "a"}, {"private": "maybe"}):
        assert watch(kv, **wrong).error == "InvalidRequest"
    assert watch(kv, after=watch(kv).cursor[:-8] + "ffffffff").error == "CursorExpired"


@pytest.mark.stores("sqlite")
def test_a_private_dataspace_is_watched_by_its_owner_alone(admin, watch):
    owner = admin.register(dataspace_crud="C")
    space = owner.new_space(private=True)
    watchers = [watch(space), watch(space.by(admin), owner=owner.service)]
    assert watch(space.by(admin.register())).error == "NoSuchDataspace"
    assert watch(space.by(admin.register()), owner=owner.service).error == "AccessDenied"
    space.put("k", 1)
    assert [watcher.take(1) for watcher in watchers] == [["put k=1@1"]] * 2


async def test_a_quiet_stream_gets_heartbeats_with_fresh_cursors(embed, monkeypatch):
    monkeypatch.setattr("ads.automation.watch.HEARTBEAT_SECONDS", 0.05)
    ads = await embed()
    (await ads.create()).ok()
    stream = ads.node.watch("admin", [("dataspace", "D"), ("key", "mine")], None)
    _, first, *_ = (await anext(stream)).split(b"\n")
    (await ads.request(tag("put", entry("other", 1)))).ok()
    async for event in stream:
        assert event.startswith(b"event: heartbeat\n")
        if event.split(b"\n")[1] > first:
            break
    await stream.aclose()


def test_a_shutdown_does_not_wait_for_watchers(new_ads, watch):
    ads = new_ads().start()
    watcher = watch(ads.admin.new_space())
    ads.process.terminate()
    assert watcher.rest() == [] and ads.process.wait(8) == 0


def open_watch(space):
    place = urlsplit(space.client.url)
    connection = socket.create_connection((place.hostname, place.port))
    head = f"GET /v1/watch?dataspace={space.name} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {space.client.token}"
    connection.sendall(head.encode() + b"\r\n\r\n")
    return connection


def megabytes(ads):
    return int(Path(f"/proc/{ads.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_5000_abruptly_closed_watches_leave_nothing_behind(server, kv, watch):
    def abort_some(count):
        for _ in range(count // 100):
            for n, connection in enumerate([open_watch(kv) for _ in range(100)]):
                with connection:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", n % 2, 0))
                    assert n % 10 == 0 or connection.recv(12) == b"HTTP/1.1 200"

    def descriptors():
        return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))

    abort_some(500)
    before = descriptors(), megabytes(server)
    abort_some(5000)
    eventually(lambda: descriptors() <= before[0] + 8)  # A driver's pool may have grown.
    assert megabytes(server) < before[1] + 8
    watcher = watch(kv)
    kv.put("k", 1)
    assert watcher.take(1) == ["put k=1@1"]


def test_a_client_that_stops_reading_costs_bounded_memory_and_skips_nothing(new_ads, watch):
    ads = new_ads().start()
    space = ads.admin.new_space()

    def write(count):
        for _ in range(count):
            space.put("k", "x" * 500_000)

    write(50)
    before, watchers = megabytes(ads), [watch(space) for _ in range(4)]
    write(100)
    assert megabytes(ads) < before + 40
    assert [change.rpartition("@")[2] for change in watchers[0].take(100)] == [str(n) for n in range(51, 151)]


def test_a_watcher_hears_its_keys_among_floods_of_others(kv, watch):
    watcher = watch(kv, key="mine/")
    for n in range(8):
        for _ in range(n % 4):
            kv.fill(50, prefix="other/")
            time.sleep(0.02)
        kv.put(f"mine/{n}", "v")
    assert watcher.take(8) == [f"put mine/{n}=v@1" for n in range(8)]


def test_dropped_and_retyped_data_makes_events(admin, lines, watch):
    lines.do("put", row("a", {"level": "WARN", "ms": 1, "note": "n"}), row("b", {"level": "INFO"})).ok()
    Space(admin, lines.name, "other").do("put", row("c", {"level": "x"})).ok()
    watcher = watch(lines)
    admin.create(lines.name, schema("2.0", lines="level* ms:decimal"), data_type="column", drop_data=True).ok()
    assert sorted(watcher.take(2)) == ["delete c@1", "put a=level:WARN@2"]
