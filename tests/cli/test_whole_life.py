"""The commands for documents, queries, quotas, moves and backups."""

import json
from decimal import Decimal

import pytest

from tests.support.commands import CommandLine
from tests.support.processes import WITH_KEY, instance_tag


@pytest.fixture
def ads(new_ads):
    config = instance_tag("main", "sqlite", {"path": "a.db"}) + instance_tag("other", "sqlite", {"path": "b.db"})
    return CommandLine(new_ads(config=config, env=WITH_KEY).start())


def test_documents_are_found_taken_and_carried_to_files(ads, tmp_path):
    (rules := tmp_path / "rules.json").touch()
    assert "must be a JSON object" in ads.failure("dataspace", "create", "Jobs", "--json-schema", rules)
    rules.write_text('{"required": ["kind"]}', "utf-8-sig")
    ads("dataspace", "create", "Jobs", "--index", "kind", "--json-schema", rules)
    lines = ['{"key":"a","value":{"kind":"x","n":1.10}}', '{"key":"b","value":{"kind":"20","n":20,"in":{"t":"=1"}}}']
    ads("import", "Jobs", "-", "--format", "jsonl", typed="\n".join(lines).encode())
    assert "line 2, column value" in ads.failure("import", "Jobs", "-", typed=b"key,value\nc,[]")
    assert "breaks the JSON Schema" in ads.failure("import", "Jobs", "-", typed=b"key,size\nc,x")
    assert "SchemaViolation" in ads.failure("put", "Jobs", "c", "{}")
    assert "remove the JSON Schema" in ads.failure(
        "dataspace", "create", "Jobs", "--index", "kind", "--schema-version", 1.1
    )
    ads("import", "Jobs", "-", typed=ads("export", "Jobs").encode())
    assert ads("export", "Jobs", "--json").splitlines() == lines

    for condition, keys in {
        "kind=x": "a",
        'kind = "20"': "b",
        "kind=20": "",
        "n>=2": "b",
        "in.t?": "b",
        "kind^=2": "b",
        "kind<>x": "b",
        "kind='x'": "a",
        "kind=“20”": "b",
        'in.t="=1"': "b",
    }.items():
        assert [item["key"] for item in ads.json("query", "Jobs", "-w", condition)] == list(keys)
    for unclear in ("n=>5", "kind=x and n>1", "kind=x,n=1", "in.t? and n>1", "n>1 or in.t?", "n? and kind?"):
        assert "its own --where" in ads.failure("query", "Jobs", "-w", unclear)
    (group,) = json.loads(ads("query", "Jobs", "--sum", "n", "--count", "--json"), parse_float=Decimal)
    assert (group["count"], str(group["sum"]["n"])) == (2, "21.10")
    assert b"Examined 1." in ads.run("query", "Jobs", "--match", '{"kind": "x"}').stderr
    (taken,) = ads.json("take", "Jobs", "-w", "kind=x")
    assert taken["attempts"] == 1 and taken["value"] == {"kind": "x", "n": 1.1}
    assert "None" in ads.failure("take", "Jobs", "-w", "kind=x")
    ads("put", "Jobs", "a", "--set", "--lease", "0")
    assert ads.json("take", "Jobs", "-w", "kind=x")[0]["attempts"] == 2


def test_a_dataspace_is_limited_moved_backed_up_and_restored(ads, tmp_path):
    ads("dataspace", "create", "D", "--encrypted", "--max-bytes", "5")
    ads("put", "D", "k", "v")
    assert "QuotaExceeded" in ads.failure("put", "D", "long", "v")
    assert "2 of 1,000 bytes" in ads("dataspace", "quota", "D", "--max-bytes", "1000")
    assert "NoSuchDataspace" in ads.failure("dataspace", "quota", "Typo", "--max-bytes", "1")
    assert ads("dataspace", "move", "D", "other") == "D is on other.\n"

    ads("backup", file := tmp_path / "all.ads")
    assert file.stat().st_mode & 0o777 == 0o600 and "--yes" in ads.failure("backup", file)
    assert "AlreadyExists" in ads.failure("restore", file)
    ads("put", "D", "k", "later")
    ads("restore", file, "--replace", "--yes")
    ads("restore", "-", "--as", "Copy", "--instance", "main", typed=ads.run("backup", "-", "-d", "D").stdout)
    assert ads("get", "D", "k", "--raw") == ads("get", "Copy", "k", "--raw") == "v"
    assert "whole" in ads("restore", file, "--check")
    file.write_bytes(file.read_bytes()[:-1])
    assert "cut short" in ads.failure("restore", file, "--replace", "--yes")
    assert (
        "NoSuchDataspace" in ads.failure("backup", tmp_path / "none", "-d", "Typo") and not (tmp_path / "none").exists()
    )


def test_a_restore_names_the_owner_that_it_needs(ads):
    assert b"registered before" not in ads.run("service", "register", "A.B").stderr
    assert b"ads token issue" in ads.run("service", "register", "A.B").stderr
    ads("dataspace", "create", "Own", "--owner", "A.B")
    ads("backup", "all.ads")
    assert "name its owner: A.B" in ads.failure("restore", "all.ads", "--dataspace", "Own", "--as", "Copy")
    assert "whole file" in ads.failure("restore", "all.ads", "--dataspace", "Own", "--check")
