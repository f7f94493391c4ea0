"""Runs the admin calls about packages and deployments."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

from ads.admin.deploy import packages, rollouts, spaces
from ads.admin.deploy.contents import ReadManifest
from ads.admin.deploy.folder import DeployFolder
from ads.admin.deploy.plan import Plan
from ads.admin.deploy.planner import Planner
from ads.admin.functions import followed_up
from ads.automation.backfill import Reworks
from ads.catalog.catalog import Catalog
from ads.model.commands import Command
from ads.model.dataspaces import Definition
from ads.model.deployments import Answer, Effect, Manifest, PackageView, PlanView, Rollout, Tool
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN
from ads.model.views import DataspaceView
from ads.runtime.tasks import cancel_all
from ads.storage.writer import until_committed
from plugdb import Conflict

FUNCTIONS = ("deploy", "undeploy", "get-deployments", "get-packages", "remove-package")


class Deployer:
    def __init__(self, catalog: Catalog, reworks: Reworks, data_dir: Path, folder: str | None) -> None:
        self._catalog = catalog
        self._system = catalog.system
        self._reworks = reworks
        self._data_dir = data_dir
        self._folder = DeployFolder(data_dir / folder, catalog.system) if folder else None
        self._following: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        """The journal keeps processes apart; this spares the calls in one of them from planning in vain."""

    def start(self) -> None:
        if self._folder:
            self._following = asyncio.create_task(self._folder.follow())

    async def stop(self) -> None:
        await cancel_all([self._following])

    async def upload(self, name: str, body: AsyncIterator[bytes], read_manifest: ReadManifest) -> PackageView:
        return await packages.upload(self._system, name, body, read_manifest, self._data_dir)

    async def administer(self, command: Command) -> Sequence[Answer]:
        if command.function in ("deploy", "undeploy"):
            return [await self._roll_out(command)]
        return await until_committed(partial(self._run, command))

    async def _run(self, command: Command) -> Sequence[Answer]:
        await self._system.refresh()
        if command.function == "get-deployments":
            return [deployment for _, deployment in sorted(self._system.deployments.items())]
        if command.function == "get-packages":
            return await packages.listing(self._system, command.packages)
        return await packages.remove(self._system, command.packages[0])

    async def _roll_out(self, command: Command) -> PlanView:
        if command.is_dry_run:
            return (await until_committed(partial(self._plan, command))).view(is_dry_run=True)
        async with self._turn:
            plan, rollout = await until_committed(partial(self._decide, command))
        try:
            await rollouts.finish(self._catalog, rollout)
            await self._catalog.put_in_force()
            plan.dataspaces = await asyncio.gather(*map(self._followed_up, plan.dataspaces))
        except Refusal as refusal:
            message = f"the {command.function} is decided, and ADS will finish it, but for now: {refusal.message}"
            new = ", ".join(each.service.name for each in plan.services if each.token)
            raise Refusal(Error.OutcomeUnknown, message + f"; use issue-token for {new}" * bool(new)) from refusal
        try:
            if self._folder:
                await self._folder.bring_in_line()
        except Refusal as refusal:
            plan.notes.append(Effect("archive", "this node", f"will keep trying, for {refusal.message}", caution=True))
        return plan.view(is_dry_run=False)

    async def _followed_up(self, view: DataspaceView) -> DataspaceView:
        return await followed_up(self._catalog, self._reworks, ADMIN, view) if view.action == "updated" else view

    async def _decide(self, command: Command) -> tuple[Plan, Rollout]:
        plan = await self._plan(command)
        for blocker in plan.blockers:
            more = f" (and {len(plan.blockers) - 1} more, which a dry run lists)" * (len(plan.blockers) > 1)
            raise Refusal(blocker.failure.error, f"{blocker.subject}: {blocker.failure.message}{more}")
        if command.digest not in (None, plan.digest):
            raise Refusal(Error.InvalidRequest, "the plan has changed since it was shown; look at it again")
        return plan, await rollouts.decide(self._catalog, plan)

    async def _plan(self, command: Command) -> Plan:
        plan = Plan(await rollouts.await_turn(self._catalog))
        if command.function == "deploy":
            tools, undeployed = await self._to_deploy(command, plan)
        else:
            tools, undeployed = [], self._to_undeploy(command)
        await Planner(self._catalog, plan, tools, undeployed).run(partial(_may_delete, command))
        await self._check_folder(plan, tools)
        if self._system.rollout.revision != plan.follows.revision:
            raise Conflict  # It may have seen half of another rollout.
        return plan

    async def _to_deploy(self, command: Command, plan: Plan) -> tuple[list[Tool], list[str]]:
        """The tools, and the services of the package's other uploads that this one no longer has."""
        if not command.packages:
            return [Tool(Manifest(command.services[0], command.dataspaces))], []
        package = plan.package = packages.named(self._system, command.packages[0])[-1]
        plan.records.append(self._system.packages.unchanged(package.label, package))
        earlier = packages.deployed_from(self._system, packages.uploads_of(self._system, package.name))
        return await spaces.tools_of(self._system, package), [each for each in earlier if each not in package.services]

    def _to_undeploy(self, command: Command) -> list[str]:
        if not command.packages:
            return [command.services[0].name]
        if services := packages.deployed_from(self._system, packages.named(self._system, command.packages[0])):
            return services
        raise Refusal(Error.DoesNotExist, f"package {command.packages[0]} is not deployed")

    async def _check_folder(self, plan: Plan, tools: list[Tool]) -> None:
        if not self._folder:
            if any(effect.kind == "archive" for effect in plan.effects):
                plan.notes.append(Effect("archive", "this node", "has no deploy-folder, so it keeps no archives"))
            return
        for tool in tools:
            for archive in tool.archives:
                with plan.noting_refusal(tool.manifest.service.name):
                    await self._folder.check_room_for(archive)


def _may_delete(command: Command, definition: Definition) -> bool:
    """A call that names dataspaces deletes no others."""
    named = [each.reference for each in command.dataspaces]
    is_named = any(each.name == definition.name and each.private is not False for each in named)
    return command.deletes_data and (is_named or not named)
