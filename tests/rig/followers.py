"""The watchers, and the endpoint that listeners post to."""

import asyncio
import time
from contextlib import asynccontextmanager, contextmanager, suppress

import aiohttp
from aiohttp import web
from lxml import etree

from tests.rig.dataspaces import DATASPACES
from tests.rig.gateway import BROKEN
from tests.rig.history import DENIALS, PUBLIC, Change, Delivery, Stream

QUIET_SECONDS = 2
"""After which a watcher suspects its node, and resumes."""


def delivery_of(space, data):
    event = etree.fromstring(data)
    changes = [
        Change(
            *(operation.tag, item.get("key"), int(item.get("version")), DATASPACES[space].value_of(item)),
            *(operation.get("transaction"), operation.get("actor")),
        )
        for operation in event
        for item in operation
    ]
    return Delivery(time.monotonic(), event.get("cursor"), changes, event.find("gap") is not None)


def _space_of(service):
    """Guests are in the public dataspace."""
    return next((space for space, dataspace in DATASPACES.items() if dataspace.service == service), PUBLIC)


class Receiver:
    """One endpoint for each service. Only what it answers with a 2xx counts as heard."""

    def __init__(self, history):
        self._history = history
        self._streams = {}
        self._refuses = False

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._take, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self._port = runner.addresses[0][1]
            yield self
        finally:
            await runner.cleanup()

    def endpoint_for(self, service, is_guest=False):
        stream = Stream("listener", _space_of(service), service, began=time.monotonic(), is_guest=is_guest)
        self._streams[service] = stream
        self._history.streams.append(stream)
        return f"http://127.0.0.1:{self._port}/{service}"

    @contextmanager
    def refusing(self):
        self._refuses = True
        try:
            yield
        finally:
            self._refuses = False

    async def _take(self, request):
        with suppress(*BROKEN):
            body = await request.read()
            if not self._refuses:
                stream = self._streams[request.path[1:]]
                stream.deliveries.append(delivery_of(stream.space, body))
                return web.Response(status=204)
        return web.Response(status=503)


async def start_watchers(group, gateway, identities, chance):
    """Returns their tasks once each has a cursor."""
    watchers = [Watcher(gateway, identity, chance()) for identity in identities]
    tasks = [group.create_task(watcher.run()) for watcher in watchers]
    await asyncio.gather(*(watcher.is_ready.wait() for watcher in watchers))
    return tasks


class Watcher:
    """Resumes on either node, and starts afresh only when its cursor has expired."""

    def __init__(self, gateway, identity, chance, is_guest=False):
        self._gateway, self._identity, self._chance, self._is_guest = gateway, identity, chance, is_guest
        self._space = _space_of(identity.service)
        self._stream = self._cursor = None
        self.is_ready = asyncio.Event()

    async def run(self):
        while True:
            with suppress(*BROKEN):
                await self._connect()
            await asyncio.sleep(0.1)

    async def _connect(self):
        node = self._gateway.nodes[await self._gateway.node_near(self._chance.randrange(2))]
        headers = self._identity.headers | ({"Last-Event-ID": self._cursor} if self._cursor else {})
        timeout = aiohttp.ClientTimeout(sock_read=QUIET_SECONDS)
        url = f"{node.url}/v1/watch?dataspace={DATASPACES[self._space].name}"
        async with self._gateway.session.get(url, headers=headers, timeout=timeout) as response:
            if response.status != 200:
                return self._refused(etree.fromstring(await response.read()).get("error"))
            unread = b""
            async for data in response.content.iter_any():
                *events, unread = (unread + data).split(b"\n\n")
                for event in events:
                    self._hear(delivery_of(self._space, event.partition(b"\ndata: ")[2]))
        return None

    def _refused(self, error):
        if error == "CursorExpired":
            self._stream.expired, self._cursor = True, None
        elif error != "Unavailable" and not (self._is_guest and error in DENIALS):
            self._gateway.history.mishaps.append(f"the watch of {self._identity.service} was refused with {error}")

    def _hear(self, delivery):
        if not self._cursor:
            service, token = self._identity
            self._stream = Stream("watch", self._space, service, token, delivery.at, is_guest=self._is_guest)
            self._gateway.history.streams.append(self._stream)
            self.is_ready.set()
        self._cursor = delivery.cursor
        if delivery.changes or delivery.gap:
            self._stream.deliveries.append(delivery)
