"""Works out changed definitions, and remembers which of their parts an admin call has touched."""

import secrets
from collections.abc import Container
from typing import TypeVar

from msgspec.structs import replace

from ads.catalog import policy
from ads.model import limits
from ads.model.commands import DataspaceSpec
from ads.model.dataspaces import Definition, Interest, Listener, Subscription
from ads.model.errors import Error, Refusal
from ads.storage.log import Offset
from plugdb import Conflict, pack

T = TypeVar("T")

INSTANCE_PART = "instance-id"
SETTINGS = ("default_ttl_ms", "delete_on_undeployment", "max_bytes", "max_requests_per_second", "previous_values")


def spelt(field: str) -> str:
    return field.removesuffix("_ms").replace("_", "-")


def with_settings(definition: Definition, spec: DataspaceSpec, log_head: int = 0) -> Definition:
    settings = {name: getattr(spec, name) for name in SETTINGS if getattr(spec, name) is not None}
    # An owner's rights come from its registration.
    grants = {} if definition.owner else definition.grants | spec.grants
    listeners = dict(definition.listeners)
    since = str(Offset(log_head))
    for key, wanted in spec.listeners.items():
        kept = _kept_subscriptions(definition, listeners[key], wanted.interest, since) if key in listeners else {}
        services = {name: kept.get(name) or Subscription(secrets.token_hex(8), since) for name in wanted.services}
        listeners[key] = Listener(wanted.interest, services)
    grants = {service: rights for service, rights in grants.items() if rights}
    return replace(definition, grants=grants, listeners=listeners, **settings)


def _kept_subscriptions(definition: Definition, old: Listener, wanted: Interest, since: str) -> dict[str, Subscription]:
    """Restarts with a gap those that reached beyond a narrow right, so that no gap shows if a key outside changed."""
    return {
        name: Subscription(secrets.token_hex(8), since, begins_with_gap=True, is_paused=each.is_paused)
        if wanted != old.interest and policy.is_outside_scopes(definition, name, old.interest)
        else each
        for name, each in old.services.items()
    }


def from_the_start(listeners: dict[str, Listener]) -> dict[str, Listener]:
    """Moves every subscription to offset 0, because a copy of a dataspace has a new log."""
    since = str(Offset(0))
    return {
        key: Listener(each.interest, {name: replace(it, since=since) for name, it in each.services.items()})
        for key, each in listeners.items()
    }


def with_paused(listeners: dict[str, Listener], *, is_paused: bool) -> dict[str, Listener]:
    return {
        key: Listener(each.interest, {name: replace(it, is_paused=is_paused) for name, it in each.services.items()})
        for key, each in listeners.items()
    }


def without_service(definition: Definition, service: str) -> Definition:
    new = replace(
        unsubscribed(definition, service, definition.listeners),
        grants=without(definition.grants, service),
        uses=without(definition.uses, service),
    )
    return finished(definition, new, by_admin=True)


def unsubscribed(definition: Definition, service: str, listener_ids: Container[str]) -> Definition:
    listeners = {
        key: replace(listener, services=services)
        for key, listener in definition.listeners.items()
        if (services := without(listener.services, service) if key in listener_ids else listener.services)
    }
    return replace(definition, listeners=listeners)


def without(by_name: dict[str, T], name: str) -> dict[str, T]:
    return {key: each for key, each in by_name.items() if key != name}


def without_admin_parts(
    definition: Definition, instance_id: str, spec: DataspaceSpec
) -> tuple[DataspaceSpec, set[str]]:
    """Returns the spec without what would undo an admin's change, and the names of the parts left out."""
    wanted = replace(with_settings(definition, spec), schema=spec.schema or definition.schema)
    disputed = changed_parts(definition, wanted) & definition.set_by_admin
    grants = {service: rights for service, rights in spec.grants.items() if service not in disputed}
    listeners = {key: listener for key, listener in spec.listeners.items() if _listener_part(key) not in disputed}
    settings = {name: None for name in SETTINGS if name in disputed}
    if INSTANCE_PART in definition.set_by_admin and spec.instance_id not in (None, instance_id):
        spec, disputed = replace(spec, instance_id=None), disputed | {INSTANCE_PART}
    return replace(spec, grants=grants, listeners=listeners, **settings), disputed


def finished(old: Definition, new: Definition, *, by_admin: bool) -> Definition:
    check_not_cutting_over(old)
    if by_admin:
        new = replace(new, set_by_admin=old.set_by_admin | changed_parts(old, new))
    if sum(len(listener.services) for listener in new.listeners.values()) > limits.SUBSCRIPTIONS:
        raise Refusal(Error.LimitExceeded, f"a dataspace's listeners contact at most {limits.SUBSCRIPTIONS:,} services")
    if len(pack(new)) > limits.DEFINITION_BYTES:
        raise Refusal(Error.LimitExceeded, "a dataspace's definition holds at most 2 MiB")
    return new


def check_not_cutting_over(definition: Definition) -> None:
    """Raises Conflict during a cut-over, so that the call is retried and finds the dataspace on its new instance."""
    if definition.is_cutting_over:
        raise Conflict


def _listener_part(listener_id: str) -> str:
    return f"listener {listener_id}"


def changed_parts(old: Definition, new: Definition) -> set[str]:
    parts = {name for name in (*SETTINGS, "schema", "uses") if getattr(old, name) != getattr(new, name)}
    parts.update(name for name in old.grants | new.grants if old.grants.get(name) != new.grants.get(name))
    listeners = old.listeners | new.listeners
    return parts | {_listener_part(key) for key in listeners if old.listeners.get(key) != new.listeners.get(key)}
