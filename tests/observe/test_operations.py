"""Metrics, the log and the audit record."""

import json
import logging
import os
import signal
import sys
import time
from contextlib import suppress

import pytest

from ads.model.errors import Refusal
from ads.observe.audit import BURST, Act, Audit
from ads.observe.logs import JsonLines
from tests.support.metrics import total
from tests.support.processes import eventually, free_port, instance_tag
from tests.support.wire import Client, document, entry, grant, grants, service_tag, tag


def test_metrics_count_every_worker_also_one_that_died(new_ads):
    ads = new_ads("--workers", 3).start()
    space = ads.admin.new_space()
    for n in range(30):
        space.put("k", n)
    space.get("absent")
    space.request(tag("frobnicate"))
    ads.admin.request("Absent", tag("get"))
    where = {"dataspace": space.name, "backend": "main"}
    assert total(ads.admin, "ads_requests_total", **where, operation="put", result="ok") == 30
    assert total(ads.admin, "ads_requests_total", **where, operation="get", result="partial") == 1
    assert total(ads.admin, "ads_requests_total", dataspace="", result="NoSuchDataspace") == 1
    assert total(ads.admin, "ads_requests_total", operation="frobnicate") == 0
    os.kill(max(ads.children()), signal.SIGKILL)
    ads.admin.remove(space.name).ok()
    assert total(ads.admin, "ads_request_duration_seconds_count", operation="put") == 30
    assert total(ads.admin, "ads_requests_total", **where) == 0


def test_errors_are_counted_by_service_also_on_operations_and_items(new_ads):
    admin = new_ads("--workers", 2).start().admin
    reader, other = admin.register("A.B"), admin.register("C.D")
    space = admin.new_space(grants(grant("A.B", "R")))
    for _ in range(10):
        space.by(reader).do("get", entry("absent"), entry("absent too"))
        space.by(reader).request(tag("put", entry("k", "v")), tag("get", entry("k")))
    space.by(other).request()
    other.admin("get-services")
    Client(admin.url, "unknown").request(space.name)

    def errors(**labels):
        return total(admin, "ads_errors_total", **labels)

    where = {"dataspace": space.name, "service": "A.B", "backend": "main"}
    assert errors(**where, operation="get", error="DoesNotExist") == 10
    assert errors(**where, operation="mixed", error="AccessDenied") == 10
    assert errors(service="C.D", error="AccessDenied") == 2 and errors(service="", error="Unauthenticated") == 1
    assert errors() == 23
    assert total(admin, "ads_requests_total", **where, result="partial") == 20
    assert total(admin, "ads_requests_total", service="admin", operation="admin") == 3

    admin.admin("remove-service", service_tag("A.B")).ok()
    eventually(lambda: errors(service="A.B") == 0)
    assert errors(service="", dataspace=space.name, error="DoesNotExist") == 10 and errors() == 23
    assert total(admin, "ads_requests_total", service="", result="partial") == 20


@pytest.mark.parametrize("operation", ["take", "query"])
def test_waiting_for_a_match_is_not_latency(new_ads, operation):
    admin = new_ads().start().admin
    jobs = admin.new_space(data_type="document")
    jobs.do("put", document("other", {})).ok()
    began = time.monotonic()
    assert jobs.request(tag(operation, key="job", wait=1, lease=60 if operation == "take" else None)).ok().items == []
    elapsed = time.monotonic() - began
    names = "ads_wait_seconds_total", "ads_request_seconds_total", "ads_request_duration_seconds_sum"
    waited, latency, in_histogram = (total(admin, name, operation=operation) for name in names)
    assert waited > 0 and latency == in_histogram > 0 and 0.9 < waited + latency <= elapsed + 0.01
    assert total(admin, "ads_wait_seconds_total") == waited


def test_metrics_need_the_admin_or_a_token_that_can_do_nothing_else(new_ads):
    down = instance_tag("down", "redis", {"url": f"redis://127.0.0.1:{free_port()}"})
    admin = new_ads(config=instance_tag("main", "sqlite", {"path": "m.db"}) + down).start().admin
    issued = admin.admin("issue-token", "<metrics/>").ok().root[0]
    scraper, space = Client(admin.url, issued.get("token")), admin.new_space()
    assert [total(scraper, "ads_backend_up", backend=name) for name in ("main", "down")] == [1, 0]
    assert space.by(scraper).request().error == scraper.admin("get-dataspaces").error == "AccessDenied"
    assert admin.register().http("GET", "/metrics")[0] == 403 and len(admin.admin("get-services").root) == 1
    admin.admin("revoke-token", tag("metrics", token_id=issued.get("token-id"))).ok()
    assert scraper.http("GET", "/metrics")[0] == Client(admin.url, None).http("GET", "/metrics")[0] == 401


def test_the_audit_record_has_each_change_and_refusal_and_no_secret(new_ads):
    ads = new_ads("--workers", 2).start()
    service = ads.admin.register("A.B", endpoint="http://127.0.0.1/SECRET")
    space = ads.admin.new_space(grants(grant("A.B", "C")))
    space.by(service).do("add", entry("SECRET", "SECRET")).ok()
    space.by(service).do("get", entry("SECRET"))
    service.admin("issue-token", service_tag("A.B"))
    space.by(Client(ads.url, "SECRET")).request()
    ads.admin.admin("get-services").ok()
    os.kill(max(ads.children()), signal.SIGKILL)
    eventually(lambda: "starting another" in ads.output())
    text = (ads.data_dir / "audit.log").read_text()
    records = [json.loads(line) for line in text.splitlines()]
    assert [(each["caller"], each["function"], each["result"]) for each in records] == [
        ("admin", "register-service", "ok"),
        ("admin", "create", "ok"),
        ("A.B", "get", "AccessDenied"),
        ("A.B", "issue-token", "AccessDenied"),
        (None, "request", "Unauthenticated"),
    ]
    assert records[1]["about"][0]["rights"]["A.B"]["data"] == "C" and records[2]["about"] == [{"dataspace": space.name}]
    assert records[4]["address"] == "127.0.0.1" and json.loads(ads.output().splitlines()[-1])["level"] == "warning"
    for secret in ("SECRET", service.token, ads.token, service.registration.get("signing-secret")):
        assert secret not in text + ads.output()


def test_a_flood_of_refusals_crowds_out_no_other_record(tmp_path):
    audit = Audit(tmp_path)
    for act in [Act(None, "request", "Unauthenticated")] * 3 * BURST + [Act("A.B", "get", "AccessDenied")]:
        audit.record(act, None)
    lines = (tmp_path / "audit.log").read_text().splitlines()
    assert BURST < len(lines) < 2 * BURST and "A.B" in lines[-1]


async def test_a_service_cannot_fill_the_audit_record_with_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("ads.observe.audit.CHANGE_BURST_BYTES", 25_000)
    audit, made = Audit(tmp_path), []
    for caller in ("A.B", "A.B", "A.B", "A.B", "C.D", *["admin"] * 4):
        with suppress(Refusal):
            async with audit.recording(Act(caller, "create", "ok", [{"dataspace": "D" * 10_000}]), None):
                made.append(caller)
    audit.close()
    lines = (tmp_path / "audit.log").read_text().splitlines()
    assert made == [json.loads(line)["caller"] for line in lines] == ["A.B"] * 3 + ["C.D"] + ["admin"] * 4


def test_the_log_leaves_out_what_an_exception_quotes():
    value = "SECRET"
    try:
        int(value)
    except ValueError:
        record = logging.LogRecord("ads", logging.ERROR, "", 0, "two\nlines", (), sys.exc_info())
    line = JsonLines().format(record)
    assert value not in line and "\n" not in line and json.loads(line)["exception"] == "ValueError"


DIES_AFTER_THE_CHANGE = """
import os, signal
from ads.cli import app
from ads.catalog.catalog import Catalog
Catalog.put_in_force = lambda self: os.kill(os.getpid(), signal.SIGKILL)
app(prog_name="ads")
"""


def test_a_change_is_audited_though_the_process_dies_before_its_reply(new_ads):
    doomed = new_ads(program=[sys.executable, "-c", DIES_AFTER_THE_CHANGE]).start()
    with pytest.raises(OSError):
        doomed.admin.create("Made")
    doomed.process.wait()
    ads = new_ads(data_dir=doomed.data_dir).start()
    ads.restart().admin.definition("Made").ok()
    (record,) = map(json.loads, (ads.data_dir / "audit.log").read_text().splitlines())
    assert (record["function"], record["result"], record["about"]) == (
        "create",
        "OutcomeUnknown",
        [{"dataspace": "Made"}],
    )
