"""Implements the admin calls that change a dataspace."""

from msgspec.structs import replace

from ads.admin import definitions, edits, existence, schema_locks, service_limits
from ads.admin.listings import view_of
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace
from ads.model.commands import DataspaceSpec
from ads.model.dataspaces import Definition, Move, Reference, full_name
from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.model.views import DataspaceView, ListenerView

REMEMBERED_PARTS = 1000


async def create(catalog: Catalog, caller: Caller, spec: DataspaceSpec, *, by_admin: bool = True) -> DataspaceView:
    """Creates or updates a dataspace. `by_admin` is false when the spec comes from the config file."""
    owner = definitions.owner_of(caller, spec)
    name = full_name(spec.reference.name, owner)
    claim = catalog.system.claims.get(name)
    if existing := await existence.claimed(catalog, claim):
        policy.require_some_right(policy.rights_on(existing.definition, caller), existing.definition)
        spec.precondition.check_may_exist(f"dataspace {name}")
        _check_revision(existing, spec)
        return await _update(catalog, existing, caller, spec, by_admin=by_admin)

    if spec.precondition.revision is not None:
        raise Refusal(Error.NoSuchDataspace, f"there is no dataspace {name}")
    policy.check_create(caller, owner)
    if by_admin and not claim:
        check_not_awaited(catalog, name)
    await schema_locks.check_free(catalog, name)
    blank = definitions.blank_for(spec, owner, catalog.keyring)
    home = catalog.home_named(spec.instance_id)
    definition = edits.finished(blank, definitions.created(blank, caller, spec), by_admin=by_admin)
    async with service_limits.checked(catalog, caller, None, definition):
        definition = await existence.bring_about(catalog, home, definition, claim)
    return view_of(Dataspace(definition, home), caller, action="created")


def check_not_awaited(catalog: Catalog, name: str) -> None:
    if name in catalog.awaited:
        raise catalog.awaited[name].unavailable()


def _check_revision(dataspace: Dataspace, spec: DataspaceSpec) -> None:
    """The check holds until the commit, because that fails if the definition that was checked has been replaced."""
    spec.precondition.check_revision(f"dataspace {dataspace.definition.full_name}", dataspace.definition.revision)


async def amend(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> DataspaceView:
    dataspace, rights = await policy.resolve(catalog, caller, spec.reference)
    policy.check_change_settings(rights)
    _check_revision(dataspace, spec)
    for listener_id in spec.listeners.keys() & dataspace.definition.listeners.keys():
        spec.precondition.check_may_exist(f"listener {listener_id}")
    return await _update(catalog, dataspace, caller, spec, by_admin=True)


async def remove(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> None:
    reference = spec.reference
    if reference.private is None and not reference.owner and await _is_ambiguous(catalog, caller, reference.name):
        message = f'a private dataspace has the name {reference.name}: say private="false", or name its owner'
        raise Refusal(Error.InvalidRequest, message)
    dataspace, rights = await policy.resolve(catalog, caller, reference)
    policy.check_remove(rights)
    _check_revision(dataspace, spec)
    edits.check_not_cutting_over(dataspace.definition)
    await schema_locks.check_free(catalog, dataspace.definition.full_name)
    await existence.remove(catalog, dataspace.home, dataspace.definition)


async def move(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> DataspaceView:
    """Records a move for the instance's leader to carry out. Naming the current instance calls a move off."""
    dataspace, _ = await policy.resolve(catalog, caller, spec.reference)
    _check_revision(dataspace, spec)
    old, home, target = dataspace.definition, dataspace.home, catalog.home_named(spec.instance_id)
    if (old.move.instance_id if old.move else home.instance.id) == target.instance.id:
        return view_of(dataspace, caller, action="unchanged")
    if target is not home:
        home.instance.check_key(old.id)
        await target.refresh()
    new = replace(old, move=None if target is home else Move(target.instance.id))
    new = await home.definitions.replace(old.id, old, edits.finished(old, new, by_admin=True))
    return view_of(Dataspace(new, home), caller, action="updated")


async def _is_ambiguous(catalog: Catalog, caller: Caller, name: str) -> bool:
    if caller.is_admin:
        return any(claim.owner and claim.name == name for claim in catalog.system.claims.values())
    return bool(await catalog.find(full_name(name, caller.name)) and await catalog.find(name))


async def log_head_for(dataspace: Dataspace, spec: DataspaceSpec | None) -> int:
    space = dataspace.definition.id
    return (await dataspace.home.instance.log_heads([space]))[space] if spec and spec.listeners else 0


async def _update(
    catalog: Catalog, dataspace: Dataspace, caller: Caller, spec: DataspaceSpec, *, by_admin: bool
) -> DataspaceView:
    old, home = dataspace.definition, dataspace.home
    await schema_locks.check_free(catalog, old.full_name)
    users = definitions.users_of(old, catalog.system.deployments)
    new = definitions.updated(old, home.instance.id, caller, spec, await log_head_for(dataspace, spec), users)
    action = "unchanged" if new == old else "updated"
    if new != old:
        new = edits.finished(old, new, by_admin=by_admin and _is_remembered(catalog, caller, old))
        async with service_limits.checked(catalog, caller, old, new):
            new = await home.definitions.replace(old.id, old, new)
    return view_of(Dataspace(new, home), caller, action=action)


async def add_listener(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> list[ListenerView]:
    view = await amend(catalog, caller, spec)
    reference = Reference(view.name, view.owner)
    # A caller that may not see the listeners is shown only what it sent.
    sent = {key: ListenerView(key, each.interest, dict.fromkeys(each.services)) for key, each in spec.listeners.items()}
    stored = {each.id: each for each in view.listeners}
    return [replace(stored.get(key, each), dataspace=reference) for key, each in sent.items()]


async def remove_listener(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> None:
    dataspace, rights = await policy.resolve(catalog, caller, spec.reference)
    policy.check_change_settings(rights)
    _check_revision(dataspace, spec)
    old, (listener_id,) = dataspace.definition, spec.listeners
    await schema_locks.check_free(catalog, old.full_name)
    if listener_id not in old.listeners:
        raise Refusal(Error.DoesNotExist, f"dataspace {old.name} has no listener {listener_id}")
    new = replace(old, listeners=edits.without(old.listeners, listener_id))
    new = edits.finished(old, new, by_admin=_is_remembered(catalog, caller, old))
    await dataspace.home.definitions.replace(old.id, old, new)


def _is_remembered(catalog: Catalog, caller: Caller, definition: Definition) -> bool:
    """Returns whether to record the names of the parts that a call changes, so the config file leaves them alone.

    A service that keeps adding and removing listeners or grants would otherwise fill the definition with old names.
    """
    is_configured = definition.full_name in catalog.system.configured
    return caller.is_admin or is_configured or len(definition.set_by_admin) < REMEMBERED_PARTS
