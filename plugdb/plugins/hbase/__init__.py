"""The backend for HBase, through its Thrift 1 gateway. The namespace is a table.

`turns.py` makes a commit atomic, and `cells.py` says how rows and cells are laid out.
"""

import random
import time
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from plugdb import Commit, Conflict, LogPage, Page, Record, Settings, Unavailable, count_within
from plugdb.blocking import BlockingBackend
from plugdb.plugins.hbase.cells import (
    HEAD_CELLS,
    VALUE,
    WHOLE_ROW,
    Head,
    head_in,
    log_row,
    own_row,
    record_row,
    to_record,
)
from plugdb.plugins.hbase.gateway import PAGE_ROWS, Gateway, values_of
from plugdb.plugins.hbase.staging import Turn, stage
from plugdb.plugins.hbase.turns import TURN, Turns, decode_turn

LAYOUT_ROW, LAYOUT_CELL = b"!layout", b"m:layout"
TRIMMED = b"m:trimmed"


class HBaseSettings(Settings, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 9090
    transport: Literal["buffered", "framed"] = "buffered"
    protocol: Literal["binary", "compact"] = "binary"


class HBaseBackend(BlockingBackend[HBaseSettings]):
    settings_type = HBaseSettings

    def connect(self) -> "HBaseStore":
        settings = self.settings
        address = {name: getattr(settings, name) for name in ("host", "port", "transport", "protocol")}
        gateway = Gateway(settings.namespace, address, settings.timeout)
        try:
            gateway.create_table("m", "c")
            gateway.swap(LAYOUT_ROW, LAYOUT_CELL, None, b"%d" % self.layout)
            self.check_layout(int(gateway.get_row(LAYOUT_ROW)[LAYOUT_CELL]))
        except BaseException:
            gateway.close()
            raise
        return HBaseStore(gateway, settings.timeout)


class HBaseStore:
    def __init__(self, gateway: Gateway, timeout: float) -> None:
        self._gateway = gateway
        self._timeout = timeout
        self._turns = Turns(gateway, patience=timeout * 0.8)

    def close(self) -> None:
        self._turns.close()
        self._gateway.close()

    def _heads(self, turn: Turn, rows: Sequence[bytes]) -> dict[bytes, Head]:
        """A space that has no turn is new or dropped, so any row in it is from a late replay."""
        found = self._gateway.get(rows, HEAD_CELLS) if turn.number else {}
        return {row: head for row, cells in found.items() if (head := head_in(cells))}

    def _records(self, heads: Sequence[tuple[bytes, Head | None]], *, values: bool, budget: int) -> list[Record | None]:
        if not values:
            return [Record(head.stamp, head.expires) if head else None for _, head in heads]
        heads = heads[: count_within([head.cost(row) if head else 0 for row, head in heads], budget)]
        apart = {row: head for row, head in heads if head and head.inline is None}
        found = self._gateway.get([row for row, head in apart.items() if head.columns is None], [*HEAD_CELLS, VALUE])
        # A record may have changed between the reads, so each read goes by the head that came with it.
        apart |= {row: head for row, cells in found.items() if (head := head_in(cells))}
        narrow = [row for row, head in apart.items() if head.columns is not None]
        found |= {row: {} for row in narrow} | self._gateway.get(narrow, None)
        records = []
        for row, head in heads:
            cells = found.get(row, {})
            current = head_in(cells) if row in apart else head
            records.append(to_record(current, values_of(cells)) if current else None)
        return records

    def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        rows = [record_row(space, key) for key in keys]
        heads = self._heads(self._turns.settle(space), rows)
        return self._records([(row, heads.get(row)) for row in rows], values=values, budget=budget)

    def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        if not self._turns.settle(space).number:
            return Page([], more=False)
        page = self._page(record_row(space, start), record_row(space, stop), reverse, limit, values, budget)
        return Page([(row[len(space) + 1 :], record) for row, record in page.rows], page.more)

    def _page(self, low: bytes, high: bytes, reverse: bool, limit: int, values: bool, budget: int) -> Page:
        batch = limit
        while low < high:
            # Backwards, the bounds that HBase includes are the wrong ones, so ask for a little more.
            first, last = (high, low[:-1]) if reverse else (low, high)
            found = self._gateway.scan(first, last, HEAD_CELLS, batch + 1, reverse=reverse)
            found = [(row, cells) for row, cells in found if low <= row < high][:batch]
            live = [(row, head) for row, cells in found if (head := head_in(cells))]
            records = self._records(live[:limit], values=values, budget=budget)
            rows = [(row, record) for (row, _), record in zip(live, records, strict=False) if record]
            more = len(found) == batch or len(records) < len(live)
            if rows or not more:
                return Page(rows, more)
            if not live:  # They were all tombstones.
                low, high = (low, found[-1][0]) if reverse else (found[-1][0] + b"\0", high)
                batch = max(batch, PAGE_ROWS)
        return Page([], more=False)

    def commit(self, space: str, commit: Commit) -> None:
        give_up = time.monotonic() + self._timeout
        is_writing = bool(commit.writes) or commit.log is not None
        turn = self._turns.last_known(space) or self._turns.settle(space, wholly=is_writing)
        rows = {key: record_row(space, key) for key in (*commit.checks, *commit.writes)}
        while time.monotonic() < give_up:
            heads = self._heads(turn, list(rows.values()))
            holds = all(
                (heads[rows[key]].stamp if rows[key] in heads else 0) == stamp for key, stamp in commit.checks.items()
            )
            if holds and is_writing:
                if self._turns.take(space, turn, stage(commit, rows, heads), commit.log):
                    return
                time.sleep(random.uniform(0, 0.002))
                turn = self._turns.settle(space, wholly=True)
            elif turn != (turn := self._turns.settle(space, wholly=is_writing)):
                continue  # The stamps were not of one moment.
            elif holds:
                return
            else:
                raise Conflict
        raise Unavailable("other nodes keep taking the turn")

    def _trimmed(self, space: str) -> int:
        return int(self._gateway.get_row(own_row(space, b"turn"), [TRIMMED]).get(TRIMMED, 0))

    def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        head = self._turns.settle(space).log_head
        rows = []
        if limit and after < head:
            rows = self._page(log_row(space, after + 1), log_row(space, head + 1), False, limit, True, budget).rows
        # The mark is written before entries go, so it is read after them.
        trimmed = self._trimmed(space)
        return LogPage([(int(row[-20:]), record.value) for row, record in rows], max(head, trimmed), trimmed)

    def log_heads(self, spaces: Sequence[str]) -> list[int]:
        rows = [own_row(space, b"turn") for space in spaces]
        found = self._gateway.get(rows, [TURN])
        return [decode_turn(values_of(found.get(row, {})).get(TURN)).log_head for row in rows]

    def trim_log(self, space: str, through: int) -> None:
        # From the old mark, so as not to scan what is deleted already. The timestamp keeps it from going back.
        start = self._trimmed(space)
        self._gateway.mutate({own_row(space, b"turn"): {TRIMMED: b"%d" % through}}, through)
        first, stop = log_row(space, start + 1), log_row(space, through + 1)
        while start < through and self._gateway.delete_some(first, stop, WHOLE_ROW):
            pass

    def drop(self, space: str) -> bool:
        return self._turns.drop(space)
