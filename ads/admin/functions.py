"""Runs an admin call on a current catalogue, and returns once it is in force on every node."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from ads.admin import dataspaces, listings, services
from ads.admin.installation.pauses import resume
from ads.admin.installation.system_move import move_system
from ads.admin.schema_rules import why_it_stands
from ads.automation.backfill import Reworks
from ads.catalog.catalog import Catalog
from ads.model.commands import Command
from ads.model.dataspaces import full_name
from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.model.views import DataspaceView, InstanceView, View
from ads.storage.writer import until_committed

REWORK_SECONDS = 1


def is_change(command: Command) -> bool:
    return not command.function.startswith("get-") and not command.is_dry_run


async def administer(catalog: Catalog, reworks: Reworks, caller: Caller, command: Command) -> Sequence[View]:

    async def attempt() -> Sequence[View]:
        await catalog.system.refresh()
        return await _run(catalog, caller, command)

    views = await until_committed(attempt)
    if is_change(command):
        await catalog.put_in_force()
    if command.function == "create":
        made = [await followed_up(catalog, reworks, caller, view) for view in views if isinstance(view, DataspaceView)]
        return [replace(view, note=why_it_stands(view.schema, command.dataspaces[0].schema)) for view in made]
    return views


async def followed_up(catalog: Catalog, reworks: Reworks, caller: Caller, view: DataspaceView) -> DataspaceView:
    """Waits until dropped data is gone, and for a moment also for indexes and usage."""
    name = full_name(view.name, view.owner)
    try:
        if (found := await catalog.find(name)) and found.definition.untidy_tables:
            rework = reworks.start(found)
            done, _ = await asyncio.wait([rework], timeout=None if found.definition.is_clearing else REWORK_SECONDS)
            if done and found.definition.is_clearing:
                rework.result()
            await catalog.lease.wait_out()
            found = await catalog.find(name)
        return await listings.current_view(catalog, found, caller, view.action) if found else view
    except Refusal as refusal:
        message = "the change stands, but the stored items may not have followed it yet; repeat the call"
        raise Refusal(Error.OutcomeUnknown, message) from refusal


async def _run(catalog: Catalog, caller: Caller, command: Command) -> Sequence[View]:
    match command.function:
        case "create":
            return [await dataspaces.create(catalog, caller, command.dataspaces[0])]
        case "authorize":
            return [await dataspaces.amend(catalog, caller, command.dataspaces[0])]
        case "remove":
            await dataspaces.remove(catalog, caller, command.dataspaces[0])
            return []
        case "move":
            return [await dataspaces.move(catalog, caller, command.dataspaces[0])]
        case "move-system":
            target = catalog.home_named(command.instance_ids[0])
            action = "updated" if await move_system(catalog, target) else "unchanged"
            return [InstanceView(target.instance.id, target.instance.name, True, True, action)]
        case "resume":
            return await resume(catalog, caller, [spec.reference for spec in command.dataspaces])
        case "add-listener":
            (spec,) = command.dataspaces
            return listings.named_listeners(await dataspaces.amend(catalog, caller, spec), spec)
        case "remove-listener":
            await dataspaces.remove_listener(catalog, caller, command.dataspaces[0])
            return []
        case "get-listeners":
            return await listings.listeners(catalog, caller, command.dataspaces[0].reference)
        case "get-dataspaces":
            return await listings.dataspaces(catalog, caller, command.data_types)
        case "get-dataspace-schema":
            return [await listings.definition_of(catalog, caller, command.dataspaces[0].reference)]
        case "get-dataspace-types":
            return await listings.dataspace_types(catalog)
        case "register-service":
            return [await services.register(catalog, command.services[0])]
        case "issue-token":
            return [await services.issue_token(catalog, command.services[0])]
        case "revoke-token":
            return [await services.revoke_token(catalog, command.services[0])]
        case "rotate-secret":
            return [await services.rotate_secret(catalog, command.services[0])]
        case "get-services":
            return services.listing(catalog, command.services)
        case "remove-service":
            await services.remove(catalog, command.services[0])
            return []
    raise Refusal(Error.UnknownOperation, "there is no such function")
