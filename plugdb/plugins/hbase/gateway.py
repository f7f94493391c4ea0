"""The few Thrift calls that the plugin makes on its table, each one round trip unless it says otherwise."""

import select
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any, Protocol, TypeVar

import happybase
from thriftpy2.thrift import TException

from plugdb import Unavailable

thrift: Any = __import__("Hbase_thrift")  # happybase registers its Thrift module under this name.

T = TypeVar("T")


class Cell(Protocol):
    value: bytes
    timestamp: int


Cells = dict[bytes, bytes]
TimestampedCells = dict[bytes, Cell]
RowChange = Mapping[bytes, bytes | None]
"""None deletes a column or a family up to the call's timestamp. That also hides such puts if they arrive later."""
Changes = Mapping[bytes, RowChange]

CALL_BYTES = 1_500_000
"""A call of this size fits the gateway's default frame. Only a single larger row or cell makes a larger call."""
CELL_OVERHEAD = 40
PAGE_ROWS = 1000
DEFAULT_FRAME_BYTES = 2 * 2**20
FRAME_SETTING = "hbase.regionserver.thrift.framed.max_frame_size_in_mb"

FAMILY = {"maxVersions": 1, "blockCacheEnabled": True, "bloomFilterType": "ROW"}


def cell_bytes(row: bytes, column: bytes, value: bytes | None) -> int:
    """Return a cell's size in HBase, where every cell repeats its row's key."""
    return len(row) + len(column) + len(value or b"") + CELL_OVERHEAD


def row_bytes(row: bytes, cells: RowChange) -> int:
    return sum(cell_bytes(row, column, value) for column, value in cells.items())


def values_of(cells: TimestampedCells) -> Cells:
    return {column: cell.value for column, cell in cells.items()}


def deleting(rows: Mapping[bytes, Iterable[bytes]]) -> Changes:
    return {row: dict.fromkeys(columns) for row, columns in rows.items()}


def _chunked(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    some: list[T] = []
    room = CALL_BYTES
    for item in items:
        size = size_of(item)
        if some and size > room:
            yield some
            some, room = [], CALL_BYTES
        some.append(item)
        room -= size
    if some:
        yield some


def pieces(rows: Iterable[tuple[bytes, RowChange]]) -> Iterator[tuple[bytes, RowChange]]:
    """Split the rows that are too large for a call. Use this only for rows that need not change atomically."""
    for row, cells in rows:
        for some in _chunked(((row, *cell) for cell in cells.items()), lambda cell: cell_bytes(*cell)):
            yield row, {column: value for _, column, value in some}


def calls(rows: Iterable[tuple[bytes, RowChange]]) -> Iterator[Changes]:
    """Group rows into calls. Two pieces of one row never share a call, as together they are too large."""
    return map(dict, _chunked(rows, lambda each: row_bytes(*each)))


class Gateway:
    def __init__(self, table: str, address: dict[str, Any], timeout: float) -> None:
        self._table = table.encode()
        self._options = address | {"timeout": timeout * 1000}
        self._connections: dict[int, Any] = {}

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _send(self, method: str, *arguments: object) -> Any:
        """Send a call on this thread's connection. Every failure is Unavailable, though a write may have happened."""
        thread = threading.get_ident()
        connection = self._connections.pop(thread, None)
        try:
            # The gateway closes idle sockets, which shows as something to read.
            if connection and _is_readable(connection.transport):
                connection.close()
                connection = None
            connection = connection or happybase.Connection(**self._options)
            result = getattr(connection.client, method)(*arguments)
        except (TException, OSError) as error:
            if connection:
                connection.close()
            raise Unavailable(f"HBase at {self._options['host']}: {str(error)[:500]}") from error
        self._connections[thread] = connection
        return result

    def _call(self, method: str, *arguments: object) -> Any:
        return self._send(method, self._table, *arguments, {})

    def create_table(self, *families: str) -> None:
        if self._table not in self._send("getTableNames"):
            descriptors = [thrift.ColumnDescriptor(name=f"{family}:", **FAMILY) for family in families]
            with suppress(Unavailable):  # Another node may be making it. If not, the next call will tell.
                self._send("createTable", self._table, descriptors)

    def get(self, rows: Sequence[bytes], columns: list[bytes] | None) -> dict[bytes, TimestampedCells]:
        """Read rows, in one round trip for each CALL_BYTES of keys."""
        found: dict[bytes, TimestampedCells] = {}
        for some in _chunked(rows, lambda row: len(row) + CELL_OVERHEAD):
            found.update(_rows(self._call("getRowsWithColumns", some, columns)))
        return found

    def get_row(self, row: bytes, columns: list[bytes] | None = None) -> Cells:
        return values_of(self.get([row], columns).get(row, {}))

    def exists(self, row: bytes) -> bool:
        """Check for a row without fetching its values. This takes three round trips."""
        return bool(self.scan(row, row + b"\0", [b"m"], 1, keys_only=True))

    def scan(
        self,
        start: bytes,
        stop: bytes,
        columns: list[bytes],
        limit: int,
        *,
        reverse: bool = False,
        keys_only: bool = False,
    ) -> list[tuple[bytes, TimestampedCells]]:
        """Scan in three round trips. `start` is included and `stop` is not, in either direction."""
        key_filter = b"KeyOnlyFilter() AND FirstKeyOnlyFilter()" if keys_only else None
        scan = thrift.TScan(start, stop, columns=columns, caching=limit, filterString=key_filter, reversed=reverse)
        scanner = self._call("scannerOpenWithScan", scan)
        found = self._send("scannerGetList", scanner, limit)
        self._send("scannerClose", scanner)
        return _rows(found)

    def mutate(self, changes: Changes, timestamp: int | None = None) -> None:
        """Each row's puts are written whole, but not the rows together."""
        batches = [
            thrift.BatchMutation(row, [thrift.Mutation(value is None, name, value) for name, value in cells.items()])
            for row, cells in changes.items()
        ]
        try:
            if timestamp is None:
                self._call("mutateRows", batches)
            else:
                self._call("mutateRowsTs", batches, timestamp)
        except Unavailable as error:
            # The gateway answers a frame that is too large only by closing the connection.
            if (
                self._options["transport"] == "framed"
                and sum(starmap(row_bytes, changes.items())) > DEFAULT_FRAME_BYTES
            ):
                raise Unavailable(f"{error}; for large items, set {FRAME_SETTING} to 16") from error
            raise

    def delete_some(self, start: bytes, stop: bytes, families: Sequence[bytes]) -> bool:
        """Delete one page of a range, and say whether the range held any rows."""
        found = self.scan(start, stop, list(families), PAGE_ROWS, keys_only=True)
        for changes in calls(deleting({row: families for row, _ in found}).items()):
            self.mutate(changes)
        return bool(found)

    def check_and_put(self, row: bytes, column: bytes, old: bytes | None, new: bytes) -> bool:
        return bool(self._call("checkAndPut", row, column, old, thrift.Mutation(False, column, new)))


def _rows(results: list[Any]) -> list[tuple[bytes, TimestampedCells]]:
    return [(result.row, result.columns) for result in results]


def _is_readable(transport: Any) -> bool:
    poller = select.poll()
    poller.register(transport.sock, select.POLLIN)
    return bool(poller.poll(0))
