"""A program for the release's client, with the calls that the examples in its manual leave out."""

import io
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from ads import client
from ads.client import Client, Column, Listener, op, where

ads = Client()
admin = ads.admin

portal = admin.register("Ui.Portal", dataspace_rights="CR", endpoint=f"{ads.url}/healthz")
second = admin.issue_token("Ui.Portal")
assert admin.revoke_token("Ui.Portal", second.token_id).token_ids == [portal.token_id]
assert admin.rotate_secret("Ui.Portal").signing_secret not in (None, portal.signing_secret)
assert [each.name for each in admin.services()] == ["Ui.Portal"]
with pytest.raises(client.Unauthenticated):
    Client(token=second.token).admin.dataspaces()

service = Client(token=portal.token)
assert service.admin.create("Notes", private=True, encrypted=True).owner == "Ui.Portal"
notes = service.entries("Notes")
written = notes.put("bytes", b"\0\xff", ttl=3600)
assert notes.get("bytes").value == b"\0\xff" and notes.get("bytes").expires > datetime.now(UTC)
with pytest.raises(client.NewerVersion):
    notes.put("bytes", "", version=written.version + 1)
with pytest.raises(client.AlreadyExists):
    notes.atomic([op.put("other", ""), op.add("bytes", "")])
assert notes.find("other") is None
notes.put_many({f"n{n:04}": str(n) for n in range(1500)})
assert len(list(notes.keys("n"))) == 1500 and notes.get_many(["n0007", "absent"])["n0007"].value == "7"
assert notes.delete_range("n") == 1500

columns = {"price": Column("decimal", indexed=True), "due": "datetime"}
admin.create("Shop", tables={"parts": columns}, rights={"Ui.Portal": "R"})
assert admin.create("Shop", tables={"parts": columns | {"note": "string"}}, version="1.1").action == "updated"
parts = ads.table("Shop", "parts", types={"price": Decimal, "due": datetime})
bolt = {"price": Decimal("0.25"), "due": datetime(2027, 1, 31, 9, tzinfo=UTC)}
with parts.watch() as events:
    parts.put("bolt", bolt)
    assert [(change.key, change.value) for change in next(events).changes] == [("bolt", bolt)]
assert [item.value for item in parts.query(where.lt("price", 1))] == [bolt]
with pytest.raises(client.SchemaViolation):
    parts.put("nut", {"price": "cheap"})
with pytest.raises(client.AccessDenied):
    service.table("Shop", "parts").delete("bolt")

admin.add_listener("Shop", Listener("audit", ["Ui.Portal"], ["delete"]))
assert [(each.id, each.backlog) for each in admin.listeners("Shop")] == [("audit", 0)]
admin.remove_listener("Shop", "audit")
assert admin.set_quotas("Shop", max_bytes=10_000).max_bytes == 10_000
admin.move("Shop", "spare")
while admin.dataspace("Shop").instance_id != "spare":
    time.sleep(0.05)
admin.backup(file := io.BytesIO(), "Shop")
assert [each.name for each in admin.restore(io.BytesIO(file.getvalue()), "Shop", new_name="Copy")] == ["Copy"]
assert ads.table("Copy", "parts").get("bolt").value["price"] == "0.25"

admin.create("Jobs", indexes=["kind"])
jobs = ads.documents("Jobs")
jobs.put("j1", {"kind": "mail"})
with pytest.raises(ZeroDivisionError), jobs.take(retry_after=0):
    raise ZeroDivisionError
with jobs.take(lease=0.9) as job:
    time.sleep(0.4)  # The lease is renewed meanwhile.
    assert (job.key, job.attempts, job.is_lost) == ("j1", 2, False)
assert jobs.find("j1") is None

assert [(each.id, each.available) for each in admin.backends()] == [("main", True), ("spare", True)]
assert [each.name for each in admin.dataspaces()] == ["Copy", "Jobs", "Notes", "Shop"]
assert "ads_requests_total" in admin.metrics()
service.admin.dataspace("Notes")
admin.remove("Notes", owner="Ui.Portal")
admin.remove_service("Ui.Portal")
print("done")
