"""Revisions, labels, rights and expiry on the command line."""

import json
import subprocess

import pytest
import typer

from ads.cli.queries import _value
from ads.client.values import write_json
from tests.support.commands import CommandLine
from tests.support.events import listen
from tests.support.wire import Space, document, grant, grants, service_tag, tag


@pytest.fixture
def server(new_ads):
    return new_ads().start()


@pytest.fixture
def ads(server):
    server.admin.register("A.B")
    server.admin.create("D", grants(grant("A.B", "R")), tag("listeners", listen("A.B"))).ok()
    return CommandLine(server)


def test_every_change_takes_a_revision(ads):
    for command in [
        "dataspace create D --default-ttl 5",
        "dataspace quota D --max-bytes 5",
        "dataspace move D main",
        "dataspace remove D --yes",
        "rights grant D A.B C",
        "rights revoke D A.B --yes",
        "listener add D M A.B",
        "listener remove D L --yes",
        "service register A.B --priority 1",
        "service rotate-secret A.B --yes",
        "service remove A.B --yes",
        "token issue A.B",
        "token revoke A.B --all --yes",
    ]:
        assert "NewerVersion" in ads.failure(*command.split(), "--if-revision", 1), command
    for command in ("dataspace create D", "listener add D L A.B", "service register A.B"):
        assert "AlreadyExists" in ads.failure(*command.split(), "--only-new"), command

    (revision,) = [line.split()[1] for line in ads("dataspace", "show", "D").splitlines() if "revision:" in line]
    ads("dataspace", "remove", "D", "--yes", "--if-revision", revision)
    header, row = ads("service", "list").splitlines()
    assert "revision:" in ads("token", "issue", "A.B", "--if-revision", row[header.index("REVISION") :])


@pytest.mark.parametrize("kind", ["dataspace", "service"])
def test_a_yes_does_not_cover_a_change_made_while_the_question_stood(ads, server, kind):
    command = ["ads", kind, "remove", "D" if kind == "dataspace" else "A.B"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, **ads.options) as asking:
        assert asking.stderr.read(6) == b"Remove"
        server.admin.create("D", default_ttl=5).ok()
        server.admin.admin("issue-token", service_tag("A.B")).ok()
        assert b"NewerVersion" in asking.communicate(b"y\n")[1]
    assert asking.returncode == 1 and len(ads.json(kind, "list")) == 1


def test_a_service_may_remove_a_dataspace_whose_revision_it_cannot_read(ads, server):
    remover = server.admin.register()
    server.admin.authorize("D", grant(remover.service, dataspace="D")).ok()
    assert ads("dataspace", "remove", "D", "--token", remover.token, typed=b"y\n").endswith("D: removed.\n")


def test_tokens_are_listed_with_date_and_label(ads):
    assert "nightly job" in ads("token", "issue", "A.B", "--label", "nightly job")
    first, second = ads.json("token", "list")
    assert (first["label"], second["label"]) == (None, "nightly job")
    assert ads("token", "list").splitlines()[2].split()[1:3] == [second["token_id"], second["issued"][:10]]


def test_rights_by_dataspace_and_by_service(ads, server):
    reader = server.admin.register("C.D")
    server.admin.create("E", grants(grant("A.B", "C"), grant("C.D", "R"))).ok()
    server.admin.create("E", owner="A.B").ok()

    def listed(*arguments):
        return [" ".join(line.split()) for line in ads("rights", "list", *arguments).splitlines()[1:]]

    on_d, on_e, of_reader, owned = "D A.B R - - -", "E A.B C - - -", "E C.D R - - -", "E A.B CRUD R R A.B"
    assert listed() == [on_d, on_e, of_reader, owned]
    assert listed("E", "--public") == [on_e, of_reader] and listed("E", "--owner", "A.B") == [owned]
    assert listed("--service", "A.B") == [on_d, on_e, owned]
    assert listed("D", "--service", "C.D") == []
    assert listed("--token", reader.token) == listed("E", "--token", reader.token) == [of_reader]
    assert "AccessDenied" in ads.failure("rights", "list", "--service", "A.B", "--token", reader.token)
    assert "NoSuchDataspace" in ads.failure("rights", "list", "Typo")


def test_a_denied_listener_is_shown(ads):
    assert "denied" not in ads("listener", "list", "D")
    ads("rights", "revoke", "D", "A.B", "--yes")
    assert "A.B (denied)" in ads("listener", "list", "D")


def test_put_removes_an_expiry(ads, server):
    server.admin.create("J", data_type="document", default_ttl=600).ok()
    ads("put", "J", "a", "{}", "--ttl", "none")
    ads("put", "J", "b", '{"n": 1}', "--ttl", "60")
    ads("put", "J", "b", "--set", "--ttl", "none")
    assert [(each["value"], each["expires"]) for each in ads.json("list", "J")] == [({}, None), ({"n": 1}, None)]
    mistyped = ads.run("put", "J", "a", "{}", "--ttl", "never")
    assert mistyped.returncode == 2 and b"or none" in mistyped.stderr


def test_a_condition_on_documents_takes_a_number_as_people_write_it(ads, server):
    server.admin.create("J", data_type="document").ok()
    Space(server.admin, "J").do("put", document("cheap", {"price": 0.25}), document("dear", {"price": 5})).ok()
    assert [each["key"] for each in ads.json("query", "J", "--where", "price>.5")] == ["dear"]
    assert "double quotes" in ads.failure("query", "J", "--where", "price>0,5")


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        *{".5": "0.5", "5.": "5", "+5": "5", "-.5": "-0.5", "+.50": "0.50", "1.000": "1.000", "0": "0"}.items(),
        *[(text, f'"{text}"') for text in (".", "+", "-.", "1.2.3", "1,2,3", "10.0.0.1", "2027-01-04", "0x1F")],
        *[(text, '"007"') for text in ('"007"', "'007'")],
    ],
)
def test_what_a_value_is_sent_as(text, sent):
    assert write_json(_value("=", text, True)) == sent


@pytest.mark.parametrize("text", ["1,000", "0,5", "007", "-01.5", "1,234.50", "1.234,50", "1 000", "1_000"])
def test_an_ambiguous_number_is_refused_only_where_its_type_matters(text, capsys):
    with pytest.raises(typer.Exit):
        _value(">", text, True)
    assert "plain number" in capsys.readouterr().err
    assert _value("^=", text, True) == _value(">", text, False) == text


def test_narrow_rights_are_granted_listed_and_audited(ads, server):
    ads("rights", "grant", "D", "A.B", "CU", "--prefix", "a/", "--add")
    assert 'CU on keys that begin "a/"' in ads("rights", "grant", "D", "A.B", "D", "--add")
    (listed,) = ads.json("rights", "list", "D")
    assert (listed["data"], listed["scopes"]) == ("RD", [{"data": "CU", "table": None, "prefix": "a/"}])
    assert 'CU on keys that begin "a/"' in ads("dataspace", "show", "D")
    audited = json.loads((server.data_dir / "audit.log").read_text().splitlines()[-1])
    assert audited["about"][0]["rights"]["A.B"]["scopes"] == [{"table": None, "key": "a/", "data": "CU"}]
    assert "name some" in ads.failure("rights", "grant", "D", "A.B", "--schema", "R", "--prefix", "a/")


def test_counters_and_what_a_watch_shows_of_them(ads):
    ads("dataspace", "create", "Docs", "--type", "document", "--previous-values")
    count = "put", "Docs", "d", "--field", "n", "--by", "0.5"
    assert "d is 0.5, at version 1" in ads(*count)
    assert "above max" in ads.failure(*count, "--max", "0.9")
    assert "needs --field" in ads.failure("put", "Docs", "d", "--by", "1")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["ads", "watch", "Docs"], **pipes, **ads.options) as watching:
        try:
            assert watching.stderr.readline().startswith(b"Watching")
            ads(*count, "--actor", "ada", "--conversation-id", "c1")
            line = watching.stdout.readline().decode()
        finally:
            watching.kill()
    assert line.endswith('{"n":1.0}  (was at version 1: {"n":0.5})  (actor: ada)  (conversation: c1)\n')
