"""Schemas, documents and queries that are costly to compute."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys

import jsonschema_rs
import pytest

from ads.model import json_schemas, schema_costs
from ads.model.errors import Refusal
from ads.model.json_values import decode
from ads.query import documents
from ads.runtime import offload, sandbox
from tests.support.embedded import soon
from tests.support.processes import eventually
from tests.support.wire import document, indexes, tag

on_sqlite = pytest.mark.stores("sqlite")

EXPRESSION = {
    "oneOf": [
        *(
            {"type": "object", "properties": {"op": {"const": op}, "args": {"items": {"$ref": "#"}}}}
            for op in ("add", "sub", "mul")
        ),
        {"type": "number"},
    ]
}
DOUBLING = {
    "$defs": {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}},
    "$ref": "#/$defs/d0",
}
TREE = {"required": ["name"], "properties": {"name": {"type": "string"}, "children": {"items": {"$ref": "#"}}}}
COLLIDING = '{"a": [' + ",".join(f"1.{n:030}" for n in range(20_000)) + "]}"


def expression(depth, leaf):
    return leaf if not depth else {"op": "mul", "args": [1, expression(depth - 1, leaf)]}


def on_a(rules):
    return {"properties": {"a": rules}}


def space_with(admin, rules, *fields):
    return admin.new_space(indexes(*fields, rules=rules), data_type="document")


@on_sqlite
@pytest.mark.parametrize(
    ("rules", "good", "bad", "cause"),
    [
        (EXPRESSION, expression(25, 2), expression(11, "x"), "at " + ".".join(["args.1"] * 11) + ", the value is not"),
        (TREE, {"name": "a", "children": [{"name": "b"}]}, {"name": "a", "children": [{}]}, 'children.0, "name"'),
        (on_a({"pattern": "^(?=.*[0-9])(?!x)"}), {"a": "a1"}, {"a": "x1"}, "at a, the value does not match"),
        (on_a({"anyOf": [{"items": {"type": "null"}}, {"type": "null"}]}), {"a": []}, {"a": [1] * 300_000}, "at a.0,"),
        ({"allOf": [on_a({})], "unevaluatedProperties": False}, {"a": 1}, {"b": 1}, "Unevaluated properties"),
        (on_a({"multipleOf": 0.01}), '{"a": 1e400}', '{"a": 1e-400}', "multiple of"),
    ],
    ids=["oneOf", "tree", "lookaround", "flat", "unevaluated", "exponent"],
)
def test_a_violation_names_its_place_and_cause(admin, rules, good, bad, cause):
    reply = space_with(admin, rules).do("put", document("bad", bad), document("good", good))
    assert reply.errors == ["SchemaViolation"] and cause in reply.items[0].text


@on_sqlite
def test_a_check_that_passes_its_limits_fails_only_its_document(admin):
    space = space_with(admin, on_a({"uniqueItems": True}))
    reply = space.do("put", document("slow", COLLIDING), document("quick", {"a": list(range(5000))}))
    assert reply.errors == ["LimitExceeded"] and list(space.everything()) == ["quick"]


@on_sqlite
def test_patches_that_the_sandbox_checks_build_on_each_other(admin):
    space = space_with(admin, {"maxProperties": 2, "propertyNames": {"pattern": "^(?!x)"}})
    patches = [{"a": 1}, {"x": 1}, {"b": 1}, {"c": 1}, {"a": None}, {"d": 1}]
    reply = space.request(tag("put", document("k", {})), tag("set", *(document("k", each) for each in patches)))
    assert reply.errors == ["SchemaViolation"] * 2
    assert json.loads(space.do("get", document("k")).item.text) == {"b": 1, "d": 1}


@on_sqlite
def test_a_huge_document_is_parsed_patched_indexed_and_queried(admin):
    space = space_with(admin, None, "in.n")
    text = json.dumps({"in": {"n": 1.50, "all": [[]] * 100_000}, "tags": [1, 2]})
    assert space.do("put", document("k", text[:-1])).error == "InvalidRequest"
    space.request(tag("put", document("k", f" {text} ")), tag("set", document("k", {"in": {"n": 2}}))).ok()
    where = [("eq", "2", "in.n"), ("eq", "[1, 2]", "tags"), ("ne", "[]", "in.all"), ("exists", "", "in")]
    conditions = tag("where", *(tag(name, value, field=field) for name, value, field in where))
    assert space.do("query", conditions, tag("sum", field="in.n")).ok().item[0].text == "2"
    assert space.do("query", tag("group-by", field="in")).error == "LimitExceeded"
    assert space.do("query", tag("match", text)).error == "LimitExceeded"
    assert space.do("query", tag("where", tag("eq", text, field="a"))).error == "LimitExceeded"
    assert space.do("take", conditions).item.get("key") == "k"


@on_sqlite
def test_the_queries_of_one_request_are_bounded_together(admin):
    query = tag("query", tag("match", json.dumps({"a": [1] * 9000})))
    space = space_with(admin, None)
    space.request(*[query] * 11).ok()
    assert space.request(*[query] * 12).error == "LimitExceeded"


async def test_work_gives_the_same_results_in_a_thread(embed, monkeypatch):
    ads = await embed(timeout=5)
    (await ads.create(indexes("g", rules=on_a({"type": "integer"})), data_type="document")).ok()
    writing = tag("put", *(document(f"k{n}", {"a": n, "g": n * 7 % 600}) for n in range(1500)))
    aggregates = tag("group-by", field="g"), tag("count"), tag("sum", field="a"), tag("max", field="a")
    queries = [
        tag("query", *aggregates),
        tag("query", *aggregates, limit=5, reverse=True),
        tag("query", tag("where", tag("lt", "9", field="g"))),
    ]
    (await ads.request(writing)).ok()
    expected = (await ads.request(*queries)).ok().body.replace(b'version="1"', b'version="2"')
    monkeypatch.setattr(offload, "LOOP_SECONDS", -1)
    (await ads.request(writing)).ok()
    assert (await ads.request(*queries)).body == expected


async def test_a_service_s_costly_work_holds_up_neither_the_loop_nor_another_service(monkeypatch):
    monkeypatch.setattr(offload, "THREAD_SECONDS", 0.2)

    def endless():
        while True:
            offload.checkpoint()

    costly = [asyncio.create_task(offload.offloader_of("A.a").run(endless)) for _ in range(offload.THREADS + 2)]
    await asyncio.sleep(0)
    assert await offload.offloader_of("B.b").run(lambda: offload.is_affordable(0)) is True
    assert sum(task.done() for task in costly) < len(costly)
    assert {type(each) for each in await asyncio.gather(*costly, return_exceptions=True)} == {sandbox.TooCostly}


async def test_requests_behind_a_costly_job_leave_their_places_up_to_a_bound(embed, monkeypatch):
    ads = await embed(timeout=5)
    (await ads.create(indexes(rules=on_a({"uniqueItems": True})), data_type="document")).ok()
    monkeypatch.setattr(offload, "WAITING_BYTES", len(COLLIDING) + 10 * offload.LEAST_WAITING_BYTES)
    slow = asyncio.create_task(ads.request(tag("put", document("slow", COLLIDING))))
    queue = ads.node._engine.queues_of(await ads.node._catalog.find("D")).writes
    await soon(lambda: queue._is_stalled)
    replies = await asyncio.gather(*(ads.request(tag("put", document("k", {}))) for _ in range(20)))
    assert {reply.error for reply in replies} == {None, "Unavailable"}
    assert (await slow).errors == ["LimitExceeded"]
    assert offload.offloader_of("admin")._waiting_bytes == 0


def test_the_sandbox_limits_time_and_memory_and_recovers():
    with pytest.raises(sandbox.TooCostly):
        offload.sandboxed(0.05, sum, range(10**12))
    if sys.platform == "linux":
        with pytest.raises(sandbox.TooCostly):
            offload.sandboxed(5, bytearray, 2**29)
    os.kill(pid := offload.sandboxed(1, os.getpid), signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises(Refusal, match="not JSON"):
        offload.sandboxed(1, documents.checked_object, "{", 5)


def test_a_schema_that_is_too_slow_to_compile_is_refused(monkeypatch):
    monkeypatch.setattr(documents, "SCHEMA_SECONDS", 0.2)
    schema = json.dumps({"allOf": [{"pattern": f"((a{{100}}){{100}}){{20}}{n}"} for n in range(300)]})
    assert "too much time or memory" in documents.fault_in_schema(schema)


def test_the_sandbox_ends_with_its_parent():
    script = (
        "import os, time; from ads.runtime.offload import sandboxed; "
        "print(sandboxed(1, os.getpid), flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    state = ["ps", "-o", "stat=", "-p", str(pid)]
    eventually(lambda: subprocess.run(state, capture_output=True, check=False).stdout.strip()[:1] in (b"", b"Z"))


@pytest.mark.parametrize(
    ("rules", "value", "is_cheap"),
    [
        (TREE, {"name": "a", "children": [{"name": "b"}] * 20}, True),
        (on_a({"type": "array", "uniqueItems": True, "items": {"pattern": "^[a-z]{2,8}$"}}), {"a": ["ab"] * 9}, True),
        (EXPRESSION, expression(1, 1), True),
        (EXPRESSION, expression(12, 1), False),
        (DOUBLING, {}, False),
        ({"$ref": "#"}, {}, False),
        (on_a({"uniqueItems": True}), {"a": [1] * 1000}, False),
        (on_a({"pattern": "(?=a)"}), {}, False),
        (on_a({"pattern": "(a{100}){50}"}), {"a": "a" * 1000}, False),
        (on_a({"const": 10**50}), {}, False),
    ],
)
def test_only_what_is_surely_cheap_is_checked_in_the_server_s_own_process(monkeypatch, rules, value, is_cheap):
    monkeypatch.setattr(schema_costs, "COMPILE_SECONDS", 10)
    bound = schema_costs.bound_of(json.dumps(rules))
    assert bool(bound and bound.seconds_for(json.dumps(value)) < offload.LOOP_CALL_SECONDS) is is_cheap


def random_schema(rng, depth):
    leaves = [{"type": "string"}, {"minimum": 1}, {"required": ["a"]}, {"enum": [0, "a"]}, {"pattern": "^a"}, {}]
    if not depth:
        return rng.choice(leaves)
    one, two = random_schema(rng, depth - 1), random_schema(rng, depth - 1)
    return rng.choice(leaves) | rng.choice(
        [
            {rng.choice(("anyOf", "oneOf", "allOf")): [one, two]},
            {"properties": {"a": one, "b/~": rng.choice((two, {"$ref": "#"}))}, "additionalProperties": two},
            {"prefixItems": [one], "items": rng.choice((two, False))},
            {"if": one, "then": two},
            {"not": one},
        ]
    )


def random_value(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice((0, 2.5, "a", "b", None))
    values = [random_value(rng, depth - 1) for _ in range(3)]
    return values if rng.random() < 0.4 else dict(zip(rng.sample(("a", "b/~", "c"), 2), values, strict=False))


def places_in(errors):
    for error in errors:
        yield ".".join(map(str, error.instance_path))
        for alternative in getattr(error.kind, "context", ()):
            yield from places_in(alternative)


def test_verdicts_and_places_agree_with_the_library_s_full_report():
    rng = random.Random(7)
    for _ in range(200):
        schema = json.dumps(random_schema(rng, 3))
        full, linear = jsonschema_rs.validator_for(decode(schema)), schema_costs.linear_validator(schema)
        for text in (json.dumps(random_value(rng, 3)) for _ in range(10)):
            errors = list(full.iter_errors(decode(text)))
            assert linear.is_valid(decode(text)) is not bool(errors)
            if errors:
                said = json_schemas.explanation(schema, text)
                assert (said[3:].partition(", ")[0] if said.startswith("at ") else "") in set(places_in(errors))
