"""Runs a request as one transaction, because it is atomic or has an Idempotency-Key."""

from ads.catalog import policy
from ads.model import limits
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Item, size_of
from ads.model.results import OperationResult, Outcome
from ads.operations.idempotency import ReplySlot, StoredReply
from ads.operations.items import Run, Slice, empty_result
from ads.operations.reply_limit import ReplyLimit
from ads.operations.steps import Step
from ads.storage.layout import with_previous
from ads.storage.transactions import Transaction
from plugdb import MAX_COMMIT_BYTES, MAX_WRITES

NOT_EXECUTED = Failure(Error.NotExecuted, "not executed, because another part of the request failed")

REPLY_MARGIN_BYTES = 512 * limits.KIB
"""A stored reply may exceed the value limit by this much, so that the largest value fits under an Idempotency-Key."""
MAX_WEIGHT = MAX_COMMIT_BYTES - 64 * limits.KIB
OWN_WRITES = 10


class WholeRequest:
    def __init__(self, steps: list[Step], limit: ReplyLimit, slot: ReplySlot | None, *, is_atomic: bool) -> None:
        self._steps, self._slot, self._is_atomic = steps, slot, is_atomic
        self._denied = [step.index for step in steps if step.failure and step.failure.error is Error.AccessDenied]
        self._runs: list[Run] = [
            (step, _items_of(step)) for step in steps[: next((step.index for step in steps if step.failure), None)]
        ]
        self._denied_items = {
            (step.index, position): refused
            for step in steps
            if step.reach
            for position, item in enumerate(_items_of(step))
            if (refused := policy.refuse_item(step.reach, item))
        }
        self.limit = limit
        self.slice = Slice(self._runs, limit, stops_at_failure=True)
        if slot:
            self.slice.value_keys.insert(0, slot.key)

    def run(self, transaction: Transaction) -> list[OperationResult]:
        transaction.need(self.slice.value_keys, values=True)
        transaction.room = MAX_WEIGHT + limits.ATOMIC_VALUE_BYTES * transaction.keeps_previous
        if self._slot and (stored := self._slot.find(transaction)):
            return self._replay(transaction, self._slot, stored)
        results = self._run_steps(transaction)
        size = sum(size_of(record.value) for _, _, record in transaction.changes)
        if size > limits.ATOMIC_VALUE_BYTES:
            raise _too_large(transaction)
        if transaction.previous_weight:
            replaced = sum(size_of(old.value) for _, old in with_previous(transaction.changes))
            if replaced > limits.ATOMIC_VALUE_BYTES:
                raise _too_large(transaction)
        if self._slot and self._is_worth_storing(transaction):
            size += self._slot.store(transaction, results, self._denied, None, self._denied_items) - REPLY_MARGIN_BYTES
        has_too_many = len(transaction.writes) > MAX_WRITES - OWN_WRITES
        weight = transaction.weight - transaction.previous_weight
        if size > limits.ATOMIC_VALUE_BYTES or weight >= MAX_WEIGHT or has_too_many:
            raise _too_large(transaction)
        return results

    def _is_worth_storing(self, transaction: Transaction) -> bool:
        """A refusal that changed nothing is not stored, so that a retry works once the right is granted."""
        if self._denied or self._denied_items:
            return any(event != "get" for event, _, _ in transaction.changes)
        return any(step.operation.parts and not (step.failure or step.type.only_reads) for step in self._steps)

    def _run_steps(self, transaction: Transaction) -> list[OperationResult]:
        results, (found, limit, _) = [], self.slice.run(transaction, may_pause=False)
        self.limit = limit or self.limit
        for (step, items), done in zip(self._runs, found, strict=False):
            if len(done.outcomes) < len(items):
                raise _too_large(transaction)
            results.append(result := empty_result(step))
            result.parts, result.failed_items = [done.outcomes], done.failed
            if done.failed and self._is_atomic:
                # The first failure keeps its error, and nothing else in the operation has happened.
                cause = next(each for each in done.outcomes if each.failure)
                result.parts = [[it if it is cause else Outcome(it.key, failure=NOT_EXECUTED) for it in done.outcomes]]
                result.failed_items = len(items)
        if not (results and results[-1].failed_items):
            if len(results) < len(self._runs):
                raise _too_large(transaction)
            if len(results) == len(self._steps):
                return results
            results.append(empty_result(refused := self._steps[len(results)], refused.failure))
        only_the_failure = self._only(len(results) - 1, results[-1])
        if not self._is_atomic:
            return results + only_the_failure[len(results) :]
        transaction.roll_back()
        return only_the_failure

    def _only(self, index: int, result: OperationResult) -> list[OperationResult]:
        return [result if step.index == index else empty_result(step, NOT_EXECUTED) for step in self._steps]

    def _replay(self, transaction: Transaction, slot: ReplySlot, stored: StoredReply) -> list[OperationResult]:
        if lost := [self._steps[index] for index in self._denied if index not in stored.denied]:
            return self._only(lost[0].index, empty_result(lost[0], lost[0].failure))
        for index, position in sorted(self._denied_items.keys() - stored.denied_items):
            if index not in stored.denied:
                return self._only(index, self._refusing(index, position))
        slot.check_body(stored)
        if (results := stored.unpacked()) is None:
            message = "this request has run before, and its reply was dropped when the database instance was full"
            raise Refusal(Error.OutcomeUnknown, message)
        slot.confirm(transaction)
        return results

    def _refusing(self, index: int, position: int) -> OperationResult:
        result = empty_result(step := self._steps[index])
        outcomes = [Outcome(item.key, failure=NOT_EXECUTED) for item in _items_of(step)]
        outcomes[position].failure = self._denied_items[index, position]
        result.parts, result.failed_items = [outcomes], len(outcomes)
        return result


def _items_of(step: Step) -> list[Item]:
    return [item for part in step.operation.parts if isinstance(part, list) for item in part]


def _too_large(transaction: Transaction) -> Refusal:
    message = "an atomic or idempotent request may leave at most 4 MiB of values and stored reply; indexes count too"
    if transaction.keeps_previous:
        message += ". With previous-values, it may also replace or remove at most 4 MiB"
    return Refusal(Error.LimitExceeded, message)
