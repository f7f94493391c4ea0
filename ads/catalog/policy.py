"""Makes every decision about who may do what. Whatever has no rule here is refused."""

from ads.catalog.catalog import Catalog, Dataspace
from ads.model.dataspaces import Definition, Reference, full_name
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Operation
from ads.model.rights import ALL_RIGHTS, METRICS, NO_RIGHTS, C, Caller, D, R, Rights, U, letters


def rights_on(definition: Definition, caller: Caller) -> Rights:
    if caller.is_admin:
        return ALL_RIGHTS
    if definition.owner:
        return caller.own_rights if definition.owner == caller.name else NO_RIGHTS
    return definition.grants.get(caller.name, NO_RIGHTS)


def check_owner(caller: Caller, reference: Reference) -> None:
    if reference.owner and not caller.is_admin and reference.owner != caller.name:
        raise Refusal(Error.AccessDenied, "a service can name only itself as an owner")
    if reference.owner and reference.private is False:
        raise Refusal(Error.InvalidRequest, 'a dataspace with an owner is private, so private="false" cannot hold')


def check_deployable(service: str, reference: Reference) -> None:
    if reference.owner not in (None, service):
        raise Refusal(Error.AccessDenied, f"{service} cannot name a dataspace that is private to {reference.owner}")


async def resolve(catalog: Catalog, caller: Caller, reference: Reference) -> tuple[Dataspace, Rights]:
    """Returns the dataspace that a name means to this caller, who must hold at least one right on it."""
    check_owner(caller, reference)
    owner = reference.owner or (None if caller.is_admin else caller.name)
    found = None
    if owner and reference.private is not False:
        found = await catalog.find(full_name(reference.name, owner))
    if not found and not reference.private and not reference.owner:
        found = await catalog.find(reference.name)
    if not found:
        hint = "; for a private one, name its owner too" if caller.is_admin and not owner else ""
        raise Refusal(Error.NoSuchDataspace, f"there is no dataspace {reference.name}{hint}")
    rights = rights_on(found.definition, caller)
    require_some_right(rights, found.definition)
    check_type(reference.data_type, found.definition)
    return found, rights


def require_some_right(rights: Rights, definition: Definition) -> None:
    if not rights:
        raise Refusal(Error.AccessDenied, f"this service holds no right on dataspace {definition.name}")


def check_type(data_type: str | None, definition: Definition) -> None:
    if data_type and data_type != definition.data_type:
        raise Refusal(Error.TypeMismatch, f"dataspace {definition.name} is {definition.data_type}, not {data_type}")


def refuse_operation(rights: Rights, operation: Operation, needed: int) -> Failure | None:
    if operation.has_counter:
        needed |= R
    if missing := needed & ~rights.data:
        what = f"{operation.name} with a counter" if operation.has_counter else operation.name
        return Failure(Error.AccessDenied, _lacking(what, "data", missing))
    return None


def may_read_data(rights: Rights) -> bool:
    return bool(rights.data & R)


def may_hear(definition: Definition, service: str) -> bool:
    return service == definition.owner or may_read_data(definition.grants.get(service, NO_RIGHTS))


def check_may_hear(definition: Definition, service: str) -> None:
    if not may_hear(definition, service):
        raise Refusal(Error.AccessDenied, f"a listener for {service} needs R in its data-crud")


def check_watch(rights: Rights) -> None:
    _require(rights.data, R, "watching", "data")


def check_see(rights: Rights) -> None:
    _require(rights.dataspace, R, "listing listeners", "dataspace")


def may_read_schema(rights: Rights) -> bool:
    return bool(rights.schema & R)


def may_see(rights: Rights) -> bool:
    return bool(rights.dataspace & R)


def check_function(caller: Caller, function: str, *, is_for_services: bool = False) -> None:
    if caller.name == METRICS:
        raise Refusal(Error.AccessDenied, "this token is for /metrics alone")
    if not caller.is_admin and not is_for_services:
        raise Refusal(Error.AccessDenied, f"only the admin may call {function}")


def check_read_rights(caller: Caller, holder: str) -> None:
    if not caller.is_admin and holder != caller.name:
        raise Refusal(Error.AccessDenied, "a service can read only its own rights")


def check_metrics(caller: Caller) -> None:
    if not caller.is_admin and caller.name != METRICS:
        raise Refusal(Error.AccessDenied, "the metrics need the admin's token, or one from issue-token with <metrics/>")


def check_create(caller: Caller, owner: str | None) -> None:
    if not caller.is_admin and not owner:
        raise Refusal(Error.AccessDenied, 'only the admin creates public dataspaces; say private="true"')
    _require(caller.own_rights.dataspace, C, "creating a dataspace", "dataspace")


def check_remove(rights: Rights) -> None:
    _require(rights.dataspace, D, "remove", "dataspace")


def check_read_definition(rights: Rights) -> None:
    if not may_see(rights):
        _require(rights.schema, R, "reading the definition", "schema")


def check_change_settings(rights: Rights) -> None:
    _require(rights.dataspace, U, "changing a dataspace's rights, listeners or settings", "dataspace")


def check_name_schema(rights: Rights, definition: Definition) -> None:
    """Requires a schema right, as even "unchanged" reveals something. An owner may repeat its own `create`."""
    if not rights.schema and not definition.owner:
        _require(rights.schema, R, "naming a schema", "schema")


def check_change_schema(rights: Rights, needed: int) -> None:
    """Requires some right to write even for a new version that changes nothing else."""
    if needed or not rights.schema & (C | U | D):
        _require(rights.schema, needed or U, "this change of the schema", "schema")


def check_grants(caller: Caller, rights: Rights, owner: str | None, grants: dict[str, Rights]) -> None:
    for service, granted in grants.items():
        if not owner:
            for level in Rights.__struct_fields__:
                _require(getattr(rights, level), getattr(granted, level), f"granting this to {service}", level)
        elif service != owner and granted:
            error = Error.InvalidRequest if caller.is_admin else Error.AccessDenied
            raise Refusal(error, f"{service} cannot be given a right on a dataspace that is private to {owner}")


def _require(held: int, needed: int, what: str, level: str) -> None:
    if missing := needed & ~held:
        raise Refusal(Error.AccessDenied, _lacking(what, level, missing))


def _lacking(what: str, level: str, missing: int) -> str:
    return f"{what} needs {letters(missing)} in {level}-crud, which this service does not hold"
