"""The backend for HBase, through its Thrift 1 gateway. The namespace is a table.

`commits.py` makes a commit atomic, and `cells.py` says how rows and cells are laid out.
"""

import random
import time
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from plugdb import LONG_LOG_BYTES, Commit, Conflict, LogPage, Page, Record, Settings, Unavailable, count_within
from plugdb.blocking import BlockingBackend
from plugdb.plugins.hbase.cells import (
    HEADER_CELLS,
    VALUE,
    WHOLE_ROW,
    Header,
    header_in,
    log_row,
    pointer_row,
    record_row,
    to_record,
)
from plugdb.plugins.hbase.commits import POINTER, Committer, decode_pointer
from plugdb.plugins.hbase.gateway import PAGE_ROWS, Gateway, values_of
from plugdb.plugins.hbase.staging import CommitPointer, stage

LAYOUT_ROW, LAYOUT_CELL = b"!layout", b"m:layout"
TRIMMED = b"m:trimmed"


class HBaseSettings(Settings, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 9090
    transport: Literal["buffered", "framed"] = "buffered"
    protocol: Literal["binary", "compact"] = "binary"


class HBaseBackend(BlockingBackend[HBaseSettings]):
    settings_type = HBaseSettings
    max_log_bytes = LONG_LOG_BYTES

    def connect(self) -> "HBaseStore":
        settings = self.settings
        address = {name: getattr(settings, name) for name in ("host", "port", "transport", "protocol")}
        gateway = Gateway(settings.namespace, address, settings.timeout)
        try:
            gateway.create_table("m", "c")
            gateway.check_and_put(LAYOUT_ROW, LAYOUT_CELL, None, b"%d" % self.layout)
            self.check_layout(int(gateway.get_row(LAYOUT_ROW)[LAYOUT_CELL]))
        except BaseException:
            gateway.close()
            raise
        return HBaseStore(gateway, settings.timeout)


class HBaseStore:
    def __init__(self, gateway: Gateway, timeout: float) -> None:
        self._gateway = gateway
        self._timeout = timeout
        self._committer = Committer(gateway, wait_seconds=timeout * 0.8)

    def close(self) -> None:
        self._committer.close()
        self._gateway.close()

    def _headers(self, pointer: CommitPointer, rows: Sequence[bytes]) -> dict[bytes, Header]:
        # A space without a commit pointer is new or dropped, so any row in it is from a late replay.
        found = self._gateway.get(rows, HEADER_CELLS) if pointer.number else {}
        return {row: header for row, cells in found.items() if (header := header_in(cells))}

    def _records(
        self, headers: Sequence[tuple[bytes, Header | None]], *, values: bool, budget: int
    ) -> list[Record | None]:
        if not values:
            return [Record(header.stamp, header.expires) if header else None for _, header in headers]
        headers = headers[: count_within([header.cost(row) if header else 0 for row, header in headers], budget)]
        not_inline = {row: header for row, header in headers if header and header.inline is None}
        found = self._gateway.get(
            [row for row, header in not_inline.items() if header.columns is None], [*HEADER_CELLS, VALUE]
        )
        # A record may have changed between the reads, so each read goes by the header that came with it.
        not_inline |= {row: header for row, cells in found.items() if (header := header_in(cells))}
        narrow = [row for row, header in not_inline.items() if header.columns is not None]
        found |= {row: {} for row in narrow} | self._gateway.get(narrow, None)
        records = []
        for row, header in headers:
            cells = found.get(row, {})
            current = header_in(cells) if row in not_inline else header
            records.append(to_record(current, values_of(cells)) if current else None)
        return records

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        rows = [record_row(space, key) for key in keys]
        headers = self._headers(self._committer.catch_up(space), rows)
        return self._records([(row, headers.get(row)) for row in rows], values=values, budget=budget)

    def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        if not self._committer.catch_up(space).number:
            return Page([], more=False)
        page = self._page(record_row(space, start), record_row(space, stop), reverse, limit, values, budget)
        return Page([(row[len(space) + 1 :], record) for row, record in page.rows], page.more)

    def _page(self, low: bytes, high: bytes, reverse: bool, limit: int, values: bool, budget: int) -> Page:
        batch = limit
        while low < high:
            # In reverse, HBase includes the upper bound and not the lower, so ask for a little more.
            first, last = (high, low[:-1]) if reverse else (low, high)
            found = self._gateway.scan(first, last, HEADER_CELLS, batch + 1, reverse=reverse)
            found = [(row, cells) for row, cells in found if low <= row < high][:batch]
            live = [(row, header) for row, cells in found if (header := header_in(cells))]
            records = self._records(live[:limit], values=values, budget=budget)
            rows = [(row, record) for (row, _), record in zip(live, records, strict=False) if record]
            more = len(found) == batch or len(records) < len(live)
            if rows or not more:
                return Page(rows, more)
            if not live:  # The rows were all tombstones.
                low, high = (low, found[-1][0]) if reverse else (found[-1][0] + b"\0", high)
                batch = max(batch, PAGE_ROWS)
        return Page([], more=False)

    def commit(self, space: str, commit: Commit) -> None:
        give_up = time.monotonic() + self._timeout
        is_writing = bool(commit.writes) or commit.log is not None
        pointer = self._committer.last_known(space) or self._committer.catch_up(space, fully=is_writing)
        rows = {key: record_row(space, key) for key in (*commit.checks, *commit.writes)}
        while time.monotonic() < give_up:
            headers = self._headers(pointer, list(rows.values()))
            passed = all(
                (headers[rows[key]].stamp if rows[key] in headers else 0) == stamp
                for key, stamp in commit.checks.items()
            )
            if passed and is_writing:
                if self._committer.try_commit(space, pointer, stage(commit, rows, headers), commit.log):
                    return
                time.sleep(random.uniform(0, 0.002))
                pointer = self._committer.catch_up(space, fully=True)
            elif pointer != (pointer := self._committer.catch_up(space, fully=is_writing)):
                continue  # Another commit came in between, so the stamps may not be of one moment.
            elif passed:
                return
            else:
                raise Conflict
        raise Unavailable("other nodes keep committing first")

    def _trimmed(self, space: str) -> int:
        return int(self._gateway.get_row(pointer_row(space), [TRIMMED]).get(TRIMMED, 0))

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        head = self._committer.catch_up(space).log_head
        rows = []
        if limit and after < head:
            rows = self._page(log_row(space, after + 1), log_row(space, head + 1), False, limit, True, budget).rows
        # The trim position is written before entries are deleted, so it is read after them.
        trimmed = self._trimmed(space)
        return LogPage([(int(row[-20:]), record.value) for row, record in rows], max(head, trimmed), trimmed)

    def log_heads(self, spaces: Sequence[str]) -> list[int]:
        rows = [pointer_row(space) for space in spaces]
        found = self._gateway.get(rows, [POINTER])
        return [decode_pointer(values_of(found.get(row, {})).get(POINTER)).log_head for row in rows]

    def trim_log(self, space: str, through: int) -> None:
        # Starting at the old trim position skips what is deleted already. The timestamp keeps it from going back.
        start = self._trimmed(space)
        self._gateway.mutate({pointer_row(space): {TRIMMED: b"%d" % through}}, through)
        first, stop = log_row(space, start + 1), log_row(space, through + 1)
        while start < through and self._gateway.delete_some(first, stop, WHOLE_ROW):
            pass

    def drop(self, space: str) -> bool:
        return self._committer.drop(space)
