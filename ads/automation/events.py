"""Picks from a part of the log what an interest asks for, and renders it."""

from itertools import groupby
from operator import itemgetter

from ads.model.dataspaces import COLUMN, ITEM_TAGS, Definition, Interest
from ads.model.requests import Scalar
from ads.model.results import EventGroup, EventRenderer, Outcome
from ads.storage import layout, places
from ads.storage.log import Part
from plugdb import Record

RENDERINGS_KEPT = 8
"""Of one part. Without a limit, each distinct interest would keep a copy of it."""


def stored_prefix(interest: Interest, data_type: str) -> bytes:
    """What every stored key of interest begins with."""
    if interest.table:
        return layout.table_prefix(interest.table) + interest.prefix.encode()
    return layout.ROWS if data_type == COLUMN else layout.ENTRIES + interest.prefix.encode()


def matching(part: Part, interest: Interest, data_type: str) -> list[tuple[str, bytes, Record]]:
    prefix, operations = stored_prefix(interest, data_type), interest.operations
    items = [item for item in part.changes.items if item[1].startswith(prefix) and item[0] in operations]
    if prefix == layout.ROWS and interest.prefix:
        return [item for item in items if layout.split_item_key(item[1])[1].startswith(interest.prefix)]
    return items


def render_part(part: Part, interest: Interest, definition: Definition, renderer: EventRenderer) -> bytes:
    """Empty if nothing in it is of interest."""
    if (content := part.rendered.get(interest)) is None:
        tag, service = ITEM_TAGS[definition.data_type], part.changes.service or None
        groups = [
            EventGroup(operation, tag, table, None if operation == "expire" else service, part.time_ms, outcomes)
            for (operation, table), outcomes in _runs(matching(part, interest, definition.data_type), definition)
        ]
        content = renderer.render_groups(groups)
        if content and len(part.rendered) < RENDERINGS_KEPT:
            part.rendered[interest] = content
    return content


def _runs(
    items: list[tuple[str, bytes, Record]], definition: Definition
) -> list[tuple[tuple[str, str | None], list[Outcome]]]:
    if definition.data_type != COLUMN:
        skip = len(layout.ENTRIES)
        return [
            (
                (operation, None),
                [Outcome(key[skip:].decode(), new.stamp, new.value, new.expires) for _, key, new in run],
            )
            for operation, run in groupby(items, itemgetter(0))
        ]
    rows = [(operation, *layout.split_item_key(key), new) for operation, key, new in items]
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
    """In schema order. The schema may have changed since, but an event keeps all that was written."""
    written = {cell.partition("#")[0]: value for cell, value in cells.items()}
    return {name: written[name] for name in definition.tables.get(table, ()) if name in written} | written


def event_attributes(definition: Definition, place: int, listener_id: str | None = None) -> dict[str, str | None]:
    return {
        "dataspace": definition.name,
        "data-type": definition.data_type,
        "owner": definition.owner,
        "listener-id": listener_id,
        "cursor": places.to_cursor(definition.log_id, place),
    }
