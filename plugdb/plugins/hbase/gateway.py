"""The few Thrift calls that the plugin makes on its table, each one round trip unless it says otherwise."""

import select
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import happybase
from thriftpy2.thrift import TException

from plugdb import Unavailable

thrift: Any = __import__("Hbase_thrift")  # happybase registers its Thrift module under this name.

Cells = dict[bytes, bytes]

FAMILY = {"maxVersions": 1, "blockCacheEnabled": True, "bloomFilterType": "ROW"}


class Gateway:
    def __init__(self, table: str, address: dict[str, Any], timeout: float) -> None:
        self._table = table.encode()
        self._options = address | {"timeout": timeout * 1000}
        self._connections: dict[int, Any] = {}

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _send(self, method: str, *arguments: object) -> Any:
        """Each thread has its own connection. Every failure is Unavailable, though a write may have happened."""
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

    def get(self, rows: Sequence[bytes], columns: list[bytes] | None) -> dict[bytes, Cells]:
        return dict(_rows(self._call("getRowsWithColumns", list(rows), columns))) if rows else {}

    def scan(
        self, start: bytes, stop: bytes, columns: list[bytes], limit: int, *, reverse: bool = False, bare: bool = False
    ) -> list[tuple[bytes, Cells]]:
        """Three round trips. `start` is included and `stop` is not, in either direction."""
        only_keys = b"KeyOnlyFilter() AND FirstKeyOnlyFilter()" if bare else None
        scan = thrift.TScan(start, stop, columns=columns, caching=limit, filterString=only_keys, reversed=reverse)
        scanner = self._call("scannerOpenWithScan", scan)
        found = self._send("scannerGetList", scanner, limit)
        self._send("scannerClose", scanner)
        return _rows(found)

    def put(self, rows: Mapping[bytes, Cells], timestamp: int | None = None) -> None:
        """Each row is written whole, but not the rows together."""
        self._mutate(
            [
                thrift.BatchMutation(row, [thrift.Mutation(False, column, value) for column, value in cells.items()])
                for row, cells in rows.items()
            ],
            timestamp,
        )

    def delete(self, rows: Mapping[bytes, Iterable[bytes]], timestamp: int | None = None) -> None:
        """Hides those columns or families up to the timestamp, from puts that come later too."""
        self._mutate(
            [
                thrift.BatchMutation(row, [thrift.Mutation(True, column) for column in columns])
                for row, columns in rows.items()
            ],
            timestamp,
        )

    def _mutate(self, batches: list[Any], timestamp: int | None) -> None:
        if batches and timestamp is None:
            self._call("mutateRows", batches)
        elif batches:
            self._call("mutateRowsTs", batches, timestamp)

    def swap(self, row: bytes, column: bytes, old: bytes | None, new: bytes) -> bool:
        return bool(self._call("checkAndPut", row, column, old, thrift.Mutation(False, column, new)))


def _rows(results: list[Any]) -> list[tuple[bytes, Cells]]:
    return [(result.row, {name: cell.value for name, cell in result.columns.items()}) for result in results]


def _is_readable(transport: Any) -> bool:
    poller = select.poll()
    poller.register(transport.sock, select.POLLIN)
    return bool(poller.poll(0))
