import pytest

from plugdb import Commit, Conflict, Record
from plugdb.plugins.foundationdb import FoundationDBStore
from plugdb.registry import find_plugin
from tests.support.wire import unique

pytestmark = pytest.mark.stores("foundationdb")


@pytest.fixture
async def backend(store, tmp_path):
    backend = find_plugin("foundationdb").configure(store.settings(), tmp_path)
    await backend.open()
    yield backend
    await backend.close()


@pytest.mark.parametrize("checks", [1, 2000], ids=["few checks", "so many that they share a conflict range"])
async def test_a_commit_that_only_logs_conflicts_with_a_write_that_overtakes_it(backend, checks, monkeypatch):
    space = unique("s")
    keys, append = [b"%0200d" % number for number in range(checks)], FoundationDBStore._append

    def overtaken(store, *arguments):
        monkeypatch.undo()
        store.commit(space, Commit({}, {keys[-1]: Record(1, 0, "new")}))
        append(store, *arguments)

    monkeypatch.setattr(FoundationDBStore, "_append", overtaken)
    with pytest.raises(Conflict):
        await backend.commit(space, Commit(dict.fromkeys(keys, 0), {}, b"entry"))
    assert (await backend.read_log(space, 0, limit=1, budget=100)).entries == []
