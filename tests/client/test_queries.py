"""Documents, queries and jobs through the client."""

import io
import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from ads.client import Client, InvalidRequest, NewerVersion, SchemaViolation, op, where
from tests.client.helpers import Answer, HttpProxy, settled
from tests.support.processes import eventually
from tests.support.wire import unique


@pytest.fixture
def docs(client):
    return client.documents(client.admin.create(unique(), indexes=["kind"], json_schema={"required": ["kind"]}).name)


def test_documents_keep_their_numbers_and_update_like_rows(docs):
    value = {"kind": "<a>", "big": 10**30, "price": Decimal("1.10"), "in": {"x": None, "y": [0.5]}}
    docs.put("k", value)
    assert docs.get("k").value == value and str(docs.get("k").value["price"]) == "1.10"
    docs.update("k", lambda old: {"kind": "b", "in": old["in"] | {"y": {"z": 1}}})
    assert docs.get("k").value == {"kind": "b", "in": {"x": None, "y": {"z": 1}}}
    with pytest.raises(ValueError, match="cannot make kind null"):
        docs.update("k", lambda old: {"kind": None})
    with pytest.raises(ValueError, match="cannot hold nan"):
        docs.put("k", {"kind": [float("nan")]})
    with pytest.raises(SchemaViolation):
        docs.put("k", {})


def test_queries_page_and_aggregate(client, docs):
    docs.put_many({f"{n:04}": {"kind": "ab"[n % 2], "n": n} for n in range(2500)})
    found = docs.query({"kind": "a"}, where.ge("n", 2) & ~(where.eq("n", 4) | where.exists("x")))
    assert [item.value["n"] for item in found] == [2, *range(6, 2500, 2)] and found.examined < 2000
    (a, b) = docs.aggregate(by="kind", avg="n", max=["n", "none"])
    assert (a.by, a.count, a.avg, b.max) == ({"kind": "a"}, 1250, {"n": 1249}, {"n": 2499})
    with pytest.raises(TypeError, match="join conditions"):
        docs.query(where.exists("a") and where.exists("b"))
    rows = client.table(client.admin.create(unique(), tables={"t": {"ok": "boolean"}}).name, "t", types={"ok": bool})
    rows.put_many({"a": {"ok": True}, "b": {"ok": False}})
    assert [item.key for item in rows.query({"ok": False})] == ["b"]
    assert [group.by for group in rows.aggregate(by="ok")] == [{"ok": False}, {"ok": True}]


def test_a_mapping_joined_by_or_asks_for_all_its_fields(docs):
    docs.put_many({"both": {"kind": "a", "n": 1}, "half": {"kind": "a", "n": 2}, "other": {"kind": "b", "n": 3}})
    assert [item.key for item in docs.query(where.eq("n", 3) | {"kind": "a", "n": 1})] == ["both", "other"]


def test_take_renews_finishes_and_gives_back(docs):
    docs.put("j", {"kind": "a"})
    with pytest.raises(KeyError), docs.take({"kind": "a"}):
        raise KeyError
    with docs.take(lease=0.9) as job:
        assert docs.lease(wait=1.5) is None and job.attempts == 2
        job.on_finish(op.put("result", {"kind": "done"}))
    assert [item.key for item in docs.range()] == ["result"]
    with docs.take({"kind": "a"}) as nothing:
        assert nothing is None
    with pytest.raises(NewerVersion), docs.take(lease=0.15) as job:
        docs.put(job.key, {"kind": "replaced"})
        eventually(lambda: job.is_lost)
    assert docs.get("result").value == {"kind": "replaced"}


async def test_the_async_client_takes_backs_up_and_restores(async_client):
    admin, file = async_client.admin, io.BytesIO()
    docs = async_client.documents(name := (await admin.create(unique(), "document")).name)
    await docs.put("j", {})
    assert await admin.backup(file, name) == len(file.getvalue())
    async with docs.take(lease=0.9) as job:
        assert await docs.lease(wait=1.2) is None and job.key == "j"
    assert [item async for item in docs.query()] == []
    with pytest.raises(InvalidRequest, match="cut short"):
        await admin.restore(io.BytesIO(file.getvalue()[:-1]), replace=True)
    assert [each.name for each in await admin.restore(io.BytesIO(file.getvalue()), replace=True)] == [name]
    assert (await docs.get("j")).attempts == 0


def test_a_job_may_note_its_progress(docs):
    docs.put("j", {"kind": "a"})
    with pytest.raises(KeyError), docs.take() as job:
        docs.set(job.key, {"pct": 10})
        raise KeyError
    with docs.take(lease=0.9) as job:
        version = docs.set(job.key, {"pct": 50}).version
        eventually(lambda: job.version > version)
        docs.set(job.key, {"pct": 90}, lease_id=job.lease_id)
        assert (job.attempts, job.value["pct"], job.is_lost) == (2, 10, False)
    assert docs.find("j") is None


def test_a_job_that_outlasts_its_lease_is_finished_unless_another_took_it(service, client, docs):
    name, token = docs._target.selector["dataspace"], client.admin.register("Cannot.Renew").token
    client.admin.authorize(name, {"Cannot.Renew": "RD"})
    docs.put_many({key: {"kind": key} for key in "ab"})
    with Client(service.url, token) as worker:
        with worker.documents(name).take(lease=0.05):
            time.sleep(0.1)
        with pytest.raises(NewerVersion), worker.documents(name).take(lease=0.05):
            taken = docs.lease(wait=30)
    assert [item.key for item in docs.range()] == ["b"] and docs.delete("b", lease_id=taken.lease_id)


async def test_a_take_whose_reply_is_lost_uses_no_attempt(new_client, service, docs):
    docs.put_many({key: {"kind": key} for key in "ab"})
    with HttpProxy(service.url) as proxy:
        proxy.script = [Answer(502, after_forwarding=True)] * 2
        taken = await settled(new_client(proxy.url).documents(docs._target.selector["dataspace"]).lease())
    assert (taken.key, taken.attempts, docs.get("b").attempts) == ("a", 1, 0)


def test_datetimes_in_documents_compare_as_instants(docs):
    nine = datetime(2027, 1, 31, 9, tzinfo=UTC)
    in_paris = nine.astimezone(timezone(timedelta(hours=1)))
    dues = {"a": nine, "b": in_paris, "c": nine + timedelta(seconds=1)}
    docs.put_many({key: {"kind": "k", "due": due} for key, due in dues.items()})
    for condition in (
        where.lt("due", nine + timedelta(seconds=0.5)),
        {"due": in_paris},
        ~where.gt("due", nine.replace(tzinfo=None)),
        where.le("due", "2027-01-31T09:00:00.000000001Z", as_datetime=True),
    ):
        assert [item.key for item in docs.query(condition)] == ["a", "b"]
    assert [item.key for item in docs.query({"due": "2027-01-31T09:00:00Z"})] == ["a"]
    assert docs.lease(where.gt("due", in_paris)).key == "c"
