"""Cuts a subscription's events into batches of a size that its receiver takes.

A batch holds the events of whole requests. When the receiver refuses one as too large, later ones are half its size.
A request that it refuses on its own is sent in pieces, and an item that it refuses on its own is replaced by a gap.
"""

import time
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from ads.automation.events import matching, rendered
from ads.model.dataspaces import Definition, Interest
from ads.protocol.responses import GAP
from ads.storage.log import ChangeSet, Offset

BATCH_BYTES = 900_000
"""This stays below the 1 MB that many receivers accept by default."""
LOWERED_SECONDS = 600
"""After this long, full batches are tried again, since the receiver's limit may have been raised."""


class Batch(Struct):
    start: Offset
    through: Offset
    """This is the offset after the last request that the batch completes."""

    chunks: list[bytes] = []
    size: int = 0
    is_full: bool = False

    items: range | None = None
    """If the batch is a piece of one request's events, this says which of them it holds."""

    @property
    def has_more(self) -> bool:
        return self.items is not None and self.through == self.start


class Cut(Struct):
    start: Offset
    interest: Interest
    piece_items: int | None = None
    sent_items: int = 0
    skips_next: bool = False


class Batcher:
    def __init__(self) -> None:
        self._lowered_bytes, self._lowered_until = BATCH_BYTES, 0.0
        self._cut: Cut | None = None
        self._retry_through: Offset | None = None
        """A retry ends at this offset, as the failed batch did, so that it is the same message."""

    @property
    def _most_bytes(self) -> int:
        return self._lowered_bytes if time.monotonic() < self._lowered_until else BATCH_BYTES

    def fill(
        self, batch: Batch, change_sets: list[ChangeSet], interest: Interest, definition: Definition
    ) -> Iterator[None]:
        if self._cut and (self._cut.start, self._cut.interest) != (batch.start, interest):
            self._cut = None
        if self._cut and change_sets:
            self._fill_piece(batch, change_sets[0], self._cut, definition)
            return
        most_bytes = self._most_bytes
        for change_set in change_sets:
            chunk = rendered(change_set, interest, definition)
            if batch.size and (batch.size + len(chunk) > most_bytes or batch.through == self._retry_through):
                batch.is_full = True
                return
            batch.through = change_set.end
            if chunk:
                batch.chunks.append(chunk)
                batch.size += len(chunk)
            elif not batch.size:
                batch.start = change_set.end
            yield

    def _fill_piece(self, batch: Batch, change_set: ChangeSet, cut: Cut, definition: Definition) -> None:
        items = matching(change_set, cut.interest, definition.data_type)
        if cut.piece_items is None:
            cut.piece_items, cut.skips_next = (len(items) + 1) // 2, len(items) == 1
        batch.items = range(cut.sent_items, min(cut.sent_items + cut.piece_items, len(items)))
        if cut.skips_next:
            chunk = GAP
        else:
            piece = replace(change_set, changes=items[batch.items.start : batch.items.stop], rendered={})
            chunk = rendered(piece, cut.interest, definition)
        batch.chunks, batch.size, batch.is_full = [chunk], len(chunk), True
        if batch.items.stop == len(items):
            batch.through = change_set.end

    def note_taken(self, batch: Batch) -> None:
        self._retry_through = None
        if (cut := self._cut) and batch.items:
            if not cut.skips_next and 2 * batch.size <= self._most_bytes:
                cut.piece_items = 2 * len(batch.items)
            cut.sent_items, cut.skips_next = batch.items.stop, False

    def note_failed(self, batch: Batch) -> None:
        self._retry_through = batch.through

    def shrink(self, batch: Batch, interest: Interest) -> bool:
        """Makes the next batch smaller than one that was too large. Returns False if nothing is smaller."""
        cut, self._retry_through = self._cut, None
        if cut and cut.skips_next:
            # A receiver that refuses even a gap refuses everything, so no event is given up for it.
            self._cut, self._lowered_until = None, 0.0
            return False
        self._lowered_bytes = min(self._most_bytes, batch.size // 2)
        self._lowered_until = time.monotonic() + LOWERED_SECONDS
        if cut and batch.items:
            cut.piece_items, cut.skips_next = (len(batch.items) + 1) // 2, len(batch.items) == 1
        elif len(batch.chunks) == 1:
            self._cut = Cut(batch.start, interest)
        return True
