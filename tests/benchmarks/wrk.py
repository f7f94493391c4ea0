"""Puts a load on a server with wrk."""

import json
import shutil
import subprocess
from pathlib import Path


def need(program, package):
    if not shutil.which(program):
        raise SystemExit(f"The benchmark needs {program}. On Debian: apt-get install {package}")


def measure(load, folder, seconds, connections):
    """The rate and latencies. One reply that is not a success voids them."""
    need("wrk", "wrk")
    bodies = folder / "bodies.txt"
    bodies.write_text("\n".join(load.bodies))
    script = Path(__file__).with_name("load.lua")
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script]
    command = ["wrk", *options, load.url, "--", bodies, load.authorization, load.proof]
    result = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1])
    if result["failed"]:
        raise SystemExit(f"{result['failed']} requests to {load.url} failed")
    return result
