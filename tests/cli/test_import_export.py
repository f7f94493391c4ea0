import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from ads.cli.files.import_load import Loader, Mode, Tally
from ads.cli.files.records import ENTRIES, Record
from ads.client import Client, Item, OutcomeUnknown, QuotaExceeded, Unavailable
from tests.support.commands import CommandLine

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def ads(server):
    return CommandLine(server)


@pytest.fixture
def client(server):
    with Client(server.url, server.admin.token) as client:
        yield client


@on_sqlite
@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_a_table_comes_back_the_same(ads, client, tmp_path, extension):
    name, file = f"Trip-{extension}", tmp_path / f"a.{extension}"
    columns = {"key": "string", "ms": "integer", "cost": "decimal"}
    client.admin.create(name, tables={"a": columns, "b": columns})
    first, second = client.table(name, "a"), client.table(name, "b")
    first.put_many({f"n{n}": {"ms": -n} for n in range(1500)})
    first.put_many({"=1": {"key": "a;=b\r\n"}, "none": {}, "empty": {"key": ""}, "bytes": {"key": b"\0\xff"}})
    first.put("brief", {"ms": 10**30, "cost": "1.10"}, ttl=3600)
    assert ads.json("export", name, file, "-t", "a")["rows"] == 1505
    assert ads("import", name, file, "-t", "b") == "Imported 1,505 rows.\n"
    assert [(each.key, each.value) for each in second.range()] == [(each.key, each.value) for each in first.range()]
    assert abs(second.get("brief").expires - first.get("brief").expires) < timedelta(minutes=1)
    assert second.get("none").expires is None


@on_sqlite
def test_entries_through_pipes(ads, client, kv):
    client.entries(kv.name).put("a", "old")
    typed = b"key;value;$expires\na;new;\nb;;\nc;gone;2001-01-01T00:00:00Z\n"
    summary = ads("import", kv.name, "-", "--add", typed=typed)
    assert summary == "Imported 1 row. Left out 1 row as already there. Left out 1 row as expired.\n"
    assert ads("export", kv.name) == "key,value\r\na,old\r\nb,\r\n"
    typed = b'{"key": "a", "value": 1, "tags": []}'
    ads("import", kv.name, "-", "--format", "jsonl", "--skip-column", "tags", typed=typed)
    assert ads("export", kv.name, "--prefix", "a", "--json") == '{"key":"a","value":"1"}\n'


@on_sqlite
def test_nothing_is_written_unless_all_is_right(ads, client, lines):
    good = "ms\n" + "".join(f"{n}\n" for n in range(1500))
    command = "import", lines.name, "-", "-t", "lines", "--auto-key"
    done = ads.run(*command, "--json", typed=(good + "x\n" * 25).encode())
    assert done.returncode == 1 and b"line 1502, column ms: 'x'" in done.stderr and b"5 more" in done.stderr
    assert json.loads(done.stdout)["problem_count"] == 25
    assert "1,500 rows" in ads(*command, "--dry-run", typed=good.encode())
    assert not list(client.table(lines.name, "lines").range())
    ads(*command, typed=good.encode())
    assert [each.value["ms"] for each in client.table(lines.name, "lines").range()] == good.split()[1:]


@on_sqlite
def test_a_file_is_overwritten_only_after_a_yes(ads, kv, tmp_path):
    (file := tmp_path / "a.csv").write_text("mine")
    assert "--yes" in ads.failure("export", kv.name, file) and file.read_text() == "mine"
    ads("export", kv.name, file, "--yes")
    assert file.read_bytes() == b"\xef\xbb\xbfkey,value\r\n"


@on_sqlite
def test_without_the_schema_the_service_finds_the_wrong_row(ads, client, lines):
    options = "-t", "lines", "--token", client.admin.register("Transfer.Loader").token
    client.admin.authorize(lines.name, {"Transfer.Loader": "CRU"})
    message = ads.failure("import", lines.name, "-", *options, typed=b"key,ms\na,1\nb,x\n")
    assert "line 3: SchemaViolation" in message and "writing 1 of 2 rows" in message
    assert ads("export", lines.name, *options) == "$key,ms\r\na,1\r\n"


@pytest.mark.parametrize(
    ("failure", "counts"),
    [(Unavailable("down"), (2, 0, 3)), (OutcomeUnknown("lost"), (2, 2, 3)), (QuotaExceeded("full"), (3, 0, 4))],
)
def test_a_stop_halfway_is_counted(failure, counts):
    def batch(steps):
        if steps[0].key == "3" and not isinstance(failure, QuotaExceeded):
            raise failure
        return [failure if step.key == "4" else Item(step.key, None, 1) for step in steps]

    portions = [[Record(str(line), {"value": ""}, None, line) for line in (n, n + 1)] for n in (1, 3, 5)]
    loader = Loader(SimpleNamespace(batch=batch), ENTRIES, Mode.REPLACE, frozenset(["put"]), tally := Tally(6))
    loader.load(portions, lambda done: None)
    assert (tally.written, tally.in_doubt, tally.error_line) == counts and failure.message in tally.error
