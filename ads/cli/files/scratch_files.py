"""Files that hold a transfer until it is known to be whole."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ads.cli.files.records import Record, size_in_bytes
from ads.model.limits import ATOMIC_ITEMS, MIB

COLUMN_MARKUP = 200
LONGEST_ESCAPE = 8


def portions(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Each is small enough for the client to send as one request, so that a failure leaves a known count."""
    portion: list[Record] = []
    size = 0
    for record in records:
        columns = len(record.cells) + len(record.cleared)
        cost = LONGEST_ESCAPE * (len(record.key) + size_in_bytes(record.cells)) + COLUMN_MARKUP * (columns + 1)
        if portion and (len(portion) == ATOMIC_ITEMS or size + cost > MIB):
            yield portion
            portion, size = [], 0
        portion.append(record)
        size += cost
    if portion:
        yield portion


@contextmanager
def spooled(records: Iterable[Record]) -> Iterator[Callable[[], Iterator[list[Record]]]]:
    """Reads them all into a nameless file. Each call of the result then gives them back in portions."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for portion in portions(records):
            pickle.dump(portion, file)
            count += 1

        def replay() -> Iterator[list[Record]]:
            file.seek(0)
            return (pickle.load(file) for _ in range(count))

        yield replay


@contextmanager
def whole_file(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """It takes its name only once all of it is on disk. A pipe or a device is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    target = path.resolve()
    partial = target.with_name(f".ads-{os.urandom(6).hex()}.part")
    try:
        file = os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if target.exists():
                partial.chmod(target.stat().st_mode & mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
