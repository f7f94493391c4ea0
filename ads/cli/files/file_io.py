"""Read a file's lines, and hold a transfer in a temporary file until it is known to be complete."""

import codecs
import io
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import webencodings

from ads.cli.files.records import Problem, Record, size_in_bytes
from ads.model.limits import ATOMIC_ITEMS, MIB, VALUE_BYTES

COLUMN_MARKUP = 200
LONGEST_ESCAPE = 8
LONGEST_LINE = 8 * VALUE_BYTES
ADVICE = "save the file as UTF-8, or name its encoding, such as --encoding cp1252. A workbook needs --format xlsx"


def read_lines(file: BinaryIO, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines with their line endings. A byte order mark overrules `encoding`."""
    chunks = iter(lambda: file.read(MIB), b"")
    number, last = 1, ""
    try:
        texts, _ = webencodings.iter_decode(chunks, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
        for text in texts:
            # The last line may go on in the next chunk, even if only with the LF after its CR.
            *lines, last = io.StringIO(last + text, newline="")
            yield from lines
            number += len(lines)
            if len(last) > LONGEST_LINE:
                raise Problem(number, "the line is longer than any row can be")
    except UnicodeDecodeError as error:
        number += len(re.findall("\r\n?|\n", last + error.object[: error.start].decode(error.encoding, "replace")))
        raise Problem(number, f"byte 0x{error.object[error.start]:02X} is not {encoding} text; {ADVICE}") from None
    except UnicodeError as error:
        raise Problem(number, f"{error}; give --encoding {encoding}-le or {encoding}-be") from None
    if last:
        yield last


def portions(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Group records into portions that each fit in one request, so that a failure leaves a known count."""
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
    """Store the records in a temporary file, and yield a function that replays them in portions."""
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
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file that gets its name only once all of it is on disk. A pipe or a device is written directly."""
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
