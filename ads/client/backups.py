"""Streams a backup to and from a file, checking it on the way."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

from ads.client import errors
from ads.client.session import Session
from ads.client.transport import Lost
from ads.model.backup_frames import FrameReader
from ads.model.errors import Refusal
from ads.model.limits import MIB

OnProgress = Callable[[int], object] | None
"""Is told the bytes so far."""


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
            while piece := await stream.read():
                frames.feed(piece)
                file.write(piece)
                size += len(piece)
                if on_progress:
                    on_progress(size)
        except Lost as cause:
            raise session.unreachable(cause) from cause
        frames.close()
    return size


def pieces_of(file: BinaryIO, on_progress: OnProgress) -> Iterator[bytes]:
    size = 0
    while piece := file.read(MIB):
        yield piece
        size += len(piece)
        if on_progress:
            on_progress(size)


def check(file: BinaryIO) -> None:
    """Raises InvalidRequest unless the rest of the file is a whole backup."""
    frames = FrameReader()
    with _as_client_errors():
        for piece in pieces_of(file, None):
            frames.feed(piece)
        frames.close()
