import importlib.metadata
import json
import signal
import subprocess
import sys

import pytest
import typer

from ads.cli.commands import local_admin_token
from tests.support.commands import CommandLine, environment
from tests.support.processes import free_port, instance_tag
from tests.support.wire import entry, tag


@pytest.fixture
def server(new_ads):
    return new_ads().start()


@pytest.fixture
def ads(server):
    server.admin.create("D").ok()
    return CommandLine(server)


def test_version(ads):
    assert ads("--version") == f"ads {importlib.metadata.version('ads-dataspaces')}\n"


def test_entries(ads):
    assert ads("put", "D", "a", "1") == "a is at version 1.\n"
    assert ads.json("put", "D", "a", "--by", "-3")["value"] == "-2"
    assert "AlreadyExists" in ads.failure("put", "D", "a", "2", "--add")
    assert "NewerVersion" in ads.failure("put", "D", "a", "2", "--version", 1)
    assert "one value" in ads.failure("put", "D", "a", "two", "words")
    ads("put", "D", "b", "--file", "-", "--binary", typed=b"\0\xff")
    ads("put", "D", "c", "--file", "-", typed="\ufeffé\r\n".encode())
    assert [ads.run("get", "D", key, "--raw").stdout for key in "bc"] == [b"\0\xff", "é\r\n".encode()]
    assert [item["value"] for item in ads.json("list", "D")] == ["-2", {"base64": "AP8="}, "é\r\n"]
    partly = ads.run("get", "D", "a", "absent", "--json")
    assert partly.returncode == 1 and b"'absent'" in partly.stderr and len(json.loads(partly.stdout)) == 1


def test_stored_text_cannot_steer_the_terminal(ads):
    ads("put", "D", "k\n", "[red]\x9b2J\u202e\r")
    assert ads("list", "D").splitlines()[1].split() == ["k\\n", "1", "[red]\\x9b2J\\u202e\\r"]
    request = tag("ADS-request", tag("get", entry("k\n")), dataspace="D").encode()
    assert "[red]&#155;2J&#8238;&#13;" in ads("send", "-", typed=request)


def test_rows(ads):
    ads("dataspace", "create", "L", "--table", "lines = level:indexed, ms:Integer")
    assert "level:string:indexed, ms:integer" in ads("dataspace", "show", "L")
    ads("put", "L", "r", "-t", "lines", "level=a=b", "ms=3")
    ads("put", "L", "r", "-t", "lines", "--set", "ms=4")
    assert ads.json("get", "L", "r", "-t", "lines")[0]["value"] == {"level": "a=b", "ms": "4"}
    assert "--table" in ads.failure("list", "L")
    assert "SchemaViolation" in ads.failure("put", "L", "r", "-t", "lines", "ms=x")


def test_nothing_is_destroyed_without_a_yes(ads, server):
    ads("put", "D", "k", "v")
    ads("service", "register", "A.B")
    ads("rights", "grant", "D", "A.B", "r")
    ads("listener", "add", "D", "L", "A.B")
    (server.folder / "delete.xml").write_text(tag("ADS-request", tag("delete", entry("k")), dataspace="D"))
    destructive = [
        "send delete.xml",
        "delete D --all",
        "listener remove D L",
        "rights revoke D A.B",
        "token revoke A.B --all",
        "service rotate-secret A.B",
        "service remove A.B",
        "dataspace remove D",
    ]
    for n, command in enumerate(destructive):
        assert "nothing was changed" in ads.failure(*command.split(), typed=[b"", b"n\n"][n % 2])
    assert ads.json("listener", "list", "D")[0]["backlog"] == 0 and ads.json("list", "D") and ads.json("token", "list")
    for n, command in enumerate(destructive):
        ads(*command.split(), *["--yes"] * (n % 2), typed=b"y\n")
    assert ads.json("dataspace", "list") == ads.json("service", "list") == []


def test_a_service_acts_with_its_own_token(ads):
    token = ads.json("service", "register", "A.B", "--dataspace", "CR")["token"]
    assert "AccessDenied" in ads.failure("list", "D", "--token", token)
    ads("dataspace", "create", "Mine", "--private", "--token", token)
    assert ads("dataspace", "list").splitlines()[2].split() == ["Mine", "key-value", "A.B", "main", "0"]
    assert ads.json("list", "Mine", "--owner", "A.B") == []


def test_send_fails_if_any_item_does(ads):
    request = tag("ADS-request", tag("get", entry("absent")), dataspace="D")
    assert "DoesNotExist" in ads.failure("send", "-", typed=request.encode("utf-16"))
    assert "line 1" in ads.failure("send", "-", typed=b"<ADS-request>")
    assert "absent.xml: No such file" in ads.failure("send", "absent.xml")


def test_watch_prints_until_interrupted(ads):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(["ads", "watch", "D", "--json"], **pipes, **ads.options) as watch:
        try:
            assert watch.stderr.readline().startswith(b"Watching")
            ads("put", "D", "k", "v")
            assert json.loads(watch.stdout.readline())["changes"][0]["value"] == "v"
            watch.send_signal(signal.SIGINT)
            assert b"Traceback" not in watch.communicate(timeout=30)[1]
        finally:
            watch.kill()


def test_the_local_admin_token_is_found_and_stays_on_this_machine(new_ads, tmp_path, monkeypatch):
    server = new_ads(token=None, data_dir=tmp_path / "ads-data").start()
    ads = CommandLine(server)
    ads.options["env"] = environment(ADS_URL=server.url)
    assert "sqlite" in ads("backends")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(typer.Exit):
        local_admin_token("https://ads.invalid")


def test_check_names_each_problem(ads, server):
    def check(*content):
        (server.folder / "c.xml").write_text(tag("ADS-config", *content))
        done = ads.run("check", "c.xml", "--json")
        return done.returncode, [each["problem"] for each in json.loads(done.stdout or "[]")], done.stderr.decode()

    good = instance_tag("a", "sqlite", {"path": "a.db"})
    assert check(good, '<dataspace name="D" data-type="column"/>') == (0, [None, None], "")
    assert not (server.folder / "ads-data").exists()
    down = instance_tag("b", "redis", {"url": f"redis://127.0.0.1:{free_port()}"})
    status, (first, second, third), _ = check(good, down, '<dataspace name="D"/>')
    assert status == 1 and first is None and "127.0.0.1" in second and "data-type" in third
    assert "line 1" in check("<databse/>")[2]


def test_completion_offers_dataspaces(ads):
    ads.options["env"] |= {"_ADS_COMPLETE": "complete_bash", "COMP_WORDS": "ads get ", "COMP_CWORD": "2"}
    assert ads() == "D\n"


def test_help_loads_neither_client_nor_server():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, ads.cli; print(*sys.modules)"], text=True)
    assert not {"lxml", "aiohttp", "urllib3", "msgspec"} & set(loaded.split())


def test_a_job_is_found_by_its_instant_and_finished_by_its_lease_id(ads):
    ads("dataspace", "create", "J", "--type", "document")
    ads("put", "J", "j", '{"due": "2027-01-31T10:00:00+01:00"}')
    early = "--where", "due<2027-01-31T09:00:00.5Z"
    assert ads.json("query", "J", *early) == []
    assert ads.json("query", "J", "--match", '{"due": "2027-01-31T09:00:00Z"}', "--as-datetime", "due")
    assert "no condition" in ads.failure("query", "J", *early, "--as-datetime", "dew")
    header, row = ads("take", "J", *early, "--as-datetime", "due").splitlines()
    lease_id = row[header.index("LEASE-ID") :].split()[0]
    ads("put", "J", "j", '{"pct": 50}', "--set", "--lease", 30, "--lease-id", lease_id)
    assert "NewerVersion" in ads.failure("delete", "J", "j", "--lease-id", "other", "--yes")
    assert ads("delete", "J", "j", "--lease-id", lease_id, "--yes") == "Deleted 1.\n"


def test_several_urls(ads, server):
    assert ads.json("list", "D", "--url", f"http://127.0.0.1:{free_port()},{server.url}") == []
