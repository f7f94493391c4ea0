"""Runs an ADS-transaction, which is an atomic request whose operations lie in several dataspaces."""

from ads.model.errors import Error, Refusal
from ads.model.requests import Request
from ads.model.results import OperationResult
from ads.operations.atomic import WholeRequest
from ads.operations.executor import Engine, Execution, Target
from ads.operations.steps import Step
from ads.operations.table import plan
from ads.runtime.resources import RequestContext
from ads.storage.transactions import Transaction
from ads.storage.workspace import Access


def plan_parts(request: Request, targets: list[Target]) -> list[list[Step]]:
    """Numbers the steps through all parts, as the transaction's results are."""
    planned, names, first = [], set(), 0
    for part, target in zip(request.parts, targets, strict=True):
        if target.name in names:
            raise Refusal(Error.InvalidRequest, f"dataspace {target.name} stands twice; give it one ADS-request")
        names.add(target.name)
        planned.append(steps := plan(part, target.definition, target.rights, target.tables))
        for step in steps:
            step.index += first
        first += len(steps)
    return planned


class CrossExecution(Execution):
    def __init__(
        self,
        engine: Engine,
        service: str,
        context: RequestContext,
        request: Request,
        targets: list[Target],
        planned: list[list[Step]],
        deadline: float | None,
    ) -> None:
        super().__init__(engine, service, context, request, targets[0], [], deadline)
        self.targets, self._planned = targets, planned

    async def run(self) -> None:
        targets, positions = self.targets, range(len(self.targets))
        # The stored reply may hold any part's values, so an encrypted dataspace keeps it if there is one.
        home = (
            min(positions, key=lambda n: (not targets[n].definition.wrapped_key, targets[n].name)) if self.slot else 0
        )
        whole = WholeRequest(self._planned, self.limit, self.slot, is_atomic=True, reply_part=home)
        # Transactions that name the same dataspaces in any order share a queue, and so their commits.
        order = sorted(positions, key=lambda n: targets[n].name)

        def run(*transactions: Transaction) -> list[OperationResult]:
            return whole.run(*[transactions[order.index(n)] for n in positions])

        def access(n: int) -> Access:
            items, indexer = whole.slices[n], targets[n].indexer
            derived_keys = indexer.keys_for(items.written) if indexer else ()
            return Access(targets[n].definition, items.stamp_keys, items.value_keys, indexer, derived_keys)

        first, items = targets[order[0]], whole.slices[order[0]]
        results = await self.engine.queue_across([targets[n] for n in order]).run(
            run,
            first.definition,
            self.service,
            origin=self.request.origin,
            stamp_keys=items.stamp_keys,
            value_keys=items.value_keys,
            indexer=first.indexer,
            written_keys=items.written,
            further=[access(n) for n in order[1:]],
            context=self.context,
            deadline=self._deadline,
            rounds=whole.rounds,
            is_atomic=True,
            only_reads=whole.only_reads,
        )
        self._end_whole(whole, results)
