"""Stream a backup to and from a file, checking it on the way."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import BinaryIO

import msgspec

from ads.client import errors
from ads.client.session import Session
from ads.client.transport import Lost
from ads.model import backup_frames as kinds
from ads.model.backup_frames import FrameReader
from ads.model.dataspaces import Definition
from ads.model.deployments import Deployment, Package
from ads.model.errors import Refusal
from ads.model.limits import MIB
from ads.model.services import Service

OnProgress = Callable[[int], object] | None
"""The callback receives the number of bytes transferred so far."""


@contextmanager
def _as_client_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise errors.BY_NAME[refusal.error.name](refusal.message) from None


async def download(session: Session, path: str, file: BinaryIO, on_progress: OnProgress) -> int:
    frames, size = FrameReader(), 0
    with closing(await session.download(path, session.timeout)) as stream, _as_client_errors():
        try:
            while chunk := await stream.read():
                frames.feed(chunk)
                file.write(chunk)
                size += len(chunk)
                if on_progress:
                    on_progress(size)
        except Lost as cause:
            raise session.unreachable(cause) from cause
        frames.close()
    return size


def read_chunks(file: BinaryIO, on_progress: OnProgress) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(MIB):
        yield chunk
        size += len(chunk)
        if on_progress:
            on_progress(size)


class BackedUp(msgspec.Struct):
    name: str
    owner: str | None
    data_type: str
    instance_id: str
    encrypted: bool
    listeners: list[str]

    size: int = 0
    """Its items take this many bytes in the file."""


class Contents(msgspec.Struct):
    time: datetime | None = None
    installation: str | None = None
    dataspaces: list[BackedUp] = []
    services: list[str] = []
    packages: list[str] = []
    deployments: list[str] = []


def check(file: BinaryIO) -> Contents:
    """List a backup's contents. Raise InvalidRequest unless the rest of the file is a complete backup."""
    frames, contents = FrameReader(), Contents()
    with _as_client_errors():
        for chunk in read_chunks(file, None):
            for kind, payload in frames.feed(chunk):
                try:
                    _add_frame(contents, kind, payload)
                except (msgspec.DecodeError, IndexError, ValueError, OverflowError, OSError):
                    raise kinds.damaged("a frame does not hold what its kind says") from None
        frames.close()
    return contents


def _add_frame(contents: Contents, kind: bytes, payload: bytes) -> None:
    decode = partial(msgspec.msgpack.decode, payload)
    if kind == kinds.HEADER:
        header = decode(type=kinds.Header)
        contents.time, contents.installation = datetime.fromtimestamp(header.began_ms / 1000, UTC), header.installation
    elif kind == kinds.DEFINITION:
        instance_id, it = decode(type=tuple[str, Definition])
        listed = BackedUp(it.name, it.owner, it.data_type, instance_id, bool(it.wrapped_key), list(it.listeners))
        contents.dataspaces.append(listed)
    elif kind in (kinds.ITEMS, kinds.CHANGES):
        contents.dataspaces[int.from_bytes(payload[: kinds.NUMBER_BYTES])].size += len(payload)
    elif kind == kinds.SERVICE:
        contents.services.append(decode(type=Service).name)
    elif kind == kinds.PACKAGE:
        contents.packages.append(decode(type=Package).label)
    elif kind == kinds.DEPLOYMENT:
        contents.deployments.append(decode(type=Deployment).service)
