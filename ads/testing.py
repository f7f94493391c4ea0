"""These pytest fixtures give a test an ADS of its own. Installing ADS makes them available."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from ads.client import Client


class Server(NamedTuple):
    url: str
    token: str


@pytest.fixture
def ads_server(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """Start an empty ADS, yield its URL and admin token, and set $ADS_URL and $ADS_TOKEN to them."""
    token = secrets.token_urlsafe()
    command = [sys.executable, "-m", "ads", "serve", "--port", "0", "--data-dir", str(tmp_path_factory.mktemp("ads"))]
    environment = os.environ | {"ADS_ADMIN_TOKEN": token}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (greeting := process.stdout.readline()):
                pytest.fail("ADS did not start; its log is in the captured output")
            server = Server(greeting.split()[-1], token)
            monkeypatch.setenv("ADS_URL", server.url)
            monkeypatch.setenv("ADS_TOKEN", token)
            yield server
        finally:
            process.kill()


@pytest.fixture
def ads_client(ads_server: Server) -> "Iterator[Client]":
    """Yield an admin client of an empty ADS."""
    from ads.client import Client  # The import is deferred because every run of pytest loads this module.

    with Client(*ads_server, use_proxy=False) as client:
        yield client
