"""The released code, taken from the repository's history and run beside the present code."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.support.commands import environment
from tests.support.wire import ROOT

COMMIT = "fcc24eb"


class Release:
    def __init__(self, folder, commit=COMMIT):
        self.folder, self.commit = folder, commit
        self.program = folder / "bin" / "ads"
        self.env = {"PYTHONPATH": str(folder)}
        self._unpack()
        self._install()

    def _unpack(self):
        archive = subprocess.run(["git", "-C", ROOT, "archive", self.commit], capture_output=True)
        if archive.returncode:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(
                f"commit {self.commit} is not in this checkout's history. In a shallow clone: git fetch --unshallow"
            )
        subprocess.run(["tar", "-x", "-C", self.folder], input=archive.stdout, check=True)

    def _install(self):
        """Lays the folder out as an installed package, which hides the present one and its entry points."""
        project = tomllib.loads((self.folder / "pyproject.toml").read_text())["project"]
        (self.folder / "xsd").rename(self.folder / "ads_xsd")
        (metadata := self.folder / f"ads_dataspaces-{project['version']}.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        plugins = "".join(f"{name} = {target}\n" for name, target in project["entry-points"]["ads.plugins"].items())
        (metadata / "entry_points.txt").write_text(f"[ads.plugins]\n{plugins}")

        # Every start checks where its code comes from, so no test can compare the present code with itself.
        self.program.parent.mkdir()
        self.program.write_text(
            f"#!{sys.executable}\n"
            "import ads.cli, ads_xsd, plugdb\n"
            f"assert all(each.__file__.startswith({str(self.folder)!r}) for each in (ads, ads_xsd, plugdb))\n"
            "ads.cli.app()\n"
        )
        self.program.chmod(0o755)

    def run(self, *command, cwd, **variables):
        """Runs a command for which `ads` and `import ads` are the release's, and gives its output."""
        env = environment(**self.env, **variables)
        env["PATH"] = f"{self.program.parent}{os.pathsep}{env['PATH']}"
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=env, cwd=cwd)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
