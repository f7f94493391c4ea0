"""Applies the config file's dataspaces, without undoing what an admin has done since."""

import logging
from functools import partial

from ads.admin import dataspaces, definitions, edits, existence
from ads.commit.writer import until_committed
from ads.model.commands import DataspaceSpec
from ads.model.dataspaces import full_name
from ads.model.errors import Error, Refusal, StartError
from ads.model.rights import ADMIN
from ads.resolve.catalog import Catalog
from ads.resolve.records import Configured

log = logging.getLogger(__name__)

OUTAGES = (Error.Unavailable, Error.OutcomeUnknown)


def by_full_name(specs: list[DataspaceSpec]) -> dict[str, DataspaceSpec]:
    named = {}
    for spec in specs:
        try:
            name = full_name(spec.reference.name, definitions.owner_of(ADMIN, spec))
        except Refusal as refusal:
            raise _wrong(spec.reference.name, refusal.message) from None
        if name in named:
            raise _wrong(name, "it is defined twice")
        named[name] = spec
    return named


async def apply(catalog: Catalog, name: str, spec: DataspaceSpec) -> None:
    """Raises a Refusal for an outage, and StartError for a definition that cannot be applied."""
    try:
        await until_committed(partial(_attempt, catalog, name, spec))
    except Refusal as refusal:
        if refusal.error in OUTAGES:
            raise
        raise _wrong(name, f"{refusal.error.name}: {refusal.message}") from None


async def _attempt(catalog: Catalog, name: str, spec: DataspaceSpec) -> None:
    system = catalog.system
    await system.refresh()
    marker, claim = system.configured.get(name), system.claims.get(name)
    if marker and (not claim or claim.dataspace_id != marker.dataspace_id):
        log.warning("dataspace %s is in the config file, but an admin removed it; the stored state stands", name)
        return
    existing = await existence.claimed(catalog, claim)
    if marker and not existing:
        # The claim outlived the data, so the instance is a new and empty one.
        await system.configured.delete(name, marker)
        marker = None

    disputed: set[str] = set()
    if existing:
        spec, disputed = edits.without_admin_parts(existing.definition, existing.home.instance.id, spec)
    try:
        await dataspaces.create(catalog, ADMIN, spec, by_admin=False)
    except Refusal as refusal:
        if refusal.error in OUTAGES or not existing or not existing.definition.set_by_admin:
            raise
        disputed.add(refusal.message)
    if disputed:
        log.warning(
            "dataspace %s differs from the config file where an admin changed it (%s); the stored state stands",
            name,
            ", ".join(sorted(disputed)),
        )
    if not marker:
        await system.refresh()
        if claim := system.claims.get(name):
            await system.configured.replace(name, None, Configured(dataspace_id=claim.dataspace_id))


def _wrong(name: str, reason: str) -> StartError:
    return StartError(f"dataspace {name} in the config file: {reason}")
