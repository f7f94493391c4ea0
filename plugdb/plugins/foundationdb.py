"""FoundationDB 7.1 or later. Every call is one transaction.

Under `NAMESPACE/SPACE/`, a key's head is at `h`, with the value if that is small and else with chunks at `v`.
The log is at `l`, in order of versionstamps. An entry too long for one value is in chunks at `b`.
"""

import secrets
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import fdb

from plugdb import (
    Commit,
    Conflict,
    LogPage,
    Misconfigured,
    OutcomeUnknown,
    Page,
    Record,
    Settings,
    Unavailable,
    count_within,
    pack,
    unpack,
)
from plugdb.blocking import BlockingBackend

T = TypeVar("T")

API_VERSION = 710
HEAD = struct.Struct(">QQI")
"""Stamp, expiry and the value's size."""
INLINE_BYTES = 2048
CHUNK_BYTES = 90_000
STAMP_BYTES = 10
"""Of a versionstamp, whose first eight are the commit version."""

# A transaction holds 10 MB, and each key's conflict ranges count towards that.
SHARED_LOG_BYTES = 2_000_000
FINE_CONFLICT_BYTES = 200_000
COMMIT_WINDOW_VERSIONS = 60_000_000
"""Well above the five seconds within which a transaction must commit."""

_loading = threading.Lock()
"""The binding loads once in a process, and not safely from two threads."""


class FoundationDBSettings(Settings, frozen=True, kw_only=True):
    cluster_file: str | None = None


class FoundationDBBackend(BlockingBackend[FoundationDBSettings]):
    settings_type = FoundationDBSettings

    def connect(self) -> "FoundationDBStore":
        try:
            with _loading:
                fdb.api_version(API_VERSION)
        except Exception as error:
            raise Misconfigured(
                f"{error} Install FoundationDB's client library, and the binding of the same release, "
                "for example pip install 'foundationdb==7.3.*'"
            ) from error
        path = self.settings.cluster_file
        try:
            database = fdb.open(path and str(Path(self.data_dir, path)))
        except fdb.FDBError as error:
            raise Misconfigured(f"cannot use the cluster file {path or 'at its default place'}: {error}") from error
        store = FoundationDBStore(database, self.settings)
        self.check_layout(store.stored_layout(self.layout))
        return store


def _chunks(transaction: Any, prefix: bytes) -> Any:
    """Starts the read; iterating waits for it."""
    return transaction.get_range(prefix, prefix + b"\xff", streaming_mode=fdb.StreamingMode.want_all)


def _joined(chunks: Iterable[Any]) -> bytes:
    return b"".join(chunk.value for chunk in chunks)


def _split(prefix: bytes, data: bytes) -> dict[bytes, bytes]:
    starts = range(0, len(data), CHUNK_BYTES)
    return {prefix + bytes([n]): data[start : start + CHUNK_BYTES] for n, start in enumerate(starts)}


def _value_prefix(prefix: bytes, key: bytes) -> bytes:
    return prefix + b"v" + len(key).to_bytes(2) + key


def _stamped(before: bytes) -> bytes:
    """For the cluster to put the commit's versionstamp after these bytes."""
    return before + bytes(STAMP_BYTES) + struct.pack("<I", len(before))


class FoundationDBStore:
    def __init__(self, database: Any, settings: FoundationDBSettings) -> None:
        self._database = database
        self._namespace = settings.namespace.encode() + b"/"
        self._timeout_ms = round(settings.timeout * 1000)

    def close(self) -> None:
        """The binding keeps one database for each cluster file until the process ends."""

    def _prefix(self, space: str) -> bytes:
        return self._namespace + space.encode() + b"/"

    def _transact(self, work: Callable[[Any], T], *, once: bool = False) -> T:
        """With `once`, a commit that may have happened is not tried again, as @transactional would."""
        transaction = self._database.create_transaction()
        transaction.options.set_timeout(self._timeout_ms)
        while True:
            committing = False
            try:
                result = work(transaction)
                committing = True
                transaction.commit().wait()
                return result
            except fdb.FDBError as error:
                if once and committing and not fdb.predicates.is_retryable_not_committed(error):
                    raise OutcomeUnknown(str(error)) from error
                try:
                    transaction.on_error(error.code).wait()
                except fdb.FDBError as final:
                    raise Unavailable(str(final)) from final

    def stored_layout(self, current: int) -> int:
        def work(transaction: Any) -> int:
            key = self._namespace + b"!layout"
            if not (stored := transaction.get(key).value):
                transaction.set(key, stored := b"%d" % current)
            return int(stored)

        return self._transact(work)

    @staticmethod
    def _heads(reader: Any, prefix: bytes, keys: Iterable[bytes]) -> list[bytes | None]:
        reads = [reader.get(prefix + b"h" + key) for key in keys]  # All are sent before the first is awaited.
        return [read.value for read in reads]

    @staticmethod
    def _records(
        reader: Any, prefix: bytes, keys: Sequence[bytes], heads: Sequence[bytes | None], values: bool, budget: int
    ) -> list[Record | None]:
        fields = [HEAD.unpack_from(head) if head else (0, 0, 0) for head in heads]
        if not values:
            return [Record(stamp, expires) if stamp else None for stamp, expires, _ in fields]
        fields = fields[: count_within([size for _, _, size in fields], budget)]
        sources: list[Any] = [
            _chunks(reader, _value_prefix(prefix, key)) if size > INLINE_BYTES else head and head[HEAD.size :]
            for key, head, (_, _, size) in zip(keys, heads, fields, strict=False)
        ]
        return [
            Record(stamp, expires, unpack(_joined(source) if size > INLINE_BYTES else source)) if stamp else None
            for (stamp, expires, size), source in zip(fields, sources, strict=True)
        ]

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        prefix = self._prefix(space)

        def work(transaction: Any) -> list[Record | None]:
            reader = transaction.snapshot
            return self._records(reader, prefix, keys, self._heads(reader, prefix, keys), values, budget)

        return self._transact(work)

    def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        prefix = self._prefix(space)

        def work(transaction: Any) -> Page:
            reader = transaction.snapshot
            bounds = prefix + b"h" + start, prefix + b"h" + stop
            found = list(reader.get_range(*bounds, limit, reverse, fdb.StreamingMode.want_all))
            keys = [each.key[len(prefix) + 1 :] for each in found]
            records = self._records(reader, prefix, keys, [each.value for each in found], values, budget)
            rows = [(key, record) for key, record in zip(keys, records, strict=False) if record]
            return Page(rows, more=len(found) == limit or len(rows) < len(found))

        return self._transact(work)

    def commit(self, space: str, commit: Commit) -> None:
        prefix = self._prefix(space)
        keys = list(dict.fromkeys((*commit.checks, *commit.writes)))
        coarse = sum(map(len, keys)) + len(keys) * len(prefix) > FINE_CONFLICT_BYTES

        def work(transaction: Any) -> None:
            heads = dict(
                zip(keys, self._heads(transaction.snapshot if coarse else transaction, prefix, keys), strict=True)
            )
            for key, stamp in commit.checks.items():
                if int.from_bytes((heads[key] or b"")[:8]) != stamp:
                    raise Conflict
            if coarse and commit.writes:
                transaction.add_read_conflict_range(prefix + b"h", prefix + b"i")
                transaction.add_write_conflict_range(prefix + b"h", prefix + b"i")
            for key, record in commit.writes.items():
                self._write(transaction, prefix, key, heads[key], record, coarse)
            if commit.log is not None:
                self._append(transaction, prefix, commit.log)

        self._transact(work, once=True)

    @staticmethod
    def _write(
        transaction: Any, prefix: bytes, key: bytes, old: bytes | None, new: Record | None, coarse: bool
    ) -> None:
        if old and HEAD.unpack_from(old)[2] > INLINE_BYTES:
            transaction.clear_range(_value_prefix(prefix, key), _value_prefix(prefix, key) + b"\xff")
        cells: dict[bytes, bytes | None] = {prefix + b"h" + key: None}
        if new:
            packed = pack(new.value)
            inline = packed if len(packed) <= INLINE_BYTES else b""
            cells[prefix + b"h" + key] = HEAD.pack(new.stamp, new.expires, len(packed)) + inline
            if not inline:
                cells.update(_split(_value_prefix(prefix, key), packed))
        for place, data in cells.items():
            if coarse:
                transaction.options.set_next_write_no_write_conflict_range()
            if data is None:
                transaction.clear(place)
            else:
                transaction.set(place, data)

    def _append(self, transaction: Any, prefix: bytes, entry: bytes) -> None:
        stored = pack(entry)
        if len(entry) > CHUNK_BYTES:
            # Named by the read version, so that trimming finds the chunks, also of a commit that never happened.
            blob = transaction.get_read_version().wait().to_bytes(8) + secrets.token_bytes(8)
            stored = pack([blob])

            def write_chunks(into: Any) -> None:
                for place, chunk in _split(prefix + b"b" + blob, entry).items():
                    into.set(place, chunk)

            if len(entry) <= SHARED_LOG_BYTES:
                write_chunks(transaction)
            else:
                self._transact(write_chunks)
        transaction.set_versionstamped_key(_stamped(prefix + b"l"), stored)
        transaction.set_versionstamped_value(prefix + b"mhead", _stamped(b""))

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        prefix = self._prefix(space)

        def work(transaction: Any) -> LogPage:
            reader = transaction.snapshot
            marks = [reader.get(prefix + name) for name in (b"mhead", b"mtrimmed")]
            start = prefix + b"l" + (after + 1).to_bytes(STAMP_BYTES)
            entries, left = [], budget
            for each in reader.get_range(start, prefix + b"m", limit) if limit else ():
                stored = unpack(each.value)
                entry = stored if isinstance(stored, bytes) else _joined(_chunks(reader, prefix + b"b" + stored[0]))
                entries.append((int.from_bytes(each.key[-STAMP_BYTES:]), entry))
                if (left := left - len(entry)) <= 0:
                    break
            head, trimmed = (int.from_bytes(mark.value or b"") for mark in marks)
            return LogPage(entries, head, trimmed)

        return self._transact(work)

    def log_heads(self, spaces: Sequence[str]) -> list[int]:
        def work(transaction: Any) -> list[int]:
            reads = [transaction.snapshot.get(self._prefix(space) + b"mhead") for space in spaces]
            return [int.from_bytes(read.value or b"") for read in reads]

        return self._transact(work)

    def trim_log(self, space: str, through: int) -> None:
        prefix, position = self._prefix(space), through.to_bytes(STAMP_BYTES)
        settled = max(0, int.from_bytes(position[:8]) - COMMIT_WINDOW_VERSIONS)

        def work(transaction: Any) -> None:
            transaction.byte_max(prefix + b"mtrimmed", position)
            transaction.clear_range(prefix + b"l", prefix + b"l" + position + b"\0")
            transaction.clear_range(prefix + b"b", prefix + b"b" + settled.to_bytes(8))

        self._transact(work)

    def drop(self, space: str) -> bool:
        self._transact(lambda transaction: transaction.clear_range_startswith(self._prefix(space)))
        return True
