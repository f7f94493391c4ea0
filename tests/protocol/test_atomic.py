from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.wire import entry, grant, row, tag

INCREMENT = entry("n", by=1)


def test_a_failure_undoes_everything_and_only_the_first_is_named(kv):
    kv.put("taken", "old")
    reply = kv.request(
        tag("put", entry("a", "1")),
        tag("add", entry("b", "1"), entry("taken", "new"), entry("b", "2")),
        tag("get", entry("a")),
        atomic=True,
    )
    assert [each.get("error") for each in reply.root] == ["NotExecuted", None, "NotExecuted"]
    assert reply.all("error") == ["NotExecuted", "AlreadyExists", "NotExecuted"]
    assert kv.contents() == {"taken": "old"}


def test_a_failed_operation_undoes_everything(lines):
    reply = lines.request(tag("put", row("a"), table="lines"), tag("put", row("a"), table="nope"), atomic=True)
    assert reply.errors == ["NotExecuted", "NoSuchTable"]
    assert lines.contents() == {}


def test_versions_guard_an_atomic_request(kv):
    kv.put("guard", "v"), kv.put("guard", "v")
    stale = kv.request(tag("get", entry("guard", version=1)), tag("put", entry("a", "1")), atomic=True)
    assert stale.errors == ["NewerVersion", "NotExecuted"] and stale.item.get("version") == "2"
    kv.request(tag("get", entry("guard", version=2)), tag("put", entry("a", "1")), atomic=True).ok()


def test_readers_never_see_half_a_transfer(kv):
    kv.do("put", entry("a", "50"), entry("b", "50")).ok()

    def transfer_and_look(n):
        kv.do("set", entry("a", by=n % 7 - 3, min=0), entry("b", by=3 - n % 7, min=0), atomic=True)
        return sum(map(int, kv.do("get", entry("a"), entry("b"), atomic=True).ok().all("value")))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(transfer_and_look, range(60))) == {100}


@pytest.mark.parametrize("whole", [{"atomic": True}, {"idempotency_key": "k"}])
def test_what_a_whole_request_cannot_hold(kv, whole):
    put = tag("put", entry("a", "1"))
    for other in (tag("get", tag("entry-range", key="")), tag("query"), tag("take")):
        assert kv.request(put, other, **whole).error == "InvalidRequest"
    assert kv.request(put, continue_on_failure=True, **whole).error == "InvalidRequest"
    assert kv.contents() == {}


def test_a_repeat_gets_the_same_reply_and_writes_nothing(kv):
    operations = tag("put", INCREMENT), tag("add", entry("job/", "v", auto_key=True))
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: kv.request(*operations, idempotency_key="once").ok(), range(6)))
    assert len({reply.body for reply in replies}) == 1
    assert kv.contents() == {"n": "1", replies[0].all("key")[1]: "v"}


def test_another_body_under_the_same_key_is_refused(kv):
    kv.do("put", entry("a", "1"), idempotency_key="k").ok()
    assert kv.do("put", entry("a", "2"), idempotency_key="k").error == "InvalidRequest"
    assert kv.contents() == {"a": "1"}


def test_a_key_belongs_to_one_service_and_one_dataspace(admin, kv):
    service, other = admin.register(), admin.new_space()
    admin.authorize(kv.name, grant(service.service, "CRUD")).ok()
    values = [each.do("put", INCREMENT, idempotency_key="k").item.get("value") for each in (kv, kv.by(service), other)]
    assert values == ["1", "2", "1"]


def test_a_key_does_not_make_a_request_atomic(kv):
    operations = tag("add", entry("a", "1"), entry("a", "2"), entry("b", "3")), tag("put", entry("c", "4"))
    first = kv.request(*operations, idempotency_key="k")
    assert first.errors == ["AlreadyExists", "NotExecuted"]
    assert kv.request(*operations, idempotency_key="k").body == first.body
    assert kv.contents() == {"a": "1", "b": "3"}


def test_rights_are_checked_before_a_stored_reply_is_given(admin, kv):
    service = admin.register()
    kv.put("secret", "hush")

    def send(rights):
        admin.authorize(kv.name, grant(service.service, rights, dataspace="R")).ok()
        return kv.by(service).request(tag("put", entry("a", "v")), tag("get", entry("secret")), idempotency_key="k")

    assert send("0000").errors == ["AccessDenied", "NotExecuted"]
    first = send("CRU").ok()
    without_reading = send("CU")
    assert without_reading.errors == ["NotExecuted", "AccessDenied"] and b"hush" not in without_reading.body
    assert send("CRU").body == first.body
    assert kv.get("a").get("version") == "1"


def test_a_root_error_is_not_stored(kv):
    assert kv.do("put", entry("a", "1"), idempotency_key="k", deadline_ms=0).error == "DeadlineExceeded"
    kv.do("put", entry("a", "1"), idempotency_key="k").ok()
