import asyncio

import asyncpg
import pytest

from plugdb import Misconfigured
from plugdb.registry import find_plugin
from tests.support.wire import unique

pytestmark = pytest.mark.stores("postgresql")


async def test_the_test_database_does_not_sort_text_by_its_bytes(store):
    connection = await asyncpg.connect(store.settings()["url"])
    assert await connection.fetchval("SELECT 'a' < 'B'")
    await connection.close()


async def test_nodes_can_prepare_one_schema_together(store, tmp_path):
    settings = store.settings() | {"namespace": unique()}
    backends = [find_plugin("postgresql").configure(settings, tmp_path) for _ in range(4)]
    await asyncio.gather(*(backend.open() for backend in backends))
    for backend in backends:
        assert await backend.read("s", [b"k"], values=True, budget=1) == [None]
        await backend.close()


@pytest.mark.parametrize(("wrong", "cause"), [("{}_absent", "does not exist"), ("mysql://a:hush@b", "must look like")])
async def test_a_wrong_url_is_named_but_not_repeated(store, tmp_path, wrong, cause):
    backend = find_plugin("postgresql").configure({"url": wrong.format(store.settings()["url"])}, tmp_path)
    with pytest.raises(Misconfigured, match=cause) as caught:
        await backend.open()
    await backend.close()
    assert "hush" not in str(caught.value)
