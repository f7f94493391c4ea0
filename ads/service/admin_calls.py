"""Admin calls, and the admin's routes that carry files."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from ads.admin.deploy import deployer
from ads.admin.functions import administer, is_change
from ads.admin.transfer.backup import Backup
from ads.admin.transfer.restore import Restore
from ads.automation.backfill import Reworks
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Identities
from ads.model.commands import Command
from ads.model.dataspaces import full_name
from ads.model.deployments import Answer
from ads.model.errors import Error
from ads.model.limits import Limits
from ads.model.rights import Caller
from ads.observe.audit import UNKNOWN, Act, Audit, outcomes, subjects
from ads.observe.tally import Tally
from ads.protocol.answers import render_answer
from ads.protocol.commands import read_command
from ads.protocol.files import read_manifest
from ads.protocol.heads import echo_of
from ads.protocol.parameters import Parameters, read_backup, read_restore, read_upload
from ads.protocol.trees import parse
from ads.runtime.offload import offloader_of
from ads.runtime.pacing import LONGEST_BREAK_PASSES
from ads.runtime.tasks import Allowance
from ads.service.replies import Reply, counted, refuse

OPEN_CALLS = 1000
RUNNING_CALLS = 4
FREE_SECONDS = 0.005
LONGEST_REST_SECONDS = 0.5


class AdminQueue:
    """A service's calls begin one at a time. After one that held up the loop, the next waits for as long again."""

    def __init__(self) -> None:
        self._allowance = Allowance(OPEN_CALLS, "admin calls open", Error.Unavailable)
        self._running: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._starting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, caller: Caller, body_bytes: int) -> AsyncIterator[None]:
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
    def __init__(
        self,
        catalog: Catalog,
        identities: Identities,
        reworks: Reworks,
        deploying: deployer.Deployer,
        tally: Tally,
        audit: Audit,
        limits: Limits,
    ) -> None:
        self._catalog = catalog
        self._identify = identities.identify
        self._reworks = reworks
        self._deployer = deploying
        self._tally = tally
        self._audit = audit
        self._limits = limits
        self._queue = AdminQueue()

    async def admin(self, token: str, body: bytes, address: str | None = None) -> Reply:
        arrived, root, caller, command = time.monotonic(), None, None, None
        try:
            caller = await self._identify(token)
            async with self._queue.turn(caller, len(body)):
                caller = await self._identify(token)  # The token may have been revoked while the call waited.
                root = parse(body, self._limits)
                command = await offloader_of(caller.name).run(partial(read_command, root, self._limits))
                policy.check_function(caller, command.function)
                run = partial(self._administer, caller, command)
                if is_change(command):
                    act = Act(caller.name, command.function, UNKNOWN, subjects(command))
                    reply = await self._change(act, address, run, "admin", echo_of(root))
                else:
                    reply = Reply(render_answer(command.function, await run(), root.get("conversation-id")))
        except Exception as error:
            reply = refuse("admin", error, echo_of(root), caller)
        if reply.act and command:
            reply.act.function, reply.act.about = command.function, subjects(command)
        return counted(self._tally, reply, "admin", arrived)

    async def _administer(self, caller: Caller, command: Command) -> Sequence[Answer]:
        if command.function in deployer.FUNCTIONS:
            return await self._deployer.administer(command)
        return await administer(self._catalog, self._reworks, caller, command)

    async def _change(
        self,
        act: Act,
        address: str | None,
        run: Callable[[], Awaitable[Sequence[Answer]]],
        route: str,
        root: dict[str, str],
    ) -> Reply:
        """The act's result is OutcomeUnknown until the change has ended."""
        async with self._audit.recording(act, address):
            try:
                answers = await run()
            except Exception as error:
                refusal = refuse(route, error, root)
                act.result, refusal.act = (refusal.error or Error.UnknownFatalError).name, None
                return refusal
            act.result = "ok"
            if route != "admin" or act.function in (*deployer.FUNCTIONS, "resume"):
                act.about += outcomes(answers)
        return Reply(render_answer(act.function, answers, root.get("conversation-id")), changed=True)

    def backup(self, caller: Caller, parameters: Parameters) -> tuple[AsyncGenerator[bytes, None], Act]:
        """The file's pieces. Before the first, a Refusal says why there will be none."""
        policy.check_function(caller, "backup")
        reference = read_backup(parameters)
        about: list[dict[str, object]] = (
            [{"dataspace": full_name(reference.name, reference.owner)}] if reference else []
        )
        return Backup(self._catalog, reference).stream(), Act(caller.name, "backup", "ok", about)

    async def restore(
        self, caller: Caller, parameters: Parameters, body: AsyncIterator[bytes], address: str | None = None
    ) -> Reply:
        policy.check_function(caller, "restore")
        run = partial(Restore(self._catalog, read_restore(parameters)).run, body)
        return await self._change(Act(caller.name, "restore", UNKNOWN), address, run, "restore", {})

    async def upload(
        self, caller: Caller, parameters: Parameters, body: AsyncIterator[bytes], address: str | None = None
    ) -> Reply:
        policy.check_function(caller, "package")
        name = read_upload(parameters)

        async def run() -> list[Answer]:
            return [await self._deployer.upload(name, body, read_manifest)]

        return await self._change(Act(caller.name, "package", UNKNOWN), address, run, "package", {})
