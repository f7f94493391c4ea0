"""Applies a spec to a definition, or refuses it. `create`, the config file and `deploy` share these rules.

Nothing here reads or writes a backend.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ads.admin import edits, schema_rules
from ads.catalog import policy
from ads.model.commands import DataspaceSpec
from ads.model.dataspaces import COLUMN, DOCUMENT, NO_TABLE, Definition
from ads.model.deployments import Deployment
from ads.model.errors import Error, Refusal
from ads.model.rights import NO_RIGHTS, Caller
from ads.storage import layout
from ads.storage.keyring import Keyring
from plugdb import Conflict


def owner_of(caller: Caller, spec: DataspaceSpec) -> str | None:
    reference = spec.reference
    policy.check_owner(caller, reference)
    if reference.owner or not reference.private:
        if spec.delete_on_undeployment and not reference.owner:
            raise Refusal(Error.InvalidRequest, "only a private dataspace can have delete-on-undeployment")
        return reference.owner
    if not caller.is_admin:
        return caller.name
    if len(spec.grants) != 1:
        raise Refusal(Error.InvalidRequest, "a private dataspace needs an owner, or exactly one authorization")
    return next(iter(spec.grants))


def blank_for(spec: DataspaceSpec, owner: str | None, keyring: Keyring) -> Definition:
    if not spec.reference.data_type:
        raise Refusal(Error.InvalidRequest, "a new dataspace needs a data-type: key-value, column or document")
    return Definition(
        id=layout.new_space(encrypted=bool(spec.encrypted)),
        name=spec.reference.name,
        owner=owner,
        data_type=spec.reference.data_type,
        wrapped_key=keyring.new_wrapped_key() if spec.encrypted else b"",
    )


def created(blank: Definition, caller: Caller, spec: DataspaceSpec) -> Definition:
    policy.check_grants(caller, policy.rights_on(blank, caller), blank.owner, spec.grants)
    _check_tables(blank, spec)
    new = edits.with_settings(blank, spec)
    if spec.schema:
        new = schema_rules.upgraded(new, spec.schema, [], drop_data=False).backfilled()
    _check_scopes(blank, new)
    _check_listeners(blank, new)
    return new


def updated(
    old: Definition, instance_id: str, caller: Caller, spec: DataspaceSpec, log_head: int, users: Collection[str]
) -> Definition:
    """`users` are the deployed services that a newer major version has to wait for."""
    rights = policy.rights_on(old, caller)
    policy.require_some_right(rights, old)
    policy.check_type(spec.reference.data_type, old)
    if spec.instance_id not in (None, instance_id):
        raise Refusal(Error.AlreadyExists, f"dataspace {old.name} exists on database instance {instance_id}")
    if spec.encrypted not in (None, bool(old.wrapped_key)):
        raise Refusal(Error.AlreadyExists, f"dataspace {old.name} exists, and is {'not ' * spec.encrypted}encrypted")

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
            schema_rules.check_unused(old.schema, spec.schema, users)
            if old.is_clearing:
                raise Conflict  # Otherwise the clearing could delete new rows of a table that is added again.
            new = schema_rules.upgraded(new, spec.schema, changes, drop_data=spec.drop_data)
            new = _without_stale_scopes(new, new.tables.keys() - old.tables.keys(), spec)
    if bool(new.max_bytes) != bool(old.max_bytes):
        tables = frozenset(new.tables if new.data_type == COLUMN else [NO_TABLE])
        new = replace(new, epoch=old.epoch + 1, backfill_tables=new.backfill_tables | tables)
    _check_scopes(old, new)
    _check_listeners(old, new)
    return new


def users_of(definition: Definition, deployments: Mapping[str, Deployment]) -> set[str]:
    """Returns the deployed services on the stored major version. A revived or restored dataspace may list others."""
    major = definition.schema and definition.schema.major
    return {
        service
        for service, use in definition.uses.items()
        if use.major in (None, major)
        and service in deployments
        and definition.full_name in deployments[service].dataspaces
    }


def _check_scopes(old: Definition, new: Definition) -> None:
    """A right on a table that was dropped may stay, so that its holder's listeners hear of the deleted rows."""
    for service, rights in new.grants.items():
        for scope in rights.scopes:
            if scope.table and new.data_type != COLUMN:
                raise Refusal(Error.InvalidRequest, f"a {new.data_type} dataspace has no tables")
            if scope.table and scope.table not in new.tables and scope not in old.grants.get(service, NO_RIGHTS).scopes:
                raise Refusal(Error.DoesNotExist, f"dataspace {new.name} has no table {scope.table}")


def _without_stale_scopes(definition: Definition, added_tables: Collection[str], spec: DataspaceSpec) -> Definition:
    """Keeps a right on a dropped table from opening a new table of the same name, unless the spec grants it again."""
    grants = {
        service: replace(rights, scopes=tuple(each for each in rights.scopes if each.table not in added_tables))
        for service, rights in definition.grants.items()
        if rights.scopes and service not in spec.grants
    }
    return replace(definition, grants={name: it for name, it in (definition.grants | grants).items() if it})


def _check_listeners(old: Definition, new: Definition) -> None:
    for listener_id, listener in new.listeners.items():
        if listener != old.listeners.get(listener_id):
            if (table := listener.interest.table) and table not in new.tables:
                raise Refusal(Error.DoesNotExist, f"dataspace {new.name} has no table {table}")
            for service in listener.services:
                policy.check_may_hear(new, service, listener.interest)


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
