"""Picks from a change set what an interest asks for, and renders it."""

from itertools import groupby
from operator import itemgetter

from ads.model.dataspaces import COLUMN, Definition, Interest
from ads.model.limits import KIB
from ads.model.requests import Scalar
from ads.model.results import EventGroup, Outcome
from ads.protocol.responses import render_changes
from ads.storage import layout
from ads.storage.layout import Change
from ads.storage.log import ChangeSet

RENDERINGS_KEPT = 8
"""Without this limit, a change set would keep a copy of itself for each distinct interest."""
KEPT_ORIGIN_BYTES = 16 * KIB
"""A rendering repeats the origin for each operation, so it can be far larger than the change set that would keep it."""


def stored_prefix(interest: Interest, data_type: str) -> bytes:
    if interest.table:
        return layout.table_prefix(interest.table) + interest.prefix.encode()
    return layout.ROWS if data_type == COLUMN else layout.ENTRIES + interest.prefix.encode()


def matching(change_set: ChangeSet, interest: Interest, data_type: str) -> list[Change]:
    prefix, operations = stored_prefix(interest, data_type), interest.operations
    changes = [each for each in change_set.changes if each[1].startswith(prefix) and each[0] in operations]
    if prefix == layout.ROWS and interest.prefix:
        return [each for each in changes if layout.split_item_key(each[1])[1].startswith(interest.prefix)]
    return changes


def rendered(change_set: ChangeSet, interest: Interest, definition: Definition) -> bytes:
    if (content := change_set.rendered.get(interest)) is None:
        runs = _runs(matching(change_set, interest, definition.data_type), definition)
        content = render_changes((_group(change_set, *run, definition) for run in runs), definition.data_type)
        repeated_bytes = len(runs) * change_set.origin.size if change_set.origin else 0
        if content and len(change_set.rendered) < RENDERINGS_KEPT and repeated_bytes <= KEPT_ORIGIN_BYTES:
            change_set.rendered[interest] = content
    return content


def _runs(changes: list[Change], definition: Definition) -> list[tuple[str, str | None, list[Change]]]:
    """Groups the changes that follow each other by their operation and table."""
    if definition.data_type != COLUMN:
        return [(operation, None, list(run)) for operation, run in groupby(changes, itemgetter(0))]
    runs = groupby(changes, lambda change: (change[0], layout.split_item_key(change[1])[0]))
    return [(operation, table, list(run)) for (operation, table), run in runs]


def _group(
    change_set: ChangeSet, operation: str, table: str | None, run: list[Change], definition: Definition
) -> EventGroup:
    skip = len(layout.table_prefix(table))
    outcomes = [Outcome(key[skip:].decode(), new.stamp, new.value, new.expires) for _, key, new in run]
    previous = [Outcome("", old.stamp, old.value, old.expires) if (old := new.previous) else None for _, _, new in run]
    if table:
        for each in (*outcomes, *filter(None, previous)):
            each.value = each.value and _columns(each.value, definition, table)
    # An expiry is not the doing of the request that happened to find it.
    service, origin = (None, None) if operation == "expire" else (change_set.service or None, change_set.origin)
    return EventGroup(operation, table, service, origin, change_set.time_ms, outcomes, previous)


def _columns(cells: dict[str, Scalar], definition: Definition, table: str) -> dict[str, Scalar]:
    """Returns the columns in schema order, followed by any that the schema has dropped since they were written."""
    written = {cell.partition("#")[0]: value for cell, value in cells.items()}
    return {name: written[name] for name in definition.tables.get(table, ()) if name in written} | written
