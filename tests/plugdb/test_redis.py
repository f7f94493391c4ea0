import pytest

from plugdb import Commit, Misconfigured, Record, Unavailable
from plugdb.registry import find_plugin
from tests.support.processes import free_port
from tests.support.stores import DURABLE_REDIS, redis_says, redis_server


@pytest.fixture
async def connect(tmp_path):
    """Starts a Redis with the given options, and opens the plugin on it."""
    port, servers, backends = free_port(), [], []

    async def connect(*options, **settings):
        servers.append(redis_server(tmp_path, port, *options).launch())
        servers[0].wait_until(lambda: redis_says(port, "ping"))
        backends.append(find_plugin("redis").configure({"url": f"redis://127.0.0.1:{port}"} | settings, tmp_path))
        await backends[0].open()
        return backends[0], port

    yield connect
    for backend in backends:
        await backend.close()
    for server in servers:
        server.kill()


@pytest.mark.parametrize(
    ("options", "settings", "advice"),
    [
        ((), {}, "appendonly yes, appendfsync always"),
        ((*DURABLE_REDIS, "--maxmemory-policy", "allkeys-lru"), {}, "maxmemory-policy noeviction"),
        ((*DURABLE_REDIS, "--rename-command", "CONFIG", ""), {}, "allow CONFIG GET"),
        ((*DURABLE_REDIS, "--requirepass", "hush"), {}, "(?i)auth"),
        (DURABLE_REDIS, {"cluster": "true"}, "Cluster mode is not enabled"),
        (DURABLE_REDIS, {"url": "localhost:6379"}, "must look like"),
    ],
)
async def test_a_server_that_will_not_do_is_refused_with_advice(connect, options, settings, advice):
    with pytest.raises(Misconfigured, match=advice):
        await connect(*options, **settings)


async def test_a_full_redis_refuses_a_commit_whole_and_still_reads(connect):
    backend, port = await connect(durable="false")
    await backend.commit("s", Commit({}, {b"a": Record(1)}))
    redis_says(port, "config", "set", "maxmemory", "1")
    with pytest.raises(Unavailable):
        await backend.commit("s", Commit({}, {b"a": None, b"b": Record(1)}, b"entry"))
    await backend.commit("s", Commit({b"a": 1, b"b": 0}, {}))
    assert await backend.read("s", [b"a", b"b"], values=True, budget=99) == [Record(1), None]
    assert await backend.drop("s")


async def test_a_newer_layout_is_refused(connect):
    backend, port = await connect(durable="false")
    await backend.close()
    redis_says(port, "set", "ads:layout", "7")
    with pytest.raises(Misconfigured, match="layout version 7"):
        await backend.open()
