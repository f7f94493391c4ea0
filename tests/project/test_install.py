"""The distribution, installed away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.processes import instance_tag
from tests.support.wire import ROOT

SOURCES = ["ads", "plugdb", "xsd", "pyproject.toml", "README.md", "LICENSE"]


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def install(folder, *sources):
    """A new environment with the sources in it. It borrows this one's libraries, but not its ADS."""
    venv.create(folder)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", *sources)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.fixture
def checkout(tmp_path):
    (folder := tmp_path / "checkout").mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


def as_wheel(checkout):
    run(sys.executable, "-m", "build", "--outdir", checkout.parent, checkout, stdout=subprocess.DEVNULL)
    return next(checkout.parent.glob("ads_dataspaces-*.whl"))


def as_git_url(checkout):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
        run("git", *arguments, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_an_installed_ads_serves_requests(packaged, checkout, tmp_path, new_ads):
    programs = install(tmp_path / "venv", packaged(checkout))
    shutil.rmtree(checkout)
    ads = new_ads(program=[programs / "ads"]).start()
    space = ads.admin.new_space()
    space.put("k", "v")
    assert space.contents() == {"k": "v"}
    assert ads.admin.http("GET", "/xsd/response.xsd")[0] == 200


def test_the_example_plugin_is_found_by_its_entry_point_and_passes_the_kit(checkout, tmp_path, new_ads):
    example = shutil.copytree(ROOT / "docs" / "example-plugin", tmp_path / "example")
    assert len((example / "ads_journal.py").read_text().splitlines()) < 150
    programs = install(tmp_path / "venv", checkout, example)
    (example / "ads_journal.py").unlink()
    run(programs / "python", "-m", "pytest", "-q", cwd=example)
    ads = new_ads(program=[programs / "ads"], config=instance_tag("main", "journal", {"folder": "journals"})).start()
    space = ads.admin.new_space()
    space.put("k", "v")
    assert space.by(ads.restart().admin).contents() == {"k": "v"}
    assert ads.admin.admin("get-dataspace-types").all("version", "database-impl")[0] == "1.0.0"
