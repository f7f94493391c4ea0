"""What an import does to the items that are there already."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from ads.cli.files.import_load import Loader, Mode, Tally
from ads.cli.files.records import DOCUMENTS, Record, Shape
from ads.client import Client, Rights
from tests.support.commands import CommandLine
from tests.support.wire import unique

pytestmark = pytest.mark.stores("sqlite")

BOLT = {"name": "Bolt", "onhand": "5", "price": "1"}
EVERY_OPERATION = frozenset(("add", "set", "put", "get"))


@pytest.fixture
def client(server):
    with Client(server.url, server.admin.token) as client:
        yield client


class Target:
    def __init__(self, server, client, table=None, **definition):
        self.name, self._client, self._command = unique(), client, CommandLine(server)
        self._arguments = ["import", self.name, "-", *(["--table", table] if table else [])]
        client.admin.create(self.name, **definition)
        self.space = client.table(self.name, table) if table else client.documents(self.name)

    def load(self, text, *options):
        return self._command(*self._arguments, *options, typed=text.encode())

    def refusal(self, text, *options):
        return self._command.failure(*self._arguments, *options, typed=text.encode())

    def token_with(self, rights):
        service = self._client.admin.register(unique("Import.S"))
        self._client.admin.authorize(self.name, {service.name: Rights(rights, "R")})
        return "--token", service.token

    def values(self):
        return {item.key: item.value for item in self.space.range()}


@pytest.fixture
def parts(server, client):
    columns = {"name": "string", "onhand": "integer", "price": "decimal"}
    parts = Target(server, client, "parts", tables={"parts": columns}, default_ttl=86400)
    parts.space.put("bolt", BOLT, ttl=600)
    return parts


def test_columns_that_the_file_lacks_are_kept(parts):
    expires = parts.space.get("bolt").expires
    assert "would add 1 row and update 1 row. Nothing" in parts.load("key,price\nbolt,2\nnut,3", "--dry-run")
    assert parts.values() == {"bolt": BOLT}
    assert json.loads(parts.load("key,price\nbolt,2\nnut,3", "--json"))["updated"] == 1
    assert parts.values() == {"bolt": BOLT | {"price": "2"}, "nut": {"price": "3"}}
    assert parts.space.get("bolt").expires == expires < parts.space.get("nut").expires

    parts.load('{"key": "bolt", "onhand": null, "$expires": "2099-01-01T00:00:00Z"}', "--format", "jsonl")
    assert parts.space.get("bolt").value == {"name": "Bolt", "price": "2"}
    assert parts.space.get("bolt").expires - datetime(2099, 1, 1, tzinfo=UTC) < timedelta(minutes=1)


@pytest.mark.parametrize(
    ("text", "options", "erased", "left"),
    [
        ("key,price\nbolt,2", ["--replace"], "name in 1 row, onhand in 1 row", {"price": "2"}),
        ('key,name,price\nbolt,"",', [], "price in 1 row", {"name": "", "onhand": "5"}),
    ],
)
def test_a_dry_run_says_what_would_be_erased(parts, text, options, erased, left):
    assert f"It would erase {erased}." in parts.load(text, *options, "--dry-run")
    parts.load(text, *options)
    assert parts.values() == {"bolt": left}


def test_an_import_needs_only_the_rights_that_it_uses(parts):
    both = "key,price\nbolt,2\nnut,3"
    assert "needs C or U" in parts.refusal(both, "--dry-run", *parts.token_with("R"))
    assert "line 3: 'nut' is not there yet" in parts.refusal(both, *parts.token_with("RU"))
    assert "may not read the stored items" in parts.load(both, "--dry-run", *parts.token_with("CU"))
    assert parts.values() == {"bolt": BOLT}
    parts.load("key,price\nbolt,2", *parts.token_with("U"))
    assert "line 2: AccessDenied" in parts.refusal(both, *parts.token_with("C"))
    assert parts.values() == {"bolt": BOLT | {"price": "2"}, "nut": {"price": "3"}}


def test_a_row_of_totals_does_not_become_an_item(parts):
    text = "key,onhand\r\nbolt,2\r\nnut,3\r\nTotal,5\r\n,\r\n"
    assert "line 4: the row 'Total' adds up" in parts.refusal(text)
    parts.load(text, "--skip-footer", "1")
    assert list(parts.values()) == ["bolt", "nut"]
    assert parts.load(text.replace("Total", "total")) == "Imported 3 rows.\n"  # Export would write just this.


def test_nothing_is_written_if_the_quota_would_be_passed(server, client):
    notes = Target(server, client, "notes", tables={"notes": {"text": "string"}}, max_bytes=20)
    assert "line 3: this row would take" in notes.refusal("key,text\na,123456789\nb,1234567890")
    assert notes.values() == {}
    notes.load("key,text\na,123456789\nb,123456789")


def test_documents_keep_the_fields_that_the_file_lacks(server, client):
    jobs = Target(server, client, json_schema={"required": ["kind"], "properties": {"n": {"type": "integer"}}})
    jobs.space.put("a", {"kind": "x", "size": {"w": 1, "h": 2}, "note": "old"}, ttl=600)
    jobs.space.put("b", {"kind": "y"})
    expires = jobs.space.get("a").expires
    assert "line 3: the document breaks the JSON Schema" in jobs.refusal("key,n\na,1\nnew,2")
    assert "line 2: the document breaks the JSON Schema" in jobs.refusal("key,n\na,1", "--replace", "--dry-run")

    text = "key,n,size.w,note\na,3,,\nb,4,,new"
    assert "erase note in 1 row, size.w in 1 row" in jobs.load(text, "--dry-run")
    jobs.load(text)
    assert jobs.values() == {"a": {"kind": "x", "size": {"h": 2}, "n": 3}, "b": {"kind": "y", "n": 4, "note": "new"}}

    jobs.load('{"key": "a", "value": {"size": {"w": null}}}', "--format", "jsonl")
    assert jobs.values()["a"] == {"kind": "x", "size": {"h": 2, "w": None}, "n": 3}
    assert jobs.space.get("a").expires == expires
    jobs.load('{"key": "a", "value": {"kind": "z"}}', "--format", "jsonl", "--replace")
    assert jobs.values()["a"] == {"kind": "z"}


def test_merging_a_null_keeps_the_lease_and_the_lack_of_an_expiry(server, client):
    jobs = Target(server, client, data_type="document", default_ttl=600)
    jobs.space.put("a", {"kind": "x"}, ttl="none")
    taken = jobs.space.lease(lease=600)
    jobs.load('{"key": "a", "value": {"to": null}}', "--format", "jsonl", *jobs.token_with("RU"))
    now = jobs.space.get("a")
    assert (now.value, now.expires, now.leased_until) == ({"kind": "x", "to": None}, None, taken.leased_until)


def load_while(space, shape, record, *others_writes):
    """Another writer gets in before each of the import's writes."""
    writes = list(others_writes)

    def batch(steps):
        if writes:
            writes.pop(0)()
        return space.batch(steps)

    raced = SimpleNamespace(batch=batch, get_many=space.get_many)
    Loader(raced, shape, Mode.UPDATE, EVERY_OPERATION, tally := Tally(1)).load([[record]], lambda done: None)
    assert (tally.written, tally.error, writes) == (1, None, [])


def test_a_racing_writer_loses_nothing(server, client, parts):
    space = parts.space
    writes = [
        lambda: space.add("nut", {"name": "first"}),
        lambda: space.delete("nut"),
        lambda: space.add("nut", {"name": "second"}),
        lambda: space.set("nut", {"onhand": 7}),
    ]
    load_while(space, Shape(None), Record("nut", {"price": "2"}), *writes)
    assert space.get("nut").value == {"name": "second", "onhand": "7", "price": "2"}

    jobs = Target(server, client, data_type="document")
    space = client.documents(jobs.name, as_text=True)
    writes = [lambda: space.add("a", {"x": 1}), lambda: space.set("a", {"y": 2})]
    load_while(space, DOCUMENTS, Record("a", {"value": '{"z": null}'}), *writes)
    assert jobs.values() == {"a": {"x": 1, "y": 2, "z": None}}
