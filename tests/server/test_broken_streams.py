"""A backup that breaks off must not look like a whole HTTP reply."""

import errno
import io
import shutil
import signal
import socket
import ssl
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import trustme

import plugdb
from ads.client import AsyncClient, Client, backups, errors
from ads.server import connection
from ads.storage import layout
from tests.support import wire
from tests.support.commands import CommandLine
from tests.support.processes import eventually, is_listening
from tests.support.sockets import http_request, until_seen

CAUSE = "the backup broke off: database instance main is unavailable"
CUT_SHORT = (18, 56)
"""curl exits with these codes when the last chunk is missing, and when the connection is reset."""
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
each_version = pytest.mark.parametrize("version", ["1.1", "1.0"])


@contextmanager
def curl(ads, version, *options):
    """The download stalls for as long as the test does not read curl's output."""
    command = ["curl", "-qsf", "--noproxy", "*", f"--http{version}", "-H", f"Authorization: Bearer {ads.admin.token}"]
    with subprocess.Popen([*command, *options, f"{ads.url}/v1/backup"], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def fill(admin, megabytes):
    space = admin.new_space()
    for n in range(megabytes):
        space.put(f"k{n}", "x" * 2**20)
    return space


@pytest.fixture
def failing(serve):
    """Serves a node whose backend fails after a backup has read the entries."""
    ads = serve()
    fill(ads.admin, 1)
    real_scan = ads.backend.scan

    async def scan(space, start, *arguments, **options):
        if space != layout.CATALOG and start == layout.ROWS:
            raise plugdb.Unavailable("gone")
        return await real_scan(space, start, *arguments, **options)

    ads.backend.scan = scan
    return ads


@needs_curl
@each_version
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("reads_on", [True, False])
def test_curl_fails_when_the_service_stops_during_a_backup(new_ads, version, stop, reads_on):
    ads = new_ads().start()
    fill(ads.admin, 24)
    with curl(ads, version) as process:
        assert process.stdout.read(11) == b"ADS backup "
        ads.process.send_signal(stop)
        eventually(lambda: not is_listening(urlsplit(ads.url).port) if reads_on else ads.process.poll() is not None)
        process.stdout.read()
        assert process.wait(30) in CUT_SHORT
    assert ads.process.wait(30) == (0 if stop == signal.SIGTERM else -stop) and "Traceback" not in ads.output()


@needs_curl
@each_version
def test_curl_gets_the_cause_and_fails_when_the_backend_fails(failing, version):
    with curl(failing, version) as process:
        with pytest.raises(errors.Unavailable, match=CAUSE):
            backups.check(process.stdout)
        assert process.wait(30) in CUT_SHORT


async def test_the_clients_and_the_command_show_the_cause(failing):
    with Client(failing.url, failing.admin.token) as client, pytest.raises(errors.Unavailable, match=CAUSE):
        client.admin.backup(io.BytesIO())
    async with AsyncClient(failing.url, failing.admin.token) as client:
        with pytest.raises(errors.Unavailable, match=CAUSE):
            await client.admin.backup(io.BytesIO())
    assert CAUSE in CommandLine(failing).failure("backup", "file")
    assert not (failing.folder / "file").exists()


@needs_curl
@each_version
def test_curl_fails_when_a_backup_meets_a_bug(serve, monkeypatch, version):
    fill((ads := serve()).admin, 1)
    monkeypatch.setattr("ads.admin.transfer.snapshot.Snapshot.check_epoch", lambda *_: 1 / 0)
    with curl(ads, version) as process:
        process.stdout.read()
        assert process.wait(30) in CUT_SHORT


def test_an_http_1_0_client_that_is_dropped_for_not_reading_gets_a_reset(serve, send, monkeypatch):
    fill((ads := serve()).admin, 1)
    monkeypatch.setattr(connection, "STALLED_SECONDS", 0.1)
    stalled = send(ads, http_request(ads.admin, "/v1/backup", version="1.0"))
    until_seen(stalled, b"ADS backup ")
    eventually(lambda: stalled.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET, 10)


@needs_curl
@each_version
@pytest.mark.parametrize("has_tls", [False, True])
def test_a_whole_backup_ends_cleanly(new_ads, tmp_path, version, has_tls):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own.pem")
    ads = new_ads(*("--tls-cert", own, "--tls-key", own) * has_tls).start()
    fill(wire.Client(ads.url, ads.token, has_tls and ssl.create_default_context(cafile=trusted)), 8)
    with curl(ads, version, "--cacert", trusted) as process:
        assert len(backups.check(process.stdout).dataspaces) == 1
        assert process.wait(30) == 0
