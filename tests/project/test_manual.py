"""The manual's examples run, and nothing that a user can set or call is missing from it."""

import re
import shutil
import subprocess
import sys

import pytest
import typer
from lxml import etree

from ads.admin.functions import FUNCTIONS
from ads.cli import app
from ads.client import Entries
from ads.client.admin import Admin
from ads.model.errors import Error
from ads.observe.metrics import METRICS
from ads.protocol.files import SETTINGS
from ads.server.settings import load_config
from plugdb.registry import find_plugin
from tests.support.commands import environment
from tests.support.stores import STORES
from tests.support.wire import ROOT, check_valid, grant, grants, schema

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MANUAL = "\n".join(path.read_text() for path in PAGES.values())

# These install ADS, start it or run these tests. test_install.py and test_hbase.py do the like.
NOT_RUN_HERE = ("python3 run.py", "pip install", "happybase.Connection", "BackendContract")


def blocks(page):
    found = re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if not any(each in text for each in NOT_RUN_HERE)]


def canonical(element):
    return [(each.tag, dict(each.attrib), (each.text or "").strip()) for each in element.iter()]


def post_examples(ads, texts, tmp_path):
    ads.admin.create("Prefs", grants(grant("Ops.Audit", "R"))).ok()
    ads.admin.create("Logs", schema("0.1", lines="level ms:integer"), data_type="column").ok()
    reply = None
    for text in texts:
        match (root := etree.fromstring(text)).tag:
            case "ADS-request" | "ADS-admin":
                reply = ads.admin.post(root.tag.removeprefix("ADS-"), text)
                assert set(reply.errors) <= {"DoesNotExist"} and not reply.error, reply.body
            case "ADS-transaction" if root[0].tag == "ADS-request":
                reply = ads.admin.post("request", text).ok()
            case "ADS-response" | "ADS-transaction":
                assert canonical(root) == canonical(reply.root)
            case "ADS-config":
                (tmp_path / "example.xml").write_text(text)
                assert load_config(tmp_path / "example.xml").instances
            case name:
                check_valid(root, name.removeprefix("ADS-"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_run(page, new_ads, tmp_path, monkeypatch):
    monkeypatch.setenv("REDIS_URL", "redis://127.0.0.1")
    shutil.copytree(ROOT / "docs" / "example-package", tmp_path / "docs" / "example-package")
    ads = new_ads(token=None, data_dir=tmp_path / "ads-data").start()

    def of(language):
        return [text.replace("http://127.0.0.1:8642", ads.url) for kind, text in blocks(page) if kind == language]

    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": environment(ADS_URL=ads.url, **variables), "timeout": 120}
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == 0 and "error=" not in done.stdout, done.stdout + done.stderr

    run("bash", "-ec", "".join(of("sh")))
    if of("python"):
        (tmp_path / "examples.py").write_text("".join(text for text in of("python") if "def test_" not in text))
        run(sys.executable, "examples.py", ADS_TOKEN=ads.admin.token)
    for text in (text for text in of("python") if "def test_" in text):
        (tmp_path / "test_example.py").write_text(text)
        run(sys.executable, "-m", "pytest", "-q")
    if of("xml"):
        post_examples(ads, of("xml"), tmp_path)


def commands(group, path="ads"):
    for name, each in group.commands.items():
        yield from commands(each, f"{path} {name}") if hasattr(each, "commands") else [f"{path} {name}"]


def test_everything_is_documented():
    program = typer.main.get_command(app)
    names = [*commands(program), *FUNCTIONS, *METRICS, *SETTINGS]
    names += [option for parameter in program.commands["serve"].params for option in parameter.opts]
    names += [name for kind in (Entries, Admin) for name in dir(kind) if not name.startswith("_")]
    for store in STORES.values():
        names += find_plugin(store.plugin).backend_type.settings_type.__struct_encode_fields__
    for source in (ROOT / "ads").rglob("*.py"):
        names += re.findall(r'"(ADS_[A-Z_]+)"', source.read_text())
    assert [name for name in names if not re.search(rf"`\$?{name}[` ]", MANUAL)] == []
    assert [error.name for error in Error if f"| {error.value} | {error.name} |" not in MANUAL] == []


def test_every_link_leads_somewhere():
    for path in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                path,
                anchor,
            )
