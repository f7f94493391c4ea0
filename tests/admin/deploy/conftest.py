import pytest

from tests.admin.deploy.kit import FOLDER
from tests.support.processes import WITH_KEY, Ads
from tests.support.wire import unique


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """One service on SQLite with a deploy folder, which tests share by using names of their own."""
    ads = Ads(tmp_path_factory.mktemp("site"), config=FOLDER, env=WITH_KEY)
    try:
        ads.start().webapps = ads.data_dir / "webapps"
        yield ads
        assert "Traceback" not in ads.output()
    finally:
        ads.kill()


@pytest.fixture
def boss(site):
    return site.admin


@pytest.fixture
def app():
    return unique("App.A")


@pytest.fixture
def other():
    return unique("App.B")


@pytest.fixture
def name():
    return unique()
