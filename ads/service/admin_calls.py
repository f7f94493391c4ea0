"""Runs admin calls, backups, restores and uploads of packages."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from ads.admin.deploy.deployer import Deployer
from ads.admin.functions import FUNCTIONS, SIGNATURES, Call, administer
from ads.admin.transfer.backup import Backup
from ads.admin.transfer.restore import Restore
from ads.automation.backfill import Backfills
from ads.catalog import policy
from ads.catalog.catalog import Catalog
from ads.model.dataspaces import full_name
from ads.model.deployments import Answer
from ads.model.errors import Error
from ads.model.rights import Caller
from ads.observe.audit import UNKNOWN, Act, Audit, outcomes, subjects
from ads.protocol.answers import render_answer
from ads.protocol.commands import read_command
from ads.protocol.files import read_manifest
from ads.protocol.parameters import Parameters, read_backup, read_restore, read_upload
from ads.protocol.root_tags import echo_of
from ads.protocol.trees import parse
from ads.runtime.offload import offloader_of
from ads.runtime.pacing import LONGEST_BREAK_PASSES
from ads.runtime.resources import Allowance
from ads.service.replies import Reply, refuse

OPEN_CALLS = 1000
RUNNING_CALLS = 4
FREE_SECONDS = 0.005
LONGEST_REST_SECONDS = 0.5


class AdminQueue:
    """Starts a service's calls one at a time. If one holds up the event loop, the next waits equally long."""

    def __init__(self) -> None:
        self._allowance = Allowance(OPEN_CALLS, "admin calls open", Error.Unavailable)
        self._running: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._starting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def admitted(self, caller: Caller, body_bytes: int) -> AsyncIterator[None]:
        if caller.is_admin:
            yield
            return
        running = self._running.setdefault(caller.name, asyncio.Semaphore(RUNNING_CALLS))
        starting = self._starting.setdefault(caller.name, asyncio.Lock())
        with self._allowance.hold(caller.name, body_bytes):
            async with running:
                async with starting:
                    await _let_others_run()
                yield


async def _let_others_run() -> None:
    began = time.monotonic()
    for _ in range(LONGEST_BREAK_PASSES):
        await asyncio.sleep(0)
    if (took := time.monotonic() - began) > FREE_SECONDS:
        await asyncio.sleep(min(took, LONGEST_REST_SECONDS))


class AdminCalls:
    def __init__(self, catalog: Catalog, backfills: Backfills, deployer: Deployer, audit: Audit) -> None:
        self._catalog, self._backfills, self._deployer, self._audit = catalog, backfills, deployer, audit
        self._queue = AdminQueue()

    async def admin(self, token: str, body: bytes, address: str | None = None) -> Reply:
        catalog, root, caller, command = self._catalog, None, None, None
        try:
            caller = await catalog.identify(token)
            async with self._queue.admitted(caller, len(body)):
                caller = await catalog.identify(token)  # The token may have been revoked while the call waited.
                root = parse(body, catalog.limits)
                command = await offloader_of(caller.name).run(partial(read_command, root, catalog.limits, SIGNATURES))
                function = FUNCTIONS[command.function]
                policy.check_function(caller, command.function, is_for_services=function.is_for_services)
                run = partial(administer, function, Call(catalog, self._backfills, self._deployer, caller, command))
                if function.makes_change(command):
                    act = Act(caller.name, command.function, UNKNOWN, subjects(command))
                    return await self._change("admin", act, address, run, echo_of(root), function.audits_answers)
                return Reply([render_answer(command.function, await run(), root.get("conversation-id"))], "admin")
        except Exception as error:
            reply = await refuse("admin", error, echo_of(root), caller)
        if reply.act and command:
            reply.act.function, reply.act.about = command.function, subjects(command)
        return reply

    async def _change(
        self,
        route: str,
        act: Act,
        address: str | None,
        run: Callable[[], Awaitable[Sequence[Answer]]],
        root: dict[str, str],
        audits_answers: bool = True,
    ) -> Reply:
        """Runs a change and audits it. The audit record says OutcomeUnknown until the change has ended."""
        async with self._audit.recording(act, address):
            try:
                answers = await run()
            except Exception as error:
                refusal = await refuse(route, error, root)
                act.result, refusal.act = (refusal.error or Error.UnknownFatalError).name, None
                return refusal
            act.result = "ok"
            if audits_answers:
                act.about += outcomes(answers)
        return Reply([render_answer(act.function, answers, root.get("conversation-id"))], route, changed=True)

    def backup(self, caller: Caller, parameters: Parameters) -> tuple[AsyncGenerator[bytes, None], Act]:
        """Returns the file's pieces and the act to audit. The pieces raise a Refusal if the backup fails."""
        policy.check_function(caller, "backup")
        only = read_backup(parameters)
        about: list[dict[str, object]] = [{"dataspace": full_name(only.name, only.owner)}] if only else []
        return Backup(self._catalog, only).stream(), Act(caller.name, "backup", "ok", about)

    async def restore(
        self, caller: Caller, parameters: Parameters, body: AsyncIterator[bytes], address: str | None = None
    ) -> Reply:
        policy.check_function(caller, "restore")
        run = partial(Restore(self._catalog, read_restore(parameters)).run, body)
        return await self._change("restore", Act(caller.name, "restore", UNKNOWN), address, run, {})

    async def upload(
        self, caller: Caller, parameters: Parameters, body: AsyncIterator[bytes], address: str | None = None
    ) -> Reply:
        policy.check_function(caller, "package")
        name = read_upload(parameters)

        async def run() -> list[Answer]:
            return [await self._deployer.upload(name, body, read_manifest)]

        return await self._change("package", Act(caller.name, "package", UNKNOWN), address, run, {})
