"""A node inside the test's own loop, on a backend whose commits the test can tamper with."""

import asyncio
import inspect
import time

from lxml import etree

from ads.model.config import Config, InstanceConfig
from ads.runtime.resources import RequestContext
from ads.service.node import Node
from plugdb import Unavailable
from tests.support.wire import Reply, check_valid, tag, unique

TOKEN = "admin"


class Embedded:
    def __init__(self, folder, timeout=0.5, store=None, second=False, system="main", **config):
        settings = store.settings() | {"namespace": unique("t")} if store else {"path": "main.db"}
        plugin = store.plugin if store else "sqlite"
        instance = InstanceConfig("main", plugin, "main", settings | {"timeout": str(timeout)})
        other = InstanceConfig("other", "sqlite", "other", {"path": "other.db", "timeout": str(timeout)})
        self.node = Node(Config([instance, other][: 1 + second], system, **config), folder, TOKEN, post=None)
        self.instance = self.node._instances[0]
        self.backend = self.instance._backend
        self.real_commit = self.backend.commit

    def on_commit(self, tamper):
        """`tamper(space, commit)` stands in for the backend's commit; None puts the real one back."""
        self.backend.commit = tamper or self.real_commit

    def fail_after(self, count, applies=lambda space: True):
        """Lets so many commits through, as if the process or the backend then died."""
        left = count

        async def commit(space, commit):
            nonlocal left
            if applies(space) and (left := left - 1) < 0:
                raise Unavailable("gone")
            await self.real_commit(space, commit)

        self.on_commit(commit)

    async def request(self, *operations, key=None, is_over=bool, **values):
        body = tag("ADS-request", *operations, **{"dataspace": "D"} | values).encode()
        return checked(await self.node.request(RequestContext(TOKEN, time.monotonic(), is_over), body, key), "response")

    async def transaction(self, *parts, key=None):
        body = tag("ADS-transaction", *parts).encode()
        return checked(await self.node.request(RequestContext(TOKEN, time.monotonic()), body, key), "response")

    async def admin(self, function, *content):
        return checked(
            await self.node.admin_calls.admin(TOKEN, tag("ADS-admin", *content, function=function).encode()), "admin"
        )

    async def create(self, *content, data_type="key-value", **values):
        return await self.admin("create", tag("dataspace", *content, name="D", data_type=data_type, **values))

    async def contents(self):
        reply = (await self.request(tag("get", tag("entry-range", key="")))).ok()
        return dict(zip(reply.all("key"), reply.all("value"), strict=True))


async def soon(check, seconds=30):
    async with asyncio.timeout(seconds):
        while not (result := await found if inspect.isawaitable(found := check()) else found):
            await asyncio.sleep(0.02)
    return result


def checked(reply, schema_name):
    root = etree.fromstring(b"".join(reply.pieces))
    check_valid(root, schema_name)
    return Reply(None, None, b"".join(reply.pieces), root)
