"""Picks from a change set what an interest asks for, and renders it."""

from itertools import groupby
from operator import itemgetter

from ads.model.dataspaces import COLUMN, Definition, Interest
from ads.model.requests import Scalar
from ads.model.results import EventGroup, Outcome
from ads.protocol.responses import render_changes
from ads.storage import layout
from ads.storage.layout import Change
from ads.storage.log import ChangeSet

RENDERINGS_KEPT = 8
"""Without this limit, a change set would keep a copy of itself for each distinct interest."""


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
        service = change_set.service or None
        runs = _runs(matching(change_set, interest, definition.data_type), definition)
        groups = (
            EventGroup(operation, table, None if operation == "expire" else service, change_set.time_ms, outcomes)
            for (operation, table), outcomes in runs
        )
        content = render_changes(groups, definition.data_type)
        if content and len(change_set.rendered) < RENDERINGS_KEPT:
            change_set.rendered[interest] = content
    return content


def _runs(changes: list[Change], definition: Definition) -> list[tuple[tuple[str, str | None], list[Outcome]]]:
    if definition.data_type != COLUMN:
        skip = len(layout.ENTRIES)
        return [
            (
                (operation, None),
                [Outcome(key[skip:].decode(), new.stamp, new.value, new.expires) for _, key, new in run],
            )
            for operation, run in groupby(changes, itemgetter(0))
        ]
    rows = [(operation, *layout.split_item_key(key), new) for operation, key, new in changes]
    return [
        (
            (operation, table),
            [
                Outcome(key, new.stamp, new.value and _columns(new.value, definition, table), new.expires)
                for *_, key, new in run
            ],
        )
        for (operation, table), run in groupby(rows, itemgetter(0, 1))
    ]


def _columns(cells: dict[str, Scalar], definition: Definition, table: str) -> dict[str, Scalar]:
    """Returns the columns in schema order, followed by any that the schema has dropped since they were written."""
    written = {cell.partition("#")[0]: value for cell, value in cells.items()}
    return {name: written[name] for name in definition.tables.get(table, ()) if name in written} | written
