"""Runs a request as one transaction, because it is atomic or has an Idempotency-Key."""

from collections.abc import Sequence

from ads.catalog import policy
from ads.model import limits
from ads.model.errors import Error, Failure, Refusal
from ads.model.requests import Item, size_of
from ads.model.results import OperationResult, Outcome
from ads.operations.idempotency import ReplySlot, StoredReply
from ads.operations.items import Done, Slice, empty_result
from ads.operations.reply_limit import ReplyLimit
from ads.operations.steps import Step
from ads.storage.instance import READ_BYTES
from ads.storage.layout import Change, with_previous
from ads.storage.transactions import Transaction
from plugdb import MAX_COMMIT_BYTES, MAX_WRITES

NOT_EXECUTED = Failure(Error.NotExecuted, "not executed, because another part of the request failed")

REPLY_MARGIN_BYTES = 512 * limits.KIB
"""A stored reply may exceed the value limit by this much, so that the largest value fits under an Idempotency-Key."""
MAX_WEIGHT = MAX_COMMIT_BYTES - 64 * limits.KIB
OWN_WRITES = 10
SURELY_LIGHT_BYTES = 256 * limits.KIB
"""Writes that weigh less are within every limit, so they need no closer measuring."""


class WholeRequest:
    def __init__(
        self,
        parts: list[list[Step]],
        limit: ReplyLimit,
        slot: ReplySlot | None,
        *,
        is_atomic: bool,
        reply_part: int = 0,
    ) -> None:
        """Takes the steps of each dataspace. The one at `reply_part` keeps the reply."""
        steps = self._steps = parts[0] if len(parts) == 1 else [step for part in parts for step in part]
        self._slot, self._is_atomic, self._reply_part = slot, is_atomic, reply_part
        self._denied = [step.index for step in steps if step.failure and step.failure.error is Error.AccessDenied]
        self._refused = next((step for step in steps if step.failure), None)
        runnable = self._refused.index if self._refused else len(steps)
        self._runs = [[(step, _items_of(step)) for step in part if step.index < runnable] for part in parts]
        self._denied_items = {
            (step.index, position): refused
            for step in steps
            if step.reach
            for position, item in enumerate(_items_of(step))
            if (refused := policy.refuse_item(step.reach, item))
        }
        self.limit = self._empty_reply = limit
        self.slices = [Slice(runs, limit, stops_at_failure=True) for runs in self._runs]
        self.only_reads = all(each.only_reads for each in self.slices)
        self.rounds = (limit.size + 2 * limits.VALUE_BYTES) // READ_BYTES + 2 + 2 * len(parts)
        if slot:
            self.slices[reply_part].value_keys.insert(0, slot.key)

    def run(self, *transactions: Transaction) -> list[OperationResult]:
        for transaction, items in zip(transactions, self.slices, strict=True):
            transaction.need(items.value_keys, values=True)
            transaction.room = MAX_WEIGHT + limits.ATOMIC_VALUE_BYTES * transaction.keeps_previous
        keeper = transactions[self._reply_part]
        if self._slot and (stored := self._slot.find(keeper)):
            return self._replay(keeper, self._slot, stored)
        results = self._run_steps(transactions)
        if not self._slot and sum([each.weight for each in transactions]) < SURELY_LIGHT_BYTES:
            return results
        changes = [change for each in transactions for change in each.changes]
        size = sum([size_of(record.value) for _, _, record in changes])
        if size > limits.ATOMIC_VALUE_BYTES:
            raise _too_large(transactions)
        if any(each.previous_weight for each in transactions):
            replaced = sum(size_of(old.value) for _, old in with_previous(changes))
            if replaced > limits.ATOMIC_VALUE_BYTES:
                raise _too_large(transactions)
        if self._slot and self._is_worth_storing(changes):
            size += self._slot.store(keeper, results, self._denied, None, self._denied_items) - REPLY_MARGIN_BYTES
        for each in transactions:
            has_too_many = len(each.writes) > MAX_WRITES - OWN_WRITES
            if size > limits.ATOMIC_VALUE_BYTES or each.weight - each.previous_weight >= MAX_WEIGHT or has_too_many:
                raise _too_large(transactions)
        return results

    def _is_worth_storing(self, changes: list[Change]) -> bool:
        """A refusal that changed nothing is not stored, so that a retry works once the right is granted."""
        if self._denied or self._denied_items:
            return any(event != "get" for event, _, _ in changes)
        return any(step.operation.parts and not (step.failure or step.type.only_reads) for step in self._steps)

    def _run_steps(self, transactions: Sequence[Transaction]) -> list[OperationResult]:
        results: list[OperationResult] = []
        self.limit = self._empty_reply
        for transaction, items, runs in zip(transactions, self.slices, self._runs, strict=True):
            items.limit = self.limit
            found, limit, _ = items.run(transaction, may_pause=False)
            self.limit = limit or self.limit
            for run, done in zip(runs, found, strict=False):
                if len(done.outcomes) < len(run[1]):
                    raise _too_large(transactions)
                results.append(self._result(run[0], done))
            if results and results[-1].failed_items:
                break
            if len(found) < len(runs):
                raise _too_large(transactions)
        else:
            if not self._refused:
                return results
            results.append(empty_result(self._refused, self._refused.failure))
        only_the_failure = self._only(len(results) - 1, results[-1])
        if not self._is_atomic:
            return results + only_the_failure[len(results) :]
        for transaction in transactions:
            transaction.roll_back()
        return only_the_failure

    def _result(self, step: Step, done: Done) -> OperationResult:
        result = empty_result(step)
        result.parts, result.failed_items = [done.outcomes], done.failed
        if done.failed and self._is_atomic:
            # The first failure keeps its error, and nothing else in the operation has happened.
            cause = next(each for each in done.outcomes if each.failure)
            result.parts = [[it if it is cause else Outcome(it.key, failure=NOT_EXECUTED) for it in done.outcomes]]
            result.failed_items = len(done.outcomes)
        return result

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


def _too_large(transactions: Sequence[Transaction]) -> Refusal:
    message = "an atomic or idempotent request may leave at most 4 MiB of values and stored reply; indexes count too"
    if any(each.keeps_previous for each in transactions):
        message += ". With previous-values, it may also replace or remove at most 4 MiB"
    return Refusal(Error.LimitExceeded, message)
