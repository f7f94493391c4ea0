import itertools
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.embedded import Embedded
from tests.support.events import Receiver, Watcher
from tests.support.processes import WITH_KEY, Ads, instance_tag
from tests.support.stores import STORES, running
from tests.support.wire import Space, schema

pytest.register_assert_rewrite("plugdb.testkit")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ENCRYPTED = "encrypted"
"""Stands among the stores for SQLite with every dataspace encrypted."""
RUN_ENCRYPTED = ("protocol", "operations", "query", "runtime")
SPARE = instance_tag("spare", "sqlite", {"path": "spare.db"})


@pytest.fixture(scope="session", params=[*STORES, ENCRYPTED])
def store(request):
    with running("sqlite" if request.param == ENCRYPTED else request.param) as store:
        store.encrypts = request.param == ENCRYPTED
        yield store


@pytest.fixture(scope="session")
def server(store, tmp_path_factory):
    """One service on each store, which tests share by using names of their own."""
    ads = Ads(tmp_path_factory.mktemp("ads"), config=store.instance() + SPARE, env=WITH_KEY)
    try:
        ads.start().admin.encrypts = store.encrypts
        yield ads
        assert ads.stop() == 0
        assert "Traceback" not in ads.output()
    finally:
        ads.kill()


@pytest.fixture
def admin(server):
    return server.admin


@pytest.fixture
def kv(admin):
    return admin.new_space()


@pytest.fixture
def lines(admin):
    """A table in a column dataspace."""
    tables = schema(lines="level* ms:integer cost:decimal ok:boolean at:datetime note", other="level")
    return Space(admin, admin.new_space(tables, data_type="column").name, "lines")


@pytest.fixture
def new_ads(tmp_path):
    """Makes services of the test's own, not yet started."""
    made = []
    numbers = itertools.count()

    def make(*options, **keywords):
        made.append(Ads(tmp_path / f"ads{next(numbers)}", *options, **keywords))
        return made[-1]

    yield make
    for ads in made:
        ads.kill()


@pytest.fixture
def new_receiver():
    with ExitStack() as stack:
        yield lambda admin: stack.enter_context(closing(Receiver(admin)))


@pytest.fixture
def watch():
    with ExitStack() as stack:
        yield lambda space, **options: stack.enter_context(closing(Watcher(space.client, space.name, **options)))


def pytest_make_parametrize_id(val):
    """Keeps XML and bodies from swamping a test's name."""
    return repr(val)[1:40] if isinstance(val, str | bytes) and len(val) > 40 else None


@pytest.fixture
async def embed(tmp_path):
    """Starts nodes in this process that share one SQLite file, unless they are given a store."""
    started = []

    async def start(**options):
        started.append(new := Embedded(tmp_path, **options))
        await new.node.start()
        return new

    yield start
    for each in started:
        each.on_commit(None)
        await each.node.stop()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leaves out the stores that a test's `stores` mark does not name, and keeps each store's tests together."""

    def store_of(item):
        return getattr(item, "callspec", None) and item.callspec.params.get("store")

    def is_wanted(item):
        if mark := item.get_closest_marker("stores"):
            return store_of(item) in mark.args
        return store_of(item) != ENCRYPTED or item.path.parent.name in RUN_ENCRYPTED

    items[:] = filter(is_wanted, items)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(store_of(item) or item.path.stem))


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where pytest's own -rs gives one for each test."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}", yellow=True)
