"""Sends calls over HTTP and records them. It never retries, so each call is one request on the wire."""

import asyncio
import time
from typing import NamedTuple

import aiohttp
from lxml import etree
from msgspec.structs import replace

from tests.rig.history import NO_REPLY, PRIVATE, Result, Step
from tests.support.processes import ADMIN_TOKEN
from tests.support.wire import entry, tag

NAME = "Rig"
OWNER = "Rig.Owner"
BROKEN = (aiohttp.ClientError, OSError, TimeoutError)


class Identity(NamedTuple):
    service: str
    token: str

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"}


ADMIN = Identity("admin", ADMIN_TOKEN)


def dataspace_tag(space, *content, **values):
    return tag("dataspace", *content, name=NAME, owner=OWNER if space == PRIVATE else None, **values)


class Gateway:
    def __init__(self, session, nodes, history, patience):
        self.session, self.nodes, self.history = session, nodes, history
        self.patience = patience

    async def node_near(self, wanted):
        """Passes over a node that was killed, since calls that never left would excuse anomalies as doubt."""
        while not any(node.is_up for node in self.nodes):
            await asyncio.sleep(0.02)
        return wanted if self.nodes[wanted].is_up else 1 - wanted

    async def _post(self, node, route, body, headers):
        """The error on the root, and the root."""
        url, timeout = f"{self.nodes[node].url}/v1/{route}", aiohttp.ClientTimeout(self.patience)
        try:
            async with self.session.post(url, data=body.encode(), headers=headers, timeout=timeout) as response:
                root = etree.fromstring(await response.read())
        except BROKEN:
            return NO_REPLY, None
        return root.get("error"), root

    async def admin(self, node, function, content):
        body = tag("ADS-admin", content, function=function)
        return await self._post(await self.node_near(node), "admin", body, ADMIN.headers)

    async def send(self, node, identity, request):
        call = replace(request, service=identity.service, token=identity.token, node=await self.node_near(node))
        headers = identity.headers | ({"Idempotency-Key": str(call.number)} if call.idempotent else {})
        call.start, call.error = time.monotonic(), NO_REPLY
        self.history.calls.append(call)
        try:
            call.error, root = await self._post(call.node, "request", _body(call), headers)
        finally:
            call.end = time.monotonic()
        if not call.error:
            call.steps, call.results = _range_results(call, root) if call.prefix is not None else _results(call, root)
        return call


def _body(call):
    if call.prefix is not None:
        operations = [tag("get", tag("entry-range", key=call.prefix))]
    else:
        operations = [tag(it.operation, entry(it.key, it.value, version=it.version, by=it.by)) for it in call.steps]
    return tag("ADS-request", *operations, dataspace=NAME, atomic=call.atomic or None, **call.trespass)


def _result(item):
    return Result(item.get("error"), int(item.get("version", 0)) or None, item.get("value"))


def _results(call, root):
    return call.steps, [_result(operation if operation.get("error") else operation[0]) for operation in root]


def _range_results(call, root):
    if errors := root.xpath("//@error"):
        return call.steps, [Result(str(errors[0])) for _ in call.steps]
    shown = {item.get("key"): _result(item) for item in root[0][0]}
    keys = sorted(shown.keys() | {step.key for step in call.steps})
    return [Step("get", key) for key in keys], [shown.get(key, Result("DoesNotExist")) for key in keys]
