"""Reads an untrusted zip. Every call here blocks, and none writes to disk."""

import hashlib
import re
import stat
import struct
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from msgspec import Struct

from ads.model import limits
from ads.model.errors import Error, Refusal
from ads.model.limits import MIB

DIRECTORY_BYTES = 4 * MIB
ENCRYPTED_FLAG, UTF8_FLAG = 0x1, 0x800
ABSOLUTE = re.compile(r"/|[A-Za-z]:")
CONTROL = re.compile("[\x00-\x1f\x7f\ufffe\uffff]")
MACOS_LITTER = re.compile(r"(^|/)(__MACOSX/|\.DS_Store$|\._[^/]*$)")


class Member(Struct, frozen=True):
    path: str
    info: ZipInfo
    sha256: str


def unusable(cause: str, error: Error = Error.InvalidRequest) -> Refusal:
    return Refusal(error, f"the package cannot be used: {cause}")


def plain_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


class _SmallReads:
    """Limits the size of a read, because zipfile reads the whole list of members before they can be counted."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        if size > DIRECTORY_BYTES:
            raise unusable(f"its list of members is over {DIRECTORY_BYTES:,} bytes", Error.LimitExceeded)
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class CheckedZip:
    """The constructor reads every member to its end."""

    def __init__(self, file: IO[bytes]) -> None:
        with _refusing("it is not a zip file, or is cut short"):
            self._zip = ZipFile(_SmallReads(file))
        infos = self._zip.infolist()
        if len(infos) > limits.PACKAGE_MEMBERS:
            raise unusable(f"it has over {limits.PACKAGE_MEMBERS:,} members", Error.LimitExceeded)
        # zipfile gives no more of a member than its stated size, and then fails its checksum if that was a lie.
        if sum(info.file_size for info in infos) > limits.PACKAGE_UNPACKED_BYTES:
            raise unusable(f"it unpacks to over {limits.PACKAGE_UNPACKED_BYTES:,} bytes", Error.LimitExceeded)
        self._members: dict[str, Member] = {}
        for info in infos:
            if path := _file_path(info):
                self._add(path, info)

    def _add(self, path: str, info: ZipInfo) -> None:
        if twin := self.find(path):
            clash = f"{path} twice" if twin.path == path else f"{twin.path} and {path}, which differ only in case"
            raise unusable(f"it holds {clash}")
        digest, size = hashlib.sha256(), 0
        with _refusing(f"{path} is damaged, or not of the size that the zip states"):
            for piece in self.pieces(info, MIB):
                digest.update(piece)
                size += len(piece)
            if size != info.file_size:
                raise BadZipFile
        self._members[path.casefold()] = Member(path, info, digest.hexdigest())

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members.values())

    def find(self, path: str) -> Member | None:
        return self._members.get(path.casefold())

    def pieces(self, info: ZipInfo, size: int) -> Iterator[bytes]:
        with self._zip.open(info) as member:
            while piece := member.read(size):
                yield piece


def _file_path(info: ZipInfo) -> str | None:
    name = info.orig_filename
    if not info.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):  # Info-ZIP and macOS write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    name = plain_path(name)
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if CONTROL.search(name):
        raise unusable(f"the path {name!r} holds a control character")
    if ABSOLUTE.match(name):
        raise unusable(f"the path {name} is absolute")
    if ".." in parts:
        raise unusable(f"the path {name} holds .., by which it could escape")
    if stat.S_ISLNK(info.external_attr >> 16):
        raise unusable(f"{name} is a symbolic link; zip the file itself")
    if info.flag_bits & ENCRYPTED_FLAG:
        raise unusable(f"{name} is encrypted; zip it without a password")
    if name.endswith("/") or MACOS_LITTER.search(name):
        return None
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile unpacks other methods without a bound.
        raise unusable(f"{name} is compressed by another method than deflate")
    return "/".join(parts)


@contextmanager
def _refusing(cause: str) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, OSError, OverflowError, ValueError):
        raise unusable(cause) from None
