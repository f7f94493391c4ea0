"""Writes and restores the packages and deployments in a backup of the whole installation."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import msgspec
from msgspec.structs import replace

from ads.admin.deploy import packages, spaces
from ads.admin.deploy.contents import CHUNKS, Chunk
from ads.catalog.catalog import Catalog
from ads.catalog.mirror import Edit
from ads.catalog.system import System
from ads.model import backup_frames as frames
from ads.model.deployments import Deployment, Package, PackageView
from plugdb import pack

KINDS = (frames.PACKAGE, frames.CHUNK, frames.DEPLOYMENT)


async def frames_of(
    system: System, stored: list[Package], deployments: list[Deployment]
) -> AsyncIterator[frames.Frame]:
    for package in sorted(stored, key=lambda each: (each.name, each.number)):
        yield frames.PACKAGE, pack(package)
        async for chunk in spaces.chunks_of(system, package):
            yield frames.CHUNK, pack(chunk)
    for deployment in deployments:
        yield frames.DEPLOYMENT, pack(deployment)


class Arrivals:
    def __init__(self, catalog: Catalog, clean_up: AsyncExitStack) -> None:
        self._catalog, self._system = catalog, catalog.system
        self._clean_up = clean_up
        self._packages: list[tuple[Package, spaces.Filling]] = []
        self._deployments: list[Deployment] = []

    async def take_in(self, kind: bytes, payload: bytes) -> None:
        if kind == frames.PACKAGE:
            package = msgspec.msgpack.decode(payload, type=Package)
            self._packages.append((package, await self._clean_up.enter_async_context(spaces.filling(self._catalog))))
        elif kind == frames.DEPLOYMENT:
            self._deployments.append(msgspec.msgpack.decode(payload, type=Deployment))
        else:
            chunk = msgspec.msgpack.decode(payload, type=Chunk)
            if not self._packages or not chunk[0].startswith(CHUNKS):
                raise frames.damaged("a chunk belongs to no package")
            await self._packages[-1][1].put(chunk)

    def check_whole(self) -> None:
        if any(package.chunks != filling.chunks for package, filling in self._packages):
            raise frames.damaged("a part of a package is missing")
        if {each.package for each in self._deployments} - {None, *(each.label for each, _ in self._packages)}:
            raise frames.damaged("the package of a deployment is missing")

    def additions(self, *, replacing: bool) -> tuple[list[list[Edit]], list[PackageView | Deployment]]:
        """Returns the edits, in groups that must each stay in one commit, and what they add."""
        system, groups = self._system, []
        added: list[PackageView | Deployment] = []
        labels: dict[str | None, str | None] = {None: None}
        highest: dict[str, int] = {}
        for each in [*system.packages.values(), *(package for package, _ in self._packages)]:
            highest[each.name] = max(each.number, highest.get(each.name, 0))
        for package, filling in self._packages:
            twins = [each for each in packages.uploads_of(system, package.name) if each.digest == package.digest]
            if twin := next((each for each in twins if each.number == package.number), twins[-1] if twins else None):
                groups.append([system.packages.unchanged(twin.label, twin)])
                labels[package.label] = twin.label
                continue
            new = replace(package, space=filling.space)
            if package.label in system.packages:  # Other content has been uploaded under its number since.
                highest[package.name] += 1
                new = replace(new, number=highest[package.name])
            groups.append(filling.becoming(new))
            labels[package.label] = new.label
            added.append(PackageView(new, [], action="created"))
        for deployment in self._deployments:
            old = system.deployments.get(deployment.service)
            if replacing or not old:
                added.append(restored := replace(deployment, package=labels[deployment.package]))
                groups.append([system.deployments.edit(deployment.service, old, restored)])
        return groups, added
