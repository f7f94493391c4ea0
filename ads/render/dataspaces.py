"""Writes the `dataspace` element."""

from decimal import Decimal

from ads.model.dataspaces import NO_TABLE, Column, Schema
from ads.model.rights import Rights
from ads.model.views import DataspaceView
from ads.render.listeners import render_listener
from ads.render.markup import element, escape_text


def render_dataspace(view: DataspaceView) -> str:
    content = ""
    if view.grants is not None:
        content += element("authorizations", {}, "".join(map(_render_grant, sorted(view.grants.items()))))
    if view.schema:
        content += _render_schema(view.schema, view.building)
    if view.listeners:
        content += element("listeners", {}, "".join(map(render_listener, view.listeners)))
    attributes = {
        "name": view.name,
        "data-type": view.data_type,
        "private": view.owner is not None,
        "owner": view.owner,
        "instance-id": view.instance_id,
        "default-ttl": Decimal(view.default_ttl_ms) / 1000 or None,
        "delete-on-undeployment": view.delete_on_undeployment or None,
        "encrypted": view.encrypted or None,
        "max-bytes": view.max_bytes or None,
        "used-bytes": view.used_bytes,
        "max-requests-per-second": view.max_requests_per_second or None,
        "moving-to": view.move and view.move.instance_id,
        "progress": view.move and view.move.items_copied,
        "move-error": view.move and view.move.last_error,
        "note": view.note,
        "available": None if view.available else False,
        "action": view.action,
    }
    return element("dataspace", attributes, content)


def _render_grant(grant: tuple[str, Rights]) -> str:
    service, rights = grant
    category, name = service.split(".")
    masks = {f"{level}-crud": f"{getattr(rights, level):04b}" for level in Rights.__struct_fields__}
    return element("authorization", {"service-category": category, "service-name": name, **masks})


def _render_schema(schema: Schema, building: frozenset[tuple[str, str]]) -> str:
    def render_column(table: str, name: str, column: Column) -> str:
        index = {"indexed": column.indexed or None, "building": (table, name) in building or None}
        return element("column", {"name": name, "type": column.type, **index})

    content = [
        element("table", {"name": table}, "".join(render_column(table, *column) for column in columns.items()))
        for table, columns in schema.tables.items()
    ]
    if schema.json_schema:
        content.append(element("json-schema", {}, escape_text(schema.json_schema)))
    for field in sorted(schema.indexed_fields):
        content.append(element("index", {"field": field, "building": (NO_TABLE, field) in building or None}))
    attributes = {"schema-id": schema.id, "version-major": schema.major, "version-minor": schema.minor}
    return element("schema", attributes, "".join(content))
