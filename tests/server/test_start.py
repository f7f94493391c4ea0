import re
import shutil
import ssl
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from plugdb import Record
from tests.support.processes import eventually, instance_tag, is_listening
from tests.support.stored import overwrite
from tests.support.wire import Client, entry, tag

MAIN = instance_tag("main", "sqlite", {"path": "main.db"})


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_first_start_prints_curl_lines_that_work(new_ads):
    ads = new_ads(token=None).start()
    lines = eventually(lambda: re.findall(r"(?m)^  (curl .*)$", ads.output()))
    replies = [subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout for line in lines]
    assert 'action="created"' in replies[0] and 'value="dark" version="1"' in replies[2]
    assert ads.admin.token not in ads.output()
    assert "curl" not in ads.restart().output()


def test_the_admin_token_is_private_and_rotates_with_its_file(new_ads):
    ads = new_ads(token=None).start()
    path, old = ads.data_dir / "admin.token", ads.admin.token
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert ads.restart().admin.token == old
    path.write_bytes("replaced\r\n".encode("utf-8-sig"))
    ads.restart()
    assert [Client(ads.url, token).admin("get-services").status for token in (old, "replaced")] == [401, 200]
    ads.stop()
    path.write_text("\n")
    assert "must hold one token" in ads.refusal()


def test_no_token_is_stored_or_logged(new_ads):
    ads = new_ads().start()
    service = ads.admin.register()
    stored = b"".join(path.read_bytes() for path in ads.folder.rglob("*") if path.is_file())
    assert service.service.encode() in stored
    assert service.token.encode() not in stored and ads.token.encode() not in stored


def test_tls(new_ads, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    ads = new_ads("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem").start()
    assert ads.url.startswith("https://")
    assert Client(ads.url, ads.token, trust).new_space().put("k", "v").get("version") == "1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "--behind-proxy"),
        (["--tls-cert", "cert.pem"], "go together"),
        (["--tls-cert", "cert.pem", "--tls-key", "key.pem"], "cannot use cert.pem"),
        (["--config", "absent.xml"], "cannot read absent.xml"),
        (["--data-dir", "output.log"], "cannot use the data directory"),
    ],
)
def test_wrong_options_stop_the_start(new_ads, options, cause):
    assert cause in new_ads(*options).refusal()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_that_is_taken_stops_the_start(new_ads, workers):
    port = new_ads("--workers", workers).start().url.rpartition(":")[2]
    assert "cannot listen" in new_ads("--port", port, "--workers", workers).refusal()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (instance_tag("a", "sqlite", {"path": "a.db", "pth": "b"}), "no setting 'pth'"),
        (instance_tag("a", "sqlite", {}), "path"),
        (instance_tag("a", "sqlite", {"path": "a.db", "namespace": "a/b"}), "namespace"),
        (instance_tag("a", "sqlite", {"path": "../output.log/a.db"}), "cannot use"),
        (instance_tag("a", "oracle", {}), "no plugin is called 'oracle'"),
        ('<database-instance id="a" plugin="sqlite"><setting name="path" env="UNSET"/></database-instance>', "$UNSET"),
        (instance_tag("a", "sqlite", {"path": "a"}) + instance_tag("b", "sqlite", {"path": "a"}), "the same store"),
        (MAIN * 2, "two database instances"),
        (f'<ADS-config system-instance="other">{MAIN}</ADS-config>', "system-instance is other"),
        ('<setting name="reply-itms" value="1"/>', "reply-itms"),
        ('\n<dataspace name="a" data-type="column" instance-id="other"/>', "line 2: instance-id is other"),
        ('<dataspace name="a" data-type="column"/>' * 2, "defined twice"),
        ('<dataspace name="a"/>', "needs a data-type"),
        ("\n\n<dataspace>", "line 3"),
    ],
)
def test_a_wrong_config_stops_the_start(new_ads, config, cause):
    assert cause in new_ads(config=config).refusal()


def test_a_workers_complaint_reaches_the_operator(new_ads):
    assert "no setting 'pth'" in new_ads("--workers", 2, config=instance_tag("a", "sqlite", {"pth": "b"})).refusal()


def test_settings_come_from_the_config_and_the_environment(new_ads):
    instance = '<database-instance id="a" plugin="sqlite"><setting name="path" env="FILE"/></database-instance>'
    ads = new_ads(config=instance + '<setting name="request-items" value="3"/>', env={"FILE": "sub/b.db"}).start()
    assert (ads.data_dir / "sub" / "b.db").exists()
    space = ads.admin.new_space()
    assert [space.do("put", entry("k", "v") * count).error for count in (3, 4)] == [None, "LimitExceeded"]


def test_data_of_a_newer_format_is_refused(new_ads):
    ads = new_ads().start()
    ads.stop()
    overwrite(ads, "catalog", {b"format": Record(99)})
    assert "format 99" in ads.refusal()


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_a_running_request_finish(new_ads, workers):
    ads = new_ads("--workers", workers).start()
    space = ads.admin.new_space()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(space.do, "put", *(entry(f"{n:05}", "v") for n in range(60_000)))
        eventually(lambda: not space.get("00000").get("error"))
        assert ads.stop() == 0
        writing.result().ok()
    assert "Traceback" not in ads.output()
    assert len(space.by(ads.start().admin).do("get", tag("entry-key-range", key="")).item) == 60_000


def test_workers_do_not_outlive_their_supervisor(new_ads):
    ads = new_ads("--workers", 2).start()
    port = int(ads.url.rpartition(":")[2])
    ads.process.kill()
    assert eventually(lambda: not is_listening(port))
