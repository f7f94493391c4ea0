"""Finds the row of totals with which a spreadsheet may end, since it would pass for an item."""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from ads.cli.files.records import Problem, Record, quoted
from ads.model.spellings import IS_VALID

LABEL = re.compile(r"\s*(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*", re.IGNORECASE)


def total_row(last: Record, portions: Iterable[list[Record]], *, may_be_exported: bool) -> Problem | None:
    """The last row is suspect if it is labelled as a total, and holds the sum of a column above it."""
    if not LABEL.fullmatch(last.key):
        return None
    sums: defaultdict[str, Decimal] = defaultdict(Decimal)
    previous, is_sorted = "", True
    for portion in portions:
        for record in portion:
            previous, is_sorted = record.key, is_sorted and previous < record.key
            for name, number in _numbers(record).items() if record.line != last.line else ():
                sums[name] += number
    # Export writes its rows in the order of their keys, and each of them is an item.
    if (may_be_exported and is_sorted) or not any(sums[name] == it != 0 for name, it in _numbers(last).items()):
        return None
    advice = "give --skip-footer 1 to leave it out, or --skip-footer 0 to import it"
    return Problem(last.line, f"the row {quoted(last.key)} adds up those above it; {advice}")


def _numbers(record: Record) -> dict[str, Decimal]:
    cells = ((name, cell) for name, cell in record.cells.items() if isinstance(cell, str) and len(cell) < 100)
    return {name: Decimal(cell) for name, cell in cells if IS_VALID["decimal"](cell)}
