import json
import subprocess

import pytest

from tests.support.commands import CommandLine
from tests.support.processes import Ads
from tests.support.wire import entry, tag

ORDER = b"""# Reserve the stock, and create the order.
put Stock bolt --table parts --field onhand --by -3 --min 0 --set

put Orders o#1 '{"part": "bolt"}' --add
get Notes closed --absent
"""


@pytest.fixture(scope="module")
def ads(tmp_path_factory):
    server = Ads(tmp_path_factory.mktemp("ads"))
    try:
        ads = CommandLine(server.start())
        ads("dataspace", "create", "Stock", "--table", "parts=onhand:integer")
        server.admin.create("Orders", data_type="document").ok()
        server.admin.create("Notes").ok()
        yield ads
    finally:
        server.kill()


def test_steps_run_together_or_not_at_all(ads):
    ads("put", "Stock", "bolt", "-t", "parts", "onhand=7")
    printed = ads("transaction", "-", typed=b"\xef\xbb\xbf" + ORDER.replace(b"\n", b"\r\n"))
    assert [line.split() for line in printed.splitlines()[1:]] == [
        ["Stock", "set", "bolt", "2", "onhand=4"],
        ["Orders", "add", "o#1", "1"],
        ["Notes", "get", "closed"],
    ]
    assert "line 4: AlreadyExists: in Orders, 'o#1'" in ads.failure("transaction", "-", typed=ORDER)
    undo = b"get Orders o#1\ndelete Orders o#1 --version 1\nget Stock bolt -t parts"
    assert "--yes" in ads.failure("transaction", "-", typed=undo)
    results = json.loads(ads("transaction", "-", "--yes", "--json", typed=undo))
    assert [each["value"] for each in results] == [{"part": "bolt"}, None, {"onhand": "4"}]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("list Notes", "begins with put or delete or get"),
        ("put Notes k 'open", "No closing quotation"),
        ("put Notes k v --nonsense", "No such option"),
        ("put Notes", "Missing argument"),
        ("put Notes k two words", "one value"),
        ("put Notes k --by many", "takes numbers"),
        ("put Notes k --file -", "standard input"),
        ("put Notes k --file nowhere", "nowhere"),
        ("put Notes k v --actor ada", "apply to the whole"),
        ("put Absent k v", "NoSuchDataspace"),
        ("get Stock k", "--table"),
    ],
)
def test_a_bad_step_is_named_with_its_line(ads, line, words):
    message = ads.failure("transaction", "-", typed=f"put Notes never v\n{line}".encode())
    assert words in message and "line 2; nothing was written" in message


def test_an_ascii_locale_does_not_fail_a_transaction_that_has_run(ads, monkeypatch):
    monkeypatch.setitem(ads.options["env"], "PYTHONIOENCODING", "ascii")
    assert "Zoë" in ads("transaction", "-", typed="put Notes name Zoë\nget Notes name".encode())


def test_an_empty_file_is_refused(ads):
    assert "no step" in ads.failure("transaction", "-", typed=b"# Nothing\n")


def test_send_prints_the_reply_and_fails_if_a_part_did(ads):
    def whole(operation):
        return tag("ADS-transaction", tag("ADS-request", operation, dataspace="Notes")).encode()

    add = whole(tag("add", entry("sent", "v")))
    assert ads("send", "-", typed=add).startswith("<ADS-transaction>")
    assert 'error="AlreadyExists"' in ads.failure("send", "-", typed=add)
    assert "--yes" in ads.failure("send", "-", typed=whole(tag("delete", entry("sent"))))


def test_watch_shows_the_transaction(ads):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["ads", "watch", "Notes"], **pipes, **ads.options) as watch:
        try:
            assert "Watching" in watch.stderr.readline()
            ads("transaction", "-", "--actor", "ada", typed=b"put Notes seen v")
            assert "(actor: ada)  (transaction: " in watch.stdout.readline()
        finally:
            watch.kill()
