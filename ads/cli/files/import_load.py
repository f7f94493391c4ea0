"""Writes checked records to a space, and keeps count."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from ads.cli.files.records import Record, Shape
from ads.client import AdsError, AlreadyExists, OutcomeUnknown, Sync, op
from ads.client.spaces import Space


class Tally(Struct):
    rows: int
    written: int = 0
    existing: int = 0
    expired: int = 0

    in_doubt: int = 0
    """Sent, with no answer."""

    error: str | None = None
    error_line: int | None = None
    """Every row before this line has been dealt with."""


def load(
    space: Space[Sync, Any],
    shape: Shape,
    portions: Iterable[list[Record]],
    tally: Tally,
    only_new: bool,
    report: Callable[[int], object],
) -> None:
    """Stops after the first portion in which something fails."""
    for portion in portions:
        now = datetime.now(UTC)
        live = [record for record in portion if not record.expires or record.expires > now]
        tally.expired += len(portion) - len(live)
        try:
            results = space.batch([_step(record, shape, only_new, now) for record in live])
        except (AdsError, KeyboardInterrupt) as error:
            tally.in_doubt = len(live) * isinstance(error, OutcomeUnknown | KeyboardInterrupt)
            tally.error, tally.error_line = _described(error), portion[0].line
            return
        for record, result in zip(live, results, strict=True):
            if not isinstance(result, AdsError):
                tally.written += 1
            elif isinstance(result, AlreadyExists):
                tally.existing += 1
            else:
                tally.in_doubt += isinstance(result, OutcomeUnknown)
                if not tally.error:
                    tally.error, tally.error_line = _described(result), record.line
        if tally.error:
            return
        report(tally.written + tally.existing + tally.expired)


def _step(record: Record, shape: Shape, only_new: bool, now: datetime) -> op.Op:
    value = shape.to_value(record.cells)
    ttl = (record.expires - now).total_seconds() if record.expires else None
    if only_new or not record.key:
        return op.add(record.key, value, ttl=ttl, auto_key=not record.key)
    return op.put(record.key, value, ttl=ttl) if ttl else op.Op("put", record.key, value)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if isinstance(error, AdsError) else "interrupted"
