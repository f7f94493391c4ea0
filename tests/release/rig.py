"""Nodes whose changes to their stores a test can watch and interrupt."""

import asyncio
import base64
import sys
import threading
import time
from functools import partial

from msgspec.structs import replace

from ads.protocol.files import read_config
from ads.runtime.resources import RequestContext
from ads.runtime.tasks import cancel_all
from ads.server.webhooks import Webhooks
from ads.service.node import Node
from ads.storage import layout
from tests.support.events import parse
from tests.support.processes import ADMIN_TOKEN, MASTER_KEY
from tests.support.wire import Client, Reply, tag

KILLS_ITSELF = """
import os, signal, ads.cli
from ads.storage.instance import Instance

async def commit(self, space, commit, adds_data=None, real=Instance.commit):
    await real(self, space, commit)
    if b"guard" in commit.writes:
        os.killpg(0, signal.SIGKILL)

Instance.commit = commit
ads.cli.app()
"""
KILLED_IN_MID_MIGRATION = [sys.executable, "-c", KILLS_ITSELF]
"""This program is killed, with its own process group, as soon as it has moved the epoch record of one dataspace."""

TAKES_SNAPSHOTS = """
import asyncio, pathlib, apsw, ads.cli
from ads.commit.instance import Instance

assert not pathlib.Path(ads.__file__).with_name("storage").exists()
lock, folder = asyncio.Lock(), pathlib.Path("snapshots")

async def commit(self, space, commit, real=Instance.commit):
    async with lock:
        await real(self, space, commit)
        if folder.exists() and not any(key == b"leader" or key.startswith(b"c/presences/") for key in commit.writes):
            (snapshot := folder / f"{len(list(folder.iterdir())):03}").mkdir()
            for file in pathlib.Path("data").glob("*.db"):
                source, target = apsw.Connection(str(file)), apsw.Connection(str(snapshot / file.name))
                with target.backup("main", source, "main") as backup:
                    backup.step()
                source.close(), target.close()

Instance.commit = commit
ads.cli.app()
"""
RELEASE_WITH_SNAPSHOTS = [sys.executable, "-c", TAKES_SNAPSHOTS]
"""Once its folder has a folder `snapshots`, this program copies its SQLite files there after each commit."""


class InProcess(Client):
    """The present code's node in a thread of the test, which the test calls as its admin.

    `after_change` is called with a description of each call that has changed a store. If it returns True, the node
    has crashed: it changes nothing more.
    """

    def __init__(self, config, data_dir, after_change=lambda change: False):
        super().__init__(None, ADMIN_TOKEN)
        self._config = read_config(tag("ADS-config", config).encode(), {})
        self._data_dir, self._after_change = data_dir, after_change
        self.has_crashed = False

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._start())
        return self

    def __exit__(self, *_):
        self.run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        self._webhooks, self._one_at_a_time = Webhooks(), asyncio.Lock()
        config = replace(self._config, master_keys=[base64.b64decode(MASTER_KEY)])
        self.node = Node(config, self._data_dir, self.token, self._webhooks.post)
        self.catalog = self.node._catalog
        for instance in self.node._instances:
            for name in ("commit", "trim_log", "drop"):
                setattr(instance, name, partial(self._change, instance, getattr(instance, name)))
        await self.node.start()

    async def _stop(self):
        await self.node.stop()
        await self._webhooks.close()
        await cancel_all(asyncio.all_tasks() - {asyncio.current_task()})

    async def _change(self, instance, real, space, *arguments):
        writes = getattr(arguments[0], "writes", {}) if arguments else {}
        keys = frozenset(key for key in writes if not key.startswith(layout.WRITERS))
        async with self._one_at_a_time:
            if self.has_crashed:
                raise instance.unavailable()
            await real(space, *arguments)
            if not any(key.startswith((layout.LEADER_KEY, b"c/presences/")) for key in keys):
                change = instance.id, real.__name__, space, keys
                self.has_crashed = bool(await asyncio.to_thread(self._after_change, change))

    def post(self, route, body, headers=None):
        key = (headers or {}).get("Idempotency-Key")

        async def call():
            if route == "admin":
                return await self.node.admin_calls.admin(self.token, body.encode())
            context = RequestContext(self.token, time.monotonic(), bool)
            return await self.node.request(context, body.encode(), key and key.encode())

        data = b"".join(self.run(call()).pieces)
        return Reply(None, None, data, parse(data))

    def definitions(self):
        """Returns every stored definition, whatever its state, with the instance that holds it."""

        async def read():
            assert all((await self.catalog.health()).values())
            return [(it, home.instance) for home in self.catalog.mirrors.values() for it in home.definitions.values()]

        return self.run(read())

    def records(self, name, prefix=b""):
        """Returns the records of a dataspace's space by key, without their values."""
        ((space, instance),) = [(each.id, instance) for each, instance in self.definitions() if each.name == name]

        async def read():
            return {key: it async for page in instance.pages(space, prefix, values=False) for key, it in page}

        return self.run(read())
