"""Cuts a subscription's events into batches of a size that its receiver takes.

A batch holds the events of whole requests. When the receiver refuses one as too large, later ones are half its size.
A request that it refuses on its own is sent in pieces, and an item that it refuses on its own is replaced by a gap.
"""

import time
from collections.abc import Iterator

from msgspec import Struct

from ads.automation.events import matching, render_part
from ads.model.dataspaces import Definition, Interest
from ads.model.results import EventRenderer
from ads.storage.layout import Changes
from ads.storage.log import Part

BATCH_BYTES = 900_000
"""Below the 1 MB that many receivers take by default."""
LOWERED_SECONDS = 600
"""After this long, full batches are tried again, since the receiver's limit may have been raised."""


class Batch(Struct):
    start: int
    """The place before its first event."""

    through: int
    """The place after the last request that it completes."""

    chunks: list[bytes] = []
    """One for each request."""

    size: int = 0
    is_full: bool = False

    items: range | None = None
    """If it is a piece of one request's events: which of them it holds."""

    @property
    def has_more(self) -> bool:
        """Whether its request goes on in the next batch."""
        return self.items is not None and self.through == self.start


class Cut(Struct):
    """The progress through a request whose events are sent in pieces."""

    start: int
    interest: Interest
    piece_items: int | None = None
    sent_items: int = 0
    skips_next: bool = False


class Batcher:
    def __init__(self, renderer: EventRenderer) -> None:
        self._renderer = renderer
        self._lowered_bytes, self._lowered_until = BATCH_BYTES, 0.0
        self._cut: Cut | None = None
        self._retry_through: int | None = None
        """Where the batch that failed ended, so that a retry is the same message."""

    @property
    def _most_bytes(self) -> int:
        return self._lowered_bytes if time.monotonic() < self._lowered_until else BATCH_BYTES

    def fill(self, batch: Batch, parts: list[Part], interest: Interest, definition: Definition) -> Iterator[None]:
        """Adds the parts that fit, one in each step."""
        if self._cut and (self._cut.start, self._cut.interest) != (batch.start, interest):
            self._cut = None
        if self._cut and parts:
            self._fill_piece(batch, parts[0], self._cut, definition)
            return
        most_bytes = self._most_bytes
        for part in parts:
            chunk = render_part(part, interest, definition, self._renderer)
            if batch.size and (batch.size + len(chunk) > most_bytes or batch.through == self._retry_through):
                batch.is_full = True
                return
            batch.through = part.place
            if chunk:
                batch.chunks.append(chunk)
                batch.size += len(chunk)
            elif not batch.size:
                batch.start = part.place
            yield

    def _fill_piece(self, batch: Batch, part: Part, cut: Cut, definition: Definition) -> None:
        items = matching(part, cut.interest, definition.data_type)
        if cut.piece_items is None:
            cut.piece_items, cut.skips_next = (len(items) + 1) // 2, len(items) == 1
        batch.items = range(cut.sent_items, min(cut.sent_items + cut.piece_items, len(items)))
        if cut.skips_next:
            chunk = self._renderer.render_gap()
        else:
            changes = Changes(part.changes.service, items[batch.items.start : batch.items.stop])
            chunk = render_part(Part(part.place, part.time_ms, changes), cut.interest, definition, self._renderer)
        batch.chunks, batch.size, batch.is_full = [chunk], len(chunk), True
        if batch.items.stop == len(items):
            batch.through = part.place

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
