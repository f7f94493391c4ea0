"""The backend for FoundationDB 7.1 or later. Every call is one transaction.

Under `NAMESPACE/SPACE/`, a record's header is at `h`. A small value follows it, and a large one is in chunks at `v`.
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
    LONG_LOG_BYTES,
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
HEADER = struct.Struct(">QQI")
"""A header holds the stamp, the expiry and the value's size."""
INLINE_BYTES = 2048
CHUNK_BYTES = 90_000
VERSIONSTAMP_BYTES = 10
"""The first eight bytes of a versionstamp are the commit version."""

# A transaction holds 10 MB, and each key's conflict ranges count towards that.
SHARED_LOG_BYTES = 2_000_000
FINE_CONFLICT_BYTES = 200_000
COMMIT_WINDOW_VERSIONS = 60_000_000
"""This is well above the five seconds within which a transaction must commit."""

_loading = threading.Lock()
"""The binding loads once in a process, and not safely from two threads."""


class FoundationDBSettings(Settings, frozen=True, kw_only=True):
    cluster_file: str | None = None


class FoundationDBBackend(BlockingBackend[FoundationDBSettings]):
    settings_type = FoundationDBSettings
    max_log_bytes = LONG_LOG_BYTES
    reads_one_moment = True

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
    """Start reading the chunks. Iterating over the result waits for them."""
    return transaction.get_range(prefix, prefix + b"\xff", streaming_mode=fdb.StreamingMode.want_all)


def _joined(chunks: Iterable[Any]) -> bytes:
    return b"".join(chunk.value for chunk in chunks)


def _split(prefix: bytes, data: bytes) -> dict[bytes, bytes]:
    starts = range(0, len(data), CHUNK_BYTES)
    return {prefix + bytes([n]): data[start : start + CHUNK_BYTES] for n, start in enumerate(starts)}


def _value_prefix(prefix: bytes, key: bytes) -> bytes:
    return prefix + b"v" + len(key).to_bytes(2) + key


def _versionstamped(before: bytes) -> bytes:
    """Append a placeholder, which the cluster replaces with the commit's versionstamp."""
    return before + bytes(VERSIONSTAMP_BYTES) + struct.pack("<I", len(before))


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
        """Run and commit a transaction, with retries. With `once`, never retry a commit that may have happened."""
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
    def _headers(reader: Any, prefix: bytes, keys: Iterable[bytes]) -> list[bytes | None]:
        reads = [reader.get(prefix + b"h" + key) for key in keys]  # All are sent before the first is awaited.
        return [read.value for read in reads]

    @staticmethod
    def _records(
        reader: Any, prefix: bytes, keys: Sequence[bytes], headers: Sequence[bytes | None], values: bool, budget: int
    ) -> list[Record | None]:
        fields = [HEADER.unpack_from(header) if header else (0, 0, 0) for header in headers]
        if not values:
            return [Record(stamp, expires) if stamp else None for stamp, expires, _ in fields]
        fields = fields[: count_within([size for _, _, size in fields], budget)]
        sources: list[Any] = [
            _chunks(reader, _value_prefix(prefix, key)) if size > INLINE_BYTES else header and header[HEADER.size :]
            for key, header, (_, _, size) in zip(keys, headers, fields, strict=False)
        ]
        return [
            Record(stamp, expires, unpack(_joined(source) if size > INLINE_BYTES else source)) if stamp else None
            for (stamp, expires, size), source in zip(fields, sources, strict=True)
        ]

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        prefix = self._prefix(space)

        def work(transaction: Any) -> list[Record | None]:
            reader = transaction.snapshot
            return self._records(reader, prefix, keys, self._headers(reader, prefix, keys), values, budget)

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
            headers = dict(
                zip(keys, self._headers(transaction.snapshot if coarse else transaction, prefix, keys), strict=True)
            )
            for key, stamp in commit.checks.items():
                if int.from_bytes((headers[key] or b"")[:8]) != stamp:
                    raise Conflict
            if coarse and (commit.writes or commit.log is not None):
                transaction.add_read_conflict_range(prefix + b"h", prefix + b"i")
                transaction.add_write_conflict_range(prefix + b"h", prefix + b"i")
            for key, record in commit.writes.items():
                self._write(transaction, prefix, key, headers[key], record, coarse)
            if commit.log is not None:
                self._append(transaction, prefix, commit.log)

        self._transact(work, once=True)

    @staticmethod
    def _write(
        transaction: Any, prefix: bytes, key: bytes, old: bytes | None, new: Record | None, coarse: bool
    ) -> None:
        if old and HEADER.unpack_from(old)[2] > INLINE_BYTES:
            transaction.clear_range(_value_prefix(prefix, key), _value_prefix(prefix, key) + b"\xff")
        cells: dict[bytes, bytes | None] = {prefix + b"h" + key: None}
        if new:
            packed = pack(new.value)
            inline = packed if len(packed) <= INLINE_BYTES else b""
            cells[prefix + b"h" + key] = HEADER.pack(new.stamp, new.expires, len(packed)) + inline
            if not inline:
                cells.update(_split(_value_prefix(prefix, key), packed))
        for cell_key, data in cells.items():
            if coarse:
                transaction.options.set_next_write_no_write_conflict_range()
            if data is None:
                transaction.clear(cell_key)
            else:
                transaction.set(cell_key, data)

    def _append(self, transaction: Any, prefix: bytes, entry: bytes) -> None:
        stored = pack(entry)
        if len(entry) > CHUNK_BYTES:
            # The name begins with the read version, so that trimming finds the chunks even if the commit never happens.
            blob = transaction.get_read_version().wait().to_bytes(8) + secrets.token_bytes(8)
            stored = pack([blob])

            def write_chunks(into: Any) -> None:
                for cell_key, chunk in _split(prefix + b"b" + blob, entry).items():
                    into.set(cell_key, chunk)

            if len(entry) <= SHARED_LOG_BYTES:
                write_chunks(transaction)
            else:
                self._transact(write_chunks)
        transaction.set_versionstamped_key(_versionstamped(prefix + b"l"), stored)
        transaction.set_versionstamped_value(prefix + b"mhead", _versionstamped(b""))

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        prefix = self._prefix(space)

        def work(transaction: Any) -> LogPage:
            reader = transaction.snapshot
            positions = [reader.get(prefix + name) for name in (b"mhead", b"mtrimmed")]
            start = prefix + b"l" + (after + 1).to_bytes(VERSIONSTAMP_BYTES)
            entries, left = [], budget
            for each in reader.get_range(start, prefix + b"m", limit) if limit else ():
                stored = unpack(each.value)
                entry = stored if isinstance(stored, bytes) else _joined(_chunks(reader, prefix + b"b" + stored[0]))
                entries.append((int.from_bytes(each.key[-VERSIONSTAMP_BYTES:]), entry))
                if (left := left - len(entry)) <= 0:
                    break
            head, trimmed = (int.from_bytes(position.value or b"") for position in positions)
            return LogPage(entries, head, trimmed)

        return self._transact(work)

    def log_heads(self, spaces: Sequence[str]) -> list[int]:
        def work(transaction: Any) -> list[int]:
            reads = [transaction.snapshot.get(self._prefix(space) + b"mhead") for space in spaces]
            return [int.from_bytes(read.value or b"") for read in reads]

        return self._transact(work)

    def trim_log(self, space: str, through: int) -> None:
        prefix, position = self._prefix(space), through.to_bytes(VERSIONSTAMP_BYTES)
        settled = max(0, int.from_bytes(position[:8]) - COMMIT_WINDOW_VERSIONS)

        def work(transaction: Any) -> None:
            transaction.byte_max(prefix + b"mtrimmed", position)
            transaction.clear_range(prefix + b"l", prefix + b"l" + position + b"\0")
            transaction.clear_range(prefix + b"b", prefix + b"b" + settled.to_bytes(8))

        self._transact(work)

    def drop(self, space: str) -> bool:
        self._transact(lambda transaction: transaction.clear_range_startswith(self._prefix(space)))
        return True
