"""Runs ADS from a checkout, in a virtual environment that it makes under .venv.

python3 run.py serve [options of ads serve]
python3 run.py test  [options of pytest]
python3 run.py check
python3 run.py bench [options of the benchmark]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent

CHECKS = ("ruff check .", "ruff format --check .", "mypy", "lint-imports")


def prepare(name: str, extras: str) -> Path:
    """Returns the environment's folder of programs. Installs again only when pyproject.toml has changed."""
    home = ROOT / ".venv" / name
    programs = home / ("Scripts" if os.name == "nt" else "bin")
    installed = home / "installed"
    wanted = f"{ROOT}\n{(ROOT / 'pyproject.toml').read_text('utf-8')}"
    if not installed.exists() or installed.read_text("utf-8") != wanted:
        print(f"Installing ADS into {home}", file=sys.stderr)
        venv.create(home, with_pip=True, symlinks=os.name != "nt")
        pip = [str(programs / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if subprocess.call([*pip, "--editable", f".{extras}"], cwd=ROOT):
            sys.exit("The installation failed.")
        installed.write_text(wanted, "utf-8")
    return programs


def become(program: Path, *arguments: str) -> None:
    """In place of this process, so that signals reach it."""
    os.execv(program, [str(program), *arguments])


def main(task: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ADS needs Python 3.11 or later.")
    if task == "serve":
        become(prepare("serve", "") / "ads", "serve", *arguments)
    elif task in ("test", "bench"):
        python = prepare("dev", "[dev]") / "python"
        os.chdir(ROOT)
        become(python, "-m", "pytest" if task == "test" else "tests.benchmarks", *arguments)
    elif task == "check":
        programs = prepare("dev", "[dev]")
        commands = [check.split() for check in CHECKS]
        sys.exit(max(subprocess.call([programs / name, *options], cwd=ROOT) for name, *options in commands))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
