"""Two nodes that share nothing but a backend. One of them has two workers."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import Ads, eventually
from tests.support.wire import Client, entry, grant, grants, row, schema, service_tag, tag, unique


@pytest.fixture(scope="module")
def nodes(store, tmp_path_factory):
    config = store.instance() + '<dataspace name="Configured" data-type="key-value"/>'
    both = [Ads(tmp_path_factory.mktemp("node"), "--workers", workers, config=config) for workers in (1, 2)]
    try:
        with ThreadPoolExecutor() as pool:
            yield list(pool.map(Ads.start, both))
    finally:
        for node in both:
            node.kill()
    assert not any("Traceback" in node.output() for node in both)


def race(nodes, action, times):
    """`action(admin, n)` from six threads, by turns on either node."""
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(lambda n: action(nodes[n % 2].admin, n), range(times)))


def test_nodes_that_start_together_make_one_configured_dataspace(nodes):
    versions = race(nodes, lambda admin, n: admin.request("Configured", tag("put", entry("k", "v"))).ok(), 6)
    assert sorted(reply.item.get("version") for reply in versions) == list("123456")


def test_racing_adds_have_one_winner(nodes):
    space = nodes[0].admin.new_space()
    replies = race(nodes, lambda admin, n: space.by(admin).do("add", entry(f"k{n // 6}", n)), 60)
    winners = [(reply.item.get("key"), str(n)) for n, reply in enumerate(replies) if not reply.errors]
    assert winners == list(space.contents().items()) and len(winners) == 10
    assert {error for reply in replies for error in reply.errors} == {"AlreadyExists"}


def test_no_update_is_lost(nodes):
    space = nodes[0].admin.new_space()
    space.put("guarded", "0")

    def update(admin, n):
        here = space.by(admin)
        here.put("counted", None, by=1)
        while True:
            seen = here.get("guarded")
            if not here.do("set", entry("guarded", int(seen.get("value")) + 1, version=seen.get("version"))).errors:
                return

    race(nodes, update, 30)
    assert space.contents() == {"counted": "30", "guarded": "30"}


def test_a_write_is_seen_at_once_on_the_other_node(nodes):
    space = nodes[0].admin.new_space()
    for n in range(20):
        space.by(nodes[n % 2].admin).put("k", n)
        assert space.by(nodes[1 - n % 2].admin).get("k").get("value") == str(n)


def test_atomic_requests_are_serializable(nodes):
    """Each takes one of two off duty, but only while the other is still on: at most one may succeed."""
    space = nodes[0].admin.new_space()
    space.do("put", *(entry(f"{n}", "on") for n in range(20))).ok()

    def leave(admin, n):
        other_is_on = tag("get", entry(f"{n ^ 1}", version=1))
        return not space.by(admin).request(other_is_on, tag("set", entry(f"{n}", "off")), atomic=True).errors

    left = race(nodes, leave, 20)
    assert [left[n] + left[n + 1] for n in range(0, 20, 2)] == [1] * 10


def test_an_idempotency_key_holds_across_nodes(nodes):
    space = nodes[0].admin.new_space()
    replies = race(nodes, lambda admin, n: space.by(admin).do("put", entry("n", by=1), idempotency_key=f"{n // 6}"), 30)
    assert len({reply.ok().body for reply in replies}) == 5
    assert space.contents() == {"n": "5"}


def test_racing_creates_make_one_dataspace(nodes):
    start = unique()

    def create_and_count(admin, n):
        action = admin.create(f"{start}.{n // 6}").ok().root[0].get("action")
        return action, admin.request(f"{start}.{n // 6}", tag("put", entry("n", by=1))).ok().item.get("value")

    results = race(nodes, create_and_count, 18)
    for group in (results[:6], results[6:12], results[12:]):
        assert sorted(action for action, _ in group) == ["created"] + ["unchanged"] * 5
        assert sorted(value for _, value in group) == list("123456")


def test_racing_admin_calls_all_take_effect(nodes):
    space = nodes[0].admin.new_space()
    race(nodes, lambda admin, n: admin.authorize(space.name, grant(f"Racer.S{n}", "R")).ok(), 6)
    assert len(nodes[1].admin.definition(space.name).all("service-name", "authorization")) == 6


@pytest.mark.parametrize("first", [0, 1])
def test_a_revoked_right_or_token_is_gone_when_the_call_returns(nodes, first):
    admin = nodes[first].admin
    service = admin.register()
    space = admin.new_space(grants(grant(service.service, "CRUD")))
    done = False

    def statuses():
        return {service.at(node).request(space.name).status for node in nodes * 3}

    def keep_leases_fresh():
        while not done:
            statuses()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_leases_fresh)
        try:
            for rights, status in [("0000", 403), ("R", 200)] * 2:
                admin.authorize(space.name, grant(service.service, rights)).ok()
                assert statuses() == {status}
            admin.admin("revoke-token", service_tag(service.service, all=True)).ok()
            assert statuses() == {401}
        finally:
            done = True
    busy.result()


def test_a_schema_change_and_a_remove_reach_the_other_node(nodes):
    one, other = (node.admin for node in nodes)
    name = one.new_space(schema(t="a"), data_type="column").name
    write = tag("put", row("r", {"b": "1"}), table="t")
    assert other.request(name, write).errors == ["SchemaViolation"]
    one.create(name, schema("2.0", t="b"), data_type="column", drop_data=True).ok()
    other.request(name, write).ok()
    one.remove(name).ok()
    assert other.request(name, write).error == "NoSuchDataspace"


def test_a_worker_that_dies_is_replaced(nodes):
    node = nodes[1]
    space = node.admin.new_space()
    before = node.children()
    os.kill(max(before), signal.SIGKILL)
    eventually(lambda: len(set(node.children()) - set(before)) == 1)
    assert [space.by(Client(node.url, node.token)).put("n", None, by=1).get("value") for _ in range(9)][-1] == "9"
