"""Finds the tools in a zip. Each manifest describes one, in whichever folder it is."""

import hashlib
import posixpath
from collections.abc import Callable, Iterator
from typing import IO

from ads.admin.deploy.zips import CheckedZip, Member, plain_path, unusable
from ads.model import limits
from ads.model.deployments import MANIFEST, Archive, Manifest, Tool
from ads.model.errors import Error, Refusal
from ads.model.limits import MIB
from plugdb import pack

ReadManifest = Callable[[bytes], Manifest]
Chunk = tuple[bytes, bytes]

CHUNK_BYTES = MIB
TOOLS_KEY = b"p/tools"
CHUNKS = b"p/"


def archive_keys(archive: Archive) -> list[bytes]:
    return [_archive_key(archive.sha256, n) for n in range(-(-archive.size // CHUNK_BYTES))]


def _archive_key(sha256: str, number: int) -> bytes:
    return CHUNKS + f"{sha256}/{number}".encode()


class Contents:
    """The constructor and `chunks` block, so call them in a thread."""

    def __init__(self, file: IO[bytes], read_manifest: ReadManifest) -> None:
        self._zip = CheckedZip(file)
        self._read_manifest = read_manifest
        self._archives: dict[str, Member] = {}
        manifests = [each for each in self._zip if posixpath.basename(each.path).casefold() == MANIFEST]
        if not manifests:
            raise unusable(f"it holds no {MANIFEST}; each tool needs one")
        _check_limit(len(manifests), limits.PACKAGE_TOOLS, "tools")
        _check_limit(
            sum(each.info.file_size for each in manifests), limits.PACKAGE_MANIFEST_BYTES, "bytes of manifests"
        )
        tools = {each.path: self._tool(each) for each in manifests}
        _check_services_differ(tools)
        self.tools = sorted(tools.values(), key=lambda tool: tool.manifest.service.name)
        _check_limit(sum(len(tool.archives) for tool in self.tools), limits.PACKAGE_ARCHIVES, "archives")
        self.digest = hashlib.sha256(pack([(tool.manifest.text, tool.archives) for tool in self.tools])).hexdigest()

    def _tool(self, member: Member) -> Tool:
        try:
            manifest = self._read_manifest(b"".join(self._zip.pieces(member.info, CHUNK_BYTES)))
        except Refusal as refusal:
            raise unusable(f"{member.path}: {refusal.message}", refusal.error) from None
        return Tool(manifest, [self._archive(member.path, path) for path in manifest.archive_paths])

    def _archive(self, manifest_path: str, given: str) -> Archive:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(manifest_path), plain_path(given)))
        if not (member := self._zip.find(path)):
            raise unusable(f"{manifest_path} names the archive {given}, but it holds no file {path}")
        name = posixpath.basename(path)
        if name.startswith(".") or ":" in name or len(name.encode()) > limits.ARCHIVE_NAME_BYTES:
            rule = f"at most {limits.ARCHIVE_NAME_BYTES} bytes, no colon, and no dot at its start"
            raise unusable(f"{manifest_path} names the archive {given}, but an archive's name has {rule}")
        self._archives[member.sha256] = member
        return Archive(name, member.info.file_size, member.sha256)

    def chunks(self) -> Iterator[Chunk]:
        """Yields what is stored of the package, which leaves out the files that no manifest names."""
        yield TOOLS_KEY, pack(self.tools)
        for sha256, member in self._archives.items():
            for number, piece in enumerate(self._zip.pieces(member.info, CHUNK_BYTES)):
                yield _archive_key(sha256, number), piece


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise unusable(f"it holds over {limit:,} {what}", Error.LimitExceeded)


def _check_services_differ(tools: dict[str, Tool]) -> None:
    paths: dict[str, str] = {}
    for path, tool in tools.items():
        service = tool.manifest.service.name
        if paths.setdefault(service, path) != path:
            raise unusable(f"both {paths[service]} and {path} are for the service {service}")
