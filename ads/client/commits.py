"""Send steps on several dataspaces as one ADS-transaction."""

from collections.abc import Iterable, Sequence
from typing import Any

from ads.client import errors
from ads.client.batches import Result, Step, Target, first_failure, read_results, write_operations
from ads.client.items import Item
from ads.client.op import Op
from ads.client.session import Retry, Session
from ads.client.spaces import Space
from ads.protocol.markup import element


class Parts:
    """This sorts one transaction's handles into its parts, of which each dataspace may have only one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._first_targets: list[Target] = []
        self._owners: dict[tuple[object, ...], str | None] = {}

    def target_of(self, handle: Space[Any, Any]) -> Target:
        if not isinstance(handle, Space):
            raise TypeError(f"a transaction takes a handle from entries, table or documents, not {handle!r}")
        if handle._target.session is not self._session:
            raise ValueError("a transaction runs under one token, so its handles must come from its own client")
        return handle._target

    async def number_of(self, target: Target) -> int:
        for number, known in enumerate(self._first_targets):
            if known.dataspace == target.dataspace and (
                known.selector == target.selector or await self._owner(known) == await self._owner(target)
            ):
                return number
        self._first_targets.append(target)
        return len(self._first_targets) - 1

    async def _owner(self, target: Target) -> str | None:
        """Ask the service, since only it knows whether a name with and without `owner` means the same dataspace."""
        if (selector := tuple(target.selector.values())) not in self._owners:
            self._owners[selector] = (await target.call("", Retry.IDEMPOTENT)).get("owner")
        return self._owners[selector]

    async def commit(self, steps: Sequence[Step]) -> list[Result]:
        """Run all of the steps or none, and return their results in the order given."""
        if not steps:
            return []
        positions: dict[int, list[int]] = {}
        for position, step in enumerate(steps):
            positions.setdefault(await self.number_of(step.target), []).append(position)
        parts = [[steps[position] for position in each] for each in positions.values()]
        content = "".join(element("ADS-request", part[0].target.selector, write_operations(part)) for part in parts)
        retry = Retry.IDEMPOTENT if all(step.op.name == "get" for step in steps) else Retry.NEEDS_KEY
        reply = await self._session.call(
            "/v1/request", f"<ADS-transaction{_origin(steps)}>{content}</ADS-transaction>", retry
        )
        results: dict[int, Result] = {}
        for each, part, response in zip(positions.values(), parts, reply, strict=True):
            results.update(zip(each, read_results(part, response), strict=True))
        return [results[position] for position in range(len(steps))]


def _origin(steps: Sequence[Step]) -> str:
    origins = {step.target.origin for step in steps} - {""}
    if len(origins) > 1:
        raise ValueError("a transaction has one actor and conversation id, but its handles name several")
    return "".join(origins)


def located(error: errors.AdsError, target: Target) -> errors.AdsError:
    error.dataspace = target.dataspace
    error.args = (f"in {target.dataspace}, {error}",)
    return error


async def run_across(session: Session, pairs: Iterable[tuple[Space[Any, Any], Op]]) -> list[Item[Any]]:
    parts, steps = Parts(session), []
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Op)):
            raise TypeError('each step is a handle and an op, as in (orders, op.add("o1", {}))')
        steps.append(Step.of(parts.target_of(pair[0]), pair[1]))
    results = await parts.commit(steps)
    if failure := first_failure(results):
        position, error = failure
        error.step = position
        error.add_note(f"That was steps[{position}], {steps[position].op.name}. Nothing was written.")
        raise located(error, steps[position].target)
    return [result for result in results if isinstance(result, Item)]
