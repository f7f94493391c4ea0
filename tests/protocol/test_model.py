"""Random requests against the service and against a plain model of the protocol."""

import copy
import re
import time
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.support.wire import Space, columns_of, entry, row, schema, tag

BRIEF, LONG = 0.001, 9999

keys = st.sampled_from(["a", "a/", "ab", "b", "é"])
maybe = st.none() | st.none()
versions = maybe | st.integers(1, 3)
ttls = maybe | st.just(LONG)
texts = st.sampled_from(["", "7", "-2", "x<y\n"])
cells = st.dictionaries(st.sampled_from(["s", "n", "n", "unknown"]), texts, max_size=2)


def items(operation, table):
    fields = {"key": keys}
    if operation != "add":
        fields["version"] = versions
    if operation in ("add", "put", "set"):
        fields |= {"ttl": ttls, "value": cells if table else texts}
    kinds = [st.fixed_dictionaries(fields)] * 2
    if operation in ("put", "set") and not table:
        kinds.append(st.fixed_dictionaries({"key": keys, "by": st.integers(-3, 3), "min": maybe | st.just(0)}))
    if operation in ("get", "delete"):
        bounds = {"after": maybe | keys, "before": maybe | keys, "limit": maybe | st.integers(1, 3)}
        kinds.append(st.fixed_dictionaries({"prefix": st.sampled_from(["", "a"]), "reverse": st.booleans(), **bounds}))
    return st.lists(st.one_of(kinds), min_size=1, max_size=3)


def operations(tables):
    choices = [
        st.tuples(st.just(name), st.just(table), items(name, table))
        for name in ("put", "add", "set", "get", "delete")
        for table in tables
    ]
    return st.lists(st.one_of(choices), min_size=1, max_size=4)


def to_xml(name, table, item):
    fields = dict(item)
    if "prefix" in item:
        return tag("row-range" if table else "entry-range", key=fields.pop("prefix"), all=True, **fields)
    return (row if table else entry)(fields.pop("key"), fields.pop("value", None), **fields)


@dataclass
class Held:
    value: object
    version: int
    expires: bool


class Model:
    """Versions go up by one here. The protocol would allow jumps, but the service makes none in a test this short."""

    def __init__(self):
        self.live, self.last_version = {}, {}

    def request(self, operations, mode):
        before = copy.deepcopy(self.__dict__)
        results, failed = [], False
        for name, table, items in operations:
            if failed and mode != "continue_on_failure":
                results.append("NotExecuted")
                continue
            results.append(
                [
                    self.span(name, table, **item) if "prefix" in item else self.one(name, table, **item)
                    for item in items
                ]
            )
            failed = failed or any("error" in result for result in results[-1])
        if failed and mode == "atomic":
            self.__dict__ = before
            at = max(n for n, result in enumerate(results) if result != "NotExecuted")
            cause = next(result for result in results[at] if "error" in result)
            undone = [each if each is cause else {"key": each["key"], "error": "NotExecuted"} for each in results[at]]
            results = [undone if n == at else "NotExecuted" for n in range(len(results))]
        return results

    def one(self, name, table, key, value=None, version=None, ttl=None, by=None, min=None):
        held = self.live.get((table, key))
        if not held and (version or name in ("set", "get", "delete")):
            return {"key": key, "error": "DoesNotExist"}
        if held and name == "add":
            return {"key": key, "error": "AlreadyExists"}
        if version and version != held.version:
            return {"key": key, "error": "NewerVersion", "version": held.version}
        if name == "get":
            shown = {"value": held.value} if held.value != {} else {}
            return {"key": key, "version": held.version} | shown | ({"expires": True} if held.expires else {})
        if name == "delete":
            return {"key": key, "version": self.live.pop((table, key)).version}
        if by is not None:
            start = held.value if held else "0"
            if not re.fullmatch(r"-?\d+", start) or (min is not None and int(start) + by < min):
                return {"key": key, "error": "SchemaViolation"}
            value = str(int(start) + by)
        if table:
            if "unknown" in value or not re.fullmatch(r"-?\d+", value.get("n", "0")):
                return {"key": key, "error": "SchemaViolation"}
            value = held.value | value if name == "set" else value
        version = self.last_version[table, key] = self.last_version.get((table, key), 0) + 1
        self.live[table, key] = Held(value, version, bool(ttl) or (name == "set" and held.expires))
        return {"key": key, "version": version} | ({} if by is None else {"value": value})

    def span(self, name, table, prefix, after=None, before=None, limit=None, reverse=False):
        found = [key for owner, key in self.live if owner == table and key.startswith(prefix)]
        found = [key for key in found if (not after or key > after) and (not before or key < before)]
        found.sort(key=str.encode, reverse=reverse)
        return {"items": [self.one(name, table, key) for key in found[:limit]], "more": len(found) > (limit or 99)}


def observed(element):
    if element.tag.endswith("-range"):
        return {"items": list(map(observed, element)), "more": element.get("more") == "true"}
    seen = {
        "key": element.get("key"),
        "error": element.get("error"),
        "version": element.get("version") and int(element.get("version")),
        "value": columns_of(element) or element.get("value"),
        "expires": element.get("expires") and True,
    }
    return {name: value for name, value in seen.items() if value is not None}


def machine(admin, tables):
    class ServiceAgainstModel(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            if tables == [None]:
                self.space = admin.new_space()
            else:
                self.space = admin.new_space(schema(**dict.fromkeys(tables, "s n:integer")), data_type="column")
            self.model = Model()
            self.sent = []

        def send(self, operations, **values):
            xml = (
                tag(name, *(to_xml(name, table, item) for item in items), table=table)
                for name, table, items in operations
            )
            reply = self.space.request(*xml, **values)
            return reply.error or [each.get("error") or list(map(observed, each)) for each in reply.root]

        @rule(
            operations=operations(tables),
            mode=st.sampled_from([None, "continue_on_failure", "atomic"]),
            keyed=st.booleans(),
        )
        def request(self, operations, mode, keyed):
            values = {mode: True} if mode else {}
            if keyed and mode != "continue_on_failure":
                values["idempotency_key"] = f"key{len(self.sent)}"
            has_range = any("prefix" in item for *_, items in operations for item in items)
            if has_range and ("atomic" in values or "idempotency_key" in values):
                assert self.send(operations, **values) == "InvalidRequest"
                return
            expected = self.model.request(operations, mode)
            assert self.send(operations, **values) == expected
            if "idempotency_key" in values:
                self.sent.append((operations, values, expected))

        @precondition(lambda self: self.sent)
        @rule(data=st.data())
        def repeat(self, data):
            operations, values, expected = data.draw(st.sampled_from(self.sent))
            assert self.send(operations, **values) == expected

        @rule(table=st.sampled_from(tables), key=keys)
        def let_expire(self, table, key):
            operations = [("put", table, [{"key": key, "value": {} if table else "", "ttl": BRIEF}])]
            assert self.send(operations) == self.model.request(operations, None)
            time.sleep(3 * BRIEF)
            del self.model.live[table, key]

        @invariant()
        def contents_agree(self):
            for table in tables:
                expected = {key: held.value for (owner, key), held in self.model.live.items() if owner == table}
                assert Space(admin, self.space.name, table).contents() == expected

    return ServiceAgainstModel


def test_entries_agree_with_the_model(admin):
    run_state_machine_as_test(machine(admin, [None]), settings=settings(max_examples=15, stateful_step_count=25))


def test_rows_agree_with_the_model(admin):
    run_state_machine_as_test(machine(admin, ["t", "t.2"]), settings=settings(max_examples=15, stateful_step_count=25))
