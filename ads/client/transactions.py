"""Run a function that reads, decides and writes across dataspaces, and run it again on a conflict.

Nothing is locked while the function runs. Each read goes to the service once, and its version is noted. The writes are
held back, and go in one ADS-transaction whose conditions are that nothing which was read has changed.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn

from lxml.etree import _Element as Element
from msgspec.structs import replace as replaced

from ads.client import errors, op, own_writes
from ads.client.batches import Step, Target, first_failure
from ads.client.commits import Parts, located
from ads.client.items import Item, read_item
from ads.client.modes import Handle, Mode, dual
from ads.client.session import NO_EFFECT_ERRORS, Retry, Session, backoff_delays
from ads.client.spaces import Space

ATTEMPTS = 50
LONGEST_PAUSE_SECONDS = 0.25
FAILED_CONDITIONS = (errors.NewerVersion, errors.DoesNotExist, errors.AlreadyExists)


@dataclass
class _Touched:
    """This holds what one run of the function has done to one item."""

    condition: Step | None = None
    """Once the item has been read, this `get` succeeds for as long as it is unchanged."""

    stored: Element | None = None
    writes: list[Step] = field(default_factory=list)

    guard: Step | None = None
    """This first write names the version that was read. It spares the commit the condition, and the old value."""

    def exists(self) -> bool | None:
        """Return None if the function cannot know yet."""
        if self.writes:
            return self.writes[-1].op.name != "delete"
        return self.stored is not None if self.condition else None


class _Run:
    """This holds the reads and writes of one run of the function."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.is_over = False
        self._touched: dict[tuple[int, str | None, str], _Touched] = {}
        self._writes: list[Step] = []

    async def _item(self, target: Target, key: str) -> _Touched:
        place = await self.parts.number_of(target), target.table, key
        if self.is_over:
            raise RuntimeError("this transaction is over; use it only inside the function that it was given to")
        return self._touched.setdefault(place, _Touched())

    async def read(self, target: Target, key: str) -> Item[Any] | None:
        item = await self._item(target, key)
        if not item.condition and all(map(own_writes.builds_on_stored, item.writes)):
            try:
                stored = await target.call_one("get", Step.of(target, op.get(key)).text, Retry.IDEMPOTENT)
                condition = op.get(key, version=int(stored.attrib["version"]))
            except errors.DoesNotExist:
                stored, condition = None, op.get(key, absent=True)
            if not item.condition:  # Another task of the same run may have read it meanwhile.
                item.stored, item.condition = stored, Step.of(target, condition)
        current = item.stored
        fresh_starts = [n for n, step in enumerate(item.writes) if not own_writes.builds_on_stored(step)]
        for step in item.writes[max(fresh_starts, default=0) :]:
            current = own_writes.after(step, None if step.op.name == "add" else current)
        return None if current is None else read_item(current, target.types)

    async def write(self, target: Target, change: op.Op) -> None:
        item = await self._item(target, change.key)
        if is_guard := item.stored is not None and not item.writes:
            assert item.condition
            change = replaced(change, options=(change.options or {}) | (item.condition.op.options or {}))
        step = Step.of(target, change)
        if (exists := item.exists()) is not None:
            own_writes.check_presence(step, exists)
        if is_guard:
            item.guard = step
        item.writes.append(step)
        self._writes.append(step)

    async def commit(self) -> errors.AdsError | None:
        """Return the conflict that prevented the commit, if one did. Raise any other failure."""
        conditions = [it.condition for it in self._touched.values() if it.condition and not it.guard]
        steps = conditions + self._writes
        if not (failure := first_failure(await self.parts.commit(steps))):
            return None
        position, error = failure
        located(error, steps[position].target)
        is_condition = position < len(conditions) or any(it.guard is steps[position] for it in self._touched.values())
        if is_condition and isinstance(error, FAILED_CONDITIONS):
            return error
        # The service stops at the first failure, so a write may fail because of a stale read that it never checked.
        if not isinstance(error, errors.AccessDenied | errors.OutcomeUnknown) and (conflict := await self.stale_read()):
            return conflict
        raise error

    async def stale_read(self) -> errors.AdsError | None:
        """Check the reads at one moment, and return the conflict of one that no longer holds."""
        conditions = [it.condition for it in self._touched.values() if it.condition]
        if not (failure := first_failure(await self.parts.commit(conditions))):
            return None
        position, error = failure
        if not isinstance(located(error, conditions[position].target), FAILED_CONDITIONS):
            raise error
        return error


class Transaction(Handle[Mode], Generic[Mode]):
    """Each call takes a handle first, and otherwise works like the handle's. A write takes effect at the commit."""

    def __init__(self, run: _Run, blocks: bool) -> None:
        self._run, self._blocks = run, blocks

    # A handle's value type cannot pass through `dual`, so these calls give and take Any.

    @dual
    async def get(self, handle: Space[Any, Any], key: str) -> Item[Any]:
        """Return the item as this transaction has left it, or raise DoesNotExist. One that it wrote has version 0."""
        target = self._run.parts.target_of(handle)
        if found := await self._run.read(target, key):
            return found
        raise located(errors.DoesNotExist("there is no item with this key", key), target)

    @dual
    async def find(self, handle: Space[Any, Any], key: str) -> Item[Any] | None:
        return await self._run.read(self._run.parts.target_of(handle), key)

    @dual
    async def add(self, handle: Space[Any, Any], key: str, value: Any, *, ttl: op.Ttl = None) -> None:
        await self._write(handle, op.add(key, value, ttl=ttl))

    @dual
    async def put(self, handle: Space[Any, Any], key: str, value: Any, *, ttl: op.Ttl = None) -> None:
        await self._write(handle, op.put(key, value, ttl=ttl))

    @dual
    async def set(
        self, handle: Space[Any, Any], key: str, value: Any, *, ttl: op.Ttl = None, replace: bool = False
    ) -> None:
        await self._write(handle, op.set(key, value, ttl=ttl, replace=replace))

    @dual
    async def delete(self, handle: Space[Any, Any], key: str) -> None:
        await self._write(handle, op.delete(key))

    async def _write(self, handle: Space[Any, Any], change: op.Op) -> None:
        await self._run.write(self._run.parts.target_of(handle), change)

    def range(self, *_: object, **__: object) -> NoReturn:
        raise errors.OperationNotSupported(
            "a transaction cannot hold a range, query or take, because its commit checks only single keys; "
            "find the keys beforehand, and read each with the transaction's get"
        )

    keys = query = aggregate = take = delete_range = range


async def transact(session: Session, function: Callable[[Transaction[Any]], Any], attempts: int) -> Any:
    if attempts < 1:
        raise ValueError("attempts must be at least 1")
    parts, delays = Parts(session), backoff_delays(LONGEST_PAUSE_SECONDS)
    for attempt in range(attempts):
        if attempt:
            await session.transport.sleep(next(delays))
        run = _Run(parts)
        try:
            result = await _call(function, run, session.transport.blocks)
        except NO_EFFECT_ERRORS:  # These come of an outage, which a check of the reads would only wait out again.
            raise
        except Exception:
            # Reads of different moments can show a state that never existed, and the function may fail on that.
            if not (conflict := await run.stale_read()):
                raise
        else:
            if not (conflict := await run.commit()):
                return result
    assert conflict
    error = errors.TooManyConflicts(
        f"nothing was written, because each of {attempts:,} attempts met a change of what it had read; "
        f"the last was of this key in {conflict.dataspace}",
        conflict.key,
    )
    error.dataspace = conflict.dataspace
    raise error from conflict


async def _call(function: Callable[[Transaction[Any]], Any], run: _Run, blocks: bool) -> Any:
    try:
        result = function(Transaction(run, blocks))
        if inspect.isawaitable(result) != blocks:
            return result if blocks else await result
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError("a Client's transact takes a plain function, and an AsyncClient's takes an async one")
    finally:
        run.is_over = True
