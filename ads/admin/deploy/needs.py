"""Joins what the tools of one deploy ask of a dataspace into one spec."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ads.admin import definitions, edits, schema_rules
from ads.catalog import policy
from ads.model.commands import DataspaceSpec, ListenerSpec
from ads.model.dataspaces import Use
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN

T = TypeVar("T")


class Need(Struct, frozen=True):
    service: str
    spec: DataspaceSpec


def need_of(service: str, spec: DataspaceSpec) -> Need:
    policy.check_deployable(service, spec.reference)
    if spec.reference.private:
        spec = replace(spec, reference=replace(spec.reference, owner=service))
    owner = definitions.owner_of(ADMIN, spec)
    return Need(service, replace(spec, reference=replace(spec.reference, private=bool(owner))))


def joined(needs: list[Need]) -> DataspaceSpec:
    """The newest schema wins, and the other tools must be able to work with it."""
    newest, *others = sorted(needs, key=_version, reverse=True)
    spec = newest.spec
    for other in others:
        try:
            spec = _with(spec, other.spec)
        except Refusal as refusal:
            services = ", ".join(dict.fromkeys(each.service for each in needs))
            raise Refusal(refusal.error, f"what is asked for {services} disagrees: {refusal.message}") from None
    return spec


def _version(need: Need) -> tuple[int, int]:
    return (need.spec.schema.major, need.spec.schema.minor) if need.spec.schema else (-1, -1)


def _with(spec: DataspaceSpec, other: DataspaceSpec) -> DataspaceSpec:
    if other.schema:
        schema_rules.is_upgrade(spec.schema, other.schema)
    data_type = _agreed("the data-type", spec.reference.data_type, other.reference.data_type)
    settings = {
        name: _agreed(edits.spelt(name), getattr(spec, name), getattr(other, name))
        for name in (*edits.SETTINGS, "instance_id", "encrypted")
    }
    grants, listeners = dict(spec.grants), dict(spec.listeners)
    for service, rights in other.grants.items():
        _agreed(f"the rights of {service}", grants.setdefault(service, rights), rights)
    for key, listener in other.listeners.items():
        known = listeners.get(key, listener)
        _agreed(f"listener {key}", known.interest, listener.interest)
        listeners[key] = ListenerSpec(listener.interest, list(dict.fromkeys(known.services + listener.services)))
    return replace(
        spec,
        reference=replace(spec.reference, data_type=data_type),
        drop_data=spec.drop_data or other.drop_data,
        grants=grants,
        listeners=listeners,
        **settings,
    )


def _agreed(what: str, one: T | None, other: T | None) -> T | None:
    if one is not None and other is not None and one != other:
        raise Refusal(Error.InvalidRequest, f"there are two wishes for {what}")
    return other if one is None else one


def uses_of(needs: list[Need], spec: DataspaceSpec, deployed: list[str]) -> dict[str, Use]:
    uses = {}
    for service in deployed:
        own = [each.spec for each in needs if each.service == service]
        listener_ids = frozenset(key for key, listener in spec.listeners.items() if service in listener.services)
        if own or listener_ids or spec.grants.get(service):
            major = next((each.schema.major for each in own if each.schema), None)
            uses[service] = Use(major, service in spec.grants, listener_ids)
    return uses
