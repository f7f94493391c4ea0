"""Makes every decision about who may do what. Whatever has no rule here is refused."""

from functools import lru_cache, reduce
from operator import or_

from msgspec import Struct

from ads.catalog.catalog import Catalog, Dataspace
from ads.model.dataspaces import Definition, Interest, Reference, full_name
from ads.model.errors import Error, Failure, Refusal
from ads.model.limits import AUTO_KEY_SUFFIX_BYTES
from ads.model.requests import Item, Operation, Range
from ads.model.rights import (
    ALL_RIGHTS,
    LETTERS,
    LEVELS,
    METRICS,
    NO_RIGHTS,
    C,
    Caller,
    D,
    R,
    Rights,
    Scope,
    U,
    added_up,
    describe_keys,
    letters,
)

KEPT_PREFIXES = 256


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


class Reach(Struct, frozen=True, gc=False):
    """Says which keys of a table an operation may touch, for a caller whose rights on the whole do not suffice."""

    needed: int

    prefixes: dict[int, tuple[str, ...]]
    """For each right that the caller lacks on the whole table, these are the prefixes on which it holds it."""


def refuse_operation(rights: Rights, operation: Operation, needed: int) -> Failure | None:
    """Refuses an operation that needs a right which the caller holds on no key of its table."""
    if operation.has_counter:
        needed |= R
    if (missing := needed & ~rights.data) and rights.scopes:
        missing &= sum(right for right, prefixes in _prefixes(rights, operation.table).items() if not prefixes)
    if missing:
        what = f"{operation.name} with a counter" if operation.has_counter else operation.name
        where = describe_keys(operation.table, "") if rights.scopes else ""
        return Failure(Error.AccessDenied, _lacking(what + where, "data", missing))
    return None


def reach_of(rights: Rights, operation: Operation, needed: int) -> Reach | None:
    """Returns None if an operation that was not refused may touch every key."""
    if not rights.scopes:
        return None
    prefixes, most = _prefixes(rights, operation.table), needed | R * operation.has_counter
    return Reach(needed, prefixes) if any(right & most for right in prefixes) else None


@lru_cache(KEPT_PREFIXES)
def _prefixes(rights: Rights, table: str | None) -> dict[int, tuple[str, ...]]:
    scopes, whole = [each for each in rights.scopes if each.table in (None, table)], _data_on(rights, table, "")
    lacking = (right for right in LETTERS.values() if not right & whole)
    return {right: tuple(each.prefix for each in scopes if each.data & right) for right in lacking}


def _data_on(rights: Rights, table: str | None, prefix: str) -> int:
    """Returns the data-crud that holds on every key with the prefix, in the table or, without one, in all."""
    masks = (each.data for each in rights.scopes if each.table in (None, table) and prefix.startswith(each.prefix))
    return reduce(or_, masks, rights.data)


def refuse_item(reach: Reach, item: Item) -> Failure | None:
    """An automatic suffix does not count, since the caller could not rely on it to fall inside."""
    key = item.key[:-AUTO_KEY_SUFFIX_BYTES] if item.is_auto_keyed else item.key
    needed, missing = reach.needed | R if item.counters else reach.needed, 0
    for right, prefixes in reach.prefixes.items():
        if right & needed and not key.startswith(prefixes):
            missing |= right
    return Failure(Error.AccessDenied, _lacking("this key", "data", missing)) if missing else None


def refuse_range(reach: Reach, key_range: Range) -> Failure | None:
    missing = sum(
        right
        for right, prefixes in reach.prefixes.items()
        if right & reach.needed and not any(_lies_within(key_range, prefix) for prefix in prefixes)
    )
    if missing:
        message = f"this needs {letters(missing)} in data-crud on every key that it may reach; narrow it with key"
        return Failure(Error.AccessDenied, message)
    return None


def _lies_within(key_range: Range, prefix: str) -> bool:
    if key_range.prefix.startswith(prefix):
        return True
    if key_range.only and all(item.key.startswith(prefix) for item in key_range.only):
        return True
    if key_range.before is None or max(key_range.prefix, key_range.after or "") < prefix:
        return False
    start = prefix.encode()
    return key_range.before.encode() <= start[:-1] + bytes([start[-1] + 1])  # UTF-8 never ends in 0xFF.


def may_read_data(rights: Rights, table: str | None = None, key_range: Range | None = None) -> bool:
    """Says whether the caller may read the whole range or, without one, the whole table."""
    if rights.data & R or not rights.scopes:
        return bool(rights.data & R)
    reach = Reach(R, _prefixes(rights, table))
    return not refuse_range(reach, key_range) if key_range else R not in reach.prefixes


def may_count(rights: Rights, interest: Interest) -> bool:
    """Says whether the caller may see figures about these keys. A narrow right keeps it to those that it may read."""
    return not rights.scopes or _may_follow(rights, interest)


def _may_follow(rights: Rights, interest: Interest) -> bool:
    return bool(rights.data & R or _data_on(rights, interest.table, interest.prefix) & R)


def may_hear(definition: Definition, service: str, interest: Interest) -> bool:
    return service == definition.owner or _may_follow(definition.grants.get(service, NO_RIGHTS), interest)


def is_outside_scopes(definition: Definition, service: str, interest: Interest) -> bool:
    """Says whether the service has narrow rights, and the interest reaches beyond them."""
    return not may_count(definition.grants.get(service, NO_RIGHTS), interest)


def check_may_hear(definition: Definition, service: str, interest: Interest) -> None:
    if not may_hear(definition, service, interest):
        message = f"a listener for {service} needs R in its data-crud, on all that its table and key let it hear"
        raise Refusal(Error.AccessDenied, message)


def check_watch(rights: Rights, interest: Interest) -> None:
    if not _may_follow(rights, interest):
        where = describe_keys(interest.table, interest.prefix) or " the whole dataspace"
        raise Refusal(Error.AccessDenied, _lacking("watching" + where * bool(rights.scopes), "data", R))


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
            for level in LEVELS:
                _require(getattr(rights, level), getattr(granted, level), f"granting this to {service}", level)
            for scope in granted.scopes if rights.data != ALL_RIGHTS.data else ():
                what = f"granting this to {service}{describe_keys(scope.table, scope.prefix)}"
                _require(_data_on(rights, scope.table, scope.prefix), scope.data, what, "data")
        elif service != owner and granted:
            error = Error.InvalidRequest if caller.is_admin else Error.AccessDenied
            raise Refusal(error, f"{service} cannot be given a right on a dataspace that is private to {owner}")
        elif granted.scopes:
            raise Refusal(Error.InvalidRequest, "an owner holds all data rights, so they cannot have a table or key")


def limited_to(rights: Rights, bound: Rights) -> Rights:
    """Returns rights that allow nothing which either of the two forbids."""
    data, schema, dataspace = (getattr(rights, level) & getattr(bound, level) for level in LEVELS)
    kept = [Scope(it.table, it.prefix, it.data & _data_on(bound, it.table, it.prefix)) for it in rights.scopes]
    common = Rights(data, scopes=tuple(kept))
    for it in bound.scopes:
        lost = _data_on(rights, it.table, it.prefix) & ~_data_on(common, it.table, it.prefix)
        kept.append(Scope(it.table, it.prefix, it.data & lost))
    return Rights(data, schema, dataspace, added_up(kept))


def _require(held: int, needed: int, what: str, level: str) -> None:
    if missing := needed & ~held:
        raise Refusal(Error.AccessDenied, _lacking(what, level, missing))


def _lacking(what: str, level: str, missing: int) -> str:
    return f"{what} needs {letters(missing)} in {level}-crud, which this service does not hold"
