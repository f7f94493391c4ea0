"""Checks each store before ADS serves from it: at a start, after its server restarts, and whenever it is in doubt.

A check makes sure that the store is this installation's, and that it still holds what it acknowledged. All other
calls to the store wait meanwhile.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ads.admin.installation import ownership, rewind
from ads.admin.installation.migration import migrate
from ads.admin.installation.revocations import Revocations
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Mirror
from ads.catalog.records import UNOWNED, Custody
from ads.catalog.system import PROMOTION_SECONDS
from ads.model.dataspaces import Definition, Stored
from ads.model.errors import Error, Refusal, StartError
from ads.model.services import Service
from ads.runtime.tasks import cancel_all, each_of
from ads.storage import layout
from ads.storage.instance import is_checking
from ads.storage.receipts import EraReceipt, Receipt
from ads.storage.writer import until_committed
from plugdb import Conflict

log = logging.getLogger(__name__)

FOLDER = "evidence"
ROUND_SECONDS = 0.4
GRACE_SECONDS = 1
"""A node waits this long after a server's restart, so that another can report a loss before versions are reused."""
REFUSED_SECONDS = 1


class Loss(Struct, frozen=True):
    """A store went back in time, and this process has dealt with it."""

    instance_id: str
    about: list[dict[str, object]]
    """These details go into the audit record. There are none if another process had made all the repairs."""
    known: list[Definition]
    """These are the instance's dataspaces as this process last saw them. `left` has those that survived the loss."""
    left: dict[str, Definition]


def _pointer(folder: Path, instance_id: str) -> Path:
    return folder / f"instance-{hashlib.sha256(instance_id.encode()).hexdigest()[:16]}"


def last_found(folder: Path, instance_id: str) -> tuple[str, str]:
    """Returns the ids of the store and the installation that this node last found under an instance's id."""
    path = _pointer(folder, instance_id)
    store_id, _, installation = (path.read_text() if path.exists() else "").partition(" ")
    return store_id, installation


class StoreCheckers:
    def __init__(self, catalog: Catalog, data_dir: Path, on_loss: Callable[[Loss], None], *, follows: bool) -> None:
        """With `follows`, a system instance that has been moved is followed, not refused."""
        self.catalog, self.folder, self.on_loss, self._follows = catalog, data_dir / FOLDER, on_loss, follows
        self.installation = ""
        self.of = {key: StoreChecker(self, home) for key, home in catalog.mirrors.items()}
        self._rounds: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._rounds = [asyncio.create_task(each.keep_watch()) for each in self.of.values()]

    async def stop(self) -> None:
        await cancel_all([*self._rounds, *(each.checking for each in self.of.values())])

    async def custody_for(self, instance_id: str, found: ownership.Found) -> Custody:
        system_id = self.catalog.system.instance.id
        if not self.installation and instance_id == system_id:
            return await self._custody_of_system(system_id, found)
        if not self.installation:
            await self.of[system_id].wait_for_check()
        return ownership.as_member(instance_id, found, self.installation, system_id)

    async def _custody_of_system(self, system_id: str, found: ownership.Found) -> Custody:
        surveyed = {system_id: found}
        if not (found.custody.installation and found.custody.is_system):
            for key, other in self.of.items():
                if key != system_id and other.instance.is_open:
                    with suppress(Refusal):
                        surveyed[key] = await other.survey()
            # A node that starts beside this one may have founded the installation meanwhile.
            surveyed[system_id] = await self.of[system_id].survey()
            named = surveyed[system_id].custody.system_id
            if found.adopt and named in self.of and named not in surveyed:
                raise self.of[named].instance.unavailable()  # It may be alive, and then there is nothing to adopt.
        return ownership.as_system(system_id, surveyed, follows=self._follows)


class StoreChecker:
    def __init__(self, all_checkers: StoreCheckers, home: Mirror) -> None:
        self._all, self._home, self.instance = all_checkers, home, home.instance
        self.checking: asyncio.Task[None] | None = None
        self.store_id = self._files_id = ""
        self._custody = UNOWNED
        self._revocations: Revocations | None = None
        self._doubted: set[Receipt] = set()
        self._doubts = 0
        self._unrecorded: frozenset[str] | None = None
        self._restarts: int | None = None
        self._refused: tuple[StartError, float] | None = None
        self._complaint = ""
        self._last_store_id, self._last_installation = last_found(all_checkers.folder, self.instance.id)
        self.instance.checker = self
        home.on_custody, home.on_change, home.on_load = self._on_custody, self._on_change, self._on_load

    async def survey(self) -> ownership.Found:
        found = await ownership.survey(self.instance, self._last_installation)
        # Only a start adopts, so a running node never takes back what another installation has taken from it.
        return replace(found, adopt=False) if self._custody.installation else found

    async def check(self) -> None:
        """Raises StartError if the store is not this installation's."""
        while self.instance.checked_restarts != self.instance.restarts:
            if self._refused and time.monotonic() < self._refused[1]:
                raise self._refused[0].with_traceback(None)
            if not self.checking or self.checking.done():
                self.checking = asyncio.create_task(self._check())
                self.checking.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self.checking)

    async def wait_for_check(self) -> None:
        try:
            await self.check()
        except StartError as error:
            if self._custody.installation and self._complaint != str(error):
                self._complaint = str(error)
                log.error("%s", error)
            message = f"database instance {self.instance.id} is not this installation's; the service's log says why"
            raise Refusal(Error.Unavailable, message) from None

    async def doubt(self, receipt: Receipt) -> None:
        if receipt.era >= self.instance.receipts.era and await rewind.is_lost(self.instance, receipt):
            self._doubted.add(receipt)
            self._distrust()
            await self.wait_for_check()

    async def keep_watch(self) -> None:
        """Notices a loss, an adoption or a move of the system instance, also when no request comes."""
        system = self._all.catalog.system
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            with suppress(Refusal):
                await (system if system.home is self._home else self._home).refresh(time.perf_counter() - ROUND_SECONDS)
                if receipt := self.instance.receipts.newest_commit:
                    await self.doubt(receipt)
                await self._record_promotions()

    async def _record_promotions(self) -> None:
        """This write is not part of the check, so that a new primary serves reads even while it cannot take writes."""
        if (promotions := self._unrecorded) is not None and promotions != self._home.custody.promotions:
            with suppress(Conflict):
                await self._home.store_custody(replace(self._home.custody, promotions=promotions))
        elif self._home.custody.installation:
            self._unrecorded = None

    def _distrust(self) -> None:
        self._doubts += 1
        self.instance.checked_restarts = None

    def _on_custody(self, custody: Custody) -> None:
        known = self._custody
        if (custody.installation, custody.store_id, custody.era) == (known.installation, known.store_id, known.era):
            self._custody = custody
        else:
            self._distrust()

    def _on_change(self, position: int, old: Stored | None, new: Stored | None) -> None:
        if self._revocations:
            self._revocations.note_change(self._custody.era, position, old, new)

    def _on_load(self, position: int) -> None:
        system, era = self._all.catalog.system, self._custody.era
        if self._revocations:
            self._revocations.catch_up(era, position, Definition, self._home.definitions.values())
            if system.home is self._home and self._custody.is_system:
                self._revocations.catch_up(era, position, Service, system.services.values())

    async def _check(self) -> None:
        is_checking.set(True)
        instance, doubts, restarts = self.instance, self._doubts, self.instance.restarts
        grace_end = time.monotonic() + (0 if self._restarts in (None, restarts) else GRACE_SECONDS)
        try:
            await until_committed(partial(self._attempt, rewind.Repair(self._all.catalog, instance), []))
        except StartError as error:
            self._refused = error, time.monotonic() + REFUSED_SECONDS
            raise
        except OSError as error:
            raise StartError(f"cannot use {self._all.folder}: {error.strerror}") from None
        await asyncio.sleep(grace_end - time.monotonic())
        self._home.reload()
        self._restarts, self._complaint = restarts, ""
        if doubts == self._doubts:
            instance.checked_restarts = restarts

    async def _attempt(self, repair: rewind.Repair, about: list[dict[str, object]]) -> None:
        instance, all_checkers = self.instance, self._all
        found = await self.survey()
        stored = found.custody
        if not stored.installation and self._custody.installation:
            await instance.mark_format()
            custody = replace(self._custody, stamp=0, era=0)
        else:
            custody = await all_checkers.custody_for(instance.id, found)
        self.store_id = custody.store_id
        ownership.check_distinct({key: each.store_id for key, each in all_checkers.of.items()})
        if not self._revocations:
            self._use_files_of(stored.store_id or self._last_store_id or custody.store_id)

        promotions = await instance.promotions()
        lost = await self._lost_receipts(stored, promotions)
        await migrate(repair.mirror)
        if lost or custody != stored:
            custody = replace(custody, promotions=promotions)
        self._unrecorded = None if custody.promotions == promotions else promotions
        if self._revocations and any(each.space == layout.CATALOG for each in lost):
            about += await repair.revoke_again(self._revocations.known())
        if lost and stored.era <= (era := max(each.era for each in lost)):
            custody = await repair.begin_era(custody, era)
            about.append({"version-floor": custody.era, "dataspaces": len(repair.mirror.definitions)})
        elif custody != stored:
            custody = await repair.mirror.store_custody(custody)
        if stored.installation not in ("", custody.installation):
            log.info("adopted database instance %s from the installation %s", instance.id, stored.installation)
            await asyncio.sleep(PROMOTION_SECONDS)  # The former installation's leases run out.
        if lost:
            await repair.mirror.refresh()
            loss = Loss(instance.id, about, list(self._home.definitions.values()), dict(repair.mirror.definitions))
            asyncio.get_running_loop().call_soon(all_checkers.on_loss, loss, context=Context())
        self._accept(custody)

    async def _lost_receipts(self, stored: Custody, promotions: frozenset[str]) -> list[Receipt]:
        evidence = self.instance.receipts
        receipts = evidence.receipts() | {each for each in self._doubted if each.era >= evidence.era}
        former_id = self._custody.store_id or ("" if stored.store_id else self._last_store_id)
        was_emptied = former_id not in ("", stored.store_id)
        # A node with no receipts cannot rule out that a failover lost something.
        may_have_lost = not receipts and stored.installation and promotions - stored.promotions
        if was_emptied or may_have_lost:
            return [EraReceipt(evidence.era if was_emptied else stored.era, layout.CATALOG)]
        verdicts = await each_of(receipts, partial(rewind.is_lost, self.instance))
        return [each for each, is_lost in zip(receipts, verdicts, strict=True) if is_lost or each.era > stored.era]

    def _use_files_of(self, store_id: str) -> None:
        self._all.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.instance.receipts.keep_in(self._all.folder / f"{store_id}.receipts")
        self._revocations, self._files_id = Revocations(self._all.folder / store_id), store_id

    def _accept(self, custody: Custody) -> None:
        if custody.store_id != self._files_id:
            self._use_files_of(custody.store_id)
        if (custody.store_id, custody.installation) != (self._last_store_id, self._last_installation):
            self._last_store_id, self._last_installation = custody.store_id, custody.installation
            _pointer(self._all.folder, self.instance.id).write_text(f"{custody.store_id} {custody.installation}")
        self.instance.receipts.begin_era(custody.era)
        self._doubted = {each for each in self._doubted if each.era >= custody.era}
        self._custody = custody
        self._all.installation = custody.installation
