"""Opens the instances, revives their dataspaces, and applies the config file. It retries an instance that is down."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from ads.admin import dataspaces, definitions, edits, existence
from ads.admin.deploy.rollouts import RollingOut
from ads.admin.installation.store_checks import StoreCheckers
from ads.admin.revival import revive, warn_of_missing
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Mirror
from ads.catalog.records import Configured
from ads.model.commands import DataspaceSpec
from ads.model.dataspaces import full_name
from ads.model.errors import Error, Refusal, StartError
from ads.model.rights import ADMIN
from ads.runtime.tasks import best_effort, cancel_all
from ads.storage.writer import until_committed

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


RETRY_SECONDS = 0.5
OPEN_WAIT_SECONDS = 3

RECOVERY_SECONDS = 3


class Startup:
    def __init__(self, catalog: Catalog, specs: list[DataspaceSpec], checkers: StoreCheckers | None = None) -> None:
        self._checkers = checkers
        self._catalog = catalog
        self._has_recovered = False
        self._specs = by_full_name(specs)
        self._openings: dict[Mirror, asyncio.Task[None]] = {}
        self._retrying: asyncio.Task[None] | None = None
        self._again = asyncio.Event()
        self._expect_all()

    def _expect_all(self) -> None:
        catalog = self._catalog
        self._unrevived = list(catalog.mirrors.values())
        first = next(iter(catalog.mirrors))
        catalog.awaited = {
            name: catalog.mirrors[spec.instance_id or first].instance for name, spec in self._specs.items()
        }

    async def begin(self) -> None:
        await self._advance()
        self._retrying = asyncio.create_task(self._retry())

    def repeat(self) -> None:
        """Starts over after a store went back in time, since it may have lost claims or configured dataspaces."""
        self._again.set()

    async def stop(self) -> None:
        await cancel_all([*self._openings.values(), self._retrying])

    def _is_done(self) -> bool:
        return not self._unrevived and not self._catalog.awaited

    async def _retry(self) -> None:
        while True:
            if not self._is_done():
                await self._finish()
            await self._again.wait()
            self._again.clear()
            self._expect_all()

    async def _finish(self) -> None:
        complaint = ""
        while not self._is_done():
            await asyncio.sleep(RETRY_SECONDS)
            try:
                await self._advance()
            except StartError as error:
                if str(error) != complaint:
                    log.error("%s", complaint := str(error))
        log.info("every database instance is up")

    async def _advance(self) -> None:
        errors = await self._open_instances()
        catalog = self._catalog
        if catalog.system.instance.is_open and await self._is_own(catalog.system.home):
            work = len(self._unrevived) + len(catalog.awaited)
            for home in list(self._unrevived):
                try:
                    if not await self._is_own(home):
                        continue
                except StartError as error:
                    errors.append(error)
                    continue
                with suppress(Refusal):
                    await revive(catalog, home)
                    self._unrevived.remove(home)
                    if not self._unrevived:
                        await warn_of_missing(catalog)
            if not self._has_recovered:
                self._has_recovered = True
                await self._settle_rollout()
            for name, instance in list(catalog.awaited.items()):
                if catalog.mirrors[instance.id] not in self._unrevived:
                    try:
                        await apply(catalog, name, self._specs[name])
                    except Refusal:
                        continue
                    except StartError as error:
                        errors.append(error)
                    del catalog.awaited[name]
            if work > len(self._unrevived) + len(catalog.awaited):
                await catalog.lease.wait_out()
        if errors:
            raise errors[0]

    async def _settle_rollout(self) -> None:
        """Keeps the config file from building on half a rollout. The leader finishes what an outage holds up."""
        async with best_effort(RECOVERY_SECONDS):
            await self._catalog.system.refresh()
            for key in (rolling_out := RollingOut(self._catalog)).under_way():
                await rolling_out.settle(key)

    async def _is_own(self, home: Mirror) -> bool:
        """Returns False while the instance does not answer. Raises StartError if it is another installation's."""
        with suppress(Refusal):
            if self._checkers:
                await self._checkers.of[home.instance.id].check()
            return True
        return False

    async def _open_instances(self) -> list[StartError]:
        for home in self._unrevived:
            if not home.instance.is_open and home not in self._openings:
                self._openings[home] = asyncio.create_task(home.instance.open())
        if system := self._openings.get(self._catalog.system.home):
            await asyncio.wait([system])
        if self._openings:
            await asyncio.wait(self._openings.values(), timeout=OPEN_WAIT_SECONDS)
        finished = [self._openings.pop(home) for home, task in list(self._openings.items()) if task.done()]
        return [error for task in finished if isinstance(error := task.exception(), StartError)]
