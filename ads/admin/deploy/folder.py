"""Keeps this node's deploy folder in line with the deployments."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from ads.admin.deploy import spaces
from ads.admin.deploy.contents import archive_keys
from ads.admin.deploy.placed_files import LOCK, PlacedFiles, try_lock
from ads.catalog.system import System
from ads.model.deployments import Archive, Package
from ads.model.errors import Error, Refusal, StartError

log = logging.getLogger(__name__)

ROUND_SECONDS = 0.5
RETRY_SECONDS = 2
LOCK_POLL_SECONDS = 0.02


def check_usable(path: Path) -> None:
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not (os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()):
        raise StartError(f"cannot use the deploy-folder {path}: {nearest} is not a folder that ADS may write to")


class DeployFolder:
    def __init__(self, path: Path, system: System) -> None:
        check_usable(path)
        self._path = path
        self._system = system

    async def check_room_for(self, archive: Archive) -> None:
        with _as_outage():
            check_usable(self._path)
            if await asyncio.to_thread(lambda: PlacedFiles(self._path).is_obstructed(archive)):
                raise Refusal(Error.AlreadyExists, _in_the_way(archive))

    async def follow(self) -> None:
        system, done, complaint = self._system, None, None
        while True:
            try:
                await system.refresh(time.perf_counter() - ROUND_SECONDS)
                if done != (changes := (system.deployments.changes, system.rollouts.changes)):
                    await self.bring_in_line()
                    done, complaint = changes, None
            except Exception as error:
                if complaint != (complaint := str(error)):
                    log.warning("the deploy folder is behind: %s", error, exc_info=not isinstance(error, Refusal))
            await asyncio.sleep(RETRY_SECONDS if complaint else ROUND_SECONDS)

    async def bring_in_line(self) -> None:
        """Raises a Refusal for what could not be done, after doing the rest."""
        system, refusals = self._system, []
        with _as_outage():
            async with self._lock():
                await system.refresh()  # This is under the lock, so that no worker goes back to an older state.
                names = {archive.name for each in system.deployments.values() for archive in each.archives}
                # A tool may start as soon as its archive appears, so the archive waits until its dataspaces are ready.
                wanted = {
                    archive.name: (archive, system.packages[each.package])
                    for service, each in sorted(system.deployments.items())
                    if each.package and not self._is_rolling_out(service)
                    for archive in each.archives
                }
                files = await asyncio.to_thread(PlacedFiles, self._path)
                await asyncio.to_thread(files.remove_all_but, names)
                for archive, package in wanted.values():
                    if await asyncio.to_thread(files.is_obstructed, archive):
                        refusals.append(_in_the_way(archive))
                    elif not await asyncio.to_thread(files.has, archive):
                        await self._place(files, archive, package)
        if refusals:
            raise Refusal(Error.AlreadyExists, "; ".join(refusals))

    def _is_rolling_out(self, service: str) -> bool:
        return self._system.rollout.is_decided and service in self._system.rollout.services

    async def _place(self, files: PlacedFiles, archive: Archive, package: Package) -> None:
        with files.open_incoming() as file:
            for key in archive_keys(archive):
                await asyncio.to_thread(file.write, await spaces.read(self._system, package, key))
            await asyncio.to_thread(files.place_incoming, file, archive)

    @asynccontextmanager
    async def _lock(self) -> AsyncIterator[None]:
        self._path.mkdir(parents=True, exist_ok=True)
        with (self._path / LOCK).open("ab") as file:
            while not try_lock(file):
                await asyncio.sleep(LOCK_POLL_SECONDS)
            yield


def _in_the_way(archive: Archive) -> str:
    return f"the deploy folder holds a {archive.name} that ADS did not put there; move it away"


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except (OSError, StartError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Refusal(Error.Unavailable, f"the deploy folder cannot be written: {cause}") from error
