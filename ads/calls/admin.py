"""Admin calls, and the admin's routes that carry files."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from ads.admin.deploy import deployer
from ads.admin.dispatch import administer, is_change
from ads.admin.transfer.backup import Backup
from ads.admin.transfer.restore import Restore
from ads.authorize import policy
from ads.calls.replies import Reply, counted, refuse
from ads.identify.identities import Identities
from ads.model.dataspaces import full_name
from ads.model.deployments import Answer
from ads.model.limits import Limits
from ads.model.rights import Caller
from ads.observe.acts import Act, outcomes, subjects
from ads.observe.tally import Tally
from ads.parse.admin import read_command
from ads.parse.heads import echo_of
from ads.parse.manifests import read_manifest
from ads.parse.parameters import Parameters, read_backup, read_restore, read_upload
from ads.parse.trees import parse
from ads.render.answers import render_answer
from ads.resolve.catalog import Catalog
from ads.upkeep.rework import Reworks


class AdminCalls:
    def __init__(
        self,
        catalog: Catalog,
        identities: Identities,
        reworks: Reworks,
        deploying: deployer.Deployer,
        tally: Tally,
        limits: Limits,
    ) -> None:
        self._catalog = catalog
        self._identify = identities.identify
        self._reworks = reworks
        self._deployer = deploying
        self._tally = tally
        self._limits = limits

    async def admin(self, token: str, body: bytes) -> Reply:
        arrived, root, caller, command = time.monotonic(), None, None, None
        done: Sequence[Answer] = ()
        try:
            caller = await self._identify(token)
            root = parse(body, self._limits)
            command = read_command(root, self._limits)
            if command.function in deployer.FUNCTIONS:
                views = done = await self._deployer.administer(caller, command)
            else:
                views = await administer(self._catalog, self._reworks, caller, command)
            reply = Reply(render_answer(command.function, views, root.get("conversation-id")))
            if is_change(command):
                reply.changed, reply.act = True, Act(caller.name, command.function, "ok")
        except Exception as error:
            reply = refuse("admin", error, echo_of(root), caller)
        if reply.act and command:
            reply.act.function, reply.act.about = command.function, subjects(command) + outcomes(done)
        return counted(self._tally, reply, "admin", arrived)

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


def _changed(caller: Caller, route: str, answers: Sequence[Answer]) -> Reply:
    return Reply(
        render_answer(route, answers, None), changed=True, act=Act(caller.name, route, "ok", outcomes(answers))
    )
