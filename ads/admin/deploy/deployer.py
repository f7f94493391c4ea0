"""Runs the admin calls about packages and deployments."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ads.admin.deploy import packages, rollouts, spaces
from ads.admin.deploy.contents import ReadManifest
from ads.admin.deploy.folder import DeployFolder
from ads.admin.deploy.plan import Plan
from ads.admin.deploy.planner import Planner
from ads.admin.listings import followed_up
from ads.admin.procedures import Unfinished
from ads.automation.backfill import Backfills
from ads.catalog.catalog import Catalog
from ads.model.commands import Command
from ads.model.dataspaces import Definition
from ads.model.deployments import Answer, Deployment, Effect, Manifest, PackageView, PlanView, Tool
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN
from ads.model.views import DataspaceView, ServiceView
from ads.runtime.tasks import cancel_all
from plugdb import Conflict


class Deployer:
    def __init__(self, catalog: Catalog, backfills: Backfills, data_dir: Path, folder: str | None) -> None:
        self._catalog = catalog
        self._system = catalog.system
        self._backfills = backfills
        self._data_dir = data_dir
        self._folder = DeployFolder(data_dir / folder, catalog.system) if folder else None
        self._following: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        """The journal keeps processes apart. This lock only saves calls in one process from planning in vain."""

    def start(self) -> None:
        if self._folder:
            self._following = asyncio.create_task(self._folder.follow())

    async def stop(self) -> None:
        await cancel_all([self._following])

    async def upload(self, name: str, body: AsyncIterator[bytes], read_manifest: ReadManifest) -> PackageView:
        return await packages.upload(self._catalog, name, body, read_manifest, self._data_dir)

    async def listing(self) -> list[Deployment]:
        return [deployment for _, deployment in sorted(self._system.deployments.items())]

    async def roll_out(self, command: Command, *, undeploys: bool) -> PlanView:
        if command.is_dry_run:
            return (await self._plan(command, undeploys)).view(is_dry_run=True)
        async with self._lock:
            plan = await self._plan(command, undeploys)
            for blocker in plan.blockers:
                more = f" (and {len(plan.blockers) - 1} more, which a dry run lists)" * (len(plan.blockers) > 1)
                raise Refusal(blocker.failure.error, f"{blocker.subject}: {blocker.failure.message}{more}")
            if command.digest not in (None, plan.digest):
                raise Refusal(Error.InvalidRequest, "the plan has changed since it was shown; look at it again")
            try:
                await rollouts.carry_out(self._catalog, plan, command.function)
            except Unfinished as unfinished:
                raise _with_lost_tokens(unfinished, plan.services) from unfinished
        return plan.view(is_dry_run=False)

    async def follow_up(self, command: Command, plan: Answer) -> Answer:
        assert isinstance(plan, PlanView)
        if plan.is_dry_run:
            return plan
        try:
            plan = replace(plan, dataspaces=await asyncio.gather(*map(self._followed_up, plan.dataspaces)))
        except Refusal as refusal:
            raise _with_lost_tokens(Unfinished(command.function, refusal), plan.services) from refusal
        try:
            if self._folder:
                await self._folder.bring_in_line()
        except Refusal as refusal:
            plan.effects.append(
                Effect("archive", "this node", f"will keep trying, for {refusal.message}", caution=True)
            )
        return plan

    async def _followed_up(self, view: DataspaceView) -> DataspaceView:
        return await followed_up(self._catalog, self._backfills, ADMIN, view) if view.action == "updated" else view

    async def _plan(self, command: Command, undeploys: bool) -> Plan:
        plan = Plan(await rollouts.await_turn(self._catalog))
        tools, undeployed = ([], self._to_undeploy(command)) if undeploys else await self._to_deploy(command, plan)
        await Planner(self._catalog, plan, tools, undeployed).run(partial(_may_delete, command))
        await self._check_folder(plan, tools)
        if self._system.rollout.stamp != plan.follows.stamp:
            raise Conflict  # The planner may have seen half of another rollout.
        return plan

    async def _to_deploy(self, command: Command, plan: Plan) -> tuple[list[Tool], list[str]]:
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


def _with_lost_tokens(unfinished: Unfinished, services: list[ServiceView]) -> Refusal:
    """Names the newly registered services, because a refusal cannot show their tokens."""
    new = ", ".join(each.service.name for each in services if each.token)
    return Refusal(unfinished.error, unfinished.message + f"; use issue-token for {new}" * bool(new))


def _may_delete(command: Command, definition: Definition) -> bool:
    named = [each.reference for each in command.dataspaces]
    is_named = any(each.name == definition.name and each.private is not False for each in named)
    return command.deletes_data and (is_named or not named)
