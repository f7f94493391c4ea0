"""Turn steps into requests, and replies into one result for each step."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from lxml.etree import _Element as Element
from msgspec import Struct

from ads.client import errors
from ads.client.items import Item, Types, read_item, write_item
from ads.client.op import Op
from ads.client.session import Retry, Session
from ads.client.values import plain_text
from ads.model.limits import ATOMIC_ITEMS, ATOMIC_KEY_BYTES, MIB
from ads.protocol.markup import escape

Result = Item[Any] | errors.AdsError


class Target(Struct, frozen=True):
    """A target names a dataspace, and says how a handle reads and writes its items."""

    session: Session
    selector: dict[str, object]
    start: str
    tag: str
    table: str | None = None
    types: Types | None = None

    origin: str = ""
    """This holds the root's attributes for the actor and the conversation id, as XML."""

    @property
    def dataspace(self) -> str:
        return str(self.selector["dataspace"])

    async def call(self, content: str, retry: Retry, options: str = "", wait: float = 0) -> Element:
        text = f"{self.start}{self.origin}{options}>{content}</ADS-request>"
        return await self.session.call("/v1/request", text, retry, wait)

    async def call_one(self, name: str, content: str, retry: Retry) -> Element:
        """Run one operation on one item or range, and return its result or raise its error."""
        return checked(checked((await self.call(self.operation(name, content), retry))[0])[0])

    def operation(self, name: str, content: str, table: str | None = None, options: str = "") -> str:
        named = f' table="{escape(plain_text(table, "a table"))}"' if (table := table or self.table) else ""
        return f"<{name}{named}{options}>{content}</{name}>"


class Step(NamedTuple):
    target: Target
    op: Op

    text: str
    """The item is written out at once, so that a later change of the caller's value does not reach it."""

    @classmethod
    def of(cls, target: Target, op: Op) -> "Step":
        return cls(target, op, write_item(op, target.tag))


def checked(element: Element) -> Element:
    if element.get("error"):
        raise errors.error_of(element)
    return element


def read_result(element: Element, types: Types | None, *, written: bool = False) -> Result:
    return errors.error_of(element) if element.get("error") else read_item(element, types, written=written)


async def run_one(target: Target, op: Op) -> Item[Any]:
    reads = op.name == "get"
    item = await target.call_one(op.name, write_item(op, target.tag), Retry.IDEMPOTENT if reads else Retry.NEEDS_KEY)
    return read_item(item, target.types, written=not reads)


async def run_atomic(target: Target, ops: list[Op]) -> list[Item[Any]]:
    results = await _run(target, [Step.of(target, op) for op in ops], atomic=True)
    if failure := first_failure(results):
        raise failure[1]
    return [result for result in results if isinstance(result, Item)]


def first_failure(results: list[Result]) -> tuple[int, errors.AdsError] | None:
    """Return the position and the error of the step that made an atomic request fail."""
    for position, result in enumerate(results):
        if isinstance(result, errors.AdsError) and not isinstance(result, errors.NotExecuted):
            return position, result
    return None


async def run_batch(target: Target, ops: Iterable[Op]) -> list[Result]:
    """Run the steps, split into requests that are each small enough to be retried safely."""
    results: list[Result] = []
    for steps in _portions([Step.of(target, op) for op in ops]):
        pending = [steps]
        while pending:
            steps = pending.pop()
            try:
                some = await _run(target, steps, atomic=False)
            except errors.AdsError as error:
                if isinstance(error, errors.LimitExceeded) and len(steps) > 1:
                    pending += steps[len(steps) // 2 :], steps[: len(steps) // 2]  # The limit covers stored values.
                    continue
                if not results:
                    raise
                error.add_note(f"The batch's first {len(results):,} steps had been done.")
                raise
            done = next((n for n, result in enumerate(some) if n and _should_resend(result, steps[n].op)), len(some))
            results += some[:done]
            if steps[done:]:
                pending.append(steps[done:])
    return results


def _should_resend(result: Result, op: Op) -> bool:
    """Tell whether the step was skipped after an earlier failure, or its item did not fit in the reply."""
    return type(result) is errors.NotExecuted or (type(result) is errors.LimitExceeded and op.name == "get")


def _portions(steps: list[Step]) -> Iterator[list[Step]]:
    start = size = key_size = 0
    for n, (_, op, text) in enumerate(steps):
        size, key_size = size + len(text), key_size + len(op.key)
        if n > start and (n - start == ATOMIC_ITEMS or size > MIB or key_size > ATOMIC_KEY_BYTES // 2):
            yield steps[start:n]
            start, size, key_size = n, len(text), len(op.key)
    if steps:
        yield steps[start:]


async def _run(target: Target, steps: list[Step], *, atomic: bool) -> list[Result]:
    reads = all(step.op.name == "get" for step in steps)
    options = ' atomic="true"' if atomic else ' continue-on-failure="true"' if reads else ""
    reply = await target.call(write_operations(steps), Retry.IDEMPOTENT if reads else Retry.NEEDS_KEY, options)
    return read_results(steps, reply)


def _operations(steps: list[Step]) -> list[list[Step]]:
    """Group the neighbouring steps that one operation's element can hold."""
    return [list(run) for _, run in groupby(steps, lambda step: (step.op.name, step.op.table or step.target.table))]


def write_operations(steps: list[Step]) -> str:
    return "".join(
        target.operation(op.name, "".join([step.text for step in run]), op.table)
        for run in _operations(steps)
        for target, op, _ in run[:1]
    )


def read_results(steps: list[Step], response: Element) -> list[Result]:
    results: list[Result] = []
    for run, operation in zip(_operations(steps), response, strict=True):
        if operation.get("error"):
            results += [errors.error_of(operation)] * len(run)
            continue
        results += [
            read_result(item, target.types if op.table in (None, target.table) else None, written=op.name != "get")
            for (target, op, _), item in zip(run, operation, strict=False)
        ]
    return results
