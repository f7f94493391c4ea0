"""Uploads, lists and deletes packages."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from ads.admin.deploy import spaces
from ads.admin.deploy.contents import Contents, ReadManifest
from ads.admin.deploy.zips import unusable
from ads.catalog.catalog import Catalog
from ads.catalog.records import ROLLOUT_KEY
from ads.catalog.system import System
from ads.model import limits
from ads.model.commands import PackageName
from ads.model.deployments import Package, PackageView
from ads.model.errors import Error, Refusal
from ads.storage import layout
from ads.storage.writer import until_committed


def uploads_of(system: System, name: str) -> list[Package]:
    return sorted((each for each in system.packages.values() if each.name == name), key=lambda each: each.number)


def named(system: System, wanted: PackageName) -> list[Package]:
    if found := [each for each in uploads_of(system, wanted.name) if wanted.number in (None, each.number)]:
        return found
    raise Refusal(Error.DoesNotExist, f"there is no package {wanted}")


def deployed_from(system: System, packages: list[Package]) -> list[str]:
    labels = {each.label for each in packages}
    return sorted(service for service, deployment in system.deployments.items() if deployment.package in labels)


def view_of(system: System, package: Package, action: str | None = None) -> PackageView:
    return PackageView(package, deployed_from(system, [package]), action=action)


async def listing(system: System, wanted: list[PackageName]) -> list[PackageView]:
    if not wanted:
        return [view_of(system, each) for each in sorted(system.packages.values(), key=lambda it: (it.name, it.number))]
    found = [named(system, each)[-1] for each in wanted]
    return [PackageView(each, deployed_from(system, [each]), await spaces.tools_of(system, each)) for each in found]


async def upload(
    catalog: Catalog, name: str, body: AsyncIterator[bytes], read_manifest: ReadManifest, scratch: Path
) -> PackageView:
    """Stores nothing until the whole zip has passed its checks."""
    system = catalog.system
    with tempfile.TemporaryFile(dir=scratch) as file:
        await _receive(body, file)
        contents = await asyncio.to_thread(Contents, file, read_manifest)
        await system.refresh()
        if unchanged := _same_as_newest(system, name, contents):
            return unchanged
        async with spaces.filling(catalog) as filling:
            chunks = contents.chunks()
            while chunk := await asyncio.to_thread(next, chunks, None):
                await filling.put(chunk)
            return await until_committed(partial(_publish, system, name, contents, filling))


async def _receive(body: AsyncIterator[bytes], file: IO[bytes]) -> None:
    size = 0
    async for piece in body:
        if (size := size + len(piece)) > limits.PACKAGE_BYTES:
            raise unusable(f"its zip is over {limits.PACKAGE_BYTES:,} bytes", Error.LimitExceeded)
        try:
            await asyncio.to_thread(file.write, piece)
        except OSError as error:
            raise Refusal(Error.Unavailable, f"the data directory cannot hold the upload: {error.strerror}") from None


def _same_as_newest(system: System, name: str, contents: Contents) -> PackageView | None:
    earlier = uploads_of(system, name)
    return view_of(system, earlier[-1], "unchanged") if earlier and earlier[-1].digest == contents.digest else None


async def _publish(system: System, name: str, contents: Contents, filling: spaces.Filling) -> PackageView:
    await system.refresh()
    if unchanged := _same_as_newest(system, name, contents):
        return unchanged
    package = Package(
        name=name,
        number=max((each.number for each in uploads_of(system, name)), default=0) + 1,
        space=filling.space,
        chunks=filling.chunks,
        digest=contents.digest,
        size=sum(archive.size for tool in contents.tools for archive in tool.archives),
        uploaded_ms=layout.now_ms(),
        services=[tool.manifest.service.name for tool in contents.tools],
    )
    await system.commit(*filling.becoming(package))
    return view_of(system, package, "created")


async def remove(system: System, wanted: PackageName) -> list[PackageView]:
    packages = named(system, wanted)
    if services := deployed_from(system, packages):
        raise Refusal(Error.AlreadyExists, f"package {wanted} is deployed; first undeploy {', '.join(services)}")
    await system.commit(
        system.rollouts.unchanged(ROLLOUT_KEY, system.rollout),
        *(system.packages.edit(each.label, each, None) for each in packages),
        *(system.loose.edit(each.space, None, spaces.ABANDONED) for each in packages),
    )
    with suppress(Refusal):  # After an outage, the instance's leader drops the spaces.
        for each in packages:
            await spaces.drop_if_loose(system, each.space)
    return [PackageView(each, [], action="removed") for each in packages]
