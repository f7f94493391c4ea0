"""One ADS process, apart from HTTP: takes a token and a body through every stage, and gives the reply."""

import asyncio
import hashlib
import logging
import time
import types
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Sequence
from pathlib import Path

from msgspec import Struct

from ads.access import policy
from ads.access.identity import Identities
from ads.admin import listings
from ads.admin.dispatch import administer, is_change
from ads.admin.startup import Startup
from ads.catalog.catalog import HEALTH_SECONDS, Catalog
from ads.deploy import deployer
from ads.deploy.recovery import Recovery
from ads.engine.engine import Engine
from ads.engine.lanes import AllLanes
from ads.engine.waiting import Waiting
from ads.events.courier import Outbox, Post
from ads.events.feeds import Feeds
from ads.events.watch import Watches
from ads.model.config import Config
from ads.model.dataspaces import full_name
from ads.model.deployments import Answer
from ads.model.errors import Error, Refusal
from ads.model.requests import Idempotency, Request, Visit
from ads.model.rights import Caller
from ads.observe.audit import Act, Audit, outcomes, subjects
from ads.observe.tally import Tally
from ads.protocol.admin import read_command
from ads.protocol.answers import render_answer
from ads.protocol.documents import SMALL_BYTES, Element, parse
from ads.protocol.events import XmlEventRenderer
from ads.protocol.manifests import read_manifest
from ads.protocol.parameters import Parameters, read_backup, read_restore, read_upload, read_watch
from ads.protocol.refusals import render_refusal
from ads.protocol.requests import read_request
from ads.protocol.responses import XmlRenderer, render_response
from ads.storage.instance import Instance
from ads.storage.keyring import Keyring
from ads.transfer.backup import Backup
from ads.transfer.janitor import Janitor
from ads.transfer.mover import Mover
from ads.transfer.restore import Restore
from ads.upkeep.rework import Reworks
from ads.upkeep.steward import Steward

log = logging.getLogger(__name__)


ADMIN_ROUTES = ("admin", "backup", "restore", "package")
AUDITED = (Error.Unauthenticated, Error.AccessDenied)


class Reply(Struct, gc=False):
    body: bytes
    failures: int = 0

    error: Error | None = None
    """The error on the root."""

    changed: bool = False
    """Whether it answers an admin change."""

    act: Act | None = None
    """For the audit record."""


def refuse(route: str, error: Exception, root: Element | None = None, caller: Caller | None = None) -> Reply:
    if not isinstance(error, Refusal):
        log.error("a request failed unexpectedly", exc_info=error)
        error = Refusal(Error.UnknownFatalError, "the request failed unexpectedly; the service's log has the cause")
    body = render_refusal("ADS-admin" if route in ADMIN_ROUTES else "ADS-response", error.failure, root)
    audited = route in ADMIN_ROUTES or error.error in AUDITED
    return Reply(
        body, 1, error.error, act=Act(caller.name if caller else None, route, error.error.name) if audited else None
    )


@types.coroutine
def next_stage() -> Generator[None, None, None]:
    """Lets the other requests of this turn of the loop catch up.

    Taking many through one stage at a time keeps that stage's code in the processor's caches.
    """
    yield


class Node:
    def __init__(
        self, config: Config, data_dir: Path, admin_token: str, post: Post, shared_folder: Path | None = None
    ) -> None:
        self.limits = config.limits
        self.audit = Audit(data_dir)
        self._tally = Tally(shared_folder)
        self._instances = [Instance(each, data_dir) for each in config.instances]
        self._catalog = Catalog(self._instances, config.system_instance, Keyring(config.master_keys))
        self._recovery = Recovery(self._catalog)
        self._startup = Startup(self._catalog, config.dataspaces, self._recovery.at_start)
        lanes, feeds, identities = AllLanes(self._catalog), Feeds(self._catalog), Identities(self._catalog, admin_token)
        self._waiting, self._reworks = Waiting(self._catalog, identities, feeds), Reworks(lanes)
        self._engine = Engine(self._catalog, lanes, self._waiting, XmlRenderer(), config.limits)
        self._watches = Watches(self._catalog, identities, feeds, XmlEventRenderer())
        outbox = Outbox(self._catalog, feeds, XmlEventRenderer(), post, self._tally)
        self._stewards = {
            home: Steward(outbox, home, lanes, self._reworks, config.limits) for home in self._catalog.mirrors.values()
        }
        self._deployer = deployer.Deployer(self._catalog, self._reworks, data_dir, config.deploy_folder)
        self._lanes, self._feeds = lanes, feeds
        self.identify, self.identify_observer = identities.identify, identities.identify_observer

    async def start(self) -> None:
        await self._startup.begin()
        for home, steward in self._stewards.items():
            janitor, mover = (
                Janitor(self._catalog, home),
                Mover(self._catalog, home, self._lanes, steward.end_deliveries_of),
            )
            steward.start(mover.run, janitor.settle_handovers, janitor.clear_removed, *self._recovery.duties_on(home))
        self._deployer.start()

    async def stop(self) -> None:
        await self._startup.stop()
        await self._deployer.stop()
        await asyncio.gather(*(steward.stop() for steward in self._stewards.values()))
        await self._reworks.stop()
        await self._waiting.stop()
        await self._feeds.stop()
        await self._catalog.lease.release()
        await asyncio.gather(*(instance.close() for instance in self._instances))

    async def check_ready(self) -> None:
        await self._catalog.lease.renew()

    async def request(self, visit: Visit, body: bytes, idempotency_key: bytes | None) -> Reply:
        root = caller = request = None
        try:
            await next_stage()
            caller = await self.identify(visit.token)
            idempotency = Idempotency(idempotency_key, hashlib.sha256(body).digest()) if idempotency_key else None
            if len(body) <= SMALL_BYTES:
                root = parse(body, self.limits)
                request = read_request(root, self.limits, idempotency)
                await next_stage()
            else:
                root = await asyncio.to_thread(parse, body, self.limits)
                request = await asyncio.to_thread(read_request, root, self.limits, idempotency)
                await asyncio.to_thread(_drop_content, root)
            definition, results = await self._engine.execute(caller, request, visit)
            reply = Reply(render_response(definition, results, root.get("conversation-id")))
            for result in results:
                reply.failures += 1 if result.failure else result.failed_items
                if result.failure and result.failure.error is Error.AccessDenied:
                    reply.act = Act(caller.name, result.name, result.failure.error.name)
        except Exception as error:
            reply = refuse("request", error, root, caller)
        if reply.act and request:
            reply.act.about = [{"dataspace": request.served_by[0] or request.dataspace.name}]
        if request:
            return self.counted(reply, _kind(request), visit.arrived, request.served_by)
        return self.counted(reply, "request", visit.arrived)

    async def admin(self, token: str, body: bytes) -> Reply:
        arrived, root, caller, command = time.monotonic(), None, None, None
        done: Sequence[Answer] = ()
        try:
            caller = await self.identify(token)
            root = parse(body, self.limits)
            command = read_command(root, self.limits)
            if command.function in deployer.FUNCTIONS:
                views = done = await self._deployer.administer(caller, command)
            else:
                views = await administer(self._catalog, self._reworks, caller, command)
            reply = Reply(render_answer(command.function, views, root.get("conversation-id")))
            if is_change(command):
                reply.changed, reply.act = True, Act(caller.name, command.function, "ok")
        except Exception as error:
            reply = refuse("admin", error, root, caller)
        if reply.act and command:
            reply.act.function, reply.act.about = command.function, subjects(command) + outcomes(done)
        return self.counted(reply, "admin", arrived)

    def counted(self, reply: Reply, operation: str, arrived: float, served_by: tuple[str, str] = ("", "")) -> Reply:
        result = reply.error.name if reply.error else "partial" if reply.failures else "ok"
        self._tally.count_request((*served_by, operation, result), time.monotonic() - arrived)
        return reply

    def watch(self, token: str, parameters: Parameters, last_id: str | None) -> AsyncGenerator[bytes, None]:
        """Server-sent events. Before the first, a Refusal says why there will be none."""
        return self._watches.stream(token, *read_watch(parameters, last_id))

    def backup(self, caller: Caller, parameters: Parameters) -> tuple[AsyncGenerator[bytes, None], Act]:
        """The file's pieces. Before the first, a Refusal says why there will be none."""
        policy.check_function(caller, "backup")
        reference = read_backup(parameters)
        about: list[dict[str, object]] = (
            [{"dataspace": full_name(reference.name, reference.owner)}] if reference else []
        )
        return Backup(self._catalog, reference).stream(), Act(caller.name, "backup", "ok", about)

    async def restore(self, caller: Caller, parameters: Parameters, body: AsyncIterator[bytes]) -> Reply:
        policy.check_function(caller, "restore")
        views = await Restore(self._catalog, read_restore(parameters)).run(body)
        return _changed(caller, "restore", views)

    async def upload(self, caller: Caller, parameters: Parameters, body: AsyncIterator[bytes]) -> Reply:
        policy.check_function(caller, "package")
        return _changed(caller, "package", [await self._deployer.upload(read_upload(parameters), body, read_manifest)])

    async def metrics(self, caller: Caller, wanted: list[str]) -> bytes:
        from ads.observe.metrics import Snapshot  # Most starts never need the library.

        policy.check_metrics(caller)
        health = await self._catalog.health(HEALTH_SECONDS)
        counts = await self._tally.of_all_workers(self._catalog.system.claims)
        names = set(self._catalog.system.claims)
        quotas = await listings.quotas(self._catalog, health)
        return await asyncio.to_thread(lambda: Snapshot(counts, names, health, quotas, wanted).render())


def _changed(caller: Caller, route: str, answers: Sequence[Answer]) -> Reply:
    return Reply(
        render_answer(route, answers, None), changed=True, act=Act(caller.name, route, "ok", outcomes(answers))
    )


def _kind(request: Request) -> str:
    """The operation that the metrics count a request under."""
    names = {operation.name for operation in request.operations}
    return name if len(names) == 1 and (name := names.pop()) in policy.DATA_RIGHTS else "mixed"


def _drop_content(root: Element) -> None:
    """Only the root's attributes are needed from here on, and a large tree is many times its body's size."""
    del root[:]
