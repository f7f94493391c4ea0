from contextlib import AsyncExitStack

import pytest
import trustme

from ads.client import AsyncClient, Client
from tests.support.processes import Ads
from tests.support.wire import unique


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    ads = Ads(tmp_path_factory.mktemp("ads"))
    try:
        yield ads.start()
    finally:
        ads.kill()


@pytest.fixture(scope="module")
def tls_service(tmp_path_factory):
    """Its `ca_file` vouches for its `certificate`, whose file also holds the key."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(trusted := folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := folder / "own.pem")
    ads = Ads(folder, "--tls-cert", own, "--tls-key", own)
    ads.ca_file, ads.certificate = str(trusted), own
    try:
        yield ads.start()
    finally:
        ads.kill()


@pytest.fixture
def client(service):
    with Client(service.url, service.token) as client:
        yield client


@pytest.fixture
async def async_client(service):
    async with AsyncClient(service.url, service.token) as client:
        yield client


@pytest.fixture
def name(client):
    return client.admin.create(unique()).name


@pytest.fixture
def entries(client, name):
    return client.entries(name)


@pytest.fixture(params=[Client, AsyncClient])
async def new_client(request, service):
    """Makes clients of each kind in turn. `settled` gives the result of either's call."""
    async with AsyncExitStack() as clients:

        def make(url=service.url, token=service.token, **options):
            made = request.param(url, token, **options)
            clients.push_async_exit(made)
            return made

        yield make
