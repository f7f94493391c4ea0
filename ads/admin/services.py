"""Implements the admin calls for services and their tokens."""

import base64
import secrets

from msgspec.structs import replace

from ads.admin import existence, schema_locks
from ads.admin.edits import without_service
from ads.catalog.catalog import Catalog, digest, new_token
from ads.catalog.records import ROLLOUT_KEY
from ads.model import limits
from ads.model.commands import ServiceSpec
from ads.model.errors import Error, Refusal
from ads.model.rights import METRICS
from ads.model.services import Service, TokenNote
from ads.model.views import ServiceView
from ads.storage import layout
from plugdb import Conflict

ATTRIBUTES = ("endpoint", "schema_crud", "dataspace_crud", "priority")
OVERLAP_MS = 24 * 3_600_000


async def register(catalog: Catalog, spec: ServiceSpec) -> ServiceView:
    old = catalog.system.services.get(spec.name)
    if old or spec.precondition.revision is not None:
        _registered(catalog, spec)
        spec.precondition.check_may_exist(f"service {spec.name}")
    return await _store(catalog, old, registration(old, spec))


def registration(old: Service | None, spec: ServiceSpec) -> ServiceView:
    given = {name: getattr(spec, name) for name in ATTRIBUTES if getattr(spec, name) is not None}
    if old:
        return ServiceView(replace(old, **given))
    return replace(_with_token(Service(name=spec.name, signing_secret=_new_secret(), **given)), with_secret=True)


async def issue_token(catalog: Catalog, spec: ServiceSpec) -> ServiceView:
    old = _registered(catalog, spec)
    if len(old.tokens) >= limits.SERVICE_TOKENS:
        raise Refusal(Error.LimitExceeded, f"a service has at most {limits.SERVICE_TOKENS:,} tokens; revoke some")
    return await _store(catalog, old, _with_token(old, spec.label))


async def revoke_token(catalog: Catalog, spec: ServiceSpec) -> ServiceView:
    if (spec.token_id is not None) == spec.all_tokens:
        raise Refusal(Error.InvalidRequest, 'revoke-token takes either token-id or all="true"')
    old = _registered(catalog, spec)
    if not spec.all_tokens and spec.token_id not in old.tokens:
        raise Refusal(Error.DoesNotExist, f"service {spec.name} has no token with this id")
    new = old.keeping_tokens(() if spec.all_tokens else old.tokens.keys() - {spec.token_id})
    return await _store(catalog, old, ServiceView(new, with_token_ids=True))


async def rotate_secret(catalog: Catalog, spec: ServiceSpec) -> ServiceView:
    """Keeps former secrets signing until the overlap ends, so that a receiver has time to get the new one."""
    old, now = _registered(catalog, spec), layout.now_ms()
    end = now + (OVERLAP_MS if spec.overlap_ms is None else spec.overlap_ms)
    ends = {secret: min(until, end) for secret, until in (old.former_secrets | {old.signing_secret: end}).items()}
    former = [(secret, until) for secret, until in ends.items() if until > now]
    new = replace(old, signing_secret=_new_secret(), former_secrets=dict(former[-limits.FORMER_SECRETS :]))
    return await _store(catalog, old, ServiceView(new, with_secret=True))


async def listing(catalog: Catalog, specs: list[ServiceSpec]) -> list[ServiceView]:
    everyone = [service for service in catalog.system.services.values() if service.name != METRICS]
    services = [_registered(catalog, spec) for spec in specs] or everyone
    services.sort(key=lambda each: each.name)
    return [ServiceView(service, with_token_ids=True, revision=service.revision) for service in services]


async def remove(catalog: Catalog, spec: ServiceSpec) -> None:
    """Removes rights and listeners first, so that a service registered again under the name never inherits one."""
    system, service = catalog.system, _registered(catalog, spec)
    no_rollout_since = system.rollouts.unchanged(ROLLOUT_KEY, system.rollout)
    for claim in list(system.claims.values()):
        if claim.owner == service.name and await existence.claimed(catalog, claim):
            raise Refusal(Error.AlreadyExists, f"service {service.name} still owns dataspace {claim.name}")
    for mirror in catalog.mirrors.values():
        await mirror.refresh()
    changes = [
        (mirror, old, new)
        for mirror in catalog.mirrors.values()
        for old in mirror.definitions.values()
        if (new := without_service(old, service.name)) != old
    ]
    await schema_locks.check_free(catalog)
    if system.rollout.stamp != no_rollout_since.stamp:
        raise Conflict
    try:
        for mirror, old, new in changes:
            await mirror.definitions.replace(old.id, old, new)
        undeployed = system.deployments.edit(service.name, system.deployments.get(service.name), None)
        await system.commit(system.services.edit(service.name, service, None), undeployed, no_rollout_since)
    except (Refusal, Conflict) as error:
        # After a conflict the call runs again, but a NewerVersion would then claim that nothing was written.
        if isinstance(error, Conflict) and not (changes and await _is_outdated(catalog, spec)):
            raise
        raise Refusal(Error.OutcomeUnknown, "the service may be partly removed; repeat the call") from error


async def _is_outdated(catalog: Catalog, spec: ServiceSpec) -> bool:
    await catalog.system.refresh()
    service = catalog.system.services.get(spec.name)
    return service is not None and spec.precondition.revision not in (None, service.revision)


def _registered(catalog: Catalog, spec: ServiceSpec) -> Service:
    """Returns the service, provided that it is at the revision that the call names."""
    if not (service := catalog.system.services.get(spec.name)):
        if spec.name != METRICS:
            raise Refusal(Error.DoesNotExist, f"no service {spec.name} is registered")
        service = Service(name=METRICS, signing_secret="")  # Stamp 0 stands for an absent record.
    spec.precondition.check_revision(f"service {spec.name}", service.revision)
    return service


async def _store(catalog: Catalog, old: Service | None, view: ServiceView) -> ServiceView:
    stored = await catalog.system.services.replace(view.service.name, old, view.service)
    return replace(view, revision=stored.revision)


def _with_token(service: Service, label: str | None = None) -> ServiceView:
    token, token_id = new_token(), secrets.token_hex(6)
    notes = service.token_notes | {token_id: TokenNote(layout.now_ms(), label)}
    return ServiceView(
        replace(service, tokens=service.tokens | {token_id: digest(token)}, token_notes=notes), token, token_id
    )


def _new_secret() -> str:
    """Returns a secret in the form that Standard Webhooks libraries accept."""
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
