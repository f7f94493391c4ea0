import asyncio
import subprocess

import pytest

from plugdb import Commit, Misconfigured, Record, Unavailable
from plugdb.registry import find_plugin
from tests.support.embedded import soon
from tests.support.processes import free_port, is_listening
from tests.support.replicated_redis import Server
from tests.support.stores import DURABLE_REDIS, redis_says, redis_server


@pytest.fixture
async def connect(tmp_path):
    """Starts a Redis with the given options, and opens the plugin on it."""
    port, servers, backends = free_port(), [], []

    async def connect(*options, **settings):
        servers.append(redis_server(tmp_path, port, *options).launch())
        servers[0].wait_until(lambda: redis_says(port, "ping"))
        url = settings.pop("url", "redis://127.0.0.1:{port}").format(port=port)
        backends.append(find_plugin("redis").configure({"url": url} | settings, tmp_path))
        await backends[0].open()
        return backends[0], port

    connect.servers = servers
    yield connect
    for backend in backends:
        await backend.close()
    for server in servers:
        server.kill()


USER = (*DURABLE_REDIS, "--user", "ads", "on", ">hush", "~ads:*", "+@all")
AS_USER = {"url": "redis://ads:hush@127.0.0.1:{port}"}


def put(backend, stamp=1):
    return backend.commit("s", Commit({}, {b"k": Record(stamp)}, b"entry"))


async def get(backend):
    return (await backend.read("s", [b"k"], values=True, budget=99))[0]


async def refusal(call):
    """The text with which a call is refused, or None if it works."""
    try:
        await call
    except Unavailable as error:
        return str(error)


@pytest.mark.parametrize(
    ("options", "settings", "advice"),
    [
        ((), {}, "appendonly yes, appendfsync always"),
        ((*DURABLE_REDIS, "--maxmemory-policy", "allkeys-lru"), {}, "maxmemory-policy noeviction"),
        ((*DURABLE_REDIS, "--rename-command", "CONFIG", ""), {}, "allow CONFIG GET"),
        ((*DURABLE_REDIS, "--requirepass", "hush"), {}, "(?i)auth"),
        (DURABLE_REDIS, {"cluster": "true"}, "Cluster mode is not enabled"),
        (DURABLE_REDIS, {"url": "localhost:6379"}, "must look like"),
        (DURABLE_REDIS, {"url": "redis://127.0.0.1:{port}?colour=red"}, "must look like"),
        ((*DURABLE_REDIS, "--cluster-enabled", "yes", "--cluster-port", free_port()), {}, "cluster the value true"),
        (DURABLE_REDIS, {"cluster": "true", "sentinels": "redis://127.0.0.1:1"}, "not both"),
        (USER, {"url": "redis://ads:hushed@127.0.0.1:{port}"}, "correct the user or the password"),
        ((*USER, "-@dangerous"), AS_USER, r"\+info \+config\|get"),
        ((*USER, "-@dangerous"), AS_USER | {"durable": "false"}, "ADS needs INFO"),
        ((*USER, "-xadd", "-wait"), AS_USER, r"\+xadd \+wait"),
        ((*USER, "-@scripting"), AS_USER, "(?i)eval.*grant the Redis user"),
        (USER, AS_USER | {"namespace": "other"}, r"~other:\*"),
    ],
)
async def test_a_server_that_will_not_do_is_refused_with_advice(connect, options, settings, advice):
    with pytest.raises(Misconfigured, match=advice) as refused:
        await connect(*options, **settings)
    assert "hush" not in str(refused.value)


async def test_a_user_needs_only_two_of_the_dangerous_commands(connect):
    backend, _ = await connect(*USER, "-@dangerous", "+info", "+config|get", **AS_USER)
    await put(backend)
    assert await get(backend) == Record(1)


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


@pytest.mark.parametrize(
    ("name", "bad", "good"),
    [
        ("appendfsync", "no", "always"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
        ("min-replicas-to-write", "1", "0"),
    ],
)
async def test_a_setting_that_changes_stops_writes_until_it_is_mended(connect, name, bad, good):
    backend, port = await connect(*DURABLE_REDIS)
    redis_says(port, "config", "set", name, bad)
    assert name in await soon(lambda: refusal(put(backend)))
    redis_says(port, "config", "set", name, good)
    await put(backend, 2)
    assert (await get(backend), backend.restarts) == (Record(2), 0)


async def test_a_restart_is_counted_and_checked_before_any_result(connect):
    backend, port = await connect(*DURABLE_REDIS)
    await put(backend)
    (server,) = connect.servers
    server.kill()
    server.command += ["--appendfsync", "no"]
    server.launch().wait_until(lambda: "PONG" in redis_says(port, "ping"))
    await asyncio.sleep(0.01)
    assert "appendfsync always" in await refusal(put(backend, 2))
    redis_says(port, "config", "set", "appendfsync", "always")
    assert (await get(backend), backend.restarts) == (Record(1), 1)


async def test_a_demoted_primary_is_refused_on_an_open_connection(connect):
    backend, port = await connect(*DURABLE_REDIS, "--replica-read-only", "no")
    await put(backend)
    redis_says(port, "replicaof", "127.0.0.1", str(free_port()))
    for call in (get(backend), put(backend, 2), backend.log_heads(["s"]), backend.trim_log("s", 1)):
        assert "is a replica of" in await refusal(call)
    await backend.close()
    assert "is a replica of" in await refusal(backend.open())
    await backend.close()
    redis_says(port, "replicaof", "no", "one")
    await backend.open()
    assert await get(backend) == Record(1)


async def test_flushall_is_counted_and_leaves_the_plugin_working(connect):
    backend, port = await connect(*DURABLE_REDIS)
    await put(backend)
    redis_says(port, "flushall")

    async def is_counted():
        return backend.restarts

    await soon(is_counted)
    assert await get(backend) is None
    await put(backend, 2)
    assert (await get(backend), await backend.log_heads(["s"])) == (Record(2), [1])


async def test_opening_again_writes_nothing(connect):
    backend, port = await connect(*DURABLE_REDIS)
    await backend.close()
    redis_says(port, "config", "resetstat")
    await backend.open()
    assert "set:" not in redis_says(port, "info", "commandstats")


async def test_calls_share_the_few_connections_that_a_server_allows(connect):
    backend, _ = await connect(*DURABLE_REDIS, "--maxclients", 2)
    await asyncio.gather(*(put(backend) for _ in range(100)))
    assert await backend.log_heads(["s"]) == [100]


async def test_a_server_with_no_room_for_a_client_says_so(connect):
    backend, port = await connect(*DURABLE_REDIS, "--maxclients", 1)
    await backend.close()
    _, other = await asyncio.open_connection("127.0.0.1", port)
    assert "raise maxclients" in await refusal(backend.open())
    other.close()


async def test_a_server_that_cannot_save_says_so_and_still_reads(connect, tmp_path):
    backend, port = await connect(*DURABLE_REDIS, "--save", "3600", "1")
    await put(backend)
    (tmp_path / "dump.rdb").mkdir()
    redis_says(port, "bgsave")
    assert "cannot write to its disk" in await soon(lambda: refusal(put(backend)))
    assert await get(backend) == Record(1)


async def test_free_bytes_follow_maxmemory(connect):
    backend, port = await connect(*DURABLE_REDIS)
    assert await backend.free_bytes() is None
    redis_says(port, "config", "set", "maxmemory", "20mb")
    await backend.commit("s", Commit({}, {b"k": Record(1, 0, bytes(4 * 2**20))}))
    assert 0 < await backend.free_bytes() < 16 * 2**20


async def test_sentinel_with_tls_and_passwords(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    tls = f"""
        tls-cert-file {certificate}
        tls-key-file {key}
        tls-ca-cert-file {certificate}
        tls-auth-clients no
        tls-replication yes
    """
    ports = free_port(), free_port()
    primary = Server(tmp_path, f"{tls}tls-port {ports[0]}\nrequirepass one\n", *DURABLE_REDIS)
    watching = f"sentinel monitor Main 127.0.0.1 {ports[0]} 1\nsentinel auth-pass Main one\n"
    sentinel = Server(tmp_path, f"{tls}tls-port {ports[1]}\nrequirepass two\n{watching}", "--sentinel")

    def backend_for(name):
        trust = f"ssl_ca_certs={certificate}"
        settings = {
            "url": f"rediss://:one@{name}/3?{trust}",
            "sentinels": f"rediss://:two@127.0.0.1:{ports[1]}?{trust}",
        }
        return find_plugin("redis").configure(settings, tmp_path)

    right, wrong = backend_for("Main"), backend_for("main")
    try:
        for server, port in zip((primary, sentinel), ports, strict=True):
            server.launch().wait_until(lambda port=port: is_listening(port))
        await right.open()
        await put(right)
        assert await get(right) == Record(1)
        with pytest.raises(Misconfigured, match="does not know the primary's name"):
            await wrong.open()
    finally:
        await right.close()
        await wrong.close()
        primary.kill()
        sentinel.kill()


async def test_a_server_that_is_loading_says_so(connect):
    backend, port = await connect(*DURABLE_REDIS)
    await put(backend)
    redis_says(port, "config", "set", "rdbcompression", "no")
    redis_says(port, "eval", "for n = 1, 3000 do redis.call('SET', n, string.rep('x', 1024)) end", "0")
    redis_says(port, "bgrewriteaof")
    (server,) = connect.servers
    server.wait_until(lambda: "aof_rewrite_in_progress:0" in redis_says(port, "info", "persistence"))
    server.kill()
    server.command += ["--key-load-delay", "10000", "--loading-process-events-interval-bytes", "1024"]
    server.launch().wait_until(lambda: "LOADING" in redis_says(port, "ping"))
    await asyncio.sleep(0.01)  # The event loop has yet to see that the old connection was closed.
    assert "once Redis has loaded its data" in await refusal(get(backend))
