"""A request that goes into one commit as a whole: an atomic one, or one with an Idempotency-Key."""

from ads.model import limits
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Item, Request, size_of
from ads.model.results import OperationResult, Outcome
from ads.operations.context import Context
from ads.operations.job import NoRoom
from ads.operations.overlay import Overlay, has_value
from ads.operations.slices import ItemJob, Piece
from ads.operations.stored_replies import ReplySlot, StoredReply
from ads.operations.table import Step
from plugdb import MAX_COMMIT_BYTES, MAX_WRITES

NOT_EXECUTED = Failure(Error.NotExecuted, "not executed, because another part of the request failed")

# So that the largest value can be written under an Idempotency-Key, the reply's markup is not held against it.
MARKUP_BYTES = 512 * limits.KIB
MAX_WEIGHT = MAX_COMMIT_BYTES - 64 * limits.KIB
OWN_WRITES = 10


class WholeRequest(ItemJob[list[OperationResult]]):
    def __init__(self, context: Context, request: Request, steps: list[Step]) -> None:
        super().__init__(context, [(step, [] if step.failure else _items(step)) for step in steps])
        self._steps = steps
        self._atomic = request.atomic
        self._denied = [step.index for step in steps if step.failure and step.failure.error is Error.AccessDenied]
        self.whole_bytes = context.reply.size + 2 * limits.VALUE_BYTES
        if context.slot:
            self.value_keys.insert(0, context.slot.key)

    def run(self, overlay: Overlay, room: int, first: bool) -> list[OperationResult]:
        if not all(has_value(overlay.records, key) for key in self.value_keys):
            if first:
                raise Refusal(Error.LimitExceeded, "the request reads more than a reply may hold")
            raise NoRoom
        slot = self.context.slot
        stored = slot and slot.find(overlay)
        results = self._replay(overlay, slot, stored) if slot and stored else self._run_afresh(overlay)
        if overlay.weight >= MAX_WEIGHT or len(overlay.writes) > MAX_WRITES - OWN_WRITES:
            raise _too_large()
        if overlay.weight > room and not first:
            raise NoRoom
        return results

    def _run_afresh(self, overlay: Overlay) -> list[OperationResult]:
        results = self._run_steps(overlay)
        size = sum(size_of(record.value) for _, _, record in overlay.changes)
        if size > limits.ATOMIC_VALUE_BYTES:
            raise _too_large()
        if self.context.slot and self._is_worth_storing(overlay):
            size += self.context.slot.store(overlay, results, self._denied)
            if size > limits.ATOMIC_VALUE_BYTES + MARKUP_BYTES:
                raise _too_large()
        return results

    def _is_worth_storing(self, overlay: Overlay) -> bool:
        """A refusal that changed nothing is not kept, so that a retry works once the right is given."""
        if self._denied:
            return any(operation != "get" for operation, _, _ in overlay.changes)
        return any(items and step.operation.name != "get" for step, items in self.runs)

    def _run_steps(self, overlay: Overlay) -> list[OperationResult]:
        reply = self.context.reply.copy()
        results = []
        for step, items in self.runs:
            if step.failure:
                results.append(_result(step, failure=step.failure))
            else:
                piece = self.run_items(step.index, overlay, MAX_WEIGHT, reply)
                if len(piece.outcomes) < len(items):
                    raise _too_large()
                results.append(_result(step, self._undone(step, piece) if piece.failed and self._atomic else piece))
                if not piece.failed:
                    continue
            if self._atomic:
                overlay.discard()
                return self._only(step, results[-1])
            return results + self._only(step, results[-1])[len(results) :]
        return results

    def _undone(self, step: Step, piece: Piece) -> Piece:
        """The first failure keeps its error; nothing else in the operation happened."""
        cause = next(outcome for outcome in piece.outcomes if outcome.failure)
        outcomes = [each if each is cause else Outcome(each.key, failure=NOT_EXECUTED) for each in piece.outcomes]
        chunk = self.context.reply.renderer.render_items(outcomes, step.tag, written=False)
        return Piece(outcomes, chunk, len(outcomes))

    def _only(self, failed: Step, result: OperationResult) -> list[OperationResult]:
        return [result if step is failed else _result(step, failure=NOT_EXECUTED) for step in self._steps]

    def _replay(self, overlay: Overlay, slot: ReplySlot, stored: StoredReply) -> list[OperationResult]:
        if lost := [self._steps[index] for index in self._denied if index not in stored.denied]:
            return self._only(lost[0], _result(lost[0], failure=lost[0].failure))
        slot.check_body(stored)
        if (results := stored.unpacked()) is None:
            message = "this request has run before, and its reply was dropped when the database instance was full"
            raise Refusal(Error.OutcomeUnknown, message)
        slot.confirm(overlay)
        return results


def _items(step: Step) -> list[Item]:
    return [item for part in step.operation.parts if isinstance(part, list) for item in part]


def _result(step: Step, piece: Piece | None = None, failure: Failure | None = None) -> OperationResult:
    chunks, failed = ([piece.chunk], piece.failed) if piece else ([], 0)
    return OperationResult(step.operation.name, step.operation.table, chunks, failed, failure)


def _too_large() -> Refusal:
    return Refusal(
        Error.LimitExceeded,
        "an atomic or idempotent request may leave at most 4 MiB of values and stored reply; indexes count too",
    )
