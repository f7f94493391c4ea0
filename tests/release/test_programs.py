"""The release's client and command line work with the present service."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.processes import WITH_KEY, instance_tag

TWO_INSTANCES = "".join(instance_tag(name, "sqlite", {"path": f"{name}.db"}) for name in ("main", "spare"))
PAGES = ["client", "recipes", "tutorial", "examples", "command-line", "import-export", "backup", "deployment"]


@pytest.fixture
def run(release, new_ads, tmp_path):
    """Runs the release's programs as the admin of a new service of the present code."""
    ads = new_ads(config=TWO_INSTANCES, token=None, data_dir=tmp_path / "ads-data", env=WITH_KEY).start()
    shutil.copytree(release.folder / "docs" / "example-package", tmp_path / "docs" / "example-package")

    def run(*command):
        command = [str(part).replace("http://127.0.0.1:8642", ads.url) for part in command]
        return release.run(*command, cwd=tmp_path, ADS_URL=ads.url, ADS_TOKEN=ads.admin.token)

    yield run
    assert "Traceback" not in ads.output()


def test_it_is_the_releases_code_that_runs(release, tmp_path):
    probe = """
import sys, ads.cli, ads.client, ads.serve.launch, ads_xsd
from importlib.metadata import entry_points
for plugin in entry_points(group="ads.plugins"):
    if plugin.name in ("sqlite", "redis", "postgresql"):
        print(plugin.load() and plugin.dist.locate_file("plugdb"))
for name, module in sys.modules.items():
    if name.partition(".")[0] in ("ads", "ads_xsd", "plugdb"):
        print(module.__file__)
"""
    files = release.run(sys.executable, "-c", probe, cwd=tmp_path).splitlines()
    assert len(files) > 50 and [file for file in files if not Path(file).is_relative_to(release.folder)] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_in_the_releases_manual_run(release, run, page):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (release.folder / "docs" / f"{page}.md").read_text(), re.M | re.S)
    # The other examples install ADS or start a service of their own.
    blocks = [each for each in blocks if not re.search(r"python3 run\.py|pip install|def test_", each[1])]
    shell, python = ("".join(text for kind, text in blocks if kind == wanted) for wanted in ("sh", "python"))
    assert shell or python
    assert "error=" not in run("bash", "-ec", shell) + run(sys.executable, "-c", python)


def test_the_rest_of_the_client(run):
    assert run(sys.executable, Path(__file__).with_name("old_client.py")) == "done\n"


def test_the_rest_of_the_command_line(run):
    output = run(
        "bash",
        "-ec",
        """
        ads dataspace create Jobs --type document
        ads put Jobs j1 '{"kind": "mail"}'
        ads get Jobs j1 --raw
        ads take Jobs --json
        ads service register Ops.Audit --endpoint http://127.0.0.1:8642/healthz
        ads rights grant Jobs Ops.Audit R
        ads listener add Jobs audit Ops.Audit
        ads listener list Jobs
        ads dataspace show Jobs
        ads backends
        ads dataspace remove Jobs --yes
        """,
    )
    assert '{"kind": "mail"}' in output and re.search(r'"attempts": ?1', output)
    assert re.search(r"audit.*Ops\.Audit", output) and "spare" in output
