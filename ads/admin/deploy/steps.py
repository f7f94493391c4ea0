"""Applies a step to a definition. The plan shows the result, and the rollout works it out again to store it."""

from collections.abc import Collection

from msgspec.structs import replace

from ads.admin import definitions, edits
from ads.catalog import policy
from ads.model.commands import DataspaceSpec, ListenerSpec
from ads.model.dataspaces import Definition, Use
from ads.model.deployments import Step
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN

UNUSED = Use(None, False, frozenset())


def created(step: Step, blank: Definition) -> Definition:
    assert step.spec
    return edits.finished(blank, replace(definitions.created(blank, ADMIN, step.spec), uses=step.uses), by_admin=True)


def changed(
    step: Step, old: Definition, instance_id: str, log_head: int = 0, users: Collection[str] = ()
) -> Definition:
    new = old
    for service in step.undeployed:
        new = edits.without_service(new, service)
    for service in step.redeployed:
        new = _withdrawn(new, service, step.uses.get(service, UNUSED))
    if step.spec:
        new = definitions.updated(new, instance_id, ADMIN, _sparing_others(step, step.spec, new), log_head, users)
        for listener in step.spec.listeners.values():  # Even an unchanged listener may have lost its right.
            for service in listener.services:
                policy.check_may_hear(new, service, listener.interest)
    return edits.finished(old, replace(new, uses=new.uses | step.uses), by_admin=True)


def concerns(definition: Definition, service: str) -> bool:
    listens = any(service in listener.services for listener in definition.listeners.values())
    return listens or service == definition.owner or service in definition.grants or service in definition.uses


def _withdrawn(definition: Definition, service: str, now: Use) -> Definition:
    """Withdraws an earlier deploy's rights and listeners. A listener still asked for stays, so it misses no event."""
    earlier = definition.uses.get(service, UNUSED)
    new = edits.unsubscribed(definition, service, earlier.listener_ids - now.listener_ids)
    grants = edits.without(new.grants, service) if earlier.has_rights else new.grants
    return replace(new, grants=grants, uses=edits.without(new.uses, service))


def _sparing_others(step: Step, spec: DataspaceSpec, definition: Definition) -> DataspaceSpec:
    """Keeps other services on a listener, because two manifests may pick the same listener-id by accident."""
    listeners = dict(spec.listeners)
    for key, wanted in spec.listeners.items():
        if stored := definition.listeners.get(key):
            others = [each for each in stored.services if each not in (*wanted.services, *step.redeployed)]
            if others and stored.interest != wanted.interest:
                message = f"listener {key} tells {', '.join(others)} of other events; choose another listener-id"
                raise Refusal(Error.AlreadyExists, message)
            listeners[key] = ListenerSpec(wanted.interest, wanted.services + others)
    return replace(spec, listeners=listeners)
