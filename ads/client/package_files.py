"""Open a package's zip, or make one of its folder."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from ads.client import errors
from ads.model import limits
from ads.model.deployments import MANIFEST


def source_of(path: Path) -> Path:
    """Return the package's absolute path. The path of a manifest stands for its folder."""
    path = Path(os.path.normpath(path.absolute()))
    return path.parent if path.name.casefold() == MANIFEST and path.is_file() else path


def name_of(source: Path) -> str:
    name = source.stem if source.suffix.lower() == ".zip" else source.name
    return re.sub(r"[^\w.-]+", "-", name).strip("-")


@contextmanager
def zipped(source: Path) -> Iterator[BinaryIO]:
    """Open the zip, or zip the folder. Refuse a package that is too large before it is sent in vain."""
    with tempfile.TemporaryFile() if source.is_dir() else source.open("rb") as file:
        if source.is_dir():
            _write_zip(source, file)
            file.seek(0)
        _check_limit(source, os.fstat(file.fileno()).st_size, limits.PACKAGE_BYTES, "bytes when zipped")
        yield file


def _write_zip(folder: Path, file: BinaryIO) -> None:
    paths, size = [], 0
    for path in _files_in(folder):
        paths.append(path)
        size += path.stat().st_size
        _check_limit(folder, len(paths), limits.PACKAGE_MEMBERS, "files")
        _check_limit(folder, size, limits.PACKAGE_UNPACKED_BYTES, "bytes")
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in paths:
            try:
                archive.write(path, path.relative_to(folder))
            except UnicodeError:
                raise errors.InvalidRequest(f"the name of {str(path)!r} is not UTF-8") from None


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield a folder's files, following links and leaving out hidden files and folders such as .git."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_symlink() and folder.resolve().is_relative_to(os.path.realpath(path)):
            raise errors.InvalidRequest(f"{path} is a link to a folder that holds it")
        if path.is_dir():
            yield from _files_in(path)
        elif path.is_file():
            yield path


def _check_limit(source: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise errors.LimitExceeded(f"{source} holds over {limit:,} {what}, which is the most for a package")
