import os
import ssl
from contextlib import ExitStack

import pytest
import trustme
from playwright.sync_api import expect

from ads.client import Client
from tests.console.user import User
from tests.support.browser import chromium
from tests.support.processes import instance_tag
from tests.support.stores import running

expect.set_options(timeout=20_000)

MAIN, OTHER = (instance_tag(each, "sqlite", {"path": f"{each}.db"}) for each in ("main", "other"))


@pytest.fixture(scope="module")
def browser():
    """It ends with its module, because no other event loop can run while Playwright does."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def serve(new_ads, request, tmp_path, monkeypatch):
    """Starts ADS. With the mark `tls`, or for every test with $ADS_TEST_CONSOLE_TLS, it has two workers behind TLS."""
    options, trust = [], None
    if request.node.get_closest_marker("tls") or os.environ.get("ADS_TEST_CONSOLE_TLS"):
        authority, trust = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(trust)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both.pem")
        monkeypatch.setenv("ADS_CA_FILE", str(tmp_path / "ca.pem"))
        options = ["--workers", 2, "--tls-cert", both, "--tls-key", both]

    def start(config=MAIN + OTHER):
        ads = new_ads(*options, config=config).start()
        ads.admin.tls = trust
        # A restart keeps the port, so that an open page finds the service again.
        ads.command += ["--port", ads.url.rpartition(":")[2]]
        return ads

    return start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def redis():
    with running("redis") as store:
        yield store


@pytest.fixture
def client(server):
    """This is the second admin, who acts behind the back of the one in the browser."""
    with Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def new_user(browser, server):
    users = []
    with ExitStack() as stack:

        def sign_in(token=server.token):
            users.append(
                User(stack.enter_context(browser.new_context(ignore_https_errors=True)).new_page(), server.url)
            )
            return users[-1].sign_in(token)

        yield sign_in
    assert not [fault for user in users for fault in user.faults]


@pytest.fixture
def user(new_user):
    return new_user()
