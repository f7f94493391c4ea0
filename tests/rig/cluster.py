"""Two nodes on the same stores, with a proxy in front of each and, where a store allows it, behind each."""

import asyncio
import json
import random
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from tests.rig.clocks import Clock
from tests.rig.proxy import Proxy
from tests.support.processes import WITH_KEY, Ads, instance_tag
from tests.support.wire import unique

INSTANCES = ("main", "second", "third")
"""The stores get these ids, in order. With moves there is also a SQLite instance, `spare`."""


class Node:
    def __init__(self, ads, front, backs, clock, instances):
        self.ads, self.front, self.clock = ads, front, clock
        self.backs = backs
        """This has the proxy of each store that can have one."""
        self.instances = instances
        """This has the plugin and the settings that reach each instance with no proxy in between."""
        self.url = f"http://127.0.0.1:{front.port}"
        self.log = ""
        """Of the processes that have ended."""

    @property
    def is_up(self):
        return self.front.target is not None

    async def start(self):
        await asyncio.to_thread(self.ads.start)
        self.front.target = urlsplit(self.ads.url).port

    def kill(self):
        self.front.target = None
        if self.ads.process and self.ads.process.returncode is None:
            self.ads.kill()
            self.log += self.ads.output()

    async def stop(self):
        self.front.target = None
        await asyncio.to_thread(self.ads.stop)
        self.log += self.ads.output()

    def audited_rewinds(self):
        """Several processes may each record a part of one repair, but only one raises the versions."""
        record = self.ads.data_dir / "audit.log"
        lines = record.read_text().splitlines() if record.exists() else ()
        rewinds = [act for act in map(json.loads, lines) if act.get("function") == "rewind"]
        return sum("version-floor" in part for act in rewinds for part in act["about"])

    def workers(self):
        """The ids of its worker processes, if it has several."""
        return [each for each in self.ads.children() if "spawn_main" in _command_of(each)]


def _command_of(process_id):
    found = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(process_id)], capture_output=True, text=True)
    return found.stdout


@asynccontextmanager
async def two_nodes(stores, folder, plan, history):
    chance, shared = random.Random(plan.seed), {"namespace": unique("t"), "timeout": str(plan.timeout)}
    spare = {"spare": ("sqlite", {"path": str(folder / "spare.db")} | shared)} if plan.moves else {}

    def instances(ports):
        named = zip(INSTANCES, stores, strict=False)
        return {name: (store.plugin, store.settings(ports.get(store)) | shared) for name, store in named} | spare

    nodes = []
    async with AsyncExitStack() as stack:
        for number, workers in enumerate(plan.workers):
            front = await stack.enter_async_context(Proxy(chance))
            backs = {each: await stack.enter_async_context(Proxy(chance, each.port)) for each in stores if each.port}
            proxied = instances({store: back.port for store, back in backs.items()})
            config = "".join(instance_tag(name, *each) for name, each in proxied.items())
            env = WITH_KEY | {"TMPDIR": str(folder)}  # A node that is killed leaves its temporary folder behind.
            clock = Clock(folder / f"clock{number}", number, history)
            env |= clock.environment
            ads = Ads(folder / f"node{number}", "--workers", workers, config=config, env=env, program=plan.program)
            nodes.append(Node(ads, front, backs, clock, instances({})))
            stack.callback(nodes[-1].kill)
        await asyncio.gather(*(node.start() for node in nodes))
        yield nodes
