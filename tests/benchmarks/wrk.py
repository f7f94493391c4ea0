"""Puts a load on a server with wrk."""

import json
import random
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Load:
    url: str
    authorization: str

    requests: list[tuple[str, str]]
    """Paths and bodies."""

    proof: str
    """Text that only a successful reply holds."""

    least_bytes: int = 0
    """Of a reply that holds all that was asked for."""

    is_idempotent: bool = False


def need(program, package):
    if not shutil.which(program):
        raise SystemExit(f"The benchmark needs {program}. On Debian: apt-get install {package}")


def measure(load, folder, seconds, connections):
    """The rate and latencies. One reply that is not a success voids them."""
    need("wrk", "wrk")
    lines = folder / "requests.txt"
    lines.write_text("\n".join(map("\t".join, load.requests)))
    options = [
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout",
        "30s",
        "-s",
        Path(__file__).with_name("load.lua"),
    ]
    key_prefix = secrets.token_hex(8) * load.is_idempotent
    first = random.randrange(len(load.requests))  # Or each round would find the last one's keys in a cache.
    fields = [lines, load.authorization, load.proof, load.least_bytes, key_prefix, first]
    command = map(str, ["wrk", *options, load.url, "--", *fields])
    run = subprocess.run([*command], check=True, capture_output=True, text=True, errors="replace")
    lines.unlink()  # Before the system writes it to the disk that the servers sync.
    result = json.loads(run.stdout.splitlines()[-1])
    if result["failed"]:
        raise SystemExit(f"{result['failed']} requests like {load.requests[0][1][:40]} failed: {run.stderr}")
    return result
