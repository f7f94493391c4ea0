"""The admin calls that change a dataspace."""

from msgspec.structs import replace

from ads.access import policy
from ads.admin import edits, existence, schema_rules
from ads.admin.listings import view_of
from ads.catalog.catalog import Catalog, Dataspace
from ads.model.commands import DataspaceSpec, DataspaceView
from ads.model.dataspaces import COLUMN, DOCUMENT, NO_TABLE, Definition, Move, full_name
from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.storage import layout
from plugdb import Conflict


def owner_of(caller: Caller, spec: DataspaceSpec) -> str | None:
    reference = spec.reference
    policy.check_owner(caller, reference)
    if reference.owner or not reference.private:
        return reference.owner
    if not caller.is_admin:
        return caller.name
    if len(spec.grants) != 1:
        raise Refusal(Error.InvalidRequest, "a private dataspace needs an owner, or exactly one authorization")
    return next(iter(spec.grants))


async def create(catalog: Catalog, caller: Caller, spec: DataspaceSpec, *, by_admin: bool = True) -> DataspaceView:
    """`by_admin` is false for the config file."""
    owner = owner_of(caller, spec)
    if spec.delete_on_undeployment and not owner:
        raise Refusal(Error.InvalidRequest, "only a private dataspace can have delete-on-undeployment")
    name = full_name(spec.reference.name, owner)
    claim = catalog.system.claims.get(name)
    if existing := await existence.claimed(catalog, claim):
        return await _update(existing, caller, spec, by_admin=by_admin)

    policy.check_create(caller, owner)
    if by_admin and not claim and name in catalog.awaited:
        raise catalog.awaited[name].unavailable()
    data_type = spec.reference.data_type
    if not data_type:
        raise Refusal(Error.InvalidRequest, "a new dataspace needs a data-type: key-value, column or document")
    home = catalog.home_named(spec.instance_id)
    blank = Definition(
        id=layout.new_space(encrypted=bool(spec.encrypted)),
        name=spec.reference.name,
        owner=owner,
        data_type=data_type,
        wrapped_key=catalog.keyring.new_wrapped_key() if spec.encrypted else b"",
    )
    policy.check_grants(caller, policy.rights_on(blank, caller), owner, spec.grants)
    _check_tables(blank, spec)
    definition = edits.with_settings(blank, spec)
    if spec.schema:
        definition = schema_rules.upgraded(definition, spec.schema, [], drop_data=False).tidied()
    _check_listeners(blank, definition)
    definition = edits.finished(blank, definition, by_admin=by_admin)
    definition = await existence.bring_about(catalog, home, definition, claim)
    return view_of(Dataspace(definition, home), caller, action="created")


async def amend(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> DataspaceView:
    """authorize and add-listener."""
    dataspace, rights = await policy.resolve(catalog, caller, spec.reference)
    policy.check_change_settings(rights)
    return await _update(dataspace, caller, spec, by_admin=True)


async def remove(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> None:
    reference = spec.reference
    if reference.private is None and not reference.owner and await _is_ambiguous(catalog, caller, reference.name):
        message = f'a private dataspace has the name {reference.name}: say private="false", or name its owner'
        raise Refusal(Error.InvalidRequest, message)
    dataspace, rights = await policy.resolve(catalog, caller, reference)
    policy.check_remove(rights)
    edits.check_not_cutting_over(dataspace.definition)
    await existence.remove(catalog, dataspace.home, dataspace.definition)


async def move(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> DataspaceView:
    """Only notes the wish, which the instance's leader carries out. Naming where it is calls a move off."""
    dataspace, _ = await policy.resolve(catalog, caller, spec.reference)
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


async def _update(dataspace: Dataspace, caller: Caller, spec: DataspaceSpec, *, by_admin: bool) -> DataspaceView:
    old, home = dataspace.definition, dataspace.home
    rights = policy.rights_on(old, caller)
    policy.require_some_right(rights, old)
    policy.check_type(spec.reference.data_type, old)
    if spec.instance_id not in (None, home.instance.id):
        raise Refusal(Error.AlreadyExists, f"dataspace {old.name} exists on database instance {home.instance.id}")
    if spec.encrypted not in (None, bool(old.wrapped_key)):
        raise Refusal(Error.AlreadyExists, f"dataspace {old.name} exists, and is {'not ' * spec.encrypted}encrypted")

    log_head = (await home.instance.log_heads([old.id]))[old.id] if spec.listeners else 0
    new = edits.with_settings(old, spec, log_head)
    if new != old or ((spec.grants or spec.listeners) and not old.owner):
        policy.check_change_settings(rights)
    policy.check_grants(caller, rights, old.owner, spec.grants)
    if spec.schema:
        policy.check_name_schema(rights, old)
        _check_tables(old, spec)
        if schema_rules.is_upgrade(old.schema, spec.schema):
            changes = schema_rules.differences(old.schema, spec.schema)
            policy.check_change_schema(rights, schema_rules.rights_needed(changes))
            if old.is_clearing:
                raise Conflict  # Or a table that came back could lose new rows.
            new = schema_rules.upgraded(new, spec.schema, changes, drop_data=spec.drop_data)
    if bool(new.max_bytes) != bool(old.max_bytes):
        tables = frozenset(new.tables if new.data_type == COLUMN else [NO_TABLE])
        new = replace(new, generation=old.generation + 1, untidy_tables=new.untidy_tables | tables)
    _check_listeners(old, new)
    action = "unchanged" if new == old else "updated"
    if new != old:
        new = await home.definitions.replace(old.id, old, edits.finished(old, new, by_admin=by_admin))
    return view_of(Dataspace(new, home), caller, action=action)


def _check_listeners(old: Definition, new: Definition) -> None:
    for listener_id, listener in new.listeners.items():
        if listener != old.listeners.get(listener_id):
            if (table := listener.interest.table) and table not in new.tables:
                raise Refusal(Error.DoesNotExist, f"dataspace {new.name} has no table {table}")
            for service in listener.services:
                policy.check_may_hear(new, service)


def _check_tables(definition: Definition, spec: DataspaceSpec) -> None:
    if not (schema := spec.schema):
        return
    if schema.tables and definition.data_type != COLUMN:
        raise Refusal(Error.InvalidRequest, f"a {definition.data_type} dataspace has no tables")
    if (schema.indexed_fields or schema.json_schema) and definition.data_type != DOCUMENT:
        raise Refusal(Error.InvalidRequest, "index and json-schema are for a document dataspace")
    if definition.wrapped_key and schema_rules.indexed(schema):
        raise Refusal(
            Error.OperationNotSupported, "an index would give away values, so an encrypted dataspace has none"
        )


async def remove_listener(catalog: Catalog, caller: Caller, spec: DataspaceSpec) -> None:
    dataspace, rights = await policy.resolve(catalog, caller, spec.reference)
    policy.check_change_settings(rights)
    old, (listener_id,) = dataspace.definition, spec.listeners
    if listener_id not in old.listeners:
        raise Refusal(Error.DoesNotExist, f"dataspace {old.name} has no listener {listener_id}")
    new = replace(old, listeners={key: listener for key, listener in old.listeners.items() if key != listener_id})
    await dataspace.home.definitions.replace(old.id, old, edits.finished(old, new, by_admin=True))
