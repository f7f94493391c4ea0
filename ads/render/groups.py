"""Writes a query's groups."""

from ads.model.queries import Group, Query
from ads.render.markup import element, escape_text, to_base64


def render_group(query: Query, group: Group) -> bytes:
    parts = [_value("by", field, value) for field, value in zip(query.group_by, group.by, strict=True)]
    parts += [_value(each.function, each.field, it) for each, it in zip(query.aggregates, group.results, strict=True)]
    return f"<group>{''.join(parts)}</group>".encode()


def _value(tag: str, field: str | None, value: str | bytes | None) -> str:
    if isinstance(value, bytes):
        return element(tag, {"field": field, "encoding": "base64"}, to_base64(value))
    return element(tag, {"field": field, "missing": value is None or None}, escape_text(value or ""))
