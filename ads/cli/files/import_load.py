"""Write checked records to a dataspace, and count the outcomes."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from msgspec import Struct

from ads.cli import output
from ads.cli.files import documents
from ads.cli.files.records import DOCUMENTS, VALUE, Record, Shape
from ads.client import AccessDenied, AdsError, AlreadyExists, DoesNotExist, Item, NewerVersion, OutcomeUnknown, Sync, op
from ads.client.spaces import Space

MAX_ATTEMPTS = 20
"""A row is sent at most this often before import gives way to a writer who keeps adding and deleting its item."""


class Mode(Enum):
    """The mode says what happens to an existing item that has a row's key."""

    UPDATE = frozenset(("add", "set")), "C or U"
    REPLACE = frozenset(("put",)), "C and U"
    KEEP = frozenset(("add",)), "C"

    def __init__(self, operations: frozenset[str], rights: str) -> None:
        """The caller must be allowed at least one of the operations, which takes these rights."""
        self.operations, self.rights = operations, rights


class Tally(Struct):
    rows: int
    written: int = 0

    updated: int = 0
    """This counts the written rows that were merged into an existing item."""

    existing: int = 0
    expired: int = 0

    in_doubt: int = 0
    """This counts the rows that were sent but got no answer."""

    error: str | None = None
    error_line: int | None = None
    """Every row before this line has been dealt with."""


def unexpired(portion: list[Record], tally: Tally) -> list[Record]:
    now = datetime.now(UTC)
    live = [record for record in portion if not record.expires or record.expires > now]
    tally.expired += len(portion) - len(live)
    return live


class Loader:
    """An update is a `set`, or an `add` if there is no item.

    The service merges a `set` into the item as it then stands, so no other writer's change to another column is lost.
    """

    def __init__(
        self, space: Space[Sync, Any], shape: Shape, mode: Mode, allowed: frozenset[str], tally: Tally
    ) -> None:
        """`allowed` are the operations to which the caller has the right."""
        self._space, self._shape, self._mode, self._allowed, self._tally = space, shape, mode, allowed, tally
        self._expects_items = mode is Mode.UPDATE and "add" not in allowed

    def load(self, portions: Iterable[list[Record]], report: Callable[[int], object]) -> None:
        """Write the portions, and stop after the first in which something fails."""
        tally = self._tally
        for portion in portions:
            updated_before = tally.updated
            self._write(live := unexpired(portion, tally))
            if tally.error:
                return
            if self._mode is Mode.UPDATE and {"add", "set"} <= self._allowed:
                # Guessing from the last portion which operation will succeed spares most rows a second request.
                self._expects_items = 2 * (tally.updated - updated_before) > len(live)
            report(tally.written + tally.existing + tally.expired)

    def _write(self, records: list[Record]) -> None:
        tally = self._tally
        pending = [(record, self._expects_items and bool(record.key)) for record in records]
        for _ in range(MAX_ATTEMPTS):
            if not pending:
                return
            sent = 0
            try:
                steps = self._steps(pending)
                sent = len(steps)
                results = self._space.batch(steps)
            except (AdsError, KeyboardInterrupt) as error:
                tally.in_doubt += sent * isinstance(error, OutcomeUnknown | KeyboardInterrupt)
                self._fail(pending[0][0], error)
                return
            again = []
            for (record, _), step, result in zip(pending, steps, results, strict=True):
                if not isinstance(result, AdsError):
                    tally.written += 1
                    tally.updated += self._mode is Mode.UPDATE and step.name != "add"
                elif isinstance(result, AlreadyExists) and self._mode is Mode.KEEP:
                    tally.existing += 1
                elif isinstance(result, AlreadyExists | DoesNotExist | NewerVersion):
                    again.append((record, not isinstance(result, DoesNotExist)))
                else:
                    tally.in_doubt += isinstance(result, OutcomeUnknown)
                    self._fail(record, result)
            pending = again
        if pending:
            self._fail(pending[0][0], NewerVersion("another writer keeps changing this item; import the file again"))

    def _fail(self, record: Record, error: BaseException) -> None:
        if self._tally.error_line is None or record.line < self._tally.error_line:
            described = output.error_text(error) if isinstance(error, AdsError) else "interrupted"
            self._tally.error, self._tally.error_line = described, record.line

    def _steps(self, pending: list[tuple[Record, bool]]) -> list[op.Op]:
        """Build a step for each record, given whether its item is thought to exist."""
        now = datetime.now(UTC)
        to_read = {record.key for record, exists in pending if exists and _needs_reading(record, self._shape)}
        if to_read and "get" not in self._allowed:
            raise AccessDenied("to merge a null or an empty nested field takes R in data-crud; --replace does not")
        stored = self._space.get_many(to_read) if to_read else {}
        steps = []
        for record, exists in pending:
            key, value, ttl = record.key, self._shape.to_value(record.cells), _seconds(now, record.expires)
            if key in stored:
                steps.append(_merge_step(record, stored[key], now))
            elif exists and key not in to_read:
                steps.append(op.set(key, self._changes(record, value), ttl=ttl))
            elif self._mode is Mode.REPLACE and key:
                steps.append(op.put(key, value, ttl=ttl) if ttl else op.Op("put", key, value))
            else:
                steps.append(
                    op.add(key, value, ttl=ttl, auto_key=not key) if ttl or not key else op.Op("add", key, value)
                )
        return steps

    def _changes(self, record: Record, value: Any) -> Any:
        if self._shape is DOCUMENTS:
            return documents.as_patch(value, record.cleared)
        return value | {name: None for (name,) in record.cleared} if record.cleared else value


def _needs_reading(record: Record, shape: Shape) -> bool:
    """Tell whether a merge patch fails here: it cannot write a null, and clearing a nested field adds its parent."""
    return shape is DOCUMENTS and (
        any(len(path) > 1 for path in record.cleared) or documents.has_null_field(str(record.cells[VALUE]))
    )


def _merge_step(record: Record, item: Item[Any], now: datetime) -> op.Op:
    """Build a write at the version that was read, so that a change in between is not lost."""
    stored, ttl = str(item.value), _seconds(now, record.expires)
    result = documents.merged(stored, str(record.cells[VALUE]), record.cleared)
    if result == documents.merged(stored, stored):
        return op.set(record.key, "{}", version=item.version, ttl=ttl)
    return op.set(record.key, result, version=item.version, ttl=ttl, replace=True)


def _seconds(now: datetime, expires: datetime | None) -> float | None:
    return max(0.001, (expires - now).total_seconds()) if expires else None
