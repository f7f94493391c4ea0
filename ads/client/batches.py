"""Turn steps into requests, and replies into one result for each step."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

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

    async def call(self, content: str, retry: Retry, options: str = "", wait: float = 0) -> Element:
        return await self.session.call("/v1/request", f"{self.start}{options}>{content}</ADS-request>", retry, wait)

    async def call_one(self, name: str, content: str, retry: Retry) -> Element:
        """Run one operation on one item or range, and return its result or raise its error."""
        return checked(checked((await self.call(self.operation(name, content), retry))[0])[0])

    def operation(self, name: str, content: str, table: str | None = None, options: str = "") -> str:
        named = f' table="{escape(plain_text(table, "a table"))}"' if (table := table or self.table) else ""
        return f"<{name}{named}{options}>{content}</{name}>"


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
    results = await _run(target, [(op, write_item(op, target.tag)) for op in ops], atomic=True)
    for result in results:
        if isinstance(result, errors.AdsError) and not isinstance(result, errors.NotExecuted):
            raise result
    return [result for result in results if isinstance(result, Item)]


async def run_batch(target: Target, ops: Iterable[Op]) -> list[Result]:
    """Run the steps, split into requests that are each small enough to be retried safely."""
    results: list[Result] = []
    for steps in _portions([(op, write_item(op, target.tag)) for op in ops]):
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
            done = next((n for n, result in enumerate(some) if n and _should_resend(result, steps[n][0])), len(some))
            results += some[:done]
            if steps[done:]:
                pending.append(steps[done:])
    return results


def _should_resend(result: Result, op: Op) -> bool:
    """Tell whether the step was skipped after an earlier failure, or its item did not fit in the reply."""
    return type(result) is errors.NotExecuted or (type(result) is errors.LimitExceeded and op.name == "get")


def _portions(steps: list[tuple[Op, str]]) -> Iterator[list[tuple[Op, str]]]:
    start = size = key_size = 0
    for n, (op, text) in enumerate(steps):
        size, key_size = size + len(text), key_size + len(op.key)
        if n > start and (n - start == ATOMIC_ITEMS or size > MIB or key_size > ATOMIC_KEY_BYTES // 2):
            yield steps[start:n]
            start, size, key_size = n, len(text), len(op.key)
    if steps:
        yield steps[start:]


async def _run(target: Target, steps: list[tuple[Op, str]], *, atomic: bool) -> list[Result]:
    runs = [
        (name, table, [text for _, text in run])
        for (name, table), run in groupby(steps, lambda step: (step[0].name, step[0].table))
    ]
    content = "".join(target.operation(name, "".join(texts), table) for name, table, texts in runs)
    reads = all(name == "get" for name, _, _ in runs)
    options = ' atomic="true"' if atomic else ' continue-on-failure="true"' if reads else ""
    reply = await target.call(content, Retry.IDEMPOTENT if reads else Retry.NEEDS_KEY, options)
    results: list[Result] = []
    for (name, table, texts), operation in zip(runs, reply, strict=True):
        if operation.get("error"):
            results += [errors.error_of(operation)] * len(texts)
            continue
        types, written = target.types if table in (None, target.table) else None, name != "get"
        results += [read_result(item, types, written=written) for item in operation]
    return results
