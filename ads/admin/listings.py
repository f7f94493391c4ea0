"""What admin calls show of dataspaces."""

from msgspec.structs import replace

from ads.access import policy
from ads.catalog.catalog import HEALTH_SECONDS, Catalog, Dataspace
from ads.catalog.mirror import Claim, Mirror
from ads.events.backlog import delivery_views
from ads.model.commands import DataspaceSpec, DataspaceView, ListenerView, PluginView, SpaceTypeView
from ads.model.dataspaces import DATA_TYPES, Definition, Reference
from ads.model.rights import Caller


def view_of(dataspace: Dataspace, caller: Caller, action: str | None = None) -> DataspaceView:
    definition = dataspace.definition
    rights = policy.rights_on(definition, caller)
    return DataspaceView(
        definition.name,
        definition.owner,
        definition.data_type,
        dataspace.home.instance.id,
        default_ttl_ms=definition.default_ttl_ms,
        delete_on_undeployment=definition.delete_on_undeployment,
        grants=definition.grants if policy.may_see(rights) and not definition.owner else None,
        schema=definition.schema if policy.may_read_schema(rights) else None,
        listeners=[
            ListenerView(key, listener.interest, dict.fromkeys(listener.services))
            for key, listener in definition.listeners.items()
            if policy.may_see(rights)
        ],
        action=action,
    )


async def definition_of(catalog: Catalog, caller: Caller, reference: Reference) -> DataspaceView:
    dataspace, rights = await policy.resolve(catalog, caller, reference)
    policy.check_read_definition(rights)
    return view_of(dataspace, caller)


def named_listeners(view: DataspaceView, spec: DataspaceSpec) -> list[ListenerView]:
    place = Reference(view.name, view.owner)
    return [
        ListenerView(key, each.interest, dict.fromkeys(each.services), place) for key, each in spec.listeners.items()
    ]


async def listeners(catalog: Catalog, caller: Caller, reference: Reference) -> list[ListenerView]:
    dataspace, rights = await policy.resolve(catalog, caller, reference)
    policy.check_see(rights)
    definition = dataspace.definition
    standing = await delivery_views(dataspace)
    return [
        ListenerView(
            key,
            listener.interest,
            {service: standing[subscription.id] for service, subscription in listener.services.items()},
            Reference(definition.name, definition.owner),
        )
        for key, listener in definition.listeners.items()
    ]


async def dataspaces(catalog: Catalog, caller: Caller, data_types: list[str]) -> list[SpaceTypeView]:
    reachable = {key: catalog.mirrors[key] for key, is_up in (await catalog.health()).items() if is_up}
    claims = sorted(catalog.system.claims.values(), key=lambda claim: (claim.name, claim.owner or ""))
    views = [view for claim in claims if (view := _listed(claim, reachable.get(claim.instance_id), caller))]
    return [
        SpaceTypeView(data_type, [view for view in views if view.data_type == data_type])
        for data_type in dict.fromkeys(data_types or DATA_TYPES)
    ]


def _listed(claim: Claim, home: Mirror | None, caller: Caller) -> DataspaceView | None:
    if not home:
        # Its rights are out of reach, so only the admin and an owner are known to hold any.
        bare = Definition(id=claim.dataspace_id, name=claim.name, owner=claim.owner, data_type=claim.data_type)
        view = DataspaceView(claim.name, claim.owner, claim.data_type, claim.instance_id, available=False)
        return view if policy.may_see(policy.rights_on(bare, caller)) else None
    definition = home.definitions.get(claim.dataspace_id)
    if not definition or definition.state != "active" or not policy.may_see(policy.rights_on(definition, caller)):
        return None
    return replace(view_of(Dataspace(definition, home), caller), schema=None)


async def dataspace_types(catalog: Catalog) -> list[SpaceTypeView]:
    """Every plugin serves every data type."""
    plugins: dict[str, PluginView] = {}
    health = await catalog.health(HEALTH_SECONDS)
    for mirror in catalog.mirrors.values():
        instance, plugin = mirror.instance, mirror.instance.plugin
        view = plugins.setdefault(plugin.name, PluginView(plugin.name, plugin.version, plugin.class_name, {}))
        view.instances[instance.id] = instance.name, health[instance.id]
    return [SpaceTypeView(data_type, list(plugins.values())) for data_type in DATA_TYPES]
