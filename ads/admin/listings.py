"""Builds the views of dataspaces that admin calls return."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from ads.automation.backfill import Backfills
from ads.automation.progress import delivery_views
from ads.catalog import policy
from ads.catalog.catalog import HEALTH_SECONDS, Catalog, Dataspace
from ads.catalog.records import Claim
from ads.model.commands import DataspaceSpec, ServiceSpec
from ads.model.dataspaces import DATA_TYPES, Definition, Interest, Listener, Reference, full_name
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN, NO_RIGHTS, Caller
from ads.model.views import (
    DataspaceView,
    HeldRights,
    InstanceView,
    ListenerView,
    MoveView,
    PluginView,
    RightsView,
    SpaceTypeView,
)
from ads.storage import layout

BACKFILL_SECONDS = 1


def view_of(dataspace: Dataspace, caller: Caller, action: str | None = None) -> DataspaceView:
    definition = dataspace.definition
    rights = policy.rights_on(definition, caller)
    return DataspaceView(
        definition.name,
        definition.owner,
        definition.data_type,
        dataspace.home.instance.id,
        revision=definition.revision,
        default_ttl_ms=definition.default_ttl_ms,
        delete_on_undeployment=definition.delete_on_undeployment,
        grants=definition.grants if policy.may_see(rights) and not definition.owner else None,
        schema=definition.schema if policy.may_read_schema(rights) else None,
        listeners=[
            _listener_view(definition, key, listener)
            for key, listener in definition.listeners.items()
            if policy.may_see(rights)
        ],
        action=action,
        encrypted=bool(definition.wrapped_key),
        max_bytes=definition.max_bytes,
        max_requests_per_second=definition.max_requests_per_second,
        previous_values=definition.previous_values,
        move=MoveView(definition.move.instance_id, 0, definition.move.last_error) if definition.move else None,
        building=frozenset(
            (table, field)
            for table, by_field in definition.indexes.items()
            for field, index in by_field.items()
            if not index.is_built
        ),
    )


def _listener_view(definition: Definition, key: str, listener: Listener) -> ListenerView:
    denied = frozenset(
        service for service in listener.services if not policy.may_hear(definition, service, listener.interest)
    )
    return ListenerView(key, listener.interest, dict.fromkeys(listener.services), None, listener.paused, denied)


async def current_view(
    catalog: Catalog, dataspace: Dataspace, caller: Caller, action: str | None = None
) -> DataspaceView:
    view, space = view_of(dataspace, caller, action), dataspace.definition.id
    if view.move:
        counts = [each.items_copied for each in catalog.system.handovers.values() if each.moves == space]
        view = replace(view, move=replace(view.move, items_copied=max(counts, default=0)))
    if view.max_bytes and policy.may_count(policy.rights_on(dataspace.definition, caller), Interest()):
        with suppress(Refusal):
            (usage,) = await dataspace.home.instance.read(space, [layout.USAGE], values=True)
            view = replace(view, used_bytes=usage.value if usage else 0)
    return view


async def definition_of(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> DataspaceView:
    dataspace, rights = await policy.resolve(catalog, caller, spec.reference)
    policy.check_read_definition(rights)
    return await current_view(catalog, dataspace, caller)


async def listeners(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> list[ListenerView]:
    dataspace, rights = await policy.resolve(catalog, caller, spec.reference)
    policy.check_see(rights)
    definition = dataspace.definition
    standing = await delivery_views(dataspace)
    return [
        replace(
            _listener_view(definition, key, listener),
            services={
                service: standing[subscription.id] if policy.may_count(rights, listener.interest) else None
                for service, subscription in listener.services.items()
            },
            dataspace=Reference(definition.name, definition.owner),
        )
        for key, listener in definition.listeners.items()
    ]


async def dataspaces(
    catalog: Catalog, caller: Caller, data_types: list[str], wait_seconds: float | None
) -> list[SpaceTypeView]:
    is_up = await catalog.health(wait_seconds)
    views = [
        view
        for claim in _claims(catalog)
        if (view := await _listed(catalog, claim, is_up.get(claim.instance_id, False), caller))
    ]
    return [
        SpaceTypeView(data_type, [view for view in views if view.data_type == data_type])
        for data_type in dict.fromkeys(data_types or DATA_TYPES)
    ]


def _claims(catalog: Catalog) -> list[Claim]:
    return sorted(catalog.system.claims.values(), key=lambda claim: (claim.name, claim.owner or ""))


def _bare(claim: Claim) -> Definition:
    return Definition(id=claim.dataspace_id, name=claim.name, owner=claim.owner, data_type=claim.data_type)


async def _listed(catalog: Catalog, claim: Claim, is_up: bool, caller: Caller) -> DataspaceView | None:
    if not is_up:
        # The grants are on the instance that is down, so only the admin and the owner are known to hold rights.
        view = DataspaceView(claim.name, claim.owner, claim.data_type, claim.instance_id, available=False)
        return view if policy.may_see(policy.rights_on(_bare(claim), caller)) else None
    found = await catalog.find(full_name(claim.name, claim.owner))
    if not found or not policy.may_see(policy.rights_on(found.definition, caller)):
        return None
    return replace(await current_view(catalog, found, caller), schema=None)


async def rights(catalog: Catalog, caller: Caller, specs: list[ServiceSpec]) -> RightsView:
    """Lists what the caller, or the service that it names, may do. The admin holds every right, so has no list."""
    if len(specs) > 1:
        raise Refusal(Error.InvalidRequest, "get-rights takes one service at most")
    holder = caller
    if specs:
        policy.check_read_rights(caller, name := specs[0].name)
        service = catalog.system.services.get(name)
        holder = service.as_caller() if service else Caller(name, NO_RIGHTS)
    if holder.is_admin:
        return RightsView(holder, [])
    is_up, held = await catalog.health(HEALTH_SECONDS), []
    for claim in _claims(catalog):
        home = catalog.mirrors.get(claim.instance_id)
        definition = home.definitions.get(claim.dataspace_id) if home else None
        available = is_up.get(claim.instance_id, False)
        if available and (not definition or definition.state == "removed"):
            continue
        if found := policy.rights_on(definition or _bare(claim), holder):
            held.append(HeldRights(Reference(claim.name, claim.owner, None, claim.data_type), found, available))
    return RightsView(holder, held)


async def dataspace_types(catalog: Catalog) -> list[SpaceTypeView]:
    plugins: dict[str, PluginView] = {}
    health = await catalog.health(HEALTH_SECONDS)
    for mirror in catalog.mirrors.values():
        instance, plugin = mirror.instance, mirror.instance.plugin
        view = plugins.setdefault(plugin.name, PluginView(plugin.name, plugin.version, plugin.class_name, []))
        view.instances.append(
            InstanceView(instance.id, instance.name, health[instance.id], mirror is catalog.system.home)
        )
    return [SpaceTypeView(data_type, list(plugins.values())) for data_type in DATA_TYPES]


async def quotas(catalog: Catalog, is_up: dict[str, bool]) -> list[DataspaceView]:
    homes = [home for key, home in catalog.mirrors.items() if is_up[key]]
    limited = [each for home in homes for each in catalog.active_on(home).values() if each.definition.max_bytes]
    return [await current_view(catalog, dataspace, ADMIN) for dataspace in limited]


async def followed_up(catalog: Catalog, backfills: Backfills, caller: Caller, view: DataspaceView) -> DataspaceView:
    """Waits until dropped data is gone, but only briefly for indexes to be built and usage to be counted."""
    name = full_name(view.name, view.owner)
    try:
        if (found := await catalog.find(name)) and found.definition.backfill_tables:
            backfill = backfills.start(found)
            done, _ = await asyncio.wait([backfill], timeout=None if found.definition.is_clearing else BACKFILL_SECONDS)
            if done and found.definition.is_clearing:
                backfill.result()
            await catalog.lease.wait_out()
            found = await catalog.find(name)
        return await current_view(catalog, found, caller, view.action) if found else view
    except Refusal as refusal:
        message = "the change stands, but the stored items may not have followed it yet; repeat the call"
        raise Refusal(Error.OutcomeUnknown, message) from refusal
