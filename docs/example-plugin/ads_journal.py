"""An example plugin: each space is an append-only file, replayed into memory. Simple, and only for small data."""

import fcntl
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec

from plugdb import Commit, Conflict, LogPage, OutcomeUnknown, Page, Record, Settings, Unavailable, count_within, pack
from plugdb.blocking import BlockingBackend

# The writes, the log entry, and the position through which the log is trimmed.
Frame = tuple[dict[bytes, Record | None], bytes | None, int]


class JournalSettings(Settings, frozen=True, kw_only=True):
    folder: str


class JournalBackend(BlockingBackend[JournalSettings]):
    settings_type = JournalSettings

    def connect(self) -> "Journals":
        folder = self.data_dir / self.settings.folder / self.settings.namespace
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return Journals(folder)


@dataclass
class Space:
    records: dict[bytes, Record] = field(default_factory=dict)
    log: list[bytes] = field(default_factory=list)
    trimmed: int = 0
    replayed: int = 0

    def catch_up(self, file: BinaryIO) -> None:
        """Stops at a frame that a crash left torn; the next append overwrites it."""
        file.seek(self.replayed)
        while (header := file.read(8)) and (data := file.read(int.from_bytes(header[:4]))):
            if zlib.crc32(data) != int.from_bytes(header[4:]):
                return
            writes, entry, trimmed = msgspec.msgpack.decode(data, type=Frame)
            for key, record in writes.items():
                if record:
                    self.records[key] = record
                else:
                    self.records.pop(key, None)
            self.log += [] if entry is None else [entry]
            self.trimmed, self.replayed = max(self.trimmed, trimmed), file.tell()

    def append(self, file: BinaryIO, frame: Frame) -> None:
        data = pack(frame)
        try:
            file.truncate(self.replayed)
            file.write(len(data).to_bytes(4) + zlib.crc32(data).to_bytes(4) + data)
            file.flush()
            os.fsync(file.fileno())
        except OSError as error:
            raise OutcomeUnknown(str(error)) from error


def fetched(records: Sequence[Record | None], values: bool, budget: int) -> list[Record | None]:
    if not values:
        return [record and Record(record.stamp, record.expires) for record in records]
    return list(records[: count_within([len(pack(each.value)) if each else 0 for each in records], budget)])


class Journals:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spaces: dict[str, Space] = {}

    @contextmanager
    def locked(self, name: str) -> Iterator[tuple[Space, BinaryIO]]:
        """The file lock keeps out other threads and other processes alike."""
        try:
            with (self.folder / name).open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                size = os.fstat(file.fileno()).st_size
                if name not in self.spaces or size < self.spaces[name].replayed:  # New, or dropped.
                    self.spaces[name] = Space()
                    folder = os.open(self.folder, os.O_RDONLY)
                    os.fsync(folder)
                    os.close(folder)
                self.spaces[name].catch_up(file)
                yield self.spaces[name], file
        except OSError as error:
            raise Unavailable(str(error)) from error

    def close(self) -> None:
        self.spaces.clear()

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        with self.locked(space) as (state, _):
            return fetched([state.records.get(key) for key in keys], values, budget)

    def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        with self.locked(space) as (state, _):
            keys = sorted((key for key in state.records if start <= key < stop), reverse=reverse)
            records = fetched([state.records[key] for key in keys[:limit]], values, budget)
        rows = [(key, record) for key, record in zip(keys, records, strict=False) if record]
        return Page(rows, more=len(rows) < len(keys))

    def commit(self, space: str, commit: Commit) -> None:
        with self.locked(space) as (state, file):
            for key, stamp in commit.checks.items():
                if state.records.get(key, Record(0)).stamp != stamp:
                    raise Conflict
            if commit.writes or commit.log is not None:
                state.append(file, (commit.writes, commit.log, 0))

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        with self.locked(space) as (state, _):
            first = max(after, state.trimmed)
            entries = state.log[first : first + limit]
            entries = entries[: count_within(list(map(len, entries)), budget)]
            return LogPage(list(enumerate(entries, first + 1)), len(state.log), state.trimmed)

    def log_heads(self, spaces: Sequence[str]) -> list[int]:
        return [self.read_log(space, 0, limit=0, budget=1).head for space in spaces]

    def trim_log(self, space: str, through: int) -> None:
        with self.locked(space) as (state, file):
            state.append(file, ({}, None, through))

    def drop(self, space: str) -> bool:
        with self.locked(space) as (_, file):
            file.truncate(0)
        return True
