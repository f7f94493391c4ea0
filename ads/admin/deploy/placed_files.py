"""Manages the deploy folder's files, and the list of those that ADS put there. Every call here blocks.

A file is ADS's own only while its content is what the list says. It is listed before it appears, and unlisted
after it has gone, so a crash at any step leaves no doubt.
"""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import msgspec

from ads.model.deployments import Archive
from ads.model.limits import PACKAGE_ARCHIVES

LIST, NEW_LIST, LOCK, INCOMING = ".ads-placed", ".ads-placed.new", ".ads-lock", ".ads-incoming"
NOT_A_FILE = "not a file"


class PlacedFiles:
    """A caller that changes the files must hold the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._digests = msgspec.json.decode((folder / LIST).read_bytes(), type=dict[str, list[str]])

    def has(self, archive: Archive) -> bool:
        return self._content(archive.name) == archive.sha256

    def is_obstructed(self, archive: Archive) -> bool:
        return self._content(archive.name) not in (None, archive.sha256, *self._digests.get(archive.name, ()))

    def remove_all_but(self, kept: set[str]) -> None:
        (self._folder / INCOMING).unlink(missing_ok=True)
        if unwanted := self._digests.keys() - kept:
            for name in unwanted:
                if self._content(name) in self._digests.pop(name):
                    (self._folder / name).unlink()
            self._save()

    def open_incoming(self) -> BinaryIO:
        return (self._folder / INCOMING).open("wb")

    def place_incoming(self, file: BinaryIO, archive: Archive) -> None:
        _close_durably(file)
        if self._content(INCOMING) != archive.sha256:
            raise OSError(f"the stored copy of {archive.name} is damaged")
        self._digests.setdefault(archive.name, []).append(archive.sha256)
        self._save()
        if not self.is_obstructed(archive):
            (self._folder / INCOMING).replace(self._folder / archive.name)
            self._digests[archive.name] = [archive.sha256]
            self._save()

    def _content(self, name: str) -> str | None:
        try:
            found = (self._folder / name).lstat()
        except FileNotFoundError:
            return None
        version = found.st_ino, found.st_size, found.st_ctime_ns
        return _sha256(self._folder / name, version) if stat.S_ISREG(found.st_mode) else NOT_A_FILE

    def _save(self) -> None:
        self._sync_folder()
        with (self._folder / NEW_LIST).open("wb") as file:
            file.write(msgspec.json.encode(self._digests))
            _close_durably(file)
        (self._folder / NEW_LIST).replace(self._folder / LIST)
        self._sync_folder()

    def _sync_folder(self) -> None:
        if sys.platform != "win32":
            descriptor = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def try_lock(file: BinaryIO) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def _close_durably(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    file.close()


@lru_cache(PACKAGE_ARCHIVES)
def _sha256(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
