"""Single items as a job for a lane. A slice runs as far as its batch has room, and the rest comes again."""

import asyncio
from typing import TypeVar

from msgspec import Struct

from ads.model.requests import Item
from ads.model.results import OperationResult, Outcome
from ads.operations.context import Context
from ads.operations.items import apply
from ads.operations.job import Job, NoRoom
from ads.operations.overlay import Overlay
from ads.operations.reply_room import ReplyRoom
from ads.operations.table import Step

T = TypeVar("T")

SLICE_ITEMS = 1000

Run = tuple[Step, list[Item]]
"""Items that follow each other in one operation."""


class Piece(Struct, gc=False):
    """What became of a run's first items."""

    outcomes: list[Outcome]
    chunk: bytes
    failed: int


def note_reads(overlay: Overlay, step: Step, outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if not outcome.failure and outcome.key.startswith(step.overheard):
            overlay.note("get", step.prefix + outcome.key.encode(), outcome.version)


class ItemJob(Job[T]):
    def __init__(self, context: Context, runs: list[Run]) -> None:
        target = context.target
        super().__init__(context.service, target.definition, context.deadline, target.ledger)
        self.context = context
        self.visit = context.visit
        self.runs = runs
        self.keys: list[list[bytes]] = []
        self.only_reads = True
        for step, items in runs:
            prefix, name = step.prefix, step.operation.name
            keys = [prefix + item.key.encode() for item in items]
            self.keys.append(keys)
            (self.value_keys if step.needs_values else self.stamp_keys).extend(keys)
            if name != "get" or step.overheard:
                self.only_reads = False
                if target.ledger and name != "get":
                    self.written_keys += keys
                if name == "add" or name == "put":
                    self.new_keys += keys
        if self.only_reads:
            self.may_be_costly = False

    def submit(self) -> asyncio.Future[T]:
        lanes = self.context.target.lanes
        return (lanes.reads if self.only_reads else lanes.writes).submit(self)

    def run_items(self, position: int, overlay: Overlay, room: int, reply: ReplyRoom) -> Piece:
        """Stops early where the overlay has no more room, or a value was not read."""
        step, items = self.runs[position]
        definition, may_pause = self.context.target.definition, self.may_be_costly and not self.whole_bytes
        outcomes, failed = apply(overlay, step, items, self.keys[position], definition, room, may_pause=may_pause)
        if step.operation.name == "get":
            chunk, cut = reply.fit_or_fail(outcomes, step.tag)
            failed += cut
            if step.overheard:
                note_reads(overlay, step, outcomes)
        else:
            chunk = reply.spend(len(outcomes), reply.renderer.render_items(outcomes, step.tag, written=True))
        return Piece(outcomes, chunk, failed)


class Slice(ItemJob[tuple[list[Piece], ReplyRoom]]):
    """Gives a piece for each run that it began, and the room that is left in the reply."""

    def run(self, overlay: Overlay, room: int, first: bool) -> tuple[list[Piece], ReplyRoom]:
        reply = self.context.reply.copy()
        pieces = []
        for position, (_, items) in enumerate(self.runs):
            piece = self.run_items(position, overlay, room, reply)
            if piece.outcomes:
                pieces.append(piece)
            if len(piece.outcomes) < len(items) or (piece.failed and not self.context.continue_on_failure):
                break
        if not pieces:
            raise NoRoom
        return pieces, reply


class OneItem(ItemJob[list[OperationResult]]):
    """The usual request, which has nothing to slice or to go on with."""

    def run(self, overlay: Overlay, room: int, first: bool) -> list[OperationResult]:
        piece, operation = self.run_items(0, overlay, room, self.context.reply.copy()), self.runs[0][0].operation
        if not piece.outcomes:
            raise NoRoom
        return [OperationResult(operation.name, operation.table, [piece.chunk], piece.failed)]


def only_item(steps: list[Step]) -> Run | None:
    if len(steps) == 1 and not (step := steps[0]).failure and len(parts := step.operation.parts) == 1:
        return (step, items) if type(items := parts[0]) is list and len(items) == 1 else None
    return None


class RangeRead(Job[None]):
    """Logs some of the items that a range has read, for listeners of `get`."""

    def __init__(self, context: Context, step: Step, outcomes: list[Outcome]) -> None:
        super().__init__(context.service, context.target.definition, None, None)
        self._step = step
        self._outcomes = outcomes

    def run(self, overlay: Overlay, room: int, first: bool) -> None:
        if room <= 0:
            raise NoRoom
        note_reads(overlay, self._step, self._outcomes)
