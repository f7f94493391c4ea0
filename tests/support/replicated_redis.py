"""Redis with replicas, as real servers on loopback that notice a failure within about a second."""

import signal
from contextlib import contextmanager

from tests.support.processes import Process, eventually, free_port
from tests.support.stores import Store, redis_says, redis_server, succeeds

SERVER_CONFIG = """
appendonly yes
appendfsync always
repl-diskless-sync-delay 0
"""
SERVICE = "ads"


def info(port, section="replication"):
    lines = redis_says(port, "info", section).splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


class Server(Process):
    """It starts from a config file, into which Sentinel and CONFIG REWRITE record its role."""

    def __init__(self, folder, config, *options):
        self.port = free_port()
        self.folder = folder / str(self.port)
        program, *arguments = redis_server(self.folder, self.port).command
        (self.folder / "redis.conf").write_text(config)
        super().__init__([program, self.folder / "redis.conf", *options, *arguments], self.folder / "output.log")

    def says(self, *command):
        return redis_says(self.port, *map(str, command))


class ReplicatedRedis(Store):
    """Each primary has one replica. `servers` holds both, and no Sentinel."""

    plugin = "redis"

    def __init__(self, folder):
        super().__init__(folder)
        self.failed = []
        """The former primaries that are still dead or frozen."""

    def live(self):
        return [server for server in self.servers if server not in self.failed]

    def primaries(self):
        return [server for server in self.live() if info(server.port).get("role") == "master"]

    def replicas(self):
        return [server for server in self.live() if info(server.port).get("role") == "slave"]

    def replica_of(self, primary):
        return next((each for each in self.live() if info(each.port).get("master_port") == str(primary.port)), None)

    def fail_over(self, freeze=False, primary=None):
        """Kills or freezes a primary, and returns its replica once that has been promoted."""
        primary = primary or self.primaries()[0]
        replica = self.replica_of(primary)
        self.failed.append(primary)
        if freeze:
            primary.signal(signal.SIGSTOP)
        else:
            primary.kill()
        eventually(lambda: info(replica.port).get("role") == "master" and self.is_announced(replica), 60)
        return replica

    def is_announced(self, primary):
        raise NotImplementedError

    def wake(self):
        """Brings the former primaries back, without waiting for them to learn that they were replaced."""
        while self.failed:
            server = self.failed.pop()
            if server.process.returncode is None:
                server.signal(signal.SIGCONT)
            else:
                server.launch()

    def rejoin(self):
        """Brings the former primaries back as replicas, and returns once they have caught up."""
        self.wake()
        self.wait_until_ready()

    def cut_replication(self):
        """The replicas stay up and can be promoted, but receive nothing more.

        Sentinel promotes no replica that has been cut off for more than about ten seconds.
        """
        for replica in self.replicas():
            replica.says("config", "set", "masterauth", "wrong")
            replica.says("client", "kill", "type", "master")

    def mend_replication(self):
        for server in self.live():
            server.says("config", "set", "masterauth", "")
            server.says("config", "rewrite")

    @contextmanager
    def lagging(self):
        self.cut_replication()
        try:
            yield
        finally:
            self.mend_replication()

    def start(self):
        self.failed.clear()
        super().start()

    def is_replicating(self):
        states = [info(server.port) for server in self.servers]
        following = [state for state in states if state.get("master_link_status") == "up"]
        followed = [state for state in states if "state=online" in state.get("slave0", "")]
        return len(following) == len(followed) == len(states) // 2


class RedisSentinel(ReplicatedRedis):
    """A primary and its replica under three Sentinels, which `kill` and `paused` leave running."""

    def __init__(self, folder):
        super().__init__(folder)
        self.sentinels = []

    def prepare(self):
        primary = Server(self.folder, SERVER_CONFIG)
        self.servers = [primary, Server(self.folder, f"{SERVER_CONFIG}replicaof 127.0.0.1 {primary.port}\n")]

    def start(self):
        self.failed.clear()
        for server in self.servers:
            server.launch()
        if not self.sentinels:
            eventually(self.is_replicating)
            self.start_sentinels()
        self.wait_until_ready()

    def start_sentinels(self):
        config = f"""
            sentinel monitor {SERVICE} 127.0.0.1 {self.servers[0].port} 2
            sentinel down-after-milliseconds {SERVICE} 1000
            sentinel failover-timeout {SERVICE} 2000
        """
        self.sentinels = [Server(self.folder, config, "--sentinel").launch() for _ in range(3)]
        periods = ["info-period", 300, "ping-period", 200, "ask-period", 200, "publish-period", 200]
        for sentinel in self.sentinels:
            sentinel.wait_until(lambda each=sentinel: "OK" in each.says("sentinel", "debug", *periods))
            sentinel.says("sentinel", "debug", "tilt-period", 1000)

    def is_announced(self, primary):
        answers = [each.says("sentinel", "get-master-addr-by-name", SERVICE).split() for each in self.sentinels]
        return all(str(primary.port) in answer for answer in answers)

    def is_watched(self, sentinel):
        replicas = sentinel.says("sentinel", "replicas", SERVICE).split("\n")
        fields = dict(zip(replicas[::2], replicas[1::2], strict=False))
        is_healthy = fields.get("flags") == "slave" and fields.get("master-link-status") == "ok"
        return is_healthy and "OK 3 usable" in sentinel.says("sentinel", "ckquorum", SERVICE)

    def wait_until_ready(self):
        eventually(lambda: self.is_replicating() and all(map(self.is_watched, self.sentinels)), 60)
        eventually(lambda: self.is_announced(self.primaries()[0]), 60)

    def close(self):
        for sentinel in self.sentinels:
            sentinel.kill()
        super().close()

    def settings(self, port=None):
        urls = " ".join(f"redis://127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        return {"url": f"redis://{SERVICE}/0", "sentinels": urls}


class RedisClusterWithReplicas(ReplicatedRedis):
    """Three primaries. The URL names `servers[0]`, which starts as one of them."""

    def prepare(self):
        config = f"""{SERVER_CONFIG}
            cluster-enabled yes
            cluster-node-timeout 1500
            cluster-replica-validity-factor 0
            cluster-allow-replica-migration no
        """
        for _ in range(6):
            self.servers.append(Server(self.folder, f"{config}cluster-port {free_port()}\n").launch())
        eventually(lambda: all("PONG" in server.says("ping") for server in self.servers))
        nodes = [f"127.0.0.1:{server.port}" for server in self.servers]
        assert succeeds("redis-cli", "--cluster", "create", *nodes, "--cluster-replicas", 1, "--cluster-yes")

    def start(self):
        self.failed.clear()
        for server in self.servers:
            if server.process.returncode is not None:
                server.launch()
        self.wait_until_ready()

    def is_announced(self, primary):
        return all(self.is_up(server) and self.flags(server)[primary.port] == "master" for server in self.live())

    def is_up(self, server):
        return "cluster_state:ok" in server.says("cluster", "info")

    def flags(self, server):
        """By port, what this server takes each node for."""
        rows = [line.split() for line in server.says("cluster", "nodes").splitlines() if "@" in line]
        return {int(row[1].split("@")[0].split(":")[1]): row[2].removeprefix("myself,") for row in rows}

    def wait_until_ready(self):
        def agrees(server):
            return self.is_up(server) and sorted(self.flags(server).values()) == ["master"] * 3 + ["slave"] * 3

        eventually(lambda: self.is_replicating() and all(map(agrees, self.servers)), 60)

    def primary_of(self, space):
        """The primary that holds a space of the plugin."""
        asked = self.primaries()[0]
        answer = asked.says("exists", f"{{{space}}}")
        port = int(answer.rsplit(":", 1)[1]) if answer.startswith("MOVED") else asked.port
        return next(server for server in self.servers if server.port == port)

    def settings(self, port=None):
        return {"url": f"redis://127.0.0.1:{self.servers[0].port}", "cluster": "true"}
