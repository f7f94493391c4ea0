"""Sends calls over HTTP and records them. It never retries, so each call is one request on the wire."""

import asyncio
import time
from typing import NamedTuple

import aiohttp
from lxml import etree
from msgspec.structs import replace

from tests.rig.dataspaces import DATASPACES
from tests.rig.history import NO_REPLY, NOT_SHOWN, Result, Step
from tests.support.processes import ADMIN_TOKEN
from tests.support.wire import tag

TAKE_WAIT_SECONDS = 0.2
BROKEN = (aiohttp.ClientError, OSError, TimeoutError)


class Identity(NamedTuple):
    service: str
    token: str

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"}


ADMIN = Identity("admin", ADMIN_TOKEN)


class Gateway:
    def __init__(self, session, nodes, history, patience):
        self.session, self.nodes, self.history = session, nodes, history
        self.patience = patience

    async def node_near(self, wanted):
        """Passes over a node that was killed, since calls that never left would excuse anomalies as doubt."""
        while not any(node.is_up for node in self.nodes):
            await asyncio.sleep(0.02)
        return wanted if self.nodes[wanted].is_up else 1 - wanted

    async def post(self, node, route, body, headers):
        """The error on the root, and the root."""
        data = body.encode() if isinstance(body, str) else body
        url, timeout = f"{self.nodes[node].url}/v1/{route}", aiohttp.ClientTimeout(self.patience)
        try:
            async with self.session.post(url, data=data, headers=headers, timeout=timeout) as response:
                root = etree.fromstring(await response.read())
        except BROKEN:
            return NO_REPLY, None
        return root.get("error"), root

    async def admin(self, node, function, content):
        body = tag("ADS-admin", content, function=function)
        return await self.post(await self.node_near(node), "admin", body, ADMIN.headers)

    async def send(self, node, identity, request):
        call = replace(request, service=identity.service, token=identity.token, node=await self.node_near(node))
        headers = identity.headers | ({"Idempotency-Key": str(call.number)} if call.idempotent else {})
        call.start, call.error = time.monotonic(), NO_REPLY
        self.history.calls.append(call)
        try:
            call.error, root = await self.post(call.node, "request", self.body_of(call), headers)
        finally:
            call.end = time.monotonic()
        if not call.error:
            self.note_reply(call, root)
        return call

    def body_of(self, call):
        return _body(call)

    def note_reply(self, call, root):
        call.steps, call.results = _range_results(call, root) if call.prefix is not None else _results(call, root)
        call.examined = int(root[0].get("examined", 0)) if call.color else None

    async def insist(self, identity, make_request, choose_node):
        """Sends new requests until one is answered."""
        while (call := await self.send(choose_node(), identity, make_request())).error:
            await asyncio.sleep(0.1)
        return call


def _body(call):
    dataspace = DATASPACES[call.space]
    if call.color:
        where = tag("where", tag("eq", dataspace.literal(call.color), field="color"))
        operations = [tag("query", where, key=call.prefix, table=dataspace.table)]
    elif call.prefix is not None:
        operations = [tag("get", tag(f"{dataspace.item_tag}-range", key=call.prefix), table=dataspace.table)]
    else:
        operations = [operation_for(dataspace, step) for step in call.steps]
    return tag("ADS-request", *operations, dataspace=dataspace.name, atomic=call.atomic or None, **call.trespass)


def operation_for(dataspace, step):
    if step.operation == "take":
        return tag("take", key=step.key, lease=step.lease, wait=TAKE_WAIT_SECONDS)
    options = {name: getattr(step, name) for name in ("version", "ttl", "lease", "lease_id", "min")}
    return tag(step.operation, dataspace.item(step, **options), table=dataspace.table)


def result_of(space, item):
    version, attempts = (int(item.get(name, 0)) or None for name in ("version", "attempts"))
    return Result(item.get("error"), version, DATASPACES[space].value_of(item), attempts, item.get("lease-id"))


def _results(call, root):
    """A take's step gets the key of the document that it was given, and one that found none gets DoesNotExist."""
    steps = call.steps
    if steps[0].operation == "take" and not root[0].get("error"):
        if not len(root[0]):
            return steps, [Result("DoesNotExist")]
        steps = [replace(steps[0], key=root[0][0].get("key"))]
    return steps, [result_of(call.space, operation if operation.get("error") else operation[0]) for operation in root]


def _range_results(call, root):
    if errors := root.xpath("//@error"):
        return call.steps, [Result(str(errors[0])) for _ in call.steps]
    shown = {item.get("key"): result_of(call.space, item) for item in (root[0] if call.color else root[0][0])}
    keys = sorted(shown.keys() | {step.key for step in call.steps})
    left_out = Result(NOT_SHOWN if call.color else "DoesNotExist")
    return [Step("get", key) for key in keys], [shown.get(key, left_out) for key in keys]
