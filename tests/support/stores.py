"""The stores that the suites run on, each a real server on loopback. Only this file tells one from another."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.processes import Process, eventually, free_port, instance_tag, is_listening
from tests.support.wire import unique


def missing(what, how, required_in_ci=True):
    message = f"{what} is not installed. {how}"
    if required_in_ci and os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def succeeds(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, timeout=60, **options).returncode == 0


class Store:
    plugin: str

    port = None
    """Set where all traffic goes to one port, so that a proxy can stand in between."""

    def __init__(self, folder):
        self.folder = folder
        self.servers = []
        """The processes that ADS talks to."""

    def prepare(self):
        pass

    def wait_until_ready(self):
        pass

    def settings(self, port=None):
        raise NotImplementedError

    def instance(self, instance_id="main", port=None, **changed):
        """A `database-instance` element for a new, empty installation."""
        return instance_tag(instance_id, self.plugin, self.settings(port) | {"namespace": unique("t")} | changed)

    def start(self):
        for server in self.servers:
            server.launch()
        self.wait_until_ready()

    def kill(self):
        for server in self.servers:
            server.kill()

    def close(self):
        self.kill()

    @contextmanager
    def killed(self):
        if not self.servers:
            pytest.skip("the tests did not start this server, so they may not stop it")
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def paused(self):
        if not self.servers:
            pytest.skip("the tests did not start this server, so they may not pause it")
        for server in self.servers:
            server.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for server in self.servers:
                server.signal(signal.SIGCONT)
            self.wait_until_ready()

    def data_folders(self):
        """The folders that hold all of the servers' data."""
        pytest.skip("this store cannot be restarted from a copy")

    def take_copy(self):
        """A snapshot of the servers' files, as of one moment. The servers keep their connections."""
        folders, copy = self.data_folders(), Path(tempfile.mkdtemp(prefix="copy-", dir=self.folder))
        with self.paused():
            for number, folder in enumerate(folders):
                assert succeeds("cp", "-a", folder, copy / str(number))
        return copy

    def go_back_to(self, copy):
        """Restarts the servers from a copy, on the same ports. A copy can be used again."""
        with self.killed():
            for number, folder in enumerate(self.data_folders()):
                shutil.rmtree(folder)
                assert succeeds("cp", "-a", copy / str(number), folder)


def copy_sqlite(source, target):
    # In a process of its own: two copies of the SQLite library in one process would release each other's locks.
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).backup(sqlite3.connect(sys.argv[2]))"
    assert succeeds(sys.executable, "-c", script, source, target)


class SQLite(Store):
    plugin = "sqlite"

    def settings(self, port=None):
        return {"path": str(self.folder / "store.db")}

    def take_copy(self):
        copy = self.folder / f"{unique('copy')}.db"
        copy_sqlite(self.folder / "store.db", copy)
        return copy

    def go_back_to(self, copy):
        """As the SQLite shell's `.restore` does it, which works on a file that is open."""
        copy_sqlite(copy, self.folder / "store.db")


def redis_server(folder, port, *options):
    if not shutil.which("redis-server"):
        missing("Redis", "On Debian: apt-get install redis-server")
    folder.mkdir(exist_ok=True)
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", "", *options]
    return Process(command, folder / "output.log")


def redis_says(port, *command):
    return subprocess.run(["redis-cli", "-p", str(port), *command], capture_output=True, text=True).stdout


DURABLE_REDIS = ("--appendonly", "yes", "--appendfsync", "always")


class Redis(Store):
    plugin = "redis"

    def prepare(self):
        self.port = free_port()
        self.servers = [redis_server(self.folder, self.port, *DURABLE_REDIS)]

    def wait_until_ready(self):
        self.servers[0].wait_until(lambda: "loading:0" in redis_says(self.port, "info").split())

    def settings(self, port=None):
        return {"url": f"redis://127.0.0.1:{port or self.port}/0"}

    def data_folders(self):
        return [self.folder / "appendonlydir"]


class RedisCluster(Store):
    plugin = "redis"

    def prepare(self):
        self.ports = [free_port() for _ in range(3)]
        for port in self.ports:
            options = (*DURABLE_REDIS, "--cluster-enabled", "yes", "--cluster-port", free_port())
            self.servers.append(redis_server(self.folder / str(port), port, *options).launch())
        eventually(lambda: all(map(is_listening, self.ports)))
        nodes = [f"127.0.0.1:{port}" for port in self.ports]
        assert succeeds("redis-cli", "--cluster", "create", *nodes, "--cluster-yes")
        self.wait_until_ready()
        self.kill()

    def wait_until_ready(self):
        eventually(lambda: all("cluster_state:ok" in redis_says(port, "cluster", "info") for port in self.ports), 60)
        eventually(lambda: all("loading:0" in redis_says(port, "info").split() for port in self.ports), 60)

    def settings(self, port=None):
        return {"url": f"redis://127.0.0.1:{self.ports[0]}", "cluster": "true"}

    def data_folders(self):
        return [self.folder / str(port) / "appendonlydir" for port in self.ports]


class PostgreSQLServer(Process):
    """One server, with its data in a folder of its own."""

    def __init__(self, data):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not found:
            missing("PostgreSQL", "On Debian: apt-get install postgresql")
        self.programs, self.data, self.port = Path(found).resolve().parent, data, free_port()
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if user:
            shutil.chown(data.parent, "nobody")
        self.address = ["-h", "127.0.0.1", "-p", self.port, "-U", "ads"]
        command = [self.programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__(command, data.with_suffix(".log"), cwd="/", **user)

    def run(self, program, *arguments):
        command = list(map(str, [self.programs / program, *arguments]))
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **self.options)

    def create(self):
        collation = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        done = self.run("initdb", self.data, "--username=ads", "--auth=trust", "--no-sync", *collation)
        assert done.returncode == 0, done.stderr
        return self

    def sql(self, *statements):
        """Runs each as the superuser, and gives what they print."""
        commands = [f"--command={statement}" for statement in statements]
        done = self.run("psql", *self.address, "-d", "postgres", "-XAtq", "-v", "ON_ERROR_STOP=1", *commands)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def configure(self, **settings):
        """Changes the running server's settings, and returns once new sessions have them."""
        changes = [f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items()]
        loaded = self.sql("SELECT pg_conf_load_time()")
        self.sql(*changes, "SELECT pg_reload_conf()")
        eventually(lambda: self.sql("SELECT pg_conf_load_time()") != loaded)

    def wait_until_ready(self):
        self.wait_until(lambda: self.run("pg_isready", *self.address, "-d", "postgres").returncode == 0)

    def kill(self):
        if self.process and self.process.returncode is None:
            # Its own way to crash: unlike kill -9, this leaves no shared memory behind.
            self.process.send_signal(signal.SIGQUIT)
            self.signal(signal.SIGCONT)
            eventually(self._has_ended)

    def _has_ended(self):
        # The server would wait a minute for a child whose client has connected but says nothing.
        for child in self.children():
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        return self.process.poll() is not None


class PostgreSQL(Store):
    plugin = "postgresql"

    def prepare(self):
        self.servers = [PostgreSQLServer(self.folder / "data").create()]
        self.port = self.servers[0].port

    def wait_until_ready(self):
        for server in self.servers:
            server.wait_until_ready()

    def settings(self, port=None):
        return {"url": f"postgresql://ads@127.0.0.1:{port or self.port}/postgres"}

    def data_folders(self):
        return [server.data for server in self.servers]


HBASE_POM = Path(__file__).with_name("hbase-pom.xml")
JAVA_OPENS = ["java.nio", "sun.nio.ch", "java.lang", "jdk.internal.ref", "java.lang.reflect", "java.util"]
JAVA_OPENS += ["java.util.concurrent", "jdk.internal.misc"]


class HBase(Store):
    """Only the gateway is killed and paused: on a local disk, HBase's own log is not durable."""

    plugin = "hbase"
    master = None

    def prepare(self):
        maven = ["mvn", "--batch-mode", "--quiet", "--file", HBASE_POM, "dependency:build-classpath"]
        classpath = self.folder / "classpath"
        if not shutil.which("mvn") or not succeeds(*maven, "--offline", f"-Dmdep.outputFile={classpath}"):
            missing("HBase", "With Java 17 and Maven: mvn -f tests/support/hbase-pom.xml dependency:build-classpath")
        self.port = free_port()
        site = {
            "hbase.rootdir": (self.folder / "root").as_uri(),
            "hbase.tmp.dir": self.folder / "tmp",
            "hbase.unsafe.stream.capability.enforce": "false",
            "hbase.wal.provider": "filesystem",
            "hbase.zookeeper.property.clientPort": free_port(),
            "hbase.regionserver.thrift.framed.max_frame_size_in_mb": 16,
            **dict.fromkeys(("hbase.master.port", "hbase.regionserver.port"), 0),
            **{f"hbase.{part}.info.port": -1 for part in ("master", "regionserver", "thrift")},
        }
        addresses = ["master.hostname", "master.ipc.address", "unsafe.regionserver.hostname", "zookeeper.quorum"]
        addresses += [
            "regionserver.ipc.address",
            "regionserver.thrift.ipaddress",
            "zookeeper.property.clientPortAddress",
        ]
        site |= {f"hbase.{name}": "127.0.0.1" for name in addresses}
        properties = "".join(
            f"<property><name>{name}</name><value>{value}</value></property>" for name, value in site.items()
        )
        (self.folder / "hbase-site.xml").write_text(f"<configuration>{properties}</configuration>")
        java = ["java", "-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"]
        java += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in JAVA_OPENS]
        java += ["-cp", f"{self.folder}:{classpath.read_text()}"]
        self.master = Process([*java, "org.apache.hadoop.hbase.master.HMaster", "start"], self.folder / "master.log")
        self.master.launch().wait_until(lambda: is_listening(site["hbase.zookeeper.property.clientPort"]))
        self.java = java
        self.servers = [self.gateway(self.port)]

    def gateway(self, port, *options):
        command = [*self.java, "org.apache.hadoop.hbase.thrift.ThriftServer", "--port", port, *options]
        return Process(command, self.folder / f"thrift{port}.log")

    def wait_until_ready(self):
        import happybase
        from thriftpy2.thrift import TException

        def takes_tables():
            connection = happybase.Connection("127.0.0.1", self.port, timeout=60_000)
            try:
                if b"ready" not in connection.tables():
                    connection.create_table("ready", {"f": {}})
                return connection.table("ready").row(b"none") == {}
            finally:
                connection.close()

        self.servers[0].wait_until(lambda: is_listening(self.port))
        self.master.wait_until(takes_tables, 180, ignoring=[TException, OSError])

    def close(self):
        self.kill()
        if self.master:
            self.master.kill()

    def settings(self, port=None):
        return {"host": "127.0.0.1", "port": str(port or self.port)}


class FoundationDB(Store):
    plugin = "foundationdb"

    def prepare(self):
        if cluster_file := os.environ.get("ADS_TEST_FDB_CLUSTER_FILE"):
            self.cluster_file = Path(cluster_file).absolute()
            return
        program = shutil.which("fdbserver") or shutil.which("/usr/sbin/fdbserver")
        if not program or not shutil.which("fdbcli"):
            how = "Install its server and client packages, or name a cluster in $ADS_TEST_FDB_CLUSTER_FILE."
            missing("FoundationDB", how, required_in_ci=False)
        address = f"127.0.0.1:{free_port()}"
        self.cluster_file = self.folder / "fdb.cluster"
        self.cluster_file.write_text(f"test:test@{address}\n")
        command = [program, "-p", address, "-C", self.cluster_file, "-d", self.folder / "data", "-L", self.folder]
        self.servers = [Process(command, self.folder / "output.log").launch()]
        assert self.run("configure new single ssd")
        self.wait_until_ready()
        self.kill()

    def run(self, commands):
        return succeeds("fdbcli", "-C", self.cluster_file, "--no-status", "--timeout", 50, "--exec", commands)

    def wait_until_ready(self):
        eventually(lambda: self.run("get ready"), 120)

    def settings(self, port=None):
        return {"cluster-file": str(self.cluster_file)}


STORES = {
    "sqlite": SQLite,
    "redis": Redis,
    "redis-cluster": RedisCluster,
    "postgresql": PostgreSQL,
    "hbase": HBase,
    "foundationdb": FoundationDB,
}
SERVER_STORES = [name for name in STORES if name != "sqlite"]


@contextmanager
def running(kind, parent=None):
    """A started store, given its class or its name in STORES."""
    store_type = STORES.get(kind, kind)
    # Not under pytest's own folder, which PostgreSQL's user may not enter.
    with tempfile.TemporaryDirectory(
        prefix=f"ads-{store_type.plugin}-", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        store = store_type(Path(folder))
        try:
            store.prepare()
            store.start()
            yield store
        finally:
            store.close()
