"""Pauses the listeners that were restored from another installation's backup, until the admin resumes them."""

from functools import partial

from msgspec.structs import replace

from ads.admin import edits, schema_locks
from ads.admin.listings import view_of
from ads.catalog import policy
from ads.catalog.catalog import Catalog, Dataspace
from ads.model.dataspaces import Definition, Reference
from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.model.views import DataspaceView
from ads.storage.writer import until_committed


def paused(definition: Definition) -> Definition:
    return replace(definition, listeners=edits.with_paused(definition.listeners, is_paused=True))


async def resume(catalog: Catalog, caller: Caller, references: list[Reference]) -> list[DataspaceView]:
    """Resumes the named dataspaces, or all if none is named. Returns those that had been paused."""
    if references:
        found = [(await policy.resolve(catalog, caller, each))[0] for each in references]
    else:
        found = [each for name in sorted(catalog.system.claims) if (each := await catalog.find(name))]
    definitions = (each.definition for each in found)
    waiting = [each.reference for each in definitions if any(listener.paused for listener in each.listeners.values())]
    try:
        return [await until_committed(partial(_resume, catalog, caller, each)) for each in waiting]
    except Refusal as refusal:
        message = f"some dataspaces may have been resumed; repeat the call, for {refusal.message}"
        raise Refusal(Error.OutcomeUnknown, message) from refusal


async def _resume(catalog: Catalog, caller: Caller, reference: Reference) -> DataspaceView:
    await catalog.system.refresh()
    dataspace, _ = await policy.resolve(catalog, caller, reference)
    old, home = dataspace.definition, dataspace.home
    await schema_locks.check_free(catalog, old.full_name)
    new = replace(old, listeners=edits.with_paused(old.listeners, is_paused=False))
    # Resuming does not count as an admin's change, so the config file can still change these listeners.
    new = await home.definitions.replace(old.id, old, edits.finished(old, new, by_admin=False))
    return view_of(Dataspace(new, home), caller, action="updated")
