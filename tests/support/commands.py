"""Runs the `ads` command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path


def environment(**given):
    """Without the caller's own ADS settings, and with this Python's `ads` on the path."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ADS_")}
    return inherited | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | given


class CommandLine:
    def __init__(self, server):
        self.options = {"env": environment(ADS_URL=server.url, ADS_TOKEN=server.admin.token), "cwd": server.folder}

    def run(self, *arguments, typed=b""):
        done = subprocess.run(["ads", *map(str, arguments)], input=typed, capture_output=True, **self.options)
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return done

    def __call__(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def failure(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 1
        return done.stderr.decode() or done.stdout.decode()
