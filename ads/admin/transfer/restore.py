"""Loads a backup into staged copies, which take effect only once the whole file has proved sound."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from ads.admin import existence
from ads.admin.deploy import rollouts
from ads.admin.installation import pauses
from ads.admin.installation.rewind import WRITES_SINCE
from ads.admin.listings import view_of
from ads.admin.transfer import handover, packages
from ads.admin.transfer.backup import Section, number_in
from ads.admin.transfer.checks import RowCheck, check_definition, check_number
from ads.admin.transfer.snapshot import Loader, Portion, Rows
from ads.automation import progress
from ads.catalog.catalog import HEALTH_SECONDS, Catalog, Dataspace
from ads.catalog.mirror import in_commits
from ads.catalog.records import ROLLOUT_KEY, Claim
from ads.model import backup_frames as frames
from ads.model.backup_frames import Header
from ads.model.commands import RestoreOptions
from ads.model.dataspaces import Definition, full_name
from ads.model.deployments import Answer
from ads.model.errors import Damaged, Error, Refusal
from ads.model.rights import ADMIN
from ads.model.services import Service
from ads.model.views import ServiceView
from ads.runtime.offload import offloader_of
from ads.storage import layout
from ads.storage.writer import until_committed
from plugdb import Record

decode_rows = msgspec.msgpack.Decoder(Rows).decode


class Copy:
    def __init__(self, catalog: Catalog, staged: Dataspace, section: Section, first_version: int) -> None:
        self.staged = staged
        self._section = section
        self._loader, self._check = Loader(catalog, staged), RowCheck(staged.definition)
        self._first_version = first_version
        self._last_key = b""
        self.is_whole = False
        self.replaces = staged.definition.staging and staged.definition.staging.replaces

    async def raise_revision_above(self, revision: int) -> None:
        """The dataspace that this copy replaces may have been changed since the copy got its revision."""
        home, key = self.staged.home, self.staged.definition.id
        if self.staged.definition.revision <= revision:
            await home.refresh()
            if old := home.definitions.get(key):
                new = await home.definitions.replace(key, old, replace(old, revision=revision + 1))
                self.staged = Dataspace(new, home)

    async def load(self, kind: bytes, payload: bytes) -> None:
        content = self._section.unwrap(kind, payload)
        if kind == frames.WATERMARK:
            return await self._finish(check_number(msgspec.msgpack.decode(content, type=int)))
        rows, lowest = decode_rows(content), self._first_version
        keys = [key for key, _ in rows]
        is_new = kind == frames.ITEMS
        self._check(rows)
        if is_new and any(a >= b for a, b in pairwise([self._last_key, *keys])):
            raise frames.damaged("its keys are not as ADS writes them")
        self._last_key = max([self._last_key, *keys])
        rows = [(key, old and Record(max(lowest, old.stamp + 1), old.expires, old.value)) for key, old in rows]
        return await self._loader.load(Portion(rows, is_new))

    async def _finish(self, watermark: int) -> None:
        await self._loader.put(layout.WATERMARK, Record(max(self._first_version, watermark + 1)))
        standing = progress.for_subscriptions(self.staged.definition, {})
        for each in standing.values():
            each.owes_gap = True
        if standing:
            await self._loader.put(layout.DELIVERIES, progress.to_record(standing))
        self.is_whole = True


class Restore:
    def __init__(self, catalog: Catalog, options: RestoreOptions) -> None:
        self._catalog = catalog
        self._options = options
        self._clean_up = AsyncExitStack()
        self._arrivals = packages.Arrivals(catalog, self._clean_up)
        self._header: Header | None = None
        self._services: list[Service] = []
        self._found: list[tuple[str, Definition]] = []
        self._copies: dict[int, Copy] | None = None

    async def run(self, body: AsyncIterator[bytes]) -> list[Answer]:
        file = frames.FrameReader()
        async with self._clean_up, handover.staging(self._catalog) as staged:
            await until_committed(partial(rollouts.await_turn, self._catalog))  # No rollout begins after this.
            async for chunk in body:
                for kind, payload in file.feed(chunk):
                    try:
                        await self._take_in(staged, kind, payload)
                    except (msgspec.DecodeError, Damaged):
                        raise frames.damaged("a frame does not hold what its kind says") from None
            file.close()
            self._arrivals.check_whole()
            copies = list((self._copies or {}).values())
            if not all(copy.is_whole for copy in copies):
                raise frames.damaged("the end of a dataspace is missing")
            await self._catalog.system.refresh()
            for copy in copies:
                loaded = copy.staged.definition
                claim = await self._claim_on(loaded.full_name)
                if claim and claim.dataspace_id != copy.replaces:
                    raise Refusal(Error.Unavailable, f"dataspace {loaded.name} was made or moved meanwhile; try again")
                if replaced := self._definition_of(claim):
                    await until_committed(partial(copy.raise_revision_above, replaced.revision))
            added = await until_committed(partial(self._decide, staged))
        await self._catalog.lease.wait_out()
        views = [view_of(copy.staged, ADMIN, "updated" if copy.replaces else "created") for copy in copies]
        return [*views, *added]

    async def _take_in(self, staged: handover.Staged, kind: bytes, payload: bytes) -> None:
        if kind == frames.HEADER:
            self._header = msgspec.msgpack.decode(payload, type=Header)
            check_number(self._header.began_ms * 1000)
        elif kind == frames.SERVICE:
            self._services.append(msgspec.msgpack.decode(payload, type=Service))
        elif kind == frames.DEFINITION and self._copies is None:
            self._found.append(msgspec.msgpack.decode(payload, type=tuple[str, Definition]))
            await offloader_of(ADMIN.name).run(partial(check_definition, self._found[-1][1]))
        elif self._header and kind in (frames.ITEMS, frames.CHANGES, frames.WATERMARK, frames.END, *packages.KINDS):
            if self._copies is None:
                self._copies = await self._stage(staged, self._header)
            if kind in packages.KINDS:
                if not self._options.only:
                    await self._arrivals.take_in(kind, payload)
            elif kind != frames.END and (copy := self._copies.get(number_in(payload))):
                await copy.load(kind, payload)
        else:
            raise frames.damaged("its frames are not in the order in which ADS writes them")

    async def _stage(self, staged: handover.Staged, header: Header) -> dict[int, Copy]:
        catalog, options = self._catalog, self._options
        await catalog.system.refresh()
        plans, is_foreign = [], not await self._is_own(header)
        for number, (instance_id, original) in self._chosen().items():
            wanted = replace(pauses.paused(original) if is_foreign else original, moved_from=None, min_version=0)
            if options.new_name not in (None, original.name):
                wanted = replace(wanted, name=options.new_name, listeners={})
            claim = await self._claim_on(wanted.full_name)
            if claim and not options.replace:
                message = f"dataspace {wanted.full_name} exists; say replace, or restore it under another name"
                raise Refusal(Error.AlreadyExists, message)
            replaced = self._definition_of(claim)
            if replaced:  # The copy's cursors must sort after those of the dataspace that it replaces.
                wanted = replace(wanted, renewed_log_id=max(wanted.log_id, replaced.log_id))
            watermark = max(
                original.min_version, replaced.min_version if replaced else 0, await self._watermark_of(claim)
            )
            instance_ids = (claim and claim.instance_id, instance_id)
            home = catalog.home_named(
                options.instance_id or next((it for it in instance_ids if it in catalog.mirrors), None)
            )
            plans.append((number, home, wanted, claim, watermark, Section(number, original, catalog.keyring)))
        # Versions begin at the time in microseconds, beyond any that the dataspace can have reached.
        now = max(time.time_ns() // 1000, header.began_ms * 1000)
        return {
            number: Copy(
                catalog,
                await staged.add(home, wanted, claim.dataspace_id if claim else None),
                section,
                max(now, watermark + WRITES_SINCE),
            )
            for number, home, wanted, claim, watermark, section in plans
        }

    async def _is_own(self, header: Header) -> bool:
        """Counts a backup that names no installation as this one's if any of its dataspaces has its origin here."""
        if header.installation:
            return header.installation == self._catalog.system.installation
        await self._catalog.health(HEALTH_SECONDS)
        homes = self._catalog.mirrors.values()
        here = {each.definition.origin for home in homes for each in self._catalog.active_on(home).values()}
        return any(definition.origin in here for _, definition in self._found)

    def _definition_of(self, claim: Claim | None) -> Definition | None:
        home = self._catalog.mirrors.get(claim.instance_id) if claim else None
        return home.definitions.get(claim.dataspace_id) if home and claim else None

    def _chosen(self) -> dict[int, tuple[str, Definition]]:
        chosen, only = dict(enumerate(self._found)), self._options.only
        if only:
            name = full_name(only.name, only.owner)
            if not (chosen := {number: each for number, each in chosen.items() if each[1].full_name == name}):
                owners = sorted(it.owner for _, it in self._found if it.name == only.name and it.owner)
                hint = f"; for a private one, name its owner: {', '.join(owners)}" * bool(owners)
                raise Refusal(Error.DoesNotExist, f"the backup holds no dataspace {name}{hint}")
        if self._options.new_name and len(chosen) != 1:
            raise Refusal(Error.InvalidRequest, f"a new name needs one dataspace, but the backup holds {len(chosen)}")
        return chosen

    async def _claim_on(self, name: str) -> Claim | None:
        """Returns None if the name is free. A claim on an unreachable instance counts, so that it can be replaced."""
        claim = self._catalog.system.claims.get(name)
        with suppress(Refusal):
            return claim if await existence.claimed(self._catalog, claim) else None
        return claim

    async def _watermark_of(self, claim: Claim | None) -> int:
        with suppress(Refusal):
            if claim:
                instance = self._catalog.home_of(claim).instance
                return (await instance.stamps(claim.dataspace_id, layout.WATERMARK))[layout.WATERMARK]
        return 0

    async def _decide(self, staged: handover.Staged) -> list[Answer]:
        """Commits the decision with the services, packages and deployments. What does not fit is committed first."""
        system, record = self._catalog.system, await staged.current_record()
        # A service that exists stays as it is, so that a token revoked since does not come back.
        services = [] if self._options.only else [it for it in self._services if it.name not in system.services]
        groups, added = self._arrivals.additions(replacing=self._options.replace)
        decision = [
            system.handovers.edit(staged.id, record, replace(record, is_decided=True)),
            system.rollouts.edit(ROLLOUT_KEY, system.rollout, system.rollout),  # This invalidates earlier plans.
        ]
        for edits in in_commits([*([system.services.edit(it.name, None, it)] for it in services), *groups, decision]):
            await system.commit(*edits)
        return [*map(ServiceView, services), *added]
